"""The kinds of fault. Each is in force inside its `with`, and is repaired on leaving it."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from tests.chaos.rig import PATIENCE

_LONGEST_OUTAGE = 4.5
"""Seconds. Longer than a lease and than the wait for Redis, so that some outages outlast them."""


class Scene(NamedTuple):
    rig: object
    users: object
    random: object


class Fault(NamedTuple):
    happen: Callable
    outage: float | None = None
    """None if the cluster must schedule again without the repair. Else the most seconds till it."""


async def choose(scene, part):
    if part in ("leader", "standby"):
        return (await scene.rig.coordinators())[part == "standby"]
    return scene.rig.redis if part == "Redis" else scene.random.choice(scene.rig.of_role(part))


@asynccontextmanager
async def ended(number, part, scene):
    victim = await choose(scene, part)
    victim.signal(number)
    yield
    status = await victim.ended()
    assert status == (0 if number == signal.SIGTERM else -number), f"{victim.name}: exit {status}"
    await (scene.rig.start_redis() if part == "Redis" else victim.start())


@asynccontextmanager
async def paused(part, scene):
    victim = await choose(scene, part)
    victim.signal(signal.SIGSTOP)
    yield
    victim.signal(signal.SIGCONT)


@asynccontextmanager
async def severed(part, which, scene):
    link = getattr(await choose(scene, part), which)
    scene.random.choice([link.cut, link.silence])()
    yield
    link.mend()


@asynccontextmanager
async def all_links_reset(scene):
    links = [link for each in scene.rig.services for link in (each.to_redis, each.inbound)]
    for link in links:
        link.cut()
    yield
    for link in links:
        link.mend()


@asynccontextmanager
async def all_killed(scene):
    rig = scene.rig
    for victim in (rig.redis, *rig.services):
        victim.signal(signal.SIGKILL)
    yield
    for victim in (rig.redis, *rig.services):
        await victim.ended()
    await rig.start_redis()
    await asyncio.gather(*(service.start() for service in rig.services))


@asynccontextmanager
async def functions_flushed(scene):
    await scene.rig.store.client.function_flush()
    yield


@asynccontextmanager
async def late_commit(scene):
    """The leader stops with a commit under way, which arrives once another gang has that room.

    The commit's pods still wait and no client has touched its node, so only the fence stops it.
    """
    rig, users = scene.rig, scene.users
    first, rival = (
        users.new_unit(size=2, cpu=4, priority=priority, in_arena=True) for priority in (1, 2)
    )
    coordinators = rig.of_role("coordinator")
    words = b'"placed"', f"/{first.name}-0".encode()
    traps = {each.to_redis.silence_before(*words): each for each in coordinators}
    # At rest, no other gang shares the commit, and spoils it by a conflict of its own.
    async with users.resting(), asyncio.timeout(2 * PATIENCE):
        await users.check_at_rest()
        await users.create(first)
        [sprung], _ = await asyncio.wait(traps, return_when=asyncio.FIRST_COMPLETED)
    leader = traps.pop(sprung)
    [standby] = traps.values()
    for each in coordinators:
        each.signal(signal.SIGSTOP)
    standby.to_redis.mend()
    await users.create(rival)
    standby.signal(signal.SIGCONT)
    yield
    await users.until_bound(rival)
    leader.to_redis.mend()
    leader.signal(signal.SIGCONT)
    await users.probe()
    await users.retire(rival)
    await users.until_bound(first)
    await users.retire(first)


@asynccontextmanager
async def two_at_once(scene):
    """Redis comes last and is repaired first, since no service starts without it."""
    parts = scene.random.sample(["leader", "worker", "queue", "Redis"], 2)
    kinds = partial(ended, signal.SIGKILL), paused
    outer, inner = (
        scene.random.choice(kinds)(part, scene) for part in sorted(parts, key="Redis".__eq__)
    )
    async with outer, inner:
        yield


killed, stopped = partial(ended, signal.SIGKILL), partial(ended, signal.SIGTERM)

FAULTS = {
    "leader killed": Fault(partial(killed, "leader")),
    "leader stopped": Fault(partial(stopped, "leader")),
    "leader paused": Fault(partial(paused, "leader")),
    "leader paused in a commit": Fault(late_commit),
    "leader cut off from Redis": Fault(partial(severed, "leader", "to_redis")),
    "standby killed": Fault(partial(killed, "standby")),
    "worker killed": Fault(partial(killed, "worker")),
    "worker stopped": Fault(partial(stopped, "worker")),
    "worker paused": Fault(partial(paused, "worker")),
    "worker cut off from Redis": Fault(partial(severed, "worker", "to_redis")),
    "worker cut off from callers": Fault(partial(severed, "worker", "inbound")),
    "queue service killed": Fault(partial(killed, "queue")),
    "queue service stopped": Fault(partial(stopped, "queue")),
    "queue service paused": Fault(partial(paused, "queue")),
    "queue service cut off from Redis": Fault(partial(severed, "queue", "to_redis")),
    "queue service cut off from callers": Fault(partial(severed, "queue", "inbound")),
    "Redis killed": Fault(partial(killed, "Redis"), 1),
    "Redis stopped": Fault(partial(stopped, "Redis"), 1),
    "Redis paused": Fault(partial(paused, "Redis"), _LONGEST_OUTAGE),
    "Redis's functions flushed": Fault(functions_flushed),
    "all links reset": Fault(all_links_reset, 0.5),
    "two processes killed or paused": Fault(two_at_once, _LONGEST_OUTAGE),
    "all processes killed": Fault(all_killed, 0),
}
