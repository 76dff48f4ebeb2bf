"""What the services count. A clock that only a plugin moves stands in for time."""

import asyncio
from collections import defaultdict

import pytest

from moorage.extend import Plugin, Unschedulable
from moorage.framework import cycle_state, meter, preparation, profiles, stopwatch
from tests.support import manifests as m
from tests.support.cluster import until

PLUGINS = "scheduler_plugin_execution_duration_seconds"
POINTS = "scheduler_framework_extension_point_duration_seconds"
END_TO_END = "scheduler_pod_scheduling_sli_duration_seconds"

UPSTREAM = {
    "scheduling_attempt_duration_seconds": ({"result", "profile"}, 0.001, 2, 15),
    "scheduling_algorithm_duration_seconds": (set(), 0.001, 2, 15),
    "pod_scheduling_sli_duration_seconds": ({"attempts"}, 0.01, 2, 20),
    "pod_scheduling_attempts": (set(), 1, 2, 5),
    "framework_extension_point_duration_seconds": (
        {"extension_point", "status", "profile"},
        *(0.0001, 2, 12),
    ),
    "plugin_execution_duration_seconds": ({"plugin", "extension_point", "status"}, 1e-5, 1.5, 20),
    "permit_wait_duration_seconds": ({"result"}, 0.001, 2, 15),
    "event_handling_duration_seconds": ({"event"}, 0.0001, 2, 12),
    "queueing_hint_execution_duration_seconds": ({"plugin", "event", "hint"}, 1e-5, 1.5, 20),
    "preemption_victims": (set(), 1, 2, 7),
}


async def test_histograms_have_upstreams_names_labels_and_buckets(install, start_cluster):
    class Picky(Plugin):
        def filter(self, pod, nodes):
            return nodes.present() & (len(self.cluster.nodes) > 1)

        def hint(self, pod, change):
            return True

        async def permit(self, pod, node):
            pass

    cluster = await start_cluster(trace_rate=1, workers=1)
    await cluster.configure(profiles=[install(Picky)])
    await cluster.schedule(m.node("a"), m.pod("p"))
    await cluster.schedule(m.node("b"))
    await until(lambda: cluster.metric(f"{END_TO_END}_count", attempts="2"))

    labels, bounds = {}, defaultdict(set)
    for family in await asyncio.to_thread(list, cluster.leading.host.metrics.collect()):
        for sample in family.samples:
            if "le" in sample.labels and family.name.startswith("scheduler_"):
                name = family.name.removeprefix("scheduler_")
                labels[name] = sample.labels.keys() - {"le"}
                bounds[name].add(float(sample.labels["le"]))
    assert labels == {name: each[0] for name, each in UPSTREAM.items()}
    for name, (_, start, factor, count) in UPSTREAM.items():
        expected = [start * factor**power for power in range(count)]
        assert sorted(bounds[name]) == pytest.approx([*expected, float("inf")]), name


@pytest.mark.parametrize("workers", [1, 3])
async def test_a_pods_time_is_summed_over_the_shards_and_the_merge(
    install, start_cluster, monkeypatch, workers
):
    now = [0]
    for module in (cycle_state, meter, preparation, profiles, stopwatch):
        monkeypatch.setattr(module, "clock", lambda: now[0])

    class Costly(Plugin):
        node_local = True

        def pre_filter(self, pod):
            return pod if "costly" in pod.labels else None

        def filter(self, pod, nodes):
            now[0] += 1_000_000
            return nodes.present()

    cluster = await start_cluster(trace_rate=1, workers=workers)
    await cluster.configure(profiles=[install(Costly)])
    await cluster.apply(*(m.node(f"n{n}") for n in range(30)))
    costly = [m.pod(f"p{n}", labels={"costly": str(n)}) for n in range(5)]
    await cluster.schedule(*costly, m.pod("skipped"))

    assert now[0] >= 5 * 2_000_000
    own = {"plugin": "Costly", "extension_point": "Filter"}
    assert await cluster.metric(f"{PLUGINS}_count", **own) == 5
    assert await cluster.metric("scheduler_plugin_evaluation_total", **own) == 5
    spent = pytest.approx(now[0] / 1e9)
    assert await cluster.metric(f"{PLUGINS}_sum", **own) == spent
    assert await cluster.metric("scheduler_scheduling_algorithm_duration_seconds_sum") == spent
    # The compiled pass reads the real clock, for each of its plugins.
    for point in ("Filter", "Score"):
        compiled = {"plugin": "NodeResourcesFit", "extension_point": point}
        assert await cluster.metric(f"{PLUGINS}_count", **compiled) == 6
    in_plugins = await cluster.metric(f"{PLUGINS}_sum")
    assert await cluster.metric(f"{POINTS}_sum") == pytest.approx(in_plugins)


async def test_extension_points_are_timed_in_cycles_that_are_not_sampled(start_cluster):
    cluster = await start_cluster(trace_rate=0)
    await cluster.schedule(m.node("a"), m.pod("p", 1), m.pod("q", 2))
    assert await cluster.metric(f"{POINTS}_count", extension_point="Filter") == 2
    assert await cluster.metric(f"{PLUGINS}_count") == 0


async def test_failures_and_preemptions_are_counted_under_their_status(start_cluster):
    cluster = await start_cluster(trace_rate=1)
    lows = [m.pod(f"low-{n}", 2, node="a") for n in range(2)]
    await cluster.schedule(m.node("a"), *lows, m.pod("high", 4, priority=9))
    await cluster.schedule(m.pod("big", 9), m.pod("lost", schedulerName="<nobody>"))

    for status in ("Success", "Unschedulable"):
        point = {"extension_point": "PostFilter", "status": status}
        assert await cluster.metric(f"{POINTS}_count", **point) == 1
        assert await cluster.metric(f"{PLUGINS}_count", plugin="DefaultPreemption", **point) == 1
    refusals = {"extension_point": "Filter", "status": "Unschedulable"}
    assert await cluster.metric(f"{PLUGINS}_count", **refusals) == 1
    assert await cluster.metric(f"{PLUGINS}_count", plugin="NodeResourcesFit", **refusals) == 1
    assert await cluster.metric("scheduler_preemption_attempts_total") == 2
    assert await cluster.metric("scheduler_preemption_victims_sum") == 2
    attempts = "scheduler_scheduling_attempt_duration_seconds_count"
    assert await cluster.metric(attempts, result="scheduled") == 1
    assert await cluster.metric(attempts, result="unschedulable") == 2
    assert await cluster.metric(attempts, profile="<nobody>") == 0


async def test_a_reserved_pod_counts_as_bound_only_once_it_is(install, cluster):
    allowed = asyncio.Event()

    class Gate(Plugin):
        async def permit(self, pod, node):
            await allowed.wait()
            if pod.key == "default/refused":
                raise Unschedulable("not this one")

        wakes_on = frozenset()

    await cluster.configure(profiles=[install(Gate)])
    await cluster.apply(m.node("a"), m.pod("p"), m.pod("refused"))
    await cluster.settled(reserved=2)
    assert await cluster.metric(f"{END_TO_END}_count") == 0
    assert await cluster.metric("scheduler_cache_size", type="assumed_pods") == 2
    allowed.set()
    await cluster.settled()
    assert await cluster.metric(f"{END_TO_END}_count") == 1
    for result in ("Success", "Unschedulable"):
        waits = "scheduler_permit_wait_duration_seconds_count"
        assert await cluster.metric(waits, result=result) == 1


async def test_a_conflict_is_counted_with_the_pods_that_it_returns(cluster):
    await cluster.schedule(m.node("a"))
    cluster.mid_cycle(lambda: cluster.delete("Pod", "second"))
    await cluster.schedule(m.pod("first"), m.pod("second"), m.pod("third"))
    assert await cluster.metric("moorage_commit_conflicts_total") == 1
    assert await cluster.metric("moorage_returned_pods_total") == 2
    assert await cluster.metric("scheduler_schedule_attempts_total") == 2


async def test_a_sum_over_replicas_counts_nothing_twice(cluster):
    await cluster.start("coordinator")
    await cluster.start("queue")
    await cluster.schedule(*(m.node(f"n{n}") for n in range(7)), m.pod("p"), m.pod("big", 99))
    assert await cluster.metric("moorage_leader") == 1
    assert await cluster.metric("moorage_shard_nodes") == 7
    assert await cluster.metric("scheduler_cache_size", type="nodes") == 7
    assert await cluster.metric("scheduler_pending_pods") == 1
    assert await cluster.metric("scheduler_queue_incoming_pods_total", event="PodAdd") == 2
    assert await cluster.metric(f"{END_TO_END}_count") == 1
