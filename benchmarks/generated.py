"""Generated nodes and pods for the measurements of scheduling."""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Manifest = dict[str, Any]

CONFIG = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def node(name: str, cores: int = 16, labels: dict[str, str] | None = None) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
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
    return [node(f"node-{index}", rng.choice([8, 16, 32, 64])) for index in range(count)]


def simulate(steps: list[list[Manifest]], config: Manifest | None = None) -> Any:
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
        ]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
