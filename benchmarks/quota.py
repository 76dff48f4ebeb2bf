"""How fast a long-running local cluster admits Workloads.

    python -m benchmarks.quota [wide|deep|reclaim|reclaim-jobs]... [--workloads N] [--fair-sharing]

The clock runs from the first call that applies a Workload until the cluster reports all of them
admitted, so it includes validating and storing them. Every second queue has no quota of its own
and must borrow, and the quota of each tree is exactly what its Workloads ask for.

In `reclaim` the borrowers of the deep tree hold all of its quota, under fair sharing. The clock
runs from when the owners' Workloads are applied until all of those are admitted.

`reclaim-jobs` does the same with Jobs of one pod, on nodes that have a tenth more than the quota.
Each admission then evicts and binds pods, and the Jobs' controller makes the victims' pods again.
"""

import argparse
import json
import math
import random
import time
from collections import Counter
from typing import Any
from urllib.request import ProxyHandler, build_opener

from moorage.client import Client
from moorage.local.cluster import LocalCluster
from moorage.objects.gangs import PRIORITY_CLASS_LABEL, QUEUE_LABEL
from moorage.objects.kueue import API_VERSION

Manifest = dict[str, Any]

_SHAPES = {"wide": (5, 6), "deep": (1, 5, 5, 4, 2, 5)}
"""The number of roots, and then of each node's children. The last level is the queues."""
_SIZES, _PRIORITIES = (1, 5, 20), 3
_PATIENCE = 300
_NODE_CPUS, _SPARE = 128, 0.1
_RECLAIMS = ("reclaim", "reclaim-jobs")


def _object(kind: str, name: str, **spec: object) -> Manifest:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _levels(shape: tuple[int, ...]) -> list[list[str]]:
    levels = [[f"n{index}" for index in range(shape[0])]]
    for width in shape[1:]:
        levels.append([f"{parent}-{index}" for parent in levels[-1] for index in range(width)])
    return levels


def _workload(number: int, queue: str, cpus: int, priority: int) -> Manifest:
    requests = {"cpu": str(cpus), "memory": f"{cpus}Gi"}
    template = {"spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]}}
    pod_sets = [{"name": "main", "count": 1, "template": template}]
    return _object("Workload", f"w{number}", queueName=queue, priority=priority, podSets=pod_sets)


def _job(workload: Manifest) -> Manifest:
    spec = workload["spec"]
    labels = {QUEUE_LABEL: spec["queueName"], PRIORITY_CLASS_LABEL: f"p{spec['priority']}"}
    pod = spec["podSets"][0]["template"]["spec"] | {"restartPolicy": "Never"}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": workload["metadata"] | {"labels": labels},
        "spec": {"suspend": True, "template": {"spec": pod}},
    }


def _for_jobs(workloads: list[Manifest]) -> list[Manifest]:
    """Their WorkloadPriorityClasses, and the nodes."""
    made: list[Manifest] = []
    for value in range(_PRIORITIES):
        head = {"apiVersion": API_VERSION, "kind": "WorkloadPriorityClass"}
        made.append(head | {"metadata": {"name": f"p{value}"}, "value": value})
    containers = (w["spec"]["podSets"][0]["template"]["spec"]["containers"][0] for w in workloads)
    cpus = sum(int(each["resources"]["requests"]["cpu"]) for each in containers)
    status = {"allocatable": {"cpu": str(_NODE_CPUS), "memory": f"{_NODE_CPUS}Gi", "pods": "110"}}
    for number in range(math.ceil(cpus * (1 + _SPARE) / _NODE_CPUS)):
        metadata = {"name": f"node-{number}"}
        made.append({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
    return made


def _queue(name: str, cpus: int) -> list[Manifest]:
    quotas = [
        {"name": "cpu", "nominalQuota": str(cpus)},
        {"name": "memory", "nominalQuota": f"{cpus}Gi"},
    ]
    flavors = [{"name": "default", "resources": quotas}]
    queue = _object(
        "ClusterQueue",
        name,
        cohortName=name.rpartition("-")[0],
        namespaceSelector={},
        resourceGroups=[{"coveredResources": ["cpu", "memory"], "flavors": flavors}],
        preemption={"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
    )
    return [queue, _object("LocalQueue", name, clusterQueue=name)]


def generate(shape: tuple[int, ...], count: int) -> tuple[list[Manifest], list[Manifest]]:
    """The tree, and the Workloads."""
    *cohorts, queues = _levels(shape)
    draw, workloads = random.Random(0), []
    quotas: Counter[str] = Counter()
    for number in range(count):
        index, cpus = number % len(queues), draw.choice(_SIZES)
        workloads.append(_workload(number, queues[index], cpus, draw.randrange(_PRIORITIES)))
        quotas[queues[index - index % 2]] += cpus
    tree = [_object("ResourceFlavor", "default")]
    for level in cohorts:
        tree += [_object("Cohort", name, parentName=name.rpartition("-")[0]) for name in level]
    for name in queues:
        tree += _queue(name, quotas[name])
    return tree, workloads


def measure(name: str, count: int, fair_sharing: bool) -> None:
    tree, workloads = generate(_SHAPES[name], count)
    texts = [json.dumps(workload) for workload in workloads]
    with LocalCluster() as cluster, Client(cluster.wait_ready().server) as client:
        client.apply([_configuration(fair_sharing), *tree])
        queues = sum(node.kind == "ClusterQueue" for node in client.quota_tree())

        start = time.perf_counter()
        client.apply(texts)
        stored = time.perf_counter() - start
        _await_admissions(client, count, set(_levels(_SHAPES[name])[-1]))
        seconds = time.perf_counter() - start

        start = time.perf_counter()
        series = _scrape(cluster).count(b"\nkueue_")
        scrape = time.perf_counter() - start

        listed = client.list_objects("Workload").objects
        if sum("admission" in each.get("status", {}) for each in listed) != count:
            raise SystemExit(f"{name}: the store lacks some of the admissions")
    print(
        f"{name}: {count:,} workloads over {queues:,} queues admitted in {seconds:.2f} s, "
        f"{count / seconds:,.0f} a second (stored after {stored:.2f} s); "
        f"a scrape of {series:,} quota series took {scrape:.2f} s"
    )


def to_reclaim(count: int, has_pods: bool) -> tuple[list[Manifest], list[Manifest], list[Manifest]]:
    """The cluster, the borrowers' work, and the owners' work."""
    tree, workloads = generate(_SHAPES["deep"], count)
    queues = _levels(_SHAPES["deep"])[-1]
    borrowers, owners = [], []
    for number, workload in enumerate(workloads):
        index, spec = number % len(queues), workload["spec"]
        borrowers.append(workload | {"spec": spec | {"queueName": queues[index | 1]}})
        if index % 2 == 0:
            owners.append(workload | {"metadata": {"name": f"owned{number}"}})
    if has_pods:
        return tree + _for_jobs(workloads), [*map(_job, borrowers)], [*map(_job, owners)]
    return tree, borrowers, owners


def reclaim(name: str, count: int) -> None:
    tree, borrowers, given = to_reclaim(count, has_pods=name == "reclaim-jobs")
    queues, owners = _levels(_SHAPES["deep"])[-1], [json.dumps(each) for each in given]
    with LocalCluster() as cluster, Client(cluster.wait_ready().server) as client:
        client.apply([_configuration(fair_sharing=True), *tree])
        client.apply([json.dumps(each) for each in borrowers])
        _await_admissions(client, count, set(queues))
        cpu, start = _coordinators_cpu(cluster), time.perf_counter()
        client.apply(owners)
        _await_admissions(client, len(owners), set(queues[::2]))
        seconds, cpu = time.perf_counter() - start, _coordinators_cpu(cluster) - cpu
    print(
        f"{name}: {len(owners):,} workloads took their quota back from {count:,} in "
        f"{len(queues):,} queues in {seconds:.2f} s, {len(owners) / seconds:,.0f} a second; "
        f"the coordinator used {cpu:.2f} s of CPU"
    )


def _scrape(cluster: LocalCluster) -> bytes:
    url = dict(cluster.wait_ready().metrics)["coordinator"]
    with build_opener(ProxyHandler({})).open(url) as reply:
        return bytes(reply.read())


def _coordinators_cpu(cluster: LocalCluster) -> float:
    after_name = _scrape(cluster).partition(b"\nprocess_cpu_seconds_total ")[2]
    return float(after_name.partition(b"\n")[0])


def _configuration(fair_sharing: bool) -> Manifest:
    head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return head | {"fairSharing": fair_sharing}


def _await_admissions(client: Client, count: int, queues: set[str]) -> None:
    """The leader answers each question itself, so they are asked ever less often."""
    start = time.perf_counter()
    while sum(node.admitted for node in client.quota_tree() if node.name in queues) < count:
        if (waited := time.perf_counter() - start) > _PATIENCE:
            raise SystemExit(f"not all were admitted after {_PATIENCE} s")
        time.sleep(max(0.05, waited / 30))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", nargs="*", metavar="|".join([*_SHAPES, *_RECLAIMS]))
    parser.add_argument("--workloads", type=int, default=15_000)
    parser.add_argument("--fair-sharing", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.shapes) - {*_SHAPES, *_RECLAIMS}:
        parser.error(f"no such shape: {', '.join(unknown)}")
    for name in arguments.shapes or (*_SHAPES, *_RECLAIMS):
        if name in _RECLAIMS:
            reclaim(name, arguments.workloads)
        else:
            measure(name, arguments.workloads, arguments.fair_sharing)


if __name__ == "__main__":
    main()
