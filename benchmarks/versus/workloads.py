"""The generated clusters and pods that both schedulers are given.

kube-scheduler is timed on the head of its queue only. So the pods of a workload have one priority
and come shuffled, which makes any part of them a fair sample.
"""

import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks.generated import (
    HOST,
    ZONE,
    Manifest,
    applications,
    manifest,
    mixed_nodes,
    node,
    pod,
    rule_for,
    rules,
    unlike_pods,
)

GPU = "nvidia.com/gpu"
_PODS_OF_A_NODE, _REPLICAS = 8, 20
_LOW, _HIGH = (0, 100), 10_000


class Workload(NamedTuple):
    cluster: list[Manifest]
    """What exists before the clock starts."""
    pods: list[Manifest]
    hopeless: frozenset[str] = frozenset()
    """The names of the pods that can get no node. All others must get one."""


class Case(NamedTuple):
    about: str
    make: Callable[[int, int, random.Random], Workload]
    nodes: int
    pods: int

    def workload(self, scale: float) -> Workload:
        return self.make(round(self.nodes * scale), round(self.pods * scale), random.Random(1))


def replicas(nodes: int, pods: int, _: random.Random, rule: str = "") -> Workload:
    made = [_of_app(pod(f"pod-{i}"), "web", rules("web").get(rule, {})) for i in range(pods)]
    return Workload(_equal_nodes(nodes, 16), made)


def unlike(nodes: int, pods: int, rng: random.Random) -> Workload:
    return Workload(mixed_nodes(nodes, rng), unlike_pods(pods, rng))


def mixed_rules(nodes: int, pods: int, rng: random.Random) -> Workload:
    return Workload(
        mixed_nodes(nodes, rng), _in_line(applications(pods // _REPLICAS, _REPLICAS, rng))
    )


def gpu_mix(nodes: int, pods: int, rng: random.Random) -> Workload:
    """Nodes have no GPU, four or eight. Pods ask for none, one or two, and take 3 in 4 of them."""
    cluster = []
    for index in range(nodes):
        gpus = (0, 4, 8, 8)[index % 4]
        cluster.append(made := node(f"node-{index}", 64 + 8 * gpus))
        made["status"]["allocatable"] |= {GPU: str(gpus)} if gpus else {}
    asking = []
    for index in range(pods):
        gpus = rng.choices((0, 1, 2), (3, 15, 2))[0]
        cores = rng.randint(2, 10) * max(gpus, 1)
        asking.append(made := pod(f"pod-{index}", 1000 * cores, 1024 * cores * rng.randint(1, 3)))
        if gpus:
            resources = made["spec"]["containers"][0]["resources"]
            resources["requests"][GPU], resources["limits"] = str(gpus), {GPU: str(gpus)}
    return Workload(cluster, asking)


def no_room(nodes: int, pods: int, rng: random.Random) -> Workload:
    made = _large_pods(pods, rng, min(_LOW))
    return Workload(_full_cluster(nodes, rng), made, frozenset(map(_name, made)))


def preempt(nodes: int, pods: int, rng: random.Random) -> Workload:
    return Workload(_full_cluster(nodes, rng), _large_pods(pods, rng, _HIGH))


def busy(nodes: int, pods: int, rng: random.Random) -> Workload:
    """An application's pods are small, or must preempt, or would have to and may not."""
    made = []
    for index in range(pods // _REPLICAS):
        app, turn = f"app-{index}", index % 3
        millicores = rng.randrange(*((20, 120), (4000, 8000), (6000, 12_000))[turn])
        spec = rule_for(app, rng) | _ranked(_HIGH, may_preempt=turn != 2)
        made += [_of_app(pod("", millicores), app, spec) for _ in range(_REPLICAS)]
    rng.shuffle(made)
    hopeless = (_name(each) for each in _in_line(made) if "preemptionPolicy" in each["spec"])
    return Workload(_full_cluster(nodes, rng), made, frozenset(hopeless))


def budgets(nodes: int, pods: int, rng: random.Random) -> Workload:
    """As `preempt`, where each running application may lose one of its ten pods."""
    workload = preempt(nodes, pods, rng)
    apps = {each["metadata"]["labels"]["app"] for each in workload.cluster if each["kind"] == "Pod"}
    for app in sorted(apps):
        spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": 1}
        status = {"status": {"disruptionsAllowed": 1}}
        workload.cluster.append(manifest("PodDisruptionBudget", app, spec) | status)
    return workload


def disks(nodes: int, pods: int, rng: random.Random) -> Workload:
    """Each node has two local volumes, and each pod a claim that waits for it."""
    waiting = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "nvme"},
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    cluster, made = [*_equal_nodes(nodes, 32), waiting], unlike_pods(pods, rng)
    of_class = {"storageClassName": "nvme", "accessModes": ["ReadWriteOnce"]}
    for index in range(nodes):
        term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [f"node-{index}"]}]}
        for slot, size in enumerate(("500Gi", "2Ti")):
            spec = of_class | {"capacity": {"storage": size}, "local": {"path": f"/mnt/{slot}"}}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
            volume = manifest("PersistentVolume", f"node-{index}-{slot}", spec)
            cluster.append(volume | {"status": {"phase": "Available"}})
    for each in made:
        wanted = {"resources": {"requests": {"storage": f"{rng.randint(10, 500)}Gi"}}}
        cluster.append(manifest("PersistentVolumeClaim", _name(each), of_class | wanted))
        claim = {"claimName": _name(each)}
        each["spec"]["volumes"] = [{"name": "scratch", "persistentVolumeClaim": claim}]
    return Workload(cluster, made)


def _equal_nodes(count: int, cores: int) -> list[Manifest]:
    return [node(f"node-{i}", cores, {ZONE: f"zone-{i % 10}"}) for i in range(count)]


def _full_cluster(nodes: int, rng: random.Random) -> list[Manifest]:
    """Each node has 32 cores, of which running pods of low priority leave 0.4 to 1.6."""
    running = [
        pod(f"running-{index}", rng.randint(3800, 3950), 8192)
        for index in range(nodes * _PODS_OF_A_NODE)
    ]
    for place, index in enumerate(rng.sample(range(len(running)), len(running))):
        spec = {"nodeName": f"node-{place % nodes}"} | _ranked(rng.choice(_LOW))
        _of_app(running[index], f"running-{index // 10}", spec)
    return [*_equal_nodes(nodes, 32), *running]


def _large_pods(count: int, rng: random.Random, priority: int) -> list[Manifest]:
    """No two are alike, and a node of the full cluster has to lose one to three pods for each."""
    made = [pod(f"pod-{i}", rng.randint(1700, 10_000), 1024 + i) for i in range(count)]
    return [_of_app(each, "new", _ranked(priority)) for each in made]


def _ranked(priority: int, may_preempt: bool = True) -> Manifest:
    return {"priority": priority} | ({} if may_preempt else {"preemptionPolicy": "Never"})


def _of_app(made: Manifest, app: str, spec: Manifest) -> Manifest:
    made["metadata"]["labels"] = {"app": app}
    made["spec"] |= spec
    return made


def _in_line(pods: list[Manifest]) -> list[Manifest]:
    """Names them by their places, since the API server lists pods by name."""
    for place, each in enumerate(pods):
        each["metadata"]["name"] = f"pod-{place:06}"
    return pods


def _name(made: Manifest) -> str:
    return made["metadata"]["name"]


def _under_rule(rule: str, about: str, pods: int = 5000) -> dict[str, Case]:
    return {rule: Case(about, partial(replicas, rule=rule), 5000, pods)}


EMPTY = {
    "identical": Case("replicas without rules", replicas, 5000, 10_000),
    "unlike": Case("no two pods alike", unlike, 5000, 10_000),
    "gpus": Case("pods with 0 to 2 GPUs", gpu_mix, 1500, 6000),
    **_under_rule("hard-spread", "over 10 zones"),
    **_under_rule("soft-spread", "over hosts"),
    **_under_rule("anti-affinity", "required, by host", 3000),
    **_under_rule("soft-affinity", "preferred, by host"),
    "applications": Case("20 replicas each, with those four rules", mixed_rules, 5000, 5000),
    "large": Case("no two pods alike", unlike, 50_000, 5000),
}
FULL = {
    "no-room": Case("no pod fits, and none has a victim", no_room, 2000, 4000),
    "preempt": Case("pods evict up to three others each", preempt, 2000, 2000),
    "busy": Case("with rules; a third each are small, preempt and fit nowhere", busy, 2000, 3000),
}
ALONE = {
    "budgets": Case("`preempt` with a PodDisruptionBudget for every ten pods", budgets, 2000, 2000),
    "disks": Case("each pod needs a local volume", disks, 2000, 2000),
}
"""kube-scheduler is not run on these."""
