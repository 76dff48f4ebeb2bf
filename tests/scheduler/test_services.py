"""Queued pods and gangs on the real services: measured like any pod, and no danger to others."""

from moorage.client import Reference
from moorage.extend import Plugin
from moorage.framework.cycle_state import CycleState
from tests.scheduler.work import OWN, ample_quota, cases, each_unit, gang, queued_gang, queued_pod
from tests.support import gangs as g
from tests.support import manifests as m
from tests.support.cluster import until

beyond_plain_pods = each_unit("unit", [queued_pod, gang, queued_gang])


@beyond_plain_pods
async def test_each_pod_of_a_unit_is_traced_timed_and_counted(collector, start_cluster, unit):
    cluster = await start_cluster(trace_rate=1)
    placed = await cluster.schedule(*ample_quota(), *g.nodes(8), *unit("a", 4))
    [trace_id] = {(await cluster.progress(name)).trace_id for name in placed}
    trace = await until(lambda: collector.traces.get(trace_id), "a trace")
    assert trace.flaws(shards=2) == []
    told = {pod: event.rpartition("bound: ")[2] for pod, event in trace.pods.items()}
    assert told == {f"default/{name}": node for name, node in placed.items()}
    assert "moorage-worker" in {span.service for span in trace.named("NodeResourcesFit (Filter)")}
    fit = {"plugin": "NodeResourcesFit", "extension_point": "Filter"}
    for name, labels in {
        "plugin_execution_duration_seconds_count": fit,
        "framework_extension_point_duration_seconds_count": {"extension_point": "Filter"},
        "scheduling_attempt_duration_seconds_count": {"result": "scheduled"},
        "schedule_attempts_total": {"result": "scheduled"},
        "pod_scheduling_sli_duration_seconds_count": {},
    }.items():
        assert await cluster.metric(f"scheduler_{name}", **labels) == len(placed), name
    assert await cluster.metric("moorage_pods_over_all_nodes_total") == 0

    failed = (await cluster.schedule(*unit("large", 10))).keys() - placed.keys()
    attempts = "scheduler_schedule_attempts_total"
    assert await cluster.metric(attempts, result="unschedulable") == len(failed)


async def test_only_pods_that_are_placed_reach_reserve(install, start_cluster):
    reserved = []

    class Ledger(Plugin):
        def reserve(self, pod, node):
            reserved.append(pod.key)

    cluster = await start_cluster(workers=1)
    await cluster.configure(profiles=[install(Ledger)])
    queue = g.queue(99, queueingStrategy="StrictFIFO", preemption=OWN)
    await cluster.schedule(g.flavor(), *queue, *g.nodes(2), *queued_pod("low", 4), m.pod("x", 4))
    await cluster.schedule(g.job("large", 3, priority=9), g.job("behind", 2, priority=5))
    large, behind = [
        await cluster.client.explain_workload(Reference("Job", name))
        for name in ("large", "behind")
    ]
    assert "0 of 3 pods fit" in large.room
    assert (behind.blocked_by, list(behind.victims)) == ("default/job-large", ["default/pod-low"])
    assert reserved == ["default/low", "default/x"]


@cases(
    "unlucky",
    {
        "queued_pod": queued_pod("bad-0", 2, priority=9),
        "gang": gang("bad", 2, priority=9),
        "queued_gang": queued_gang("bad", 2, priority=9),
        "Job": [g.job("bad", 2, 1, priority=9)],
    },
)
async def test_a_unit_that_always_meets_a_bug_is_set_aside(start_cluster, monkeypatch, unlucky):
    def failing(cycle_state, *others, usual=CycleState.judge):
        if cycle_state.pod.priority:
            raise KeyError("a bug")
        return usual(cycle_state, *others)

    monkeypatch.setattr(CycleState, "judge", failing)
    cluster = await start_cluster(workers=1)
    cluster.expected_errors = 2
    others = m.pod("p", 1), *queued_pod("q", 1), *gang("g", 2)
    placed = await cluster.schedule(*ample_quota(), m.node("n"), *unlucky, *others)
    assert await g.bound(cluster) == {"p": 1, "q": 1, "g": 2}
    message = await g.message(cluster, min(placed))
    assert "an error in Moorage itself: KeyError: 'a bug'" in message
