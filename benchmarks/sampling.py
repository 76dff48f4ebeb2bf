"""What scoring fewer nodes gains in speed, and loses in how evenly the pods are placed."""

import random
import statistics
from collections import Counter

from benchmarks.generated import mixed_nodes, pod, simulate

NODES, PODS = 50_000, 10_000
SETTINGS = {
    "all nodes": {},
    "adaptive": {"percentageOfNodesToScore": 0},
    "2 nodes": {"numFeasibleNodesToFind": 2},
}

if __name__ == "__main__":
    rng = random.Random(1)
    nodes = mixed_nodes(NODES, rng)
    cores = {each["metadata"]["name"]: int(each["status"]["allocatable"]["cpu"]) for each in nodes}
    wants = {f"pod-{index}": rng.randint(100, 4000) for index in range(PODS)}
    pods = [pod(name, millicores, rng.randint(128, 8192)) for name, millicores in wants.items()]
    for title, config in SETTINGS.items():
        result = simulate([nodes, pods], config)
        held: Counter[str] = Counter()
        for placed in result["pods"]:
            held[placed["node"]] += wants[placed["name"]]
        # LeastAllocated aims to give each pod the emptiest node, so lower is better.
        shares = [held[placed["node"]] / cores[placed["node"]] / 1000 for placed in result["pods"]]
        print(
            f"{title:10} {PODS / result['steps'][1]['seconds']:6.0f} pods/s; a pod's node"
            f" ends {statistics.mean(shares):.1%} full of CPU on average, {max(shares):.1%} at most"
        )
