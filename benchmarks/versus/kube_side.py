"""Times kube-scheduler on a workload, in its best conditions.

Every pod already waits in its queue, and it looks at its default sample of the nodes. Its figure is
attempts for each second that it spent in its algorithm, by its own metric. That leaves out its
start, its queue, binding, all writes to the API server, and the second attempt that a preemptor
needs. The API server and etcd get only the processor time that it leaves.
"""

import os
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import etcd
from benchmarks.versus.workloads import Workload
from tests.support.control_plane import ControlPlane, eventually
from tests.support.processes import free_port

# Bindings wait in the background, so a low limit keeps the API server idle. A failure is reported
# between two attempts, though, so there the limit sets how many attempts can be seen.
_HOLD_BINDINGS = {"qps": 1, "burst": 100}
_REPORT_FAILURES = {"qps": 100, "burst": 100}
_ALGORITHM = "scheduler_scheduling_algorithm_duration_seconds"
_CACHE = "scheduler_cache_size"


class Reading(NamedTuple):
    attempts: float
    seconds: float
    nodes: float
    """In its cache."""


def kube_rate(workload: Workload, is_full: bool, seconds: float) -> float:
    """Watches it for that many seconds, or until it has tried half of the pods."""
    kinds = Counter(each["kind"] for each in workload.cluster)
    assert kinds.keys() <= {"Node", "Pod"}, kinds
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as plane:
        for kind, plural in (("Node", "nodes"), ("Pod", "pods")):
            made = (each for each in workload.cluster + workload.pods if each["kind"] == kind)
            etcd.put(plane, plural, map(etcd.as_stored, made))
        for process in plane.processes.values():
            _give_way(process.pid)
        port, limit = free_port(), _REPORT_FAILURES if is_full else _HOLD_BINDINGS
        plane.start_scheduler(rate_limit=limit, metrics_port=port)
        first = last = eventually(lambda: _read(plane, port), "kube-scheduler's first attempt")
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and last.attempts < len(workload.pods) / 2:
            time.sleep(1)
            last = _read(plane, port) or last
    assert last.nodes == kinds["Node"], f"kube-scheduler has {last.nodes:.0f} nodes"
    # Its first attempts are cold, and are left out unless that would lower its figure.
    rates = [last.attempts / last.seconds]
    if last.attempts > 2 * first.attempts:
        rates.append((last.attempts - first.attempts) / (last.seconds - first.seconds))
    return max(rates)


def _give_way(pid: int) -> None:
    """Linux has a priority for each thread."""
    for thread in psutil.Process(pid).threads():
        with suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, thread.id, 19)


def _read(plane: ControlPlane, port: int) -> Reading | None:
    """None until it has made an attempt."""
    assert plane.processes["scheduler"].poll() is None, plane.log("scheduler")[-2000:]
    try:
        with plane.opener.open(f"https://127.0.0.1:{port}/metrics", timeout=30) as reply:
            lines = reply.read().decode().splitlines()
    except OSError:
        return None
    wanted = "\n".join(line for line in lines if line.startswith((_ALGORITHM, _CACHE)))
    values = Counter(
        {
            (sample.name, sample.labels.get("type")): sample.value
            for family in text_string_to_metric_families(wanted)
            for sample in family.samples
        }
    )
    attempts, seconds = (values[f"{_ALGORITHM}_{part}", None] for part in ("count", "sum"))
    return Reading(attempts, seconds, values[_CACHE, "nodes"]) if attempts else None
