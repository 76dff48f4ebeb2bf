"""A cluster at Kubernetes' own limits: its memory, and how soon a restarted worker serves."""

import random
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.generated import applications, mixed_nodes
from benchmarks.rig import ROLES, Rig, print_table, rig

NODES, APPLICATIONS, REPLICAS, RESTARTS = 5000, 5000, 30, 3


def _serves(worker: subprocess.Popen) -> bool:
    line = worker.stderr.readline()
    if not line:
        sys.exit("the worker ended")
    return b" nodes as one of " in line


@contextmanager
def serving_worker(cluster: Rig) -> Iterator[float]:
    """Starts a worker, and gives the seconds until it has taken up its first batch.

    It is killed afterwards, and the next one starts at once, as after a crash.
    """
    command = sys.executable, "-m", "moorage", "worker", "--redis", cluster.cluster.redis_url
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0) as worker:
        try:
            while not select.select([worker.stderr], [], [], 0.2)[0] or not _serves(worker):
                cluster.probe()
            yield time.perf_counter() - start
        finally:
            worker.kill()


if __name__ == "__main__":
    rng = random.Random(1)
    nodes, pods = mixed_nodes(NODES, rng), applications(APPLICATIONS, REPLICAS, rng)
    for index, pod in enumerate(pods):
        pod["spec"]["nodeName"] = f"node-{index % NODES}"
    with rig() as cluster:
        cluster.load([*nodes, *pods])
        memory = cluster.memory()
        row = [f"{len(pods):,}", *(sum(memory[role]) for role in ROLES), cluster.all_memory()]
        print_table(["Running pods", *(f"{role}, MiB" for role in ROLES), "In all"], [row])
    with rig(workers=1) as cluster:
        cluster.load([*nodes, *pods])
        for _ in range(RESTARTS):
            with serving_worker(cluster) as seconds:
                print(f"a second worker served after {seconds:.1f} s", flush=True)
