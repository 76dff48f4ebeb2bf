"""Sends the cache's changes to the store, in an order in which no placement goes wrong."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable

from moorage.bridge.cache import Cache, Entry, Reference
from moorage.bridge.link import Link
from moorage.client.operations import MAX_CALL_BYTES, MAX_CALL_OBJECTS
from moorage.v1 import mirror_pb2 as pb

log = logging.getLogger(__name__)

# A call costs as much as several objects do, so a busy cluster's changes are left to gather.
_GATHERING_SECONDS = 0.02

# Pods may be placed between two calls. So room is taken before it is offered, and a waiting pod
# comes after all that it depends on.
_DEPENDENCIES, _RUNNING_PODS, _NEW_ROOM, _WAITING_PODS = range(4)


class Copier:
    def __init__(self, cache: Cache, link: Link, unreadable: Callable[[Entry, str], None]) -> None:
        self._cache, self._link, self._unreadable = cache, link, unreadable
        self._early: defaultdict[str, set[str]] = defaultdict(set)
        """By Job, the keys of waiting pods that were seen before it."""

    async def take_inventory(self, kinds: Iterable[str]) -> bool:
        """Notes what the store has and the cluster no longer does. False if it has nothing."""
        has_any = False
        for kind in kinds:
            async for key in self._link.inventory(kind):
                has_any = True
                self._cache.resend(kind, key)
        return has_any

    async def run(self) -> None:
        while True:
            await self._cache.has_unsent.wait()
            await self.send_all()
            await asyncio.sleep(_GATHERING_SECONDS)

    async def send_all(self) -> None:
        cache = self._cache
        for key in [key for kind, key in cache.unsent if kind == "Job"]:
            for pod in self._early.pop(key, ()):
                cache.resend("Pod", pod)
        changes = [(reference, self._to_store(*reference)) for reference in cache.unsent]
        changes.sort(key=_order)
        cache.unsent.clear()
        cache.has_unsent.clear()

        # Taken at once, since an entry that changes meanwhile may belong elsewhere in the order.
        manifests = [entry.seen.manifest if entry else b"" for _, entry in changes]
        start = size = 0
        for end, manifest in enumerate(manifests, 1):
            size += len(manifest)
            if end in (len(changes), start + MAX_CALL_OBJECTS) or size > MAX_CALL_BYTES:
                await self._send(changes[start:end], manifests[start:end])
                start, size = end, 0

    def _to_store(self, kind: str, key: str) -> Entry | None:
        entry = self._cache.find(kind, key)
        job = entry.seen.job if entry and not (entry.seen.node or entry.seen.is_finished) else None
        # Only its Job says whether a pod is part of a gang, and Jobs have a watch of their own.
        if job and not self._cache.find("Job", *job):
            self._early[job[0]].add(key)
            return None
        return entry

    async def _send(
        self, changes: list[tuple[Reference, Entry | None]], manifests: list[bytes]
    ) -> None:
        request = pb.PutRequest(term=self._link.term, manifests=filter(None, manifests))
        for (kind, key), entry in changes:
            if entry is None:
                namespace, _, name = key.rpartition("/")
                request.deleted.add(kind=kind, namespace=namespace, name=name)
        response: pb.PutResponse = await self._link.call("Put", request)
        sent = [entry for _, entry in changes if entry]
        for position, problem in response.problems.items():
            self._unreadable(sent[position], problem)


def _order(change: tuple[Reference, Entry | None]) -> tuple[int, str]:
    (kind, _), entry = change
    if kind == "Node":
        return _NEW_ROOM if entry else _DEPENDENCIES, ""
    if kind != "Pod":
        return _DEPENDENCIES, ""
    if entry is None or entry.seen.is_finished:
        return _NEW_ROOM, ""
    return _RUNNING_PODS if entry.seen.node else _WAITING_PODS, entry.seen.created
