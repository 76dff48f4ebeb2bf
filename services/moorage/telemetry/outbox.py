"""Finished cycles on their way to the exporter's process. Each is sent whole or dropped whole."""

import logging
import os
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import get_args

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge

from moorage.telemetry.trace import CycleTrace, Reason

log = logging.getLogger(__name__)

# In spans and pods. A request stays well under the 4 MiB that collectors take by default.
CAPACITY = 50_000
_REQUEST_WEIGHT = 4_000
_GATHER_SECONDS = 0.2
# Less than the ten seconds for which Docker and a local cluster wait before they kill.
_FLUSH_SECONDS = 8.0


class Outbox:
    def __init__(self, exporter: str, registry: CollectorRegistry) -> None:
        self._exported = Counter(
            "moorage_exported_cycles",
            "Cycles whose traces the collector took, by why they were traced.",
            ["reason"],
            registry=registry,
        )
        self._dropped = Counter(
            "moorage_dropped_cycles",
            "Cycles whose traces were lost, to a `full` buffer or to a `failed` export.",
            ["reason", "cause"],
            registry=registry,
        )
        for reason in get_args(Reason):
            self._exported.labels(reason)
            for cause in ("full", "failed"):
                self._dropped.labels(reason, cause)
        self._cycles: deque[tuple[CycleTrace, int]] = deque()
        """Each with its weight. Those being sent stay at the head until they are counted."""
        backlog = Gauge("moorage_buffered_cycles", "Cycles waiting for export.", registry=registry)
        backlog.set_function(self._cycles.__len__)
        self._weight = 0
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._is_abandoned = False
        self._exporter = _ExporterProcess(exporter)
        self._thread = threading.Thread(target=self._run, name="trace outbox", daemon=True)
        self._thread.start()

    def put(self, cycle: CycleTrace, is_special: bool) -> None:
        """Queues a cycle or drops it. Half of the room is kept for forced and slow ones."""
        weight = cycle.spans + len(cycle.pods) + len(cycle.workloads)
        with self._changed:
            if self._weight >= (CAPACITY if is_special else CAPACITY // 2):
                self._dropped.labels(cycle.reason, "full").inc()
                return
            self._cycles.append((cycle, weight))
            self._weight += weight
            self._changed.notify()

    def close(self) -> None:
        """Sends what it can in a few seconds."""
        with self._changed:
            self._closing.set()
            self._changed.notify()
        self._thread.join(_FLUSH_SECONDS)
        with self._changed:
            self._is_abandoned = True
            if self._cycles:
                log.warning("stopping with the traces of %d cycles unsent", len(self._cycles))
            self._exporter.kill()
        self._thread.join()
        self._exporter.close()

    def _run(self) -> None:
        was_failing = False
        while cycles := self._next_request():
            problem = self._exporter.send(cycles)
            with self._changed:
                if problem and not (was_failing or self._is_abandoned):
                    log.warning("traces are dropped until an export succeeds: %s", problem)
                was_failing = bool(problem)
                for cycle in cycles:
                    if problem:
                        self._dropped.labels(cycle.reason, "failed").inc()
                    else:
                        self._exported.labels(cycle.reason).inc()
                    self._weight -= self._cycles.popleft()[1]
                if not self._is_abandoned:
                    self._exporter.revive()

    def _next_request(self) -> list[CycleTrace]:
        with self._changed:
            self._changed.wait_for(lambda: self._cycles or self._closing.is_set())
        if self._weight < _REQUEST_WEIGHT:
            self._closing.wait(_GATHER_SECONDS)
        cycles: list[CycleTrace] = []
        total = 0
        with self._changed:
            for cycle, weight in self._cycles:
                if total >= _REQUEST_WEIGHT or self._is_abandoned:
                    break
                cycles.append(cycle)
                total += weight
        return cycles


class _ExporterProcess:
    def __init__(self, name: str) -> None:
        self._name = name
        self._start()

    def send(self, cycles: list[CycleTrace]) -> str:
        """Exports the cycles, and returns what went wrong, or ""."""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(msgspec.json.encode(cycles) + b"\n")
            self._process.stdin.flush()
        if answer := self._answers.readline():
            return answer.strip()
        return f"the exporter's process ended with status {self._process.wait()}"

    def revive(self) -> None:
        if self._process.returncode is not None:
            self.close()
            self._start()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._answers.close()
        self._process.wait()

    def _start(self) -> None:
        answers, write_end = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "moorage.telemetry.exporter", self._name, str(write_end)],
            stdin=subprocess.PIPE,
            pass_fds=[write_end],
        )
        os.close(write_end)
        self._answers = os.fdopen(answers, encoding="utf-8")
