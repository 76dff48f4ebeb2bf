import asyncio

import pytest

from moorage.store.records import PodChange
from moorage.store.transaction import Transaction
from tests.services.conftest import install  # noqa: F401
from tests.support.cluster import cluster, redis, start_cluster  # noqa: F401


@pytest.fixture
def before_commit(monkeypatch):
    """Awaits an action just before the next write that binds pods. Returns a future of that."""
    write, pending = Transaction.write, []

    async def interrupted(transaction, store):
        if pending and any(
            isinstance(change, PodChange) and change.what == "placed"
            for change in transaction.changes
        ):
            action, done = pending.pop()
            done.set_result(await action())
        return await write(transaction, store)

    def before_commit(action):
        pending.append((action, asyncio.get_running_loop().create_future()))
        return pending[-1][1]

    monkeypatch.setattr(Transaction, "write", interrupted)
    return before_commit
