"""Writes Kubernetes events from a bounded queue. An event that repeats becomes a series."""

import secrets
import socket
import time
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from moorage.bridge.cache import CachedObject
from moorage.bridge.errors import ClusterError, Declined
from moorage.bridge.metrics import BridgeMetrics
from moorage.bridge.writer import Writer
from moorage.objects.kinds import KINDS
from moorage.objects.pod import OWN_SCHEDULER

MOST_WAITING = 50_000
_MOST_SERIES = 50_000
_SERIES_SECONDS = 300
"""After its first repeat, a series is brought up to date no more often than this."""
_NOTE_BYTES = 1024
_NAME_ROOM = 230
_ACTIONS = {
    "Scheduled": "Binding",
    "FailedScheduling": "Scheduling",
    "Preempted": "Preempting",
    "Admitted": "Admitting",
}


@dataclass(slots=True)
class SchedulingEvent:
    regarding: CachedObject
    """A pod or a job."""
    reason: str
    note: str
    related: CachedObject | None = None
    name: str = ""
    """Empty until the event has been written."""
    count: int = 1
    happened: float = 0.0
    written: float = 0.0


class EventRecorder:
    """Holds the events that wait to be written, and drops the oldest if there are too many."""

    def __init__(self, writer: Writer, metrics: BridgeMetrics) -> None:
        self._writer, self._dropped = writer, metrics.dropped_events
        self._host = socket.gethostname()
        self._waiting: OrderedDict[tuple[str, str], SchedulingEvent] = OrderedDict()
        """By UID and reason, so that a newer failure replaces one that is not written yet."""
        self._failures: OrderedDict[str, SchedulingEvent] = OrderedDict()
        """The last of each pod, by UID."""

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def has_said(self, job: CachedObject, note: str) -> bool:
        last = self._failures.get(job.trimmed.uid)
        return last is not None and last.note == note

    def add(self, event: SchedulingEvent) -> None:
        uid, now = event.regarding.trimmed.uid, time.time()
        last = self._failures.pop(uid, None)
        if event.reason == "FailedScheduling":
            if last and last.note == event.note:
                event = last
                event.count += 1
            self._failures[uid] = event
            if len(self._failures) > _MOST_SERIES:
                self._failures.popitem(last=False)
        event.happened = now
        if event.count <= 2 or now > event.written + _SERIES_SECONDS:
            self._waiting[uid, event.reason] = event
            if len(self._waiting) > MOST_WAITING:
                self._waiting.popitem(last=False)
                self._dropped.inc()

    async def write_next(self) -> None:
        """Writes the oldest waiting event. If that raises ClusterError, the event is lost."""
        _, event = self._waiting.popitem(last=False)
        namespace, _, stem = event.regarding.trimmed.key.partition("/")
        path = f"/apis/events.k8s.io/v1/namespaces/{namespace}/events"
        event.written = time.time()
        try:
            if not (event.name and await self._continue_series(f"{path}/{event.name}", event)):
                name = f"{stem[:_NAME_ROOM].rstrip('.-')}.{secrets.token_hex(8)}"
                await self._writer.send("POST", path, self._manifest(name, event))
                event.name = name
        except ClusterError:
            event.written = 0.0
            self._dropped.inc()
            # A namespace that is being deleted takes no more events.
            if not event.regarding.is_gone:
                raise

    async def _continue_series(self, path: str, event: SchedulingEvent) -> bool:
        """Updates an event's series. Returns False if the cluster has let the event expire."""
        try:
            await self._writer.send("PATCH", path, _series(event))
        except Declined as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return False
        return True

    def _manifest(self, name: str, event: SchedulingEvent) -> dict[str, Any]:
        scheduler = (event.related or event.regarding).trimmed.scheduler or OWN_SCHEDULER
        return _series(event) | {
            "metadata": {"name": name},
            "eventTime": _microseconds(event.happened),
            "type": "Warning" if event.reason == "FailedScheduling" else "Normal",
            "action": _ACTIONS[event.reason],
            "reason": event.reason,
            "note": event.note.encode()[:_NOTE_BYTES].decode(errors="ignore"),
            "regarding": _reference(event.regarding),
            "related": event.related and _reference(event.related),
            "reportingController": scheduler,
            "reportingInstance": f"{scheduler}-{self._host}"[:128],
        }


def _microseconds(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"


def _series(event: SchedulingEvent) -> dict[str, Any]:
    if event.count == 1:
        return {}
    return {"series": {"count": event.count, "lastObservedTime": _microseconds(event.happened)}}


def _reference(entry: CachedObject) -> dict[str, str]:
    namespace, _, name = entry.trimmed.key.partition("/")
    kind = {"apiVersion": KINDS[entry.kind].api_version, "kind": entry.kind}
    return kind | {"namespace": namespace, "name": name, "uid": entry.trimmed.uid}
