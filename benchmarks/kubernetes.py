"""Pods bound a second by kube-scheduler and by Moorage, through one real API server.

    python -m benchmarks.kubernetes [--nodes N] [--pods N]

Each scheduler starts on the same empty nodes with all pods already waiting, so that making pods
takes no processor from it. A watch on the API server sees the bindings.
"""

import argparse
import http.client
import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.generated import Manifest, node, pod
from benchmarks.rig import ROLES, require_programs
from moorage.local.cluster import LocalCluster
from tests.support.control_plane import ControlPlane, eventually
from tests.support.programs import ROOT

CONTROL_PLANE = ("etcd", "kube-apiserver", "kubectl", "openssl", "redis-server")
"""The programs that a benchmark on a real API server needs."""
_CONNECTIONS = 8
_PATIENCE = 120
# One request deletes all pods between the two rounds, and must end in time.
_FLAGS = ("--delete-collection-workers=8", f"--request-timeout={_PATIENCE}s")
_JSON, _MERGE_PATCH = "application/json", "application/merge-patch+json"
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"

Processes = dict[str, list[int]]
"""Process ids, by the name under which their time is reported."""
Start = Callable[[ControlPlane], AbstractContextManager[Processes]]


class Call(NamedTuple):
    method: str
    path: str
    body: Manifest


@dataclass
class Result:
    start_up: float
    """Seconds from starting kube-scheduler, or the bridge, to the first binding."""
    binding: float
    """Seconds from the first binding to the last."""
    with_events: float
    """Seconds from the first binding until every pod has its event too."""
    cpu: Counter[str]
    """Seconds of processor time during `with_events`."""


@contextmanager
def kube_scheduler(plane: ControlPlane) -> Iterator[Processes]:
    plane.start_scheduler()
    yield {"kube-scheduler": [plane.processes["scheduler"].pid]}
    plane.stop("scheduler")


def start_bridge(plane: ControlPlane, cluster: LocalCluster) -> int:
    """Returns its process id."""
    return plane.spawn(
        "bridge",
        *(sys.executable, "-m", "moorage", "bridge"),
        f"--server={cluster.wait_ready().server}",
        f"--kubeconfig={plane.bridge_kubeconfig()}",
        f"--config={ROOT}/deploy/kubernetes/base/profiles.yaml",
        "--qps=0",
    ).pid


@contextmanager
def moorage(plane: ControlPlane) -> Iterator[Processes]:
    with LocalCluster(data_dir=plane.folder / "moorage") as cluster:
        yield {"bridge": [start_bridge(plane, cluster)]} | {r: cluster.pids[r] for r in ROLES}
        plane.stop("bridge")


def connect(plane: ControlPlane) -> closing[http.client.HTTPSConnection]:
    return closing(
        http.client.HTTPSConnection("127.0.0.1", plane.port, timeout=_PATIENCE, context=plane.tls)
    )


def send(plane: ControlPlane, calls: list[Call], accept: str = _JSON) -> list[bytes]:
    """Makes the calls, several at a time, and returns their replies in order."""
    headers, replies = {"Authorization": f"Bearer {plane.token}", "Accept": accept}, {}

    def send_share(first: int) -> None:
        with connect(plane) as connection:
            for index in range(first, len(calls), _CONNECTIONS):
                method, path, body = calls[index]
                media = {"Content-Type": _MERGE_PATCH if method == "PATCH" else _JSON}
                connection.request(method, path, json.dumps(body).encode(), headers | media)
                reply = connection.getresponse()
                replies[index] = reply.read()
                assert reply.status in (200, 201), replies[index]

    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        list(pool.map(send_share, range(_CONNECTIONS)))
    return [replies[index] for index in range(len(calls))]


def create(plane: ControlPlane, path: str, manifests: list[Manifest]) -> None:
    send(plane, [Call("POST", path, each) for each in manifests])


def bindings(plane: ControlPlane, path: str, version: str) -> Generator[str, None, None]:
    """The names of the pods that get a node after that version."""
    headers = {"Authorization": f"Bearer {plane.token}", "Accept": _METADATA_ONLY}
    query = "watch=1&fieldSelector=spec.nodeName!=&timeoutSeconds=10"
    # The server also ends a watch that falls behind for a moment.
    while True:
        for name, process in plane.processes.items():
            assert process.poll() is None, f"{name} ended:\n{plane.log(name)[-2000:]}"
        with connect(plane) as connection:
            connection.request("GET", f"{path}?{query}&resourceVersion={version}", headers=headers)
            for change in map(json.loads, connection.getresponse()):
                assert change.get("type") in ("ADDED", "MODIFIED"), change
                version = change["object"]["metadata"]["resourceVersion"]
                yield change["object"]["metadata"]["name"]


def count(plane: ControlPlane, path: str) -> int:
    page = plane.request("GET", f"{path}?limit=1")
    return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))


def cpu_seconds(processes: Processes) -> Counter[str]:
    return Counter(
        {
            name: sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)
            for name, pids in processes.items()
        }
    )


def measure(plane: ControlPlane, scheduler: str, start: Start, pods: int) -> Result:
    namespace = f"/api/v1/namespaces/bench-{scheduler}"
    plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": f"bench-{scheduler}"}})
    waiting = [pod(f"pod-{index}") for index in range(pods)]
    for each in waiting:
        each["spec"]["schedulerName"] = scheduler
    create(plane, f"{namespace}/pods", waiting)

    servers = {name: [plane.processes[name].pid] for name in ("apiserver", "etcd")}
    version = plane.request("GET", f"{namespace}/pods?limit=1")["metadata"]["resourceVersion"]
    with start(plane) as own, closing(bindings(plane, f"{namespace}/pods", version)) as names:
        started = time.perf_counter()
        bound = {next(names)}
        first, before = time.perf_counter(), cpu_seconds(servers | own)
        while len(bound) < pods:
            bound.add(next(names))
        last = time.perf_counter()
        eventually(lambda: count(plane, f"{namespace}/events") >= pods, "every pod's event")
        done, cpu = time.perf_counter(), cpu_seconds(servers | own)
    cpu.subtract(before)
    return Result(first - started, last - first, done - first, cpu)


def report(name: str, result: Result, pods: int) -> None:
    print(f"{name}: {pods / result.binding:,.0f} pods bound a second")
    print(f"  with their events   {pods / result.with_events:,.0f} a second")
    print(f"  start-up            {result.start_up:.1f} s")
    print(f"  cores in use        {result.cpu.total() / result.with_events:.2f}")
    for process, seconds in result.cpu.items():
        print(f"  {process:<19} {1000 * seconds / pods:.2f} ms of CPU a pod", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=5000)
    size = parser.parse_args()
    require_programs(*CONTROL_PLANE, "kube-scheduler")
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder), *_FLAGS) as plane:
        create(plane, "/api/v1/nodes", [node(f"node-{index}") for index in range(size.nodes)])
        theirs = measure(plane, "default-scheduler", kube_scheduler, size.pods)
        report("kube-scheduler", theirs, size.pods)
        plane.request(
            "DELETE", "/api/v1/namespaces/bench-default-scheduler/pods", {"gracePeriodSeconds": 0}
        )
        assert count(plane, "/api/v1/pods") == 0
        ours = measure(plane, "moorage", moorage, size.pods)
        report("Moorage", ours, size.pods)
    print(
        f"Moorage binds {theirs.binding / ours.binding:.2f} times as fast, "
        f"and {theirs.with_events / ours.with_events:.2f} times with the events"
    )


if __name__ == "__main__":
    main()
