"""Who is evicted for room. Each case has what runs, what arrives, and all of the victims."""

import pytest

from tests.scheduler import work as w
from tests.scheduler.work import KEPT, OWN, RECLAIMS, budget, cases, members, on, queued_pod
from tests.support import gangs as g
from tests.support import manifests as m
from tests.support.manifests import GPU

GPUS = {"extra": {GPU: 1}}


def cohort(borrowers_quota=0, **policy):
    owner = g.queue(8, cohortName="c", preemption=policy)
    return [g.flavor(), *owner, *g.queue(borrowers_quota, "r", cohortName="c"), *g.nodes(2)]


async def check(cluster, there, arriving, victims):
    """What arrives is named "new". It runs whole if there are victims, and else not at all."""
    before = await cluster.schedule(*there)
    assert len(before) == sum(each["kind"] == "Pod" for each in there)
    after = await cluster.schedule(*arriving)
    assert cluster.victims() == sorted(before.keys() - after.keys()) == victims
    pods = sum(each["kind"] == "Pod" for each in arriving)
    assert cluster.bound().get("new", 0) == (pods if victims else 0)


TWO_QUEUED = [*queued_pod("a", 1, priority=1, **on("n0")), *queued_pod("b", 1, **on("n1"))]
TWO_BORROWED = [
    *queued_pod("a", 1, "r", priority=8, **on("n0")),
    *queued_pod("b", 1, "r", priority=7, **on("n1")),
]


@w.each_unit("unit", [queued_pod, w.queued_gang])
@cases(
    ("there", "victims"),
    {
        "its own queue's lowest": ([*cohort(**OWN), *TWO_QUEUED], ["b"]),
        "not without a policy": ([*cohort(), *TWO_QUEUED], []),
        "one of two borrowers": ([*cohort(**RECLAIMS), *TWO_BORROWED], ["b"]),
        "no borrower that outranks it, by LowerPriority": (
            [*cohort(reclaimWithinCohort="LowerPriority"), *TWO_BORROWED],
            [],
        ),
        "nobody within their own quota": ([*cohort(2, **RECLAIMS), *TWO_BORROWED], []),
        "a lower pod outside queues": (
            [*cohort(), m.pod("a", 1, node="n0", priority=1), m.pod("b", 1, node="n1")],
            ["b"],
        ),
        "no equal pod outside queues": (
            [*cohort(**OWN | RECLAIMS), *members("a", ["n0", "n1"], 1, priority=5)],
            [],
        ),
        "a borrower and a pod outside queues together": (
            [*cohort(**RECLAIMS), TWO_BORROWED[0], m.pod("x", 1, node="n0")],
            ["a", "x"],
        ),
    },
)
async def test_a_workload_with_quota_but_no_room_evicts(cluster, unit, there, victims):
    together = m.pod_affinity({"app": "new"}) if unit is w.queued_gang else {}
    where = on("n0") if "x" in victims else {}
    arriving = unit("new", 4, priority=5, affinity=together, **where)
    await check(cluster, there, [g.queued(each, app="new") for each in arriving], victims)


async def test_a_workload_short_of_gpu_quota_also_evicts_for_cpus_on_the_node(cluster):
    groups = [*g.quota_of({"any": 99}), *g.quota_of({"gpus": 1}, GPU)]
    there = [g.flavor(), g.flavor("gpus"), *g.queue(0, resourceGroups=groups, preemption=OWN)]
    there += [m.node("n0", **GPUS), m.node("n1", 1, **GPUS)]
    there += [*queued_pod("gpu", 1, **GPUS, **on("n1")), *queued_pod("cpu", 4, **on("n0"))]
    await check(cluster, there, queued_pod("new", 4, priority=5, **GPUS), ["cpu", "gpu"])


@cases("queue", {"outside queues": None, "in a queue": "q"})
@cases(
    ("cpus", "victims"),
    {"the lowest": (8, ["a"]), "as many as it takes": (12, ["a", "b"]), "none in vain": (13, [])},
)
async def test_a_gang_evicts_for_its_min_resources(cluster, queue, cpus, victims):
    running = [m.pod(name, 4, node="n", priority=i) for name, i in (("a", 0), ("b", 1), ("c", 9))]
    group, *pods = g.pod_group("new", 2, 1, priority=5)
    group["spec"]["minResources"] = {"cpu": str(cpus)}
    pods = [g.queued(each) if queue else each for each in pods]
    await check(cluster, [*w.ample_quota(), m.node("n", 16), *running], [group, *pods], victims)


@cases(
    ("wanted", "victims"),
    {
        "memory": ({"memory": "16Gi"}, ["a"]),
        "GPUs": ({GPU: "1"}, ["a"]),
        "pods": ({"pods": 111}, []),
    },
)
async def test_min_resources_are_read_in_each_resources_own_unit(cluster, wanted, victims):
    group, *pods = g.pod_group("new", 2, 1, priority=5)
    group["spec"]["minResources"] = wanted
    there = [m.node("n", **GPUS), m.pod("a", 1, "1Gi", node="n", **GPUS)]
    await check(cluster, there, [group, *pods], victims)


async def test_a_gang_that_evicts_a_whole_gang_spares_the_pod_that_it_no_longer_needs(cluster):
    there = [*g.nodes(3), *members("a", ["n0", "n1"]), m.pod("x", 4, node="n2")]
    await check(cluster, there, g.pod_group("new", 2, priority=5), ["a-0", "a-1"])


@cases(
    ("later", "victims"),
    {
        "the smaller of two": (w.queued_gang("b", 4), ["a"]),
        "the one that breaks no budget": ([budget("kept", 0), *queued_pod("b", 4, **KEPT)], ["a"]),
        "of two that are alike, the later": (queued_pod("b", 4), ["b"]),
    },
)
async def test_a_workload_that_lacks_room_evicts(cluster, later, victims):
    await cluster.schedule(*w.ample_quota(preemption=OWN), m.node("n0"), *queued_pod("a", 4))
    await cluster.schedule(m.node("n1"), *later)
    await cluster.schedule(*queued_pod("new", 4, priority=5))
    assert (cluster.victims(), cluster.total("preemption_attempts")) == (victims, 1)


KEPT_GANG = [*members("a", ["n0", "n1", "n2"], **KEPT), m.pod("x", 4, node="n3", priority=1)]


@w.each_unit("unit", [w.pod, queued_pod])
@cases(
    ("there", "victims"),
    {
        "two pods rather than a gang of three": (
            [*members("a", ["n0", "n1", "n2"]), *(m.pod(x, 2, node="n3") for x in "xy")],
            ["x", "y"],
        ),
        "the smaller gang": (
            [*members("a", ["n0", "n1"]), *members("b", ["n2", "n2", "n3"], 2)],
            ["a-0", "a-1"],
        ),
        "a higher pod if the whole gang breaks a budget": ([budget("kept", 2), *KEPT_GANG], ["x"]),
        "the gang if it breaks none": ([budget("kept", 3), *KEPT_GANG], ["a-0", "a-1", "a-2"]),
        "a higher pod rather than a gang that cannot be evicted": (
            [*w.mixed_gang("n0", "n1", "n2"), m.pod("x", 4, node="n3", priority=1)],
            ["x"],
        ),
        "one member beyond the minimum": (
            [*members("a", ["n0", "n1", "n1", "n2", "n2", "n3", "n3"], 2, minimum=6)],
            ["a-0"],
        ),
    },
)
async def test_victims_are_chosen_by_all_that_goes(cluster, unit, there, victims):
    there = [*w.ample_quota(), *g.nodes(4), *there]
    await check(cluster, there, unit("new", 4, priority=5), victims)


async def test_members_go_singly_down_to_the_minimum_and_then_together(cluster):
    await cluster.schedule(*g.nodes(4), *members("a", ["n0", "n1", "n2", "n3"], minimum=2))
    left = []
    for number in range(3):
        await cluster.schedule(m.pod(f"new-{number}", 4, priority=5))
        left.append(cluster.bound().get("a", 0))
    assert left == [3, 2, 0]


@cases(("allowed", "victims"), {"too few": (1, []), "enough": (2, ["a-0", "a-1"])})
async def test_a_budget_that_must_be_kept_pays_for_the_whole_gang(cluster, gate, allowed, victims):
    there = [*g.nodes(2), budget("kept", allowed), *members("a", ["n0", "n1"], **KEPT)]
    await check(cluster, there, [m.pod("new", 4, priority=5)], victims)
    assert w.disruptions_allowed(cluster, "kept") == allowed - len(victims)


@pytest.mark.parametrize("fair_sharing", [False, True])
async def test_an_owner_reclaims_from_the_job_on_its_nodes_although_another_is_newer(
    cluster, fair_sharing
):
    def pinned(name, node, queue):
        return g.queued(m.pod(name, 4, nodeSelector={m.HOSTNAME: node}), queue)

    await cluster.configure(fairSharing=fair_sharing)
    queues = *g.queue(4, cohortName="c", preemption=RECLAIMS), *g.queue(4, "r", cohortName="c")
    await cluster.schedule(g.flavor(), *queues, *g.nodes(2), pinned("older", "n0", "r"))
    await cluster.schedule(pinned("newer", "n1", "r"))
    await cluster.schedule(pinned("owner", "n0", "q"))
    assert (cluster.bound(), cluster.victims()) == ({"newer": 1, "owner": 1}, ["older"])
