import asyncio
import inspect

import pytest

from moorage.client import AsyncClient, Client
from moorage.local.cluster import LocalCluster


class Blocking:
    """An AsyncClient behind Client's interface, so that one test holds for both."""

    def __init__(self, server, **options):
        async def connect():
            return AsyncClient(server, **options)

        self._runner = asyncio.Runner()
        self._client = self._runner.run(connect())

    def __getattr__(self, name):
        method = getattr(self._client, name)
        adapt = self._iterate if inspect.isasyncgenfunction(method) else self._runner.run
        return lambda *arguments, **options: adapt(method(*arguments, **options))

    def _iterate(self, events):
        async def advance():
            return await anext(events, None)

        while event := self._runner.run(advance()):
            yield event

    def close(self):
        self._runner.run(self._client.close())
        self._runner.close()


@pytest.fixture(params=[Client, Blocking], ids=["sync", "async"])
def connect(request):
    clients = []

    def connect(server, **options):
        clients.append(request.param(server, **options))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture(scope="module")
def server():
    with LocalCluster(workers=1) as cluster:
        yield cluster.wait_ready().server
