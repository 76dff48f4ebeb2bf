"""Reclaiming in a tree of many queues."""

from tests.support import gangs as g
from tests.support import manifests as m


def workloads(queue, count):
    pod_sets = [{"template": {"spec": m.pod("any", 1)["spec"]}}]
    spec = {"queueName": queue, "podSets": pod_sets}
    return [
        m.manifest("Workload", f"{queue}-{n}", namespace="default", spec=spec) for n in range(count)
    ]


async def test_the_searches_for_victims_grow_with_the_admissions_and_not_with_the_queues(cluster):
    await cluster.configure(fairSharing=True)
    owners, borrowers = ([f"{side}{n}" for n in range(60)] for side in "ob")
    reclaims = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
    queues = [
        each for q in owners + borrowers for each in g.queue(2 * (q in owners), q, **reclaims)
    ]
    await cluster.schedule(g.flavor(), *queues, *(w for q in borrowers for w in workloads(q, 2)))
    rounds = cluster.driver.cycles.state.quota.rounds
    before = rounds.examined
    await cluster.schedule(*(w for queue in owners for w in workloads(queue, 2)))
    assert sorted(queue for queue, _ in cluster.admitted().values()) == sorted(owners * 2)
    assert (rounds.examined - before) / 120 < 2000


async def borrowed_by_jobs(cluster, count, **spec):
    """Each borrower has a Job on a node of its own. Returns the Jobs of the owners."""
    await cluster.configure(fairSharing=True)
    reclaims = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
    queues = [g.queue(4 * (s == "o"), f"{s}{n}", **reclaims) for s in "ob" for n in range(count)]
    await cluster.apply(g.flavor(), *g.nodes(count), *(each for both in queues for each in both))
    await cluster.schedule(*(g.job(f"b-{n}", 1, queue=f"b{n}", **spec) for n in range(count)))
    cluster.cycles.clear()
    return [g.job(f"o-{n}", 1, queue=f"o{n}") for n in range(count)]


async def test_many_jobs_reclaim_in_one_step_although_their_victims_outrank_them(cluster):
    await cluster.schedule(*await borrowed_by_jobs(cluster, 40, priority=9))
    assert cluster.bound() == {"o": 40}
    assert sum(any(d.admitted for d in cycle.plan.decisions) for cycle in cluster.cycles) <= 2


async def test_a_waiting_pod_gets_the_room_that_a_victim_leaves_before_the_next_head(cluster):
    await cluster.configure(fairSharing=True)
    own = {"preemption": {"withinClusterQueue": "LowerPriority"}, "cohortName": "all"}
    await cluster.apply(g.flavor(), *g.queue(4, "q", **own), *g.queue(2, "r", **own))
    await cluster.schedule(m.node("n"), g.job("low", 1, 4))
    await cluster.schedule(m.pod("parked", 2, priority=5, preemptionPolicy="Never"))
    await cluster.schedule(g.job("high", 1, 2, priority=9), g.job("next", 1, 2, queue="r"))
    assert cluster.bound() == {"high": 1, "parked": 1}


async def test_a_victim_borrows_again_once_the_owners_leave_something(cluster):
    await cluster.schedule(*await borrowed_by_jobs(cluster, 3))
    await cluster.delete("Job", "o-1")
    await cluster.run()
    assert cluster.bound() == {"o": 2, "b": 1}
