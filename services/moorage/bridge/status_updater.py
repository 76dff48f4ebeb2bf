"""Reports what became of a pod, in its status and in events.

No placement waits for these writes, so Bindings go first.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from moorage.backoff import Backoff
from moorage.bridge.cache import CachedObject
from moorage.bridge.errors import ClusterError, Unanswered
from moorage.bridge.events import EventRecorder, SchedulingEvent
from moorage.bridge.resources import PODS
from moorage.bridge.trimming import SchedulingStatus
from moorage.bridge.writer import Writer
from moorage.objects.scalars import timestamp

_AT_ONCE = 8
_CATCH_UP_SECONDS = 0.05
# An API server that has just started forbids everything, until it has read its roles.
_FORBIDDEN_SECONDS = 60.0


class StatusUpdater:
    """Writes pods' PodScheduled conditions and events in the background, a few at a time."""

    def __init__(self, writer: Writer, events: EventRecorder) -> None:
        self._writer, self._events = writer, events
        self._statuses: OrderedDict[CachedObject, SchedulingStatus] = OrderedDict()
        """The wanted status of each pod. A newer one replaces one that is not written yet."""
        self._writing: set[CachedObject] = set()
        self._forbidden_since: dict[CachedObject, float] = {}
        self._has_work, self._no_bindings = asyncio.Event(), asyncio.Event()
        self._no_bindings.set()
        self._bindings = 0
        self._backoff = Backoff("write a pod's status or event")

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for number in range(_AT_ONCE):
                # One goes on regardless, or a cluster that is never idle would be told nothing.
                group.create_task(self._work(gives_way=number > 0))

    @contextmanager
    def yielding_to_bindings(self) -> Iterator[None]:
        self._bindings += 1
        self._no_bindings.clear()
        try:
            yield
        finally:
            self._bindings -= 1
            if not self._bindings:
                self._no_bindings.set()

    def scheduled(self, pod: CachedObject, node: str) -> None:
        self._add(
            SchedulingEvent(pod, "Scheduled", f"Successfully assigned {pod.trimmed.key} to {node}")
        )

    def preempted(self, victim: CachedObject, node: str, preemptor: CachedObject | None) -> None:
        by = f"by pod {preemptor.trimmed.uid}" if preemptor else "for lack of quota"
        self._add(SchedulingEvent(victim, "Preempted", f"Preempted {by} on node {node}", preemptor))

    def nominated(self, pod: CachedObject, node: str) -> None:
        message = f"waiting for preempted pods to make room on node {node}"
        if not pod.is_stand_in:
            self.failed(pod, SchedulingStatus("Unschedulable", message, node))

    def waits(self, job: CachedObject, message: str) -> None:
        """Says why a job waits in an event on the job, since a suspended one has no pods."""
        if not self._events.has_said(job, message):
            self._add(SchedulingEvent(job, "FailedScheduling", message))

    def admitted(self, job: CachedObject) -> None:
        self._add(SchedulingEvent(job, "Admitted", "It has quota, and room for all of its pods"))

    def suspended(self, job: CachedObject, preemptor: CachedObject | None) -> None:
        owned = preemptor and preemptor.owned
        other = (
            f"{owned.kind} {owned.key}" if owned else preemptor and f"pod {preemptor.trimmed.key}"
        )
        why = f"to make room for {other}" if other else "since it lost its quota"
        self._add(SchedulingEvent(job, "Preempted", f"Suspended {why}; it waits to run again"))

    def failed(self, pod: CachedObject, scheduling_status: SchedulingStatus) -> None:
        self._statuses[pod] = scheduling_status
        self._add(SchedulingEvent(pod, "FailedScheduling", scheduling_status.message))

    def _add(self, event: SchedulingEvent) -> None:
        self._events.add(event)
        self._has_work.set()

    async def _work(self, gives_way: bool) -> None:
        while True:
            if gives_way:
                await self._no_bindings.wait()
            pod = next((pod for pod in self._statuses if pod not in self._writing), None)
            try:
                if pod:
                    await self._write_status(pod)
                elif self._events:
                    await self._events.write_next()
                else:
                    self._has_work.clear()
                    await self._has_work.wait()
                    continue
                self._backoff.reset()
            except ClusterError as error:
                await self._backoff.wait(error)

    async def _write_status(self, pod: CachedObject) -> None:
        wanted, trimmed = self._statuses.pop(pod), pod.trimmed
        forbidden_since = self._forbidden_since.pop(pod, time.monotonic())
        if pod.is_gone or pod.node or trimmed.is_terminating or wanted == trimmed.scheduling_status:
            return
        self._writing.add(pod)
        try:
            await self._writer.send(
                "PATCH", f"{PODS.path(trimmed.key)}/status", _patch(pod, wanted)
            )
            if pod.trimmed is trimmed:
                trimmed.scheduling_status = wanted
        except ClusterError as error:
            if error.status == HTTPStatus.CONFLICT:
                self._statuses.setdefault(pod, wanted)
                await asyncio.sleep(_CATCH_UP_SECONDS)
            elif error.status != HTTPStatus.NOT_FOUND:
                is_recent = time.monotonic() < forbidden_since + _FORBIDDEN_SECONDS
                if isinstance(error, Unanswered):
                    self._statuses.setdefault(pod, wanted)
                elif error.status == HTTPStatus.FORBIDDEN and is_recent:
                    self._statuses.setdefault(pod, wanted)
                    self._forbidden_since[pod] = forbidden_since
                raise
        finally:
            self._writing.remove(pod)


def _patch(pod: CachedObject, wanted: SchedulingStatus) -> dict[str, Any]:
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": wanted.reason,
        "message": wanted.message,
    }
    if not pod.trimmed.scheduling_status.reason:
        condition["lastTransitionTime"] = timestamp(int(time.time()))
    status = {"conditions": [condition], "nominatedNodeName": wanted.nominated or None}
    # With the version, this cannot land on a pod that has just been bound, or made anew.
    return {"metadata": {"resourceVersion": pod.trimmed.version}, "status": status}
