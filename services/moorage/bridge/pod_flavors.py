"""Writes to a pod what its flavors add, as far as Kubernetes lets a pod be changed."""

import asyncio
from functools import partial

import msgspec

from moorage.bridge.cache import CachedObject
from moorage.bridge.errors import BindingAborted, ClusterError, Declined
from moorage.bridge.reader import Reader
from moorage.bridge.resources import PODS
from moorage.bridge.status_updater import StatusUpdater
from moorage.bridge.trimming import SchedulingStatus
from moorage.bridge.work_queue import WorkQueue
from moorage.bridge.writer import Writer
from moorage.objects.decode import decode
from moorage.objects.gangs import ADMISSION_GATE
from moorage.objects.pod import Pod
from moorage.objects.suspension import Additions

_AT_ONCE = 16


class PodFlavors:
    """Writes flavors to pods that wait, so that autoscalers see which nodes they need.

    Any pod can be given tolerations, but only one that has a gate can be given a selector.
    """

    def __init__(
        self, reader: Reader, writer: Writer, status_updater: StatusUpdater, may_write: bool
    ) -> None:
        self._reader, self._writer, self._status_updater = reader, writer, status_updater
        self._may_write, self._slots = may_write, asyncio.Semaphore(_AT_ONCE)
        self._wanted: dict[CachedObject, SchedulingStatus] = {}
        self.queue = WorkQueue("write a flavor to a pod")

    def show(self, pod: CachedObject, status: SchedulingStatus, additions: Additions) -> None:
        """Reports a failure. A pod is Unschedulable only once it says what node it needs."""
        self._wanted.pop(pod, None)
        self.queue.discard(pod)
        if status.reason == "Unschedulable" and (additions or pod.trimmed.has_admission_gate):
            lacking = additions.lacking_in(pod.load().spec)
            is_gated = pod.trimmed.has_admission_gate
            if lacking and not (self._may_write and (is_gated or not lacking.node_selector)):
                status = status._replace(message=status.message + self._warning(lacking))
            if self._may_write and (is_gated or lacking.tolerations):
                self._wanted[pod] = status
                self.queue.add(pod, partial(self._write_and_show, pod, additions))
                return
        self._status_updater.failed(pod, status)

    async def prepare(self, pod: CachedObject, additions: Additions) -> None:
        """Removes what would keep a pod from its node, or drive it off. Raises BindingAborted."""
        evicting = [each for each in additions.tolerations if each.effect in ("", "NoExecute")]
        is_exposed = evicting and not set(evicting) <= set(pod.load().spec.tolerations)
        if self._may_write and (pod.trimmed.has_admission_gate or is_exposed):
            try:
                async with self._slots:
                    await self._write(pod, additions)
            except ClusterError as error:
                raise BindingAborted(f"cannot update pod {pod.trimmed.key}: {error}") from None

    async def _write_and_show(self, pod: CachedObject, additions: Additions) -> None:
        if pod not in self._wanted:
            return
        problem = ""
        try:
            await self._write(pod, additions)
        except Declined as error:
            problem = f" Its flavor could not be written to it: {error}"
        if status := self._wanted.pop(pod, None):
            self._status_updater.failed(pod, status._replace(message=status.message + problem))

    async def _write(self, pod: CachedObject, additions: Additions) -> None:
        path = PODS.path(pod.trimmed.key)
        while (now := await self._reader.find(path)) and now["metadata"]["uid"] == pod.trimmed.uid:
            read, spec = decode(now, lambda _: None), now["spec"]
            assert isinstance(read, Pod)
            lacking = additions.lacking_in(read.spec)
            if gates := spec.get("schedulingGates"):
                spec["schedulingGates"] = [each for each in gates if each["name"] != ADMISSION_GATE]
                spec["nodeSelector"] = read.spec.node_selector | lacking.node_selector
            added = msgspec.to_builtins(lacking.tolerations)
            spec["tolerations"] = [*spec.get("tolerations", ()), *added]
            if await self._writer.update(path, now):
                return

    def _warning(self, lacking: Additions) -> str:
        needs = ", ".join(f"{key}={value}" for key, value in sorted(lacking.node_selector.items()))
        way_out = (
            f"give such pods the scheduling gate {ADMISSION_GATE}"
            if self._may_write
            else "let the bridge update pods and jobs"
        )
        return f" An autoscaler cannot see that it needs {needs or 'tolerations'}; {way_out}."
