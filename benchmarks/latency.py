"""How long one pod waits on an idle cluster, and how long a small simulation takes in all."""

import statistics
import time
from collections.abc import Iterator

from benchmarks.generated import node, pod, simulate
from moorage.client import Bound, Client
from moorage.local.cluster import LocalCluster

NODES, PODS, STARTS = 5000, 200, 7
IDLE_SECONDS = 0.1


def single_pods() -> Iterator[float]:
    """From just before the Apply call until an open watch reports the binding."""
    with LocalCluster() as cluster, Client(cluster.wait_ready().server) as client:
        applied = client.apply(node(f"node-{index}") for index in range(NODES))
        events = client.watch(revision=applied.revision)
        for index in range(-1, PODS):
            time.sleep(IDLE_SECONDS)
            start = time.perf_counter()
            client.apply([pod(f"pod-{index}")])
            next(event for event in events if isinstance(event.state, Bound))
            # The first pod also opens the watch, and waits for the services to read the nodes.
            if index >= 0:
                yield time.perf_counter() - start


def small_simulations() -> Iterator[float]:
    steps = [[node(f"node-{i}") for i in range(10)], [pod(f"pod-{i}") for i in range(20)]]
    for _ in range(STARTS):
        start = time.perf_counter()
        simulate(steps)
        yield time.perf_counter() - start


if __name__ == "__main__":
    waits = [1000 * seconds for seconds in single_pods()]
    median, ninetieth = statistics.median(waits), statistics.quantiles(waits, n=10)[-1]
    print(f"one pod, {NODES:,} idle nodes: median {median:.1f} ms, 90% within {ninetieth:.1f} ms")
    runs = list(small_simulations())
    print(
        f"simulate on ten nodes: median {statistics.median(runs):.2f} s, slowest {max(runs):.2f} s"
    )
