"""How long a dump of a large cluster takes to read, and in how much memory.

    python -m benchmarks.dump json --nodes 5000 --pods 150000

It writes what `kubectl get nodes,pods -A` would, and gives that to `moorage simulate`.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import psutil
import yaml

Manifest = dict[str, Any]

TIME = "2025-03-01T12:00:00Z"
PODS_OF_AN_APP = 50
# Stand for what differs between nodes, or between replicas, so that each is formatted only once.
NUMBER, NODE, HASH = "xxnumberxx", "xxnodexx", "xxhashxx"


def metadata(name: str, labels: dict[str, str], **more: Any) -> Manifest:
    uid = f"{HASH}-7c1e-4b0a-9d52-6f3e8a1b2c4d"
    own = {"creationTimestamp": TIME, "resourceVersion": "48151623", "uid": uid}
    return {"name": name, "labels": labels} | own | more


def node() -> Manifest:
    room = {"cpu": "32", "memory": "131900180Ki", "ephemeral-storage": "98831908Ki", "pods": "110"}
    labels = {
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": f"node-{NUMBER}",
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "standard-32",
        "topology.kubernetes.io/region": "north",
        "topology.kubernetes.io/zone": "north-a",
    }
    conditions = [
        {
            "type": name,
            "status": str(name == "Ready"),
            "reason": f"Kubelet{name}",
            "message": "kubelet is posting its status",
            "lastHeartbeatTime": TIME,
            "lastTransitionTime": TIME,
        }
        for name in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    ]
    images = [
        {"names": [f"example.com/app-{n}@sha256:{n:064x}", image(n)], "sizeBytes": 90_000_000 + n}
        for n in range(30)
    ]
    status = {
        "addresses": [{"address": f"node-{NUMBER}", "type": "Hostname"}],
        "allocatable": room,
        "capacity": room,
        "conditions": conditions,
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        "images": images,
        "nodeInfo": {"kubeletVersion": "v1.34.3", "machineID": HASH, "osImage": "Debian 12"},
    }
    meta = metadata(f"node-{NUMBER}", labels)
    spec = {"podCIDR": "10.244.0.0/24", "providerID": f"example://node-{NUMBER}"}
    return {"apiVersion": "v1", "kind": "Node", "metadata": meta, "spec": spec, "status": status}


def image(app: int) -> str:
    return f"example.com/app-{app}:1.4.2"


def container(name: str, app: int) -> Manifest:
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
    token = "/var/run/secrets/kubernetes.io/serviceaccount"
    return {
        "name": name,
        "image": image(app),
        "imagePullPolicy": "IfNotPresent",
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}-of-app-{app}"} for n in range(5)],
        "ports": [{"containerPort": 8080, "name": "http", "protocol": "TCP"}],
        "readinessProbe": probe | {"failureThreshold": 3, "timeoutSeconds": 1},
        "resources": resources(app),
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "volumeMounts": [{"mountPath": token, "name": "kube-api-access", "readOnly": True}],
    }


def resources(app: int) -> Manifest:
    requests = {"cpu": f"{50 + app % 200}m", "memory": f"{128 + app % 512}Mi"}
    return {"limits": {"memory": "1Gi"}, "requests": requests}


def pod(app: int, *, is_running: bool) -> Manifest:
    names, owner = ("main", "proxy"), f"app-{app}-7d9f8c6b5"
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "kube-root-ca.crt"}},
    ]
    toleration = {"effect": "NoExecute", "operator": "Exists", "tolerationSeconds": 300}
    spec = {
        "containers": [container(name, app) for name in names],
        "dnsPolicy": "ClusterFirst",
        "enableServiceLinks": True,
        "preemptionPolicy": "PreemptLowerPriority",
        "priority": 0,
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "serviceAccountName": "default",
        "terminationGracePeriodSeconds": 30,
        "tolerations": [
            toleration | {"key": f"node.kubernetes.io/{key}"}
            for key in ("not-ready", "unreachable")
        ],
        "volumes": [{"name": "kube-api-access", "projected": {"sources": sources}}],
    }
    meta = metadata(
        f"{owner}-{NUMBER}",
        {"app.kubernetes.io/name": f"app-{app}", "pod-template-hash": "7d9f8c6b5"},
        namespace=f"team-{app % 100}",
        generateName=f"{owner}-",
        annotations={"prometheus.io/scrape": "true"},
        ownerReferences=[
            {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "controller": True}
        ],
    )
    status = running_status(names, app) if is_running else {"phase": "Pending"}
    spec |= {"nodeName": f"node-{NODE}"} if is_running else {}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec, "status": status}


def running_status(names: tuple[str, ...], app: int) -> Manifest:
    containers = [
        {
            "name": name,
            "allocatedResources": resources(app)["requests"],
            "containerID": f"containerd://{HASH * 8}",
            "image": image(app),
            "imageID": f"example.com/app-{app}@sha256:{app:064x}",
            "lastState": {},
            "ready": True,
            "resources": resources(app),
            "restartCount": 0,
            "started": True,
            "state": {"running": {"startedAt": TIME}},
        }
        for name in names
    ]
    stages = "PodReadyToStartContainers Initialized Ready ContainersReady PodScheduled"
    return {
        "conditions": [
            {"lastProbeTime": None, "lastTransitionTime": TIME, "status": "True", "type": stage}
            for stage in stages.split()
        ],
        "containerStatuses": containers,
        "hostIP": "10.0.0.1",
        "phase": "Running",
        "podIP": "10.244.0.2",
        "podIPs": [{"ip": "10.244.0.2"}],
        "qosClass": "Burstable",
        "startTime": TIME,
    }


def items(nodes: int, pods: int, formatted: Callable[[Manifest], str]) -> Iterator[str]:
    """The pods of every hundredth application wait."""

    def filled(text: str, number: int) -> str:
        unique = hashlib.sha256(f"{number}{text[:99]}".encode()).hexdigest()[:8]
        text = text.replace(NUMBER, str(number)).replace(NODE, str(number % nodes))
        return text.replace(HASH, f"x{unique[1:]}")

    text = formatted(node())
    for number in range(nodes):
        yield filled(text, number)
    for number in range(pods):
        app, replica = divmod(number, PODS_OF_AN_APP)
        if replica == 0:
            text = formatted(pod(app, is_running=app % 100 > 0))
        yield filled(text, number)


def write_json(file: TextIO, nodes: int, pods: int) -> None:
    def formatted(manifest: Manifest) -> str:
        return textwrap.indent(json.dumps(manifest, indent=4, sort_keys=True), " " * 8)

    file.write('{\n    "apiVersion": "v1",\n    "items": [')
    for index, text in enumerate(items(nodes, pods, formatted)):
        file.write(f"{',' if index else ''}\n{text}")
    file.write('\n    ],\n    "kind": "List"\n}\n')


def write_yaml(file: TextIO, nodes: int, pods: int) -> None:
    def formatted(manifest: Manifest) -> str:
        # By way of JSON, so that no two parts are one object, which would get an anchor.
        return yaml.dump([json.loads(json.dumps(manifest))], Dumper=yaml.CSafeDumper)

    file.write("apiVersion: v1\nitems:\n")
    file.writelines(items(nodes, pods, formatted))
    file.write("kind: List\n")


def simulate(dump: Path) -> None:
    """Prints each process's CPU time and peak memory, as last seen while it ran."""
    command = [sys.executable, "-m", "moorage", "simulate", str(dump), "-o", "json"]
    cpu: dict[int, tuple[str, float]] = {}
    peak: dict[int, int] = {}
    started = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        client = psutil.Popen(command, stdout=output)
        while client.poll() is None:
            with suppress(psutil.Error):
                for each in [client, *client.children(recursive=True)]:
                    cpu[each.pid] = each.name(), sum(each.cpu_times()[:2])
                    peak[each.pid] = max(peak.get(each.pid, 0), each.memory_info().rss)
            time.sleep(1)
        if client.returncode:
            raise subprocess.CalledProcessError(client.returncode, command)
        output.seek(0)
        (step,) = json.load(output)["steps"]
    print(f"{time.perf_counter() - started:.0f} s in all, {step['seconds']:.0f} s after reading")
    print(f"{step['bound']:,} of {step['pods']:,} waiting pods bound")
    for pid, (name, seconds) in cpu.items():
        print(f"{name:24}{seconds:6.0f} s of CPU{peak[pid] / 2**20:8,.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=["json", "yaml"])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=150_000)
    parser.add_argument("--out", type=Path, help="only write the dump, to this file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        dump = options.out or Path(folder, f"dump.{options.format}")
        with dump.open("w", encoding="utf-8") as file:
            write = write_json if options.format == "json" else write_yaml
            write(file, options.nodes, options.pods)
        print(f"{dump.stat().st_size / 2**20:,.0f} MiB of {options.format}", flush=True)
        if not options.out:
            simulate(dump)


if __name__ == "__main__":
    main()
