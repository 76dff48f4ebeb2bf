"""What a pod that fails or preempts costs on a small and on a large cluster that is full."""

import random
from contextlib import ExitStack
from statistics import mean

from benchmarks.rig import Cost, print_table, rig
from benchmarks.versus.workloads import no_room, preempt

SIZES, WORKERS = (2000, 20_000), (1, 2)
ROUNDS, PODS_A_ROUND = 5, 800


def run_in_turns() -> dict[tuple[str, int, int], list[Cost]]:
    """The clusters take turns, so that drift hits them alike. The first round is a warm-up."""
    count, costs = ROUNDS * PODS_A_ROUND, {}
    pods = {
        "fails": no_room(0, count, random.Random(1)).pods,
        "preempts": preempt(0, count, random.Random(2)).pods,
    }
    with ExitStack() as stack:
        clusters = {(size, n): stack.enter_context(rig(n)) for size in SIZES for n in WORKERS}
        for (size, _), cluster in clusters.items():
            cluster.load(no_room(size, 0, random.Random(1)).cluster)
        for outcome, made in pods.items():
            for turn in range(ROUNDS):
                for key, cluster in clusters.items():
                    cost = cluster.place(made[turn::ROUNDS], may_fail=outcome == "fails")
                    costs.setdefault((outcome, *key), []).extend([cost] if turn else [])
            for cluster in clusters.values() if outcome == "fails" else ():
                cluster.delete(made)
    return costs


def main() -> None:
    costs = run_in_turns()

    def cpu(role: str, *key: object) -> float:
        return max(map(mean, zip(*(cost.cpu[role] for cost in costs[key]), strict=True)))

    def row(outcome: str, size: int) -> list[object]:
        leader, one, two = (
            cpu(role, outcome, size, workers)
            for role, workers in (("coordinator", 2), ("worker", 1), ("worker", 2))
        )
        growth = leader / cpu("coordinator", outcome, SIZES[0], 2)
        return [outcome, size, leader, f"{growth:.2f}", one, two, f"{two / one:.0%}"]

    print_table(
        [
            "A pod that",
            "Nodes",
            "Coordinator, µs",
            "Growth",
            "One worker",
            "The busier of two",
            "Share",
        ],
        (row(outcome, size) for outcome in ("fails", "preempts") for size in SIZES),
    )


if __name__ == "__main__":
    main()
