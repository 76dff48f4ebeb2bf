# Build from the root of the checkout: docker build -f deploy/Dockerfile -t moorage .
FROM python:3.11-slim AS build
COPY pyproject.toml README.md /source/
COPY services /source/services
RUN python -m venv /opt/moorage && /opt/moorage/bin/pip install --no-cache-dir /source

FROM python:3.11-slim
COPY --from=build /opt/moorage /opt/moorage
RUN useradd --create-home --uid 10001 moorage
USER 10001
WORKDIR /home/moorage
ENV PATH=/opt/moorage/bin:$PATH \
    MOORAGE_CACHE_DIR=/home/moorage/kernels \
    OPENBLAS_NUM_THREADS=1

# Kernels are compiled for this processor. The folder stays writable, so another kind compiles its own.
RUN python -c "from moorage.runtime.process import preload; preload()"

COPY --chown=10001 deploy/healthcheck.py ./deploy/
COPY --chown=10001 examples ./examples
CMD ["moorage", "--help"]
