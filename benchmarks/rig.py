"""A local cluster whose processes' CPU time and memory are read from the operating system."""

import itertools
import json
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.generated import Manifest, pod
from moorage.client import Bound, Client, Pending, Reference
from moorage.local.cluster import LocalCluster

ROLES = ("queue", "worker", "coordinator", "redis")
MEBIBYTE = 2**20


class Cost(NamedTuple):
    """Of a pod, in microseconds."""

    elapsed: float
    cpu: dict[str, list[float]]
    """For each process of each role."""

    @property
    def rate(self) -> float:
        return 1e6 / self.elapsed

    @property
    def all_cpu(self) -> float:
        return sum(map(sum, self.cpu.values()))


class Rig:
    def __init__(self, cluster: LocalCluster, client: Client) -> None:
        self.cluster, self.client = cluster, client
        self._processes = {role: list(map(psutil.Process, cluster.pids[role])) for role in ROLES}
        self._probes = itertools.count()

    def load(self, manifests: Iterable[Manifest]) -> None:
        """Returns once every service has read them."""
        self.client.apply(manifests)
        self.probe()

    def probe(self) -> None:
        """Has one tiny pod bound, which takes every service."""
        self.client.wait(self.client.apply([pod(f"probe-{next(self._probes)}", 1, 1)]))

    def place(self, pods: list[Manifest], may_fail: bool = False) -> Cost:
        """From the first Apply until a watch has reported an outcome for every pod."""
        texts = list(map(json.dumps, pods))
        revision = self.client.list_objects("Namespace").revision
        with ThreadPoolExecutor(1) as watcher:
            before, start = self._cpu(), time.perf_counter()
            heard = watcher.submit(self._hear_outcomes, revision, len(pods), may_fail)
            self.client.apply(texts)
            heard.result()
            elapsed, after = time.perf_counter() - start, self._cpu()
        scale = 1e6 / len(pods)
        cpu = {
            role: [(end - begin) * scale for begin, end in zip(before[role], ends, strict=True)]
            for role, ends in after.items()
        }
        return Cost(elapsed * scale, cpu)

    def delete(self, pods: list[Manifest]) -> None:
        self.client.delete(Reference("Pod", each["metadata"]["name"]) for each in pods)
        self.probe()

    def memory(self) -> dict[str, list[float]]:
        """Resident MiB, in which libraries that processes share count for each of them."""
        return {
            role: [each.memory_info().rss / MEBIBYTE for each in processes]
            for role, processes in self._processes.items()
        }

    def all_memory(self) -> float:
        return sum(map(sum, self.memory().values()))

    def metric(self, name: str, **labels: str) -> float:
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.cluster.scrape())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def _cpu(self) -> dict[str, list[float]]:
        return {
            role: [sum(each.cpu_times()[:2]) for each in processes]
            for role, processes in self._processes.items()
        }

    def _hear_outcomes(self, revision: int, count: int, may_fail: bool) -> None:
        with closing(self.client.watch(revision=revision)) as events:
            for event in events:
                if isinstance(event.state, Pending) and not may_fail:
                    raise RuntimeError(f"{event.name} got no node: {event.state.message}")
                count -= isinstance(event.state, Bound | Pending)
                if not count:
                    return


@contextmanager
def rig(workers: int = 2) -> Iterator[Rig]:
    with LocalCluster(workers) as cluster, cluster.client() as client:
        yield Rig(cluster, client)


def require_programs(*names: str) -> None:
    """Ends the benchmark before it has begun, unless all of these are on PATH."""
    if missing := [name for name in names if not shutil.which(name)]:
        sys.exit(
            f"This benchmark needs {', '.join(missing)}. Run `make tools` first. It installs them "
            "into .tools/bin, which `make bench` puts on PATH."
        )


def print_table(headings: list[str], rows: Iterable[Iterable[Any]]) -> None:
    """In Markdown, a row at a time. Floats are rounded to whole numbers."""
    print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}", flush=True)
    for row in rows:
        cells = (cell if isinstance(cell, str) else f"{cell:,.0f}" for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
