"""Whether time and memory for each unit stay the same at ten times the pods, nodes or selectors."""

import random
import sys
import time
from collections.abc import Callable

from benchmarks.generated import applications, mixed_nodes, unlike_pods
from benchmarks.rig import Rig, print_table, rig

Figures = dict[str, float]


def measured(cluster: Rig, pods: list[dict]) -> Figures:
    before = cluster.all_memory()
    cost = cluster.place(pods)
    return {
        "µs a pod": cost.elapsed,
        "CPU µs a pod": cost.all_cpu,
        "bytes a pod": (cluster.all_memory() - before) * 2**20 / len(pods),
    }


def pods(cluster: Rig, count: int, rng: random.Random) -> Figures:
    cluster.load(mixed_nodes(5000, rng))
    return measured(cluster, unlike_pods(count, rng, most_millicores=1000))


def selectors(cluster: Rig, count: int, rng: random.Random) -> Figures:
    cluster.load(mixed_nodes(5000, rng))
    return measured(cluster, applications(count, 10, rng))


def nodes(cluster: Rig, count: int, rng: random.Random) -> Figures:
    manifests, before, start = mixed_nodes(count, rng), cluster.all_memory(), time.perf_counter()
    cluster.load(manifests)
    seconds, grown = time.perf_counter() - start, cluster.all_memory() - before
    cost = cluster.place(unlike_pods(2000, rng))
    return {
        "µs to load a node": seconds * 1e6 / count,
        "bytes a node": grown * 2**20 / count,
        "µs a pod, for each 100,000 nodes": cost.elapsed * 1e5 / count,
    }


SIZES: dict[Callable[[Rig, int, random.Random], Figures], int] = {
    pods: 10_000,
    selectors: 250,
    nodes: 20_000,
}


def rows(wanted: list[str]):
    for measure, size in SIZES.items():
        if wanted and measure.__name__ not in wanted:
            continue
        found = []
        # A machine's speed drifts, so the small size is run both before and after the large one.
        for count in (size, 10 * size, size):
            with rig() as cluster:
                found.append(measure(cluster, count, random.Random(1)))
        for unit, large in found[1].items():
            small = (found[0][unit] + found[2][unit]) / 2
            title = f"{size:,} and {10 * size:,} {measure.__name__}"
            yield title, unit, small, large, f"{large / small:.2f}"


if __name__ == "__main__":
    print_table(["Sizes", "Unit", "Small", "Large", "Ratio"], rows(sys.argv[1:]))
