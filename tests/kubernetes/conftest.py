import pytest

from tests.support.api_proxy import proxy_for
from tests.support.cluster import redis, start_cluster  # noqa: F401
from tests.support.control_plane import ControlPlane
from tests.support.live import Live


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


@pytest.fixture
async def proxy(plane, bridge_kubeconfig, tmp_path):
    """Name it before `live`, so that it outlasts the bridges."""
    async with proxy_for(plane, bridge_kubeconfig, tmp_path) as running:
        yield running


@pytest.fixture
async def live(plane, start_cluster, bridge_kubeconfig):  # noqa: F811
    running = Live(plane, await start_cluster(workers=1), bridge_kubeconfig)
    yield running
    await running.close()
