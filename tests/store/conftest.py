import secrets

import pytest

from moorage.store.connection import Connection
from tests.support.invariants import check_store
from tests.support.redis import redis_url


@pytest.fixture(scope="session", params=["redis", "stand-in"])
def url(request):
    with redis_url(standin=request.param == "stand-in") as found:
        yield found


@pytest.fixture
async def store(url):
    connection = Connection(url, f"test-{secrets.token_hex(6)}")
    await connection.open()
    yield connection
    try:
        await check_store(connection)
    finally:
        await connection.close()
