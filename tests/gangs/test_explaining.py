"""A gang's place in line, its quota and its room are told apart."""

import pytest

from moorage.client import InvalidRequest, NotFound, Reference
from tests.support import gangs as g
from tests.support import manifests as m


async def explain(cluster, kind, name):
    await cluster.settled()
    return await cluster.client.explain_workload(Reference(kind, name))


async def test_jobs_in_one_line_wait_for_three_different_reasons(cluster):
    queue = g.queue(12, queueingStrategy="StrictFIFO")
    await cluster.schedule(g.flavor(), *queue, *g.nodes(2, 6), g.job("a", 3))
    await cluster.schedule(g.job("b", 4), g.job("c", 1))
    a, b, c = [await explain(cluster, "Job", name) for name in "abc"]
    assert (a.position, list(a.shortages)) == (1, [])
    assert "2 of 3 pods fit; 12 CPUs are free, but only 2 nodes have 4." in a.room
    assert (b.position, b.shortages[0].requested, bool(b.room)) == (2, 16_000, False)
    assert (c.blocked_by, list(c.shortages), bool(c.room)) == ("default/job-a", [], False)
    assert await g.bound(cluster) == {}


async def test_a_pod_group_says_what_it_lacks_at_each_step(cluster):
    group, *pods = g.pod_group("a", 2)
    await cluster.apply(m.node("n"), group)
    assert "fewer than the 2 pods" in (await explain(cluster, "PodGroup", "a")).held_back
    await cluster.apply(*pods)
    assert (await explain(cluster, "PodGroup", "a")).room.startswith("1 of 2 pods fit")
    await cluster.apply(m.node("late"))
    assert (await explain(cluster, "PodGroup", "a")).state == "Admitted"
    await g.finish(cluster, "a-0", "a-1")
    assert (await explain(cluster, "PodGroup", "a")).state == "Finished"


async def test_a_job_that_is_missing_or_in_no_queue_is_refused(cluster):
    await cluster.apply(m.controller("Job", "plain"))
    with pytest.raises(InvalidRequest, match="is in no queue"):
        await explain(cluster, "Job", "plain")
    with pytest.raises(NotFound):
        await explain(cluster, "Job", "other")
