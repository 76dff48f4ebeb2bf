"""Places pods, no two alike, on a million nodes. It needs gigabytes, so it runs only by name."""

import random
import time

from benchmarks.generated import node, unlike_pods
from benchmarks.rig import ROLES, print_table, rig

NODES, PODS = 1_000_000, 3000

if __name__ == "__main__":
    rng = random.Random(1)
    with rig() as cluster:
        start = time.perf_counter()
        cluster.load(node(f"node-{index}", rng.choice([8, 16, 32, 64])) for index in range(NODES))
        loading, cost = time.perf_counter() - start, cluster.place(unlike_pods(PODS, rng))
        print_table(
            ["Loading, s", "Pods/s", *(f"{role}, µs" for role in ROLES), "All memory, MiB"],
            [[loading, cost.rate, *(max(cost.cpu[role]) for role in ROLES), cluster.all_memory()]],
        )
