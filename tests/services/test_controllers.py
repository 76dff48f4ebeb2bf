"""Controllers' pods as the coordinator makes and removes them."""

from collections import Counter
from contextlib import aclosing

import pytest

from moorage.client import Evicted
from tests.support import manifests as m
from tests.support.processes import PATIENCE_SECONDS


async def evictions(cluster, count):
    found = {}
    async with aclosing(cluster.client.watch(revision=0, timeout=PATIENCE_SECONDS)) as events:
        async for event in events:
            if isinstance(event.state, Evicted):
                found[event.name] = event.state
            if len(found) == count:
                break
    return found


async def counts(cluster, *manifests):
    return Counter((await cluster.schedule(*manifests)).values())


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet"])
async def test_scaling_and_deleting_a_controller_makes_and_removes_its_pods(cluster, kind):
    await cluster.apply(m.node("a"))
    assert await counts(cluster, m.controller(kind, "web", 1, replicas=2)) == {"a": 2}
    assert await counts(cluster, m.controller(kind, "web", 1, replicas=6)) == {"a": 4, None: 2}
    assert await counts(cluster, m.controller(kind, "web", 1, replicas=3)) == {"a": 3}
    await cluster.delete(kind, "web")
    assert await cluster.placements() == {}
    assert not (await cluster.client.list_objects("ReplicaSet")).objects


async def test_a_controller_larger_than_a_page_is_made_and_removed_whole(cluster):
    large = m.controller("Deployment", "web", replicas=2100)
    assert await counts(cluster, m.node("a", pods=2000), large) == {"a": 2000, None: 100}
    await cluster.delete("Deployment", "web")
    assert await cluster.placements() == {}


async def test_a_lost_nodes_controlled_pods_are_made_again_and_the_others_reported(cluster):
    stored = m.controller("StatefulSet", "db", replicas=1)
    await cluster.schedule(
        m.node("a"), stored, m.pod("bare"), m.pod("web-x", owner="ReplicaSet/web")
    )
    await cluster.apply(m.node("b"))
    await cluster.delete("Node", "a")
    placed = await cluster.placements()
    assert list(placed.values()) == ["b", "b"]
    assert placed.keys() & {"db-0", "web-x", "bare"} == {"db-0"}
    assert await evictions(cluster, 3) == {
        "db-0": Evicted("a", None, replaced=True),
        "web-x": Evicted("a", None, replaced=True),
        "bare": Evicted("a", None, replaced=False),
    }


async def test_deletions_while_nobody_leads_are_dealt_with_later(cluster):
    await cluster.schedule(m.node("a"), m.pod("bare"))
    await cluster.schedule(m.node("b"), m.controller("Deployment", "web", replicas=3))
    await cluster.stop(cluster.leading)
    await cluster.delete("Node", "a")
    await cluster.delete("Deployment", "web")
    await cluster.start("coordinator")
    assert await cluster.placements() == {}


async def test_a_daemon_set_follows_the_nodes(cluster):
    assert await counts(cluster, m.node("a"), m.controller("DaemonSet", "agent")) == {"a": 1}
    assert await counts(cluster, m.node("b")) == {"a": 1, "b": 1}
    await cluster.delete("Node", "a")
    assert await counts(cluster) == {"b": 1}


async def test_victims_are_replaced_and_wait_for_room(cluster):
    await cluster.schedule(m.node("a"), m.controller("Deployment", "web", 2, replicas=2))
    assert await counts(cluster, m.pod("urgent", 4, priority=1)) == {"a": 1, None: 2}
    expected = Evicted("a", "default/urgent", replaced=True)
    assert list((await evictions(cluster, 2)).values()) == [expected] * 2
    assert await counts(cluster, m.node("b")) == {"a": 1, "b": 2}


async def test_a_pod_that_is_applied_and_evicted_twice_is_replaced_twice(cluster):
    for node in ("a", "b"):
        await cluster.apply(m.node(node), m.pod("web-x", 9, owner="ReplicaSet/web", node=node))
        await cluster.delete("Node", node)
        await cluster.settled()
    assert await counts(cluster) == {None: 2}


async def test_a_controller_whose_pods_are_refused_makes_them_once_they_are_not(cluster):
    web = m.controller("Deployment", "web", replicas=2, pod_spec={"priorityClassName": "high"})
    assert await counts(cluster, m.node("a"), web) == {}
    assert await counts(cluster, m.priority_class("high", 10)) == {"a": 2}
