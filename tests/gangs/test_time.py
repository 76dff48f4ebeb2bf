"""Backfill, held room, limits and estimates on the real services, across a change of leader."""

from datetime import UTC, datetime

from moorage.client import Reference
from tests.support import gangs as g
from tests.support import manifests as m
from tests.support.cluster import until
from tests.support.timed import job, queue


async def test_backfill_outlives_a_leader_and_the_head_is_told_its_start(cluster):
    await cluster.schedule(g.flavor(), *queue(16, "InOrder"), *g.nodes(4), job("run", 2, 7200))
    await cluster.schedule(job("head", 4), job("long", 1, 9000))
    await g.restart(cluster)
    await cluster.schedule(job("short", 2, 3600))
    assert await g.bound(cluster) == {"run": 2, "short": 2}

    async def estimated():
        found = await cluster.client.expected_starts(
            [Reference("Job", n) for n in ("head", "long")]
        )
        return "ask again" not in (found[0].why_unknown or "") and found

    head, long = await until(estimated)
    admitted = (await g.workloads(cluster))["job-run"]["status"]["conditions"][0]
    since = datetime.fromisoformat(admitted["lastTransitionTime"]).replace(microsecond=0)
    assert (head.time - since).total_seconds() == 7200 and head.time > datetime.now(UTC)
    assert head.waits_for == ["Job default/run"] and "time limit" in head.assumption
    assert long.time is None and long.waits_for == ["Job default/head"]

    # As when the kernel ends it for lack of memory.
    (queue_service,) = cluster.services("queue")
    queue_service.service._quota.estimator._process.kill()
    assert await until(estimated) == [head, long]


async def test_held_room_outlives_a_leader_and_ends_with_its_units_start(cluster):
    await cluster.configure(holdRoomAfterSeconds=0.1)
    await cluster.schedule(*g.nodes(2), m.pod("run", 4), *g.pod_group("big", 2))

    async def held():
        return (await cluster.client.explain_workload(Reference("PodGroup", "big"))).held_nodes

    assert await until(held) == ["n0", "n1"]
    await cluster.configure(holdRoomAfterSeconds=3600)
    await g.restart(cluster)
    await cluster.schedule(m.pod("small", 1))
    assert "had room held for PodGroup default/big" in await g.message(cluster, "small")
    await cluster.delete("Pod", "run")
    assert await g.bound(cluster) == {"big": 2}

    async def is_given_up():
        return not (await cluster.client.list_objects("HeldRoom")).objects

    await until(is_given_up)
