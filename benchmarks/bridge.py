"""The bridge at Kubernetes' limits, on a real API server: start-up, memory and a worker's restart.

    python -m benchmarks.bridge [--nodes N] [--pods N] [--folder DIR]

Nodes and pods are those of `benchmarks.dump`, and each application also has a spreading or
affinity rule. Its first pod is made through the API server, and is given a kubelet's status. Its
other pods are copies of what the server stored, with names, UIDs and nodes of their own.
"""

import argparse
import json
import random
import re
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from itertools import count as numbers
from pathlib import Path

import psutil

from benchmarks import dump, etcd
from benchmarks.full import print_restarts
from benchmarks.generated import ZONE, Manifest, manifest, pod, rule_for
from benchmarks.kubernetes import (
    CONTROL_PLANE,
    Call,
    Processes,
    count,
    cpu_seconds,
    send,
    start_bridge,
)
from benchmarks.rig import MEBIBYTE, ROLES, print_table, require_programs
from moorage.local.cluster import LocalCluster
from tests.support.control_plane import ControlPlane

_PATIENCE = 1200
_PROTOBUF = "application/vnd.kubernetes.protobuf"
# With it the API server holds every pod twice, and takes over 14 GiB. Its etcd serves lists anyway.
_NO_POD_CACHE = "--watch-cache-sizes=pods#0"
_NEW_PODS = "/api/v1/namespaces/default/pods"


def node_name(number: int) -> str:
    """All are of one length, as the names of pods are, so that a copy is still good protobuf."""
    return f"node-{number:06}"


def fill_nodes(plane: ControlPlane, nodes: int) -> None:
    text, calls = json.dumps(dump.node()), []
    for number in range(nodes):
        made = json.loads(text.replace(f"node-{dump.NUMBER}", node_name(number)))
        made["metadata"] = {key: made["metadata"][key] for key in ("name", "labels")}
        made["metadata"]["labels"][ZONE] = f"zone-{number % 10}"
        calls.append(Call("POST", "/api/v1/nodes", made))
    send(plane, calls)


def fill_pods(plane: ControlPlane, nodes: int, pods: int) -> None:
    rng, firsts = random.Random(1), range(0, pods, dump.PODS_OF_AN_APP)
    models = [_model(first, nodes, rng) for first in firsts]
    spaces = sorted({each["metadata"]["namespace"] for each in models})
    send(plane, [Call("POST", "/api/v1/namespaces", {"metadata": {"name": n}}) for n in spaces])
    for model, owner in zip(models, send(plane, [*map(_make_owner, models)]), strict=True):
        model["metadata"]["ownerReferences"][0]["uid"] = json.loads(owner)["metadata"]["uid"]
    paths = [f"/api/v1/namespaces/{each['metadata']['namespace']}/pods" for each in models]
    made = send(plane, [Call("POST", *pair) for pair in zip(paths, models, strict=True)])
    started = [
        Call("PATCH", f"{path}/{each['metadata']['name']}/status", {"status": each["status"]})
        for path, each in zip(paths, models, strict=True)
    ]

    def copies() -> Iterator[tuple[str, bytes]]:
        for first, reply, stored in zip(firsts, made, send(plane, started, _PROTOBUF), strict=True):
            meta = json.loads(reply)["metadata"]
            for number in range(first + 1, min(first + dump.PODS_OF_AN_APP, pods)):
                name, copy = f"{meta['generateName']}{number:07}", stored
                for old, new in (
                    (meta["name"], name),
                    (meta["uid"], str(uuid.uuid4())),
                    (node_name(first % nodes), node_name(number % nodes)),
                ):
                    copy = copy.replace(old.encode(), new.encode())
                yield f"{meta['namespace']}/{name}", copy

    etcd.put(plane, "pods", copies())


def _model(number: int, nodes: int, rng: random.Random) -> Manifest:
    app = number // dump.PODS_OF_AN_APP
    made = dump.pod(app, is_running=True)
    meta = made["metadata"]
    del meta["uid"], meta["resourceVersion"]
    meta["name"], meta["labels"]["app"] = f"{meta['generateName']}{number:07}", f"app-{app}"
    made["spec"] |= rule_for(f"app-{app}", rng) | {"nodeName": node_name(number % nodes)}
    made["spec"]["schedulerName"] = "moorage"
    return made


def _make_owner(model: Manifest) -> Call:
    meta, spec = model["metadata"], {k: v for k, v in model["spec"].items() if k != "nodeName"}
    wanted = {
        "replicas": dump.PODS_OF_AN_APP,
        "selector": {"matchLabels": meta["labels"]},
        "template": {"metadata": {"labels": meta["labels"]}, "spec": spec},
    }
    owner = manifest("ReplicaSet", meta["ownerReferences"][0]["name"], wanted)
    return Call("POST", f"/apis/apps/v1/namespaces/{meta['namespace']}/replicasets", owner)


def bind_new_pod(plane: ControlPlane) -> None:
    """Makes a pod for Moorage, and returns once the API server shows it on a node."""
    made = pod(f"new-{uuid.uuid4()}")
    made["spec"]["schedulerName"] = "moorage"
    plane.request("POST", _NEW_PODS, made)
    deadline, path = time.monotonic() + _PATIENCE, f"{_NEW_PODS}/{made['metadata']['name']}"
    for tries in numbers():
        if "nodeName" in plane.request("GET", path)["spec"]:
            return
        if plane.processes["bridge"].poll() is not None or time.monotonic() > deadline:
            sys.exit(f"the new pod was not bound:\n{plane.log('bridge')[-2000:]}")
        time.sleep(min(0.01 * tries, 0.2))


def start_up(plane: ControlPlane, cluster: LocalCluster, title: str) -> None:
    """Starts a bridge, and prints what it takes until a new pod is bound."""
    processes: Processes = {role: cluster.pids[role] for role in ROLES}
    processes |= {name: [plane.processes[name].pid] for name in ("apiserver", "etcd")}
    before, start = cpu_seconds(processes), time.perf_counter()
    processes = {"bridge": [start_bridge(plane, cluster)]} | processes
    bind_new_pod(plane)
    seconds, cpu = time.perf_counter() - start, cpu_seconds(processes)
    print(f"\n{title}: a new pod was bound after {seconds:.1f} s")
    print("The bridge", re.findall(r"copied \d+ nodes and \d+ pods", plane.log("bridge"))[-1])
    rows = [
        [
            name,
            cpu[name] - before[name],
            " and ".join(f"{psutil.Process(p).memory_info().rss / MEBIBYTE:,.0f}" for p in pids),
        ]
        for name, pids in processes.items()
    ]
    print_table(["Process", "CPU, s", "Resident MiB"], rows)


def measure(plane: ControlPlane, folder: Path) -> None:
    with LocalCluster(data_dir=folder) as cluster:
        cluster.wait_ready()
        start_up(plane, cluster, "With an empty store")
        plane.stop("bridge")
    with LocalCluster(1, data_dir=folder) as cluster:
        cluster.wait_ready()
        start_up(plane, cluster, "With a store that has it all, and one worker")
        print()
        print_restarts(cluster.redis_url, lambda: bind_new_pod(plane))
        plane.stop("bridge")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=150_000)
    parser.add_argument("--folder", type=Path, help="keeps the filled etcd for the next run")
    options = parser.parse_args()
    require_programs(*CONTROL_PLANE)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        with ControlPlane(folder, _NO_POD_CACHE) as plane:
            plane.request("DELETE", _NEW_PODS, {"gracePeriodSeconds": 0})
            if not count(plane, "/api/v1/nodes"):
                start = time.perf_counter()
                fill_nodes(plane, options.nodes)
                fill_pods(plane, options.nodes, options.pods)
                print(f"Filled the API server in {time.perf_counter() - start:.0f} s", flush=True)
            found = count(plane, "/api/v1/nodes"), count(plane, "/api/v1/pods")
            if found != (options.nodes, options.pods):
                sys.exit(f"{folder} has {found[0]:,} nodes and {found[1]:,} pods; give another")
            measure(plane, Path(scratch, "moorage"))


if __name__ == "__main__":
    main()
