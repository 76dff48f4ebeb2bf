"""Counts the entries of everything that the services can reach, whatever it is called."""

import asyncio
import gc
import weakref
from collections import Counter, deque

import numpy as np
import pytest

from moorage.cluster import census, nodes, resources
from moorage.cluster.state import Cluster
from moorage.objects.shape import PodInfo, shape_of
from moorage.plugins.volumes import pool
from moorage.plugins.volumes.supply import Supply
from moorage.runtime import garbage
from tests.support import churn
from tests.support import manifests as m
from tests.support.cluster import until

ROUNDS = 5


def entries(root):
    """By the class and attribute that hold them."""
    counts, seen, todo = Counter(), set(), deque([("", root)])
    while todo:
        place, value = todo.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray):
            counts[place] += value.size
        elif type(value).__module__.startswith("moorage.") and not isinstance(value, tuple):
            names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
            own = type(value).__name__
            todo += ((f"{own}.{name}", getattr(value, name, None)) for name in names)
        elif isinstance(value, dict | list | set | deque | tuple):
            counts[place] += len(value)
            todo += ((place, part) for part in gc.get_referents(value))
    return counts


async def measure(cluster):
    counts = Counter()
    for role in ("queue", "worker", "coordinator"):
        for number, running in enumerate(cluster.services(role)):
            families = await asyncio.to_thread(list, running.host.metrics.collect())
            own = entries(running.service)
            own.update({family.name: len(family.samples) for family in families})
            counts.update({f"{role} {number}: {place}": size for place, size in own.items()})
    client = cluster.store.client
    for key in await client.keys(f"{cluster.store.prefix}*"):
        size = {b"hash": client.hlen, b"zset": client.zcard}.get(await client.type(key))
        counts[key.decode().removeprefix(cluster.store.prefix)] = await size(key) if size else 1
    return counts


@pytest.fixture
def small_caches(monkeypatch):
    monkeypatch.setattr(census, "_MAX_IDLE_SWEEPS", 0)
    monkeypatch.setattr(nodes, "_MAX_LABEL_COLUMNS", 0)
    monkeypatch.setattr(resources, "_SPARE_LINES", 1)
    monkeypatch.setattr(pool, "_MAX_LABEL_COLUMNS", 1)


async def play(cluster, name):
    objects = churn.objects_of_round(name, churn.REPLICAS)
    await cluster.schedule(churn.configuration(name), *objects)
    assert (await cluster.queue_sizes())["unschedulable"] == churn.WAITING
    await cluster.metric("scheduler_unschedulable_pods")
    await cluster.client.delete(churn.references(objects))
    await cluster.settled()


async def test_nothing_is_kept_of_names_that_are_gone(small_caches, start_cluster):
    cluster = await start_cluster(workers=1, trace_rate=1)
    standby = (await cluster.start("coordinator")).service
    await cluster.apply(*churn.lasting_objects(churn.REPLICAS))
    sizes = []
    for number in range(3 * ROUNDS):
        await play(cluster, f"round{number}")
        if number % ROUNDS == ROUNDS - 1:
            view, end = await until(lambda: standby._view), cluster.leading.service.leader.view
            await until(lambda: view.position == end.position and not view.tombstones)  # noqa: B023
            sizes.append(await measure(cluster))
    first, second, third = sizes
    assert {
        place: (first[place], second[place], size)
        for place, size in third.items()
        if first[place] + ROUNDS <= second[place] <= size - ROUNDS
    } == {}


async def test_a_copy_that_was_replaced_is_freed(monkeypatch):
    monkeypatch.setattr(garbage, "_PERIOD", 0)
    copy = Cluster()
    copy.index(Supply)
    gc.collect()
    old, copy = weakref.ref(copy), None
    assert old() is not None
    collecting = asyncio.create_task(garbage.collect_garbage())
    await until(lambda: old() is None)
    collecting.cancel()


def test_amounts_stay_right_when_resources_are_dropped():
    cluster = Cluster()
    for number in range(40):
        own = {f"example.com/r{number}": number + 1}
        cluster.put_object(m.decoded(m.node(f"n{number}", extra=own)))
        pod = m.decoded(m.pod(f"p{number}", 1, extra=own))
        cluster.put_pod(PodInfo(pod.key, "", shape_of(pod)), f"n{number}", number)
        if number % 10 != 5:
            cluster.delete_object("Node", f"n{number}")
        cluster.sweep()
    table = cluster.resources
    assert len(table.allocatable) < 20
    cluster.remove_pod("default/p15")
    for number, held in {5: 6, 15: 0, 25: 26, 35: 36}.items():
        at = table.line(f"example.com/r{number}"), cluster.nodes.rows[f"n{number}"]
        assert (table.allocatable[at], table.requested[at]) == (number + 1, held)
