"""Removes victims as kube-scheduler does, and waits until they have left their nodes."""

import asyncio
import time
from http import HTTPStatus

from moorage.bridge.binding_cycle import BindingCycle, CachedVictim
from moorage.bridge.cache import InformerCache
from moorage.bridge.errors import BindingAborted, Declined
from moorage.bridge.gathering import gather_all
from moorage.bridge.job_writes import JobWriter
from moorage.bridge.resources import PODS
from moorage.bridge.status_updater import StatusUpdater
from moorage.bridge.writer import Writer
from moorage.objects.scalars import timestamp

# Past its grace period a pod is held by a finalizer or a dead node. Another node may have room.
_OVERTIME_SECONDS = 60
_AT_ONCE = 16


class Evictor:
    """Deletes a binding cycle's victims, or suspends their job if they are all of it."""

    def __init__(
        self, cache: InformerCache, writer: Writer, status_updater: StatusUpdater, jobs: JobWriter
    ) -> None:
        self._jobs = jobs
        self._cache, self._writer, self._status_updater = cache, writer, status_updater
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def evict_victims(self, cycle: BindingCycle) -> None:
        """Removes the cycle's victims and waits until they are gone. Raises BindingAborted."""
        victims = [victim for victim in cycle.victims if victim.pod.node == victim.node]
        if not victims:
            return
        cycle.require_viable()
        for pod, node in cycle.unbound.items():
            self._status_updater.nominated(pod, node)
        spared = await self._jobs.evict(victims)
        await gather_all(self._evict(victim) for victim in victims if victim not in spared)
        await cycle.until(
            lambda: not any(victim.pod.node for victim in victims),
            [victim.pod for victim in victims],
            max(victim.pod.trimmed.grace_seconds for victim in victims) + _OVERTIME_SECONDS,
            "preempted pods to terminate",
        )

    async def _evict(self, victim: CachedVictim) -> None:
        trimmed = victim.pod.trimmed
        if trimmed.is_terminating or not victim.pod.node:
            return
        preemptor = self._cache.find("Pod", victim.preemptor)
        scheduler = (preemptor or victim.pod).trimmed.scheduler
        why = "to accommodate a higher priority pod" if victim.preemptor else "for lack of quota"
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": f"{scheduler}: preempting {why}",
            "lastTransitionTime": timestamp(int(time.time())),
        }
        # The UID cannot be changed, so this fails on another pod of the same name.
        marked = {"metadata": {"uid": trimmed.uid}, "status": {"conditions": [condition]}}
        path = PODS.path(trimmed.key)
        try:
            async with self._slots:
                await self._writer.send_with_retries("PATCH", f"{path}/status", marked)
                await self._writer.send_with_retries(
                    "DELETE", path, {"preconditions": {"uid": trimmed.uid}}
                )
        except Declined as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise BindingAborted(f"cannot preempt pod {trimmed.key}: {error}") from None
        else:
            self._status_updater.preempted(victim.pod, victim.node, preemptor)
