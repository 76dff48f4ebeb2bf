import pytest

from tests.services.conftest import install  # noqa: F401
from tests.support.cluster import cluster, redis, start_cluster  # noqa: F401
from tests.support.mirror import scripted_bridge


@pytest.fixture
async def closed_bridge(cluster):  # noqa: F811
    """It has no term yet."""
    # A victim and the pod that waits for its room count on one node.
    cluster.may_overfill = True
    async with scripted_bridge(cluster) as bridge:
        yield bridge


@pytest.fixture
async def bridge(closed_bridge):
    await closed_bridge.begin()
    return closed_bridge
