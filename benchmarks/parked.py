"""Throughput under node churn, with and without 10,000 parked pods."""

import itertools
import statistics
import threading
import time

from benchmarks.generated import node, pod
from moorage.client import Bound, Client, Reference
from moorage.local.cluster import LocalCluster

NODES, PARKED, PODS, PAIRS = 5000, 10_000, 10_000, 3
CHURN_SECONDS = 0.05


def churn(server: str, stop: threading.Event) -> None:
    """Adds a node, relabels another and deletes the first, over and over."""
    with Client(server) as client:
        for tick in itertools.count():
            relabelled = node(f"node-{tick % NODES}", labels={"tick": str(tick)})
            # Too small for any pod, so that none is lost with it.
            client.apply([node(f"passing-{tick}", cores=0), relabelled])
            if stop.wait(CHURN_SECONDS):
                return
            client.delete([Reference("Node", f"passing-{tick}")])


def await_parked(client: Client, count: int) -> None:
    while {queue.name: queue.size for queue in client.queues(limit=0)}["unschedulable"] < count:
        time.sleep(0.1)


def throughput(parked: int) -> float:
    with LocalCluster() as cluster, Client(server := cluster.wait_ready().server) as client:
        client.apply(node(f"node-{index}") for index in range(NODES))
        client.wait(client.apply([pod("first")]))
        # No two are alike, and every new node is an event that their plugin waits for.
        client.apply(pod(f"huge-{index}", 100_000 + index) for index in range(parked))
        await_parked(client, parked)
        pods, stop = [pod(f"pod-{index}") for index in range(PODS)], threading.Event()
        churner = threading.Thread(target=churn, args=(server, stop))
        churner.start()
        start = time.perf_counter()
        try:
            states = client.wait(client.apply(pods), timeout=300)
            seconds = time.perf_counter() - start
        finally:
            stop.set()
            churner.join()
    return sum(isinstance(state, Bound) for state in states.values()) / seconds


if __name__ == "__main__":
    ratios = []
    for _ in range(PAIRS):
        without, with_parked = throughput(0), throughput(PARKED)
        ratios.append(with_parked / without)
        print(
            f"{without:.0f} pods/s with none parked, {with_parked:.0f} with {PARKED:,}", flush=True
        )
    print(f"median ratio {statistics.median(ratios):.0%}")
