import os

import pytest

from tests.services.conftest import install  # noqa: F401
from tests.support.cluster import cluster, redis, start_cluster  # noqa: F401
from tests.support.collector import collecting


@pytest.fixture(autouse=True)
def no_destination(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def collector(no_destination, monkeypatch):
    """Name it before `start_cluster`, so that it outlives the cluster."""
    with collecting() as running:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", running.url)
        yield running
