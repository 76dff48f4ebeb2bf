import pytest

from moorage.access import files
from tests.cli.conftest import shell  # noqa: F401
from tests.support.cluster import cluster, redis, start_cluster  # noqa: F401
from tests.support.credentials import Secured


@pytest.fixture
def secured(tmp_path):
    return Secured(tmp_path / "ours")


@pytest.fixture(scope="session")
def stranger(tmp_path_factory):
    """The credentials of another cluster."""
    return Secured(tmp_path_factory.mktemp("theirs"))


@pytest.fixture
def prompt_reloads(monkeypatch):
    monkeypatch.setattr(files, "RECHECK_SECONDS", 0)
