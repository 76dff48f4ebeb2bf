PYTHON ?= python3
BIN := .venv/bin
SEED ?= 1
FAULTS ?= 200
SEEDS ?= 10000
BENCH ?= versus costs workers growth full crowding refill steady latency sampling parked quota queued gang packing \
	stalls kubernetes bridge console
PROGRAMS := redis-server jaeger prometheus grpcurl docker-compose etcd \
	kubernetes-server=1.34.3 kubernetes-client=1.34.3

export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$(PATH)

CONDA_INSTALL = micromamba $(if $(wildcard .tools/conda-meta),install,create) \
	--yes --quiet --prefix "$(CURDIR)/.tools" --override-channels --channel conda-forge
PIP_INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: help demo console test guides bench races plans upgrade chaos soak lint protos reference tools redis

help:
	@echo "make demo     schedule a generated cluster of 3,000 nodes"
	@echo "make console  serve the web console for that cluster, with queues and waiting jobs"
	@echo "make test     run the tests; ARGS='tests/config -x' goes to pytest"
	@echo "make guides   run every command in the README and the guides; ARGS='-k quota' picks pages"
	@echo "make bench    repeat the figures of docs/performance.md; BENCH='costs steady' picks some"
	@echo "              BENCH=versus is the comparison with kube-scheduler, which needs make tools"
	@echo "make races    cross features with races in one process, and check the promises; SEEDS=5000"
	@echo "make plans    hold moorage plan against Kubernetes, brute force and simulate"
	@echo "make upgrade  replace the first release's services with today's, and use its client"
	@echo "make chaos    kill, pause and cut off real processes under load; SEED=1 FAULTS=200"
	@echo "make soak     create and delete a million pods, and check that memory is level"
	@echo "make lint     check style, types and the rules on imports"
	@echo "make protos   generate the gRPC code from protos/"
	@echo "make reference  generate docs/reference/ from the code"
	@echo "make tools    install Redis and the other real programs into .tools (needs micromamba)"

demo: .venv/.installed redis
	$(BIN)/python examples/generate_cluster.py build/demo
	$(BIN)/moorage simulate build/demo/nodes.json build/demo/pods.json
	@cat examples/next-steps.txt

console: .venv/.installed
	$(BIN)/python examples/generate_cluster.py build/demo
	$(BIN)/moorage console build/demo

test: .venv/.installed-dev redis
	$(BIN)/python -m pytest --numprocesses 3 --dist loadgroup $(ARGS)

guides: .venv/.installed-dev redis
	$(BIN)/python -m pytest --numprocesses 3 --dist worksteal tests/guides/play.py $(ARGS)

bench: .venv/.installed-bench redis
	@status=0; for name in $(BENCH); do \
		echo; echo "python -m benchmarks.$$name"; $(BIN)/python -m benchmarks.$$name $(ARGS) || status=1; \
	done; exit $$status

races: .venv/.installed-dev
	$(BIN)/python -m tests.races 0 $(SEEDS)

plans: .venv/.installed-dev redis
	$(BIN)/python -m tests.planning grow 0 30
	$(BIN)/python -m tests.planning shrink 0 20
	$(BIN)/python -m tests.planning kubernetes 0 36

upgrade: .venv/.installed-dev redis
	$(BIN)/python -m tests.upgrade

chaos: .venv/.installed-dev redis
	$(BIN)/python -m tests.chaos --seed $(SEED) --faults $(FAULTS) $(ARGS)

soak: .venv/.installed-dev redis
	$(BIN)/python -m benchmarks.soak $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

protos: .venv/.installed-dev
	$(BIN)/python -m grpc_tools.protoc -Iprotos --python_out=services --grpc_python_out=services \
		--mypy_out=services --mypy_grpc_out=services protos/moorage/v1/*.proto

reference: .venv/.installed-dev redis
	$(BIN)/python -m tests.support.reference_pages

tools:
	@command -v micromamba >/dev/null || { echo "make tools needs micromamba on PATH." >&2; exit 1; }
	$(CONDA_INSTALL) $(PROGRAMS)

# Never fails: without a real Redis, Moorage runs on its stand-in.
redis: .venv/.installed
	@$(BIN)/python -c "from moorage.local.private_redis import find_program as f; exit(not f())" \
		|| ! command -v micromamba >/dev/null \
		|| { echo "Installing Redis into .tools"; $(CONDA_INSTALL) redis-server; } \
		|| echo "Redis could not be installed; going on without it." >&2

$(BIN)/pip:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and \
		'Moorage needs Python 3.11 or later. Name one with: make PYTHON=python3.12 $(MAKECMDGOALS)')"
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(PIP_INSTALL) --editable .
	@# pip compiles no bytecode for an editable install, and Python may be set not to save any.
	@$(BIN)/python -m compileall -q services
	@touch $@

.venv/.installed-dev: .venv/.installed
	$(PIP_INSTALL) --editable '.[dev]'
	@touch $@

.venv/.installed-bench: .venv/.installed-dev
	$(PIP_INSTALL) --editable '.[bench]'
	@touch $@
