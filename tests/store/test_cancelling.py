"""A task that is cancelled in the middle of a call to Redis ends."""

import asyncio

import pytest

from moorage.store import health, keys, log, presence

CALLS = {
    "a function": log.head,
    "the log": lambda store: store.read_log(0, 1, 0),
    "a scan": lambda store: store.scan(keys.RECORDS, 0, 1),
    "a size": lambda store: store.size(keys.RECORDS),
    "opening": lambda store: store.open(),
    "the leader": presence.leader,
    "the services": health.services,
    "the health": health.health,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
async def test_no_turn_of_the_loop_loses_a_cancellation(store, call):
    for turns in range(12):
        await call(store)
        task = asyncio.create_task(call(store))
        for _ in range(turns):
            await asyncio.sleep(0)
        was_running = task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() == was_running, turns
