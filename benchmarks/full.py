"""A cluster at Kubernetes' own limits: its memory, and how soon a restarted worker serves."""

import random
import select
import subprocess
import sys
import time
from collections.abc import Callable

import psutil

from benchmarks.generated import applications, mixed_nodes
from benchmarks.rig import ROLES, print_table, rig

NODES, APPLICATIONS, REPLICAS, RESTARTS = 5000, 5000, 30, 3


def _serves(worker: subprocess.Popen) -> bool:
    line = worker.stderr.readline()
    if not line:
        sys.exit("the worker ended")
    return b" nodes as one of " in line


def print_restarts(redis_url: str, probe: Callable[[], None]) -> None:
    """Starts a worker beside the only one, and times it until it has taken up its first batch.

    It is then killed, and the next one starts at once, as after a crash. `probe` binds a pod.
    """
    command = sys.executable, "-m", "moorage", "worker", "--redis", redis_url
    for _ in range(RESTARTS):
        start = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0) as worker:
            try:
                while not select.select([worker.stderr], [], [], 0.2)[0] or not _serves(worker):
                    probe()
                seconds = time.perf_counter() - start
                cpu = sum(psutil.Process(worker.pid).cpu_times()[:2])
            finally:
                worker.kill()
        print(f"a second worker served after {seconds:.1f} s, and {cpu:.1f} s of CPU", flush=True)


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
        print_restarts(cluster.cluster.redis_url, cluster.probe)
