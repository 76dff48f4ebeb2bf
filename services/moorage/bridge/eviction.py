"""Removes victims as kube-scheduler does, and waits until they have left their nodes."""

import asyncio
from http import HTTPStatus

from moorage.bridge.cache import Cache
from moorage.bridge.errand import Errand, Victim
from moorage.bridge.errors import Declined, GivenUp
from moorage.bridge.events import timestamp
from moorage.bridge.notices import Notices
from moorage.bridge.patience import side_by_side
from moorage.bridge.resources import PODS
from moorage.bridge.writer import Writer

# Past its grace period a pod is held by a finalizer or a dead node. Another node may have room.
_OVERTIME_SECONDS = 60
_AT_ONCE = 16


class Evictor:
    def __init__(self, cache: Cache, writer: Writer, notices: Notices) -> None:
        self._cache, self._writer, self._notices = cache, writer, notices
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def clear_room(self, errand: Errand) -> None:
        """Raises GivenUp."""
        victims = [victim for victim in errand.victims if victim.pod.node == victim.node]
        if not victims:
            return
        errand.require_viable()
        for pod, node in errand.unbound.items():
            self._notices.nominated(pod, node)
        await side_by_side(map(self._evict, victims))
        await errand.until(
            lambda: not any(victim.pod.node for victim in victims),
            [victim.pod for victim in victims],
            max(victim.pod.seen.grace_seconds for victim in victims) + _OVERTIME_SECONDS,
            "preempted pods to terminate",
        )

    async def _evict(self, victim: Victim) -> None:
        seen = victim.pod.seen
        if seen.is_terminating or not victim.pod.node:
            return
        preemptor = self._cache.find("Pod", victim.preemptor)
        scheduler = (preemptor or victim.pod).seen.scheduler
        why = "to accommodate a higher priority pod" if victim.preemptor else "for lack of quota"
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": f"{scheduler}: preempting {why}",
            "lastTransitionTime": timestamp(),
        }
        # The UID cannot be changed, so this fails on another pod of the same name.
        marked = {"metadata": {"uid": seen.uid}, "status": {"conditions": [condition]}}
        path = PODS.path(seen.key)
        try:
            async with self._slots:
                await self._writer.insist("PATCH", f"{path}/status", marked)
                await self._writer.insist("DELETE", path, {"preconditions": {"uid": seen.uid}})
        except Declined as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise GivenUp(f"cannot preempt pod {seen.key}: {error}") from None
        else:
            self._notices.preempted(victim.pod, victim.node, preemptor)
