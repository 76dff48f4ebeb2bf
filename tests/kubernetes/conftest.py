import pytest

from tests.support.control_plane import ControlPlane


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    """One for all tests, since it takes seconds to start. A test removes what it creates."""
    with ControlPlane(tmp_path_factory.mktemp("plane")) as running:
        yield running


@pytest.fixture(scope="session")
def bridge_kubeconfig(plane):
    return plane.bridge_kubeconfig()


@pytest.fixture(scope="session")
def read_only_kubeconfig(plane):
    return plane.bridge_kubeconfig(read_only=True)
