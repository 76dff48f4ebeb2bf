"""How accurate the timings are, and what tracing costs, on real processes.

    python -m benchmarks.telemetry {known-cost,sampling,overload,overhead} [--rounds N]

docs/observability.md has the method and the figures.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil
from prometheus_client.parser import text_string_to_metric_families

from moorage.client import Bound, Client, Reference
from moorage.local.cluster import LocalCluster
from tests.support.collector import collecting
from tests.support.harness import CONFIG
from tests.support.manifests import node, pod, priority_class
from tests.support.processes import wait_until

PLUGINS = "scheduler_plugin_execution_duration_seconds"
POINTS = "scheduler_framework_extension_point_duration_seconds"


class Bench:
    def __init__(self, cluster, client):
        self.cluster, self.client = cluster, client
        self._bound = 0

    def schedule(self, pods):
        """Seconds from the first call until the last pod is bound."""
        texts = [json.dumps(each) for each in pods]
        started = time.perf_counter()
        states = self.client.wait(self.client.apply(texts), timeout=120)
        seconds = time.perf_counter() - started
        assert all(isinstance(state, Bound) for state in states.values())
        # A client hears of a commit a moment before the coordinator has counted its cycle.
        self._bound += len(pods)
        counted = "scheduler_pod_scheduling_attempts_count"
        wait_until(lambda: self.scrape()(counted) >= self._bound, "the last cycle is counted")
        return seconds

    def scrape(self):
        families = text_string_to_metric_families(self.cluster.scrape())
        samples = [sample for family in families for sample in family.samples]
        return lambda name, **labels: sum(
            each.value
            for each in samples
            if each.name == name and labels.items() <= each.labels.items()
        )

    def await_export(self):
        wait_until(lambda: not self.scrape()("moorage_buffered_cycles"), "the buffer is empty")

    def processor_seconds(self):
        """Of the exporter's process, and of all the cluster's processes."""
        everyone = psutil.Process(self.cluster.pids["supervisor"][0]).children(recursive=True)
        exporter = psutil.Process(self.cluster.pids["coordinator"][0]).children()
        return [sum(sum(each.cpu_times()[:2]) for each in some) for some in (exporter, everyone)]


@contextmanager
def bench(nodes, environment, **options):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    with ExitStack() as stack:
        with patch.dict(os.environ, clean | environment, clear=True):
            cluster = stack.enter_context(LocalCluster(**options))
        client = stack.enter_context(Client(cluster.wait_ready().server))
        client.apply(node(f"node-{n}", "32", "128Gi", zone=f"z{n % 5}") for n in range(nodes))
        yield Bench(cluster, client)


def varied(count, shapes, prefix="pod"):
    return [pod(f"{prefix}-{n}", "100m", f"{100 + n % shapes}Mi") for n in range(count)]


def sending_to(collector):
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}


def spread(shares):
    low, middle, high = statistics.quantiles(shares, n=4, method="inclusive")
    return f"{middle:+.1%} (quartiles {low:+.1%} to {high:+.1%})"


def known_cost(rounds):
    with tempfile.TemporaryDirectory() as folder:
        installed = Path(folder, "known_cost-1.dist-info")
        installed.mkdir()
        (installed / "METADATA").write_text("Name: known-cost\nVersion: 1\n")
        entry = "[moorage.plugins]\nKnownCost = benchmarks.known_cost:KnownCost\n"
        (installed / "entry_points.txt").write_text(entry)
        path = os.pathsep.join([folder, str(Path(__file__).parents[1])])
        with bench(500, {"PYTHONPATH": path}, workers=1, trace_rate=1) as own:
            for microseconds in (200, 1000):
                _measure_known_cost(own, microseconds, rounds)
            with busy_cores():
                _measure_known_cost(own, 200, rounds, of_cpu=True)


@contextmanager
def busy_cores():
    spin = [sys.executable, "-c", "while True: pass"]
    others = [subprocess.Popen(spin) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for each in others:
            each.kill()
            each.wait()


def _measure_known_cost(own, microseconds, rounds, of_cpu=False):
    """Every pod has a shape of its own, so the worker and the merge each call Filter and Score."""
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": "KnownCost"}]}},
        "pluginConfig": [
            {"name": "KnownCost", "args": {"microseconds": microseconds, "ofCpu": of_cpu}}
        ],
    }
    own.client.apply([CONFIG | {"profiles": [profile]}])
    calls, pods = {"Filter": 2, "Score": 2, "Reserve": 1}, 200
    errors = {point: [] for point in calls}
    metric = "moorage_plugin_cpu_seconds_total" if of_cpu else "moorage_plugin_seconds_total"
    what = "µs of CPU a call, with every core busy" if of_cpu else "µs a call"
    for turn in range(rounds):
        before = own.scrape()
        own.schedule(varied(pods, shapes=pods, prefix=f"round-{microseconds}-{of_cpu:d}-{turn}"))
        after = own.scrape()
        for point, found in errors.items():
            labels = {"plugin": "KnownCost", "extension_point": point}
            spent = after(metric, **labels) - before(metric, **labels)
            found.append(spent / (pods * calls[point] * microseconds / 1e6) - 1)
    for point, found in errors.items():
        print(f"{point}, {microseconds} {what}: measured {spread(found)}")


def sampling(rounds):
    """Extension points are timed in every cycle, so one run holds both the sample and the truth."""
    stages = {"Filter": "NodeResourcesFit", "Score": "NodeResourcesFit"}
    with (
        bench(1000, {}, trace_rate=0.1, max_batch=32) as tenth,
        bench(1000, {}, trace_rate=1, max_batch=32) as whole,
    ):
        for turn in range(rounds):
            for own in (tenth, whole):
                own.schedule(varied(4000, shapes=4000, prefix=f"round-{turn}"))
        sample, full = tenth.scrape(), whole.scrape()
    cycles = sample("moorage_cycles_total")
    drawn = sample("moorage_cycles_total", sampled="true")
    print(f"{drawn:.0f} of {cycles:.0f} cycles were sampled")

    def estimate(**labels):
        mean = sample(f"{PLUGINS}_sum", **labels) / sample(f"{PLUGINS}_count", **labels)
        return mean * sample("scheduler_plugin_evaluation_total", **labels)

    def show(what, estimated, true):
        print(f"{what}: {estimated:.3f} s estimated, {true:.3f} s, {estimated / true - 1:+.1%}")

    # Pods that differ only in size share their PreFilter and PreScore, which leaves no sample.
    for point in stages:
        true = sample(f"{POINTS}_sum", extension_point=point)
        show(f"{point}, against the same run", estimate(extension_point=point), true)
    for point, plugin in stages.items():
        labels = {"plugin": plugin, "extension_point": point}
        true = full(f"{PLUGINS}_sum", **labels)
        show(f"{point}/{plugin}, against a run at 100%", estimate(**labels), true)


def overload(rounds):
    """The collector takes 8 s over each request. Every tenth pod fits nowhere or evicts."""
    with (
        collecting() as collector,
        bench(5000, sending_to(collector), trace_rate=1, max_batch=32) as own,
    ):
        collector.on_request = lambda _: time.sleep(8)
        own.client.apply([priority_class("high", 100)])
        own.client.apply(pod(f"low-{n}", "30", node=f"node-{n}") for n in range(5000))
        for turn in range(rounds):
            pods = varied(2000, shapes=50, prefix=f"round-{turn}")
            for n in range(0, len(pods), 10):
                pods[n] = pod(f"too-big-{turn}-{n}", "64", f"{n + 1}Mi")
            pods[::200] = [
                pod(f"high-{turn}-{n}", "8", priorityClassName="high") for n in range(10)
            ]
            own.client.apply(pods)
            own.schedule([pod(f"last-{turn}", "1m")])
        too_big = range(0, 2000, 10)
        own.client.delete(
            Reference("Pod", f"too-big-{t}-{n}") for t in range(rounds) for n in too_big
        )
        own.schedule([pod("last", "1m")])
        collector.on_request = lambda _: None
        own.await_export()
        metric, traces = own.scrape(), collector.traces.values()
    sampled = metric("moorage_cycles_total", sampled="true")
    exported = metric("moorage_exported_cycles_total")
    dropped = metric("moorage_dropped_cycles_total")
    broken = sum(bool(trace.flaws(shards=2)) for trace in traces)
    with_post_filter = sum(bool(trace.named("PostFilter")) for trace in traces)
    print(f"{sampled:.0f} sampled, {exported:.0f} exported, {dropped:.0f} dropped")
    print(f"{len(traces)} received, {broken} not whole, {with_post_filter} with PostFilter")
    assert dropped and not broken and len(traces) == exported == sampled - dropped


def overhead(rounds):
    """Clusters that differ only in tracing take turns. A second untraced one shows the noise."""
    with collecting() as collector, ExitStack() as stack:
        options = {
            "off": ({}, 0),
            "off again": ({}, 0),
            "10%": (sending_to(collector), 0.1),
            "100%": (sending_to(collector), 1),
        }
        arms = {
            name: stack.enter_context(bench(5000, environment, trace_rate=rate))
            for name, (environment, rate) in options.items()
        }
        seconds = {name: [] for name in arms}
        used = {name: [0, 0] for name in arms}
        names = itertools.cycle(arms)
        for turn in range(rounds + 1):
            next(names)
            pods = varied(5000, shapes=50, prefix=f"round-{turn}")
            for name in itertools.islice(names, len(arms)):
                own, before = arms[name], arms[name].processor_seconds()
                spent = own.schedule(pods)
                own.await_export()
                if turn:
                    seconds[name].append(spent)
                    for index, now in enumerate(own.processor_seconds()):
                        used[name][index] += now - before[index]
            if turn:
                print(*(f"{name}: {spent[-1]:.3f} s" for name, spent in seconds.items()), sep=", ")
        for name, own in arms.items():
            changes = [off / on - 1 for off, on in zip(seconds["off"], seconds[name], strict=True)]
            print(
                f"{name}: {len(pods) / statistics.median(seconds[name]):,.0f} pods/s,",
                f"{spread(changes)}; processor {used[name][1] / rounds / len(pods) * 1e6:.0f} µs",
                f"a pod, {used[name][0] / used[name][1]:.1%} of it the exporter's;",
                f"{own.scrape()('moorage_dropped_cycles_total'):.0f} dropped",
            )


if __name__ == "__main__":
    runs = {
        run.__name__.replace("_", "-"): run for run in (known_cost, sampling, overload, overhead)
    }
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("measurement", choices=runs)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    runs[arguments.measurement](arguments.rounds)
