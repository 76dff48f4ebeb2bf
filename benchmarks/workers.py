"""What more workers save on 50,000 nodes, and what those costs say of a million nodes."""

import random
from contextlib import ExitStack
from statistics import linear_regression, mean
from typing import NamedTuple

from benchmarks.generated import mixed_nodes, unlike_pods
from benchmarks.rig import ROLES, Cost, print_table, rig

NODES, COUNTS = 50_000, (1, 2, 4, 8)
ROUNDS, PODS_A_ROUND = 6, 2500
MODELLED_NODES = 1_000_000


class Run(NamedTuple):
    workers: int
    cost: Cost
    memory: dict[str, list[float]]
    over_all_nodes: float


def run_in_turns() -> list[Run]:
    """The clusters take turns at the same pods, so that a machine's drift hits them all alike."""
    rng = random.Random(1)
    nodes, pods = mixed_nodes(NODES, rng), unlike_pods(ROUNDS * PODS_A_ROUND, rng)
    with ExitStack() as stack:
        clusters = {workers: stack.enter_context(rig(workers)) for workers in COUNTS}
        for cluster in clusters.values():
            cluster.load(nodes)
        costs: dict[int, list[Cost]] = {workers: [] for workers in COUNTS}
        for turn in range(ROUNDS):
            for workers in COUNTS[:: -1 if turn % 2 else 1]:
                costs[workers].append(clusters[workers].place(pods[turn::ROUNDS]))
        return [
            Run(
                workers,
                mean_of(costs[workers]),
                cluster.memory(),
                cluster.metric("moorage_pods_over_all_nodes_total") / len(pods),
            )
            for workers, cluster in clusters.items()
        ]


def mean_of(costs: list[Cost]) -> Cost:
    cpu = {
        role: list(map(mean, zip(*(cost.cpu[role] for cost in costs), strict=True)))
        for role in ROLES
    }
    return Cost(mean(cost.elapsed for cost in costs), cpu)


def print_model(runs: list[Run]) -> None:
    """Straight lines through the costs: a worker's over its nodes, the others' over the workers."""

    def line(role: str) -> tuple[float, float]:
        sizes = [NODES / each.workers if role == "worker" else each.workers for each in runs]
        return linear_regression(sizes, [mean(each.cost.cpu[role]) for each in runs])

    lines = {role: line(role) for role in ROLES}
    for role, (slope, fixed) in lines.items():
        rising = (
            f"{1000 * slope:.1f} per 1,000 nodes" if role == "worker" else f"{slope:.1f} per worker"
        )
        print(f"{role}: {fixed:.0f} µs a pod, and {rising}")

    def row(workers: int) -> list[float]:
        sizes = dict.fromkeys(ROLES, workers) | {"worker": MODELLED_NODES / workers}
        costs = [max(slope, 0) * sizes[role] + fixed for role, (slope, fixed) in lines.items()]
        # The stages of a cycle follow one another, so this takes no credit for any overlap.
        return [workers, *costs, 1e6 / sum(costs)]

    print_table(["Workers", *ROLES, "Pods/s"], map(row, (8, 16, 32, 64, 128)))


if __name__ == "__main__":
    runs = run_in_turns()
    alone = runs[0].cost.cpu["worker"][0]
    print_table(
        [
            "Workers",
            *(f"{role}, µs" for role in ROLES),
            "Busiest worker",
            "Over all nodes",
            "Pods/s",
        ],
        (
            [
                each.workers,
                *(mean(each.cost.cpu[role]) for role in ROLES),
                f"{max(each.cost.cpu['worker']) / alone:.0%}",
                f"{each.over_all_nodes:.1%}",
                each.cost.rate,
            ]
            for each in runs
        ),
    )
    print_table(
        ["Workers", *(f"{role}, MiB" for role in ROLES)],
        ([each.workers, *(mean(each.memory[role]) for role in ROLES)] for each in runs),
    )
    print(f"\nA model for {MODELLED_NODES:,} nodes, with a core for each process:")
    print_model(runs)
