"""Prints 5,000 nodes and two groups of pods, each of which would like to share one node.

The groups differ only in their profile. With config.yaml the `web` pods land together, while the
`batch` pods scatter, because each of them sees a different sample of the nodes.
"""

import json
import sys
from typing import Any

Manifest = dict[str, Any]

HOSTNAME = "kubernetes.io/hostname"
NODES = 5000
REPLICAS = 20
PROFILES = {"web": "default-scheduler", "batch": "batch"}


def make_node(index: int) -> Manifest:
    name = f"node-{index:04}"
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name}},
        "status": {"allocatable": {"cpu": "16", "memory": "64Gi", "pods": "110"}},
    }


def make_pod(app: str, index: int) -> Manifest:
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOSTNAME}
    preferred = [{"weight": 100, "podAffinityTerm": term}]
    requests = {"cpu": "500m", "memory": "1Gi"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"{app}-{index:02}", "labels": {"app": app}},
        "spec": {
            "schedulerName": PROFILES[app],
            "affinity": {
                "podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}
            },
            "containers": [
                {"name": app, "image": f"example.com/{app}:1", "resources": {"requests": requests}}
            ],
        },
    }


def main() -> None:
    nodes = [make_node(index) for index in range(NODES)]
    pods = [make_pod(app, index) for index in range(REPLICAS) for app in PROFILES]
    json.dump({"apiVersion": "v1", "kind": "List", "items": nodes + pods}, sys.stdout)


if __name__ == "__main__":
    main()
