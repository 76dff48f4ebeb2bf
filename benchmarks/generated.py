"""Generated nodes and pods for the measurements of scheduling."""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from moorage.objects.kinds import KINDS

Manifest = dict[str, Any]

CONFIG = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


def node(name: str, cores: int = 16, labels: dict[str, str] | None = None) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOST: name, **(labels or {})}},
        "status": {"allocatable": {"cpu": str(cores), "memory": f"{4 * cores}Gi", "pods": "110"}},
    }


def pod(name: str, millicores: int = 100, mebibytes: int = 256) -> Manifest:
    requests = {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi"}
    container = {"name": "main", "image": "app:1", "resources": {"requests": requests}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {"containers": [container]},
    }


def mixed_nodes(count: int, rng: random.Random) -> list[Manifest]:
    return [
        node(f"node-{index}", rng.choice([8, 16, 32, 64]), {ZONE: f"zone-{index % 10}"})
        for index in range(count)
    ]


def unlike_pods(count: int, rng: random.Random, most_millicores: int = 4000) -> list[Manifest]:
    """No work can be shared between them, since no two ask for the same amounts."""
    sizes = (divmod(each, 1024) for each in rng.sample(range(1024 * most_millicores), count))
    return [pod(f"pod-{i}", 1 + cpu, 64 + memory) for i, (cpu, memory) in enumerate(sizes)]


def applications(count: int, replicas: int, rng: random.Random) -> list[Manifest]:
    """Their pods, shuffled. Each application has a rule that selects its own pods."""
    pods = []
    for app in (f"app-{index}" for index in range(count)):
        rule, size = rule_for(app, rng), (rng.randint(1, 8) * 50, rng.randint(1, 8) * 128)
        for replica in range(replicas):
            made = pod(f"{app}-{replica}", *size)
            made["metadata"]["labels"] = {"app": app}
            made["spec"] |= rule
            pods.append(made)
    rng.shuffle(pods)
    return pods


def rule_for(app: str, rng: random.Random) -> Manifest:
    return rng.choice([*rules(app).values()])


def rules(app: str) -> dict[str, Manifest]:
    """Parts of a pod's spec, each with a rule that selects the pods of this application."""
    by_host = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOST}
    near = {"weight": 1, "podAffinityTerm": by_host}
    hard = by_host | {"topologyKey": ZONE, "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}
    soft = by_host | {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [by_host]}
    together = {"preferredDuringSchedulingIgnoredDuringExecution": [near]}
    return {
        "hard-spread": {"topologySpreadConstraints": [hard]},
        "soft-spread": {"topologySpreadConstraints": [soft]},
        "anti-affinity": {"affinity": {"podAntiAffinity": apart}},
        "soft-affinity": {"affinity": {"podAffinity": together}},
    }


def manifest(kind: str, name: str, spec: Manifest, **labels: str) -> Manifest:
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": KINDS[kind].api_version, "kind": kind, "metadata": metadata, "spec": spec}


def ample_queue() -> list[Manifest]:
    """The LocalQueue `main`, whose one flavor has the nodes with the label `pool=a`."""
    amounts = [{"name": "cpu", "nominalQuota": "1M"}, {"name": "memory", "nominalQuota": "1Pi"}]
    group = {
        "coveredResources": ["cpu", "memory"],
        "flavors": [{"name": "a", "resources": amounts}],
    }
    return [
        manifest("ResourceFlavor", "a", {"nodeLabels": {"pool": "a"}}),
        manifest("ClusterQueue", "main", {"namespaceSelector": {}, "resourceGroups": [group]}),
        manifest("LocalQueue", "main", {"clusterQueue": "main"}),
    ]


def simulate(steps: list[list[Manifest]], config: Manifest | None = None, *flags: str) -> Any:
    """The JSON that `moorage simulate` prints."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"step-{index}.json") for index in range(len(steps))]
        for file, items in zip(files, steps, strict=True):
            file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        settings = Path(folder, "config.json")
        settings.write_text(json.dumps(CONFIG | (config or {})))
        command = [
            sys.executable,
            "-m",
            "moorage",
            "simulate",
            *files,
            "--config",
            settings,
            "-o",
            "json",
            *flags,
        ]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
