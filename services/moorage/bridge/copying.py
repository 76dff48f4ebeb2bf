"""Sends the cache's changes to the store, in an order in which no placement goes wrong."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec

from moorage.backoff import Backoff
from moorage.bridge.cache import CachedObject, InformerCache
from moorage.bridge.errors import StoreOutOfMemory
from moorage.bridge.jobs import QueuedJobs
from moorage.bridge.owners import PodOwners
from moorage.bridge.queue_client import QueueClient
from moorage.bridge.trimming import TrimmedObject
from moorage.client.operations import MAX_CALL_BYTES, MAX_CALL_OBJECTS
from moorage.objects.gangs import Owned
from moorage.v1 import mirror_pb2 as pb

# A call costs as much as several objects do, so a busy cluster's changes are left to gather.
_GATHERING_SECONDS = 0.02

# Pods may be placed between two calls. So room is taken before it is offered, and a waiting pod
# comes after all that it depends on.
_DEPENDENCIES, _RUNNING_PODS, _NEW_ROOM, _WAITING_PODS = range(4)


class _Change(NamedTuple):
    kind: str
    key: str
    trimmed: TrimmedObject | None
    """None for a deletion."""
    owned: Owned | None = None


class Copier:
    """Puts each changed object of the cache in the store, through the queue service."""

    def __init__(
        self,
        cache: InformerCache,
        queue: QueueClient,
        owners: PodOwners,
        jobs: QueuedJobs,
        unreadable: Callable[[CachedObject, str], None],
    ) -> None:
        self._cache, self._queue, self._unreadable = cache, queue, unreadable
        self._owners, self._jobs = owners, jobs

    async def take_inventory(self, kinds: Iterable[str]) -> bool:
        """Marks every stored object to be sent again or deleted. Returns whether there were any."""
        has_any = False
        for kind in kinds:
            async for key in self._queue.inventory(kind):
                has_any = True
                self._cache.resend(kind, key)
        return has_any

    async def run(self) -> None:
        while True:
            await self._cache.has_unsent.wait()
            await self.send_all()
            await asyncio.sleep(_GATHERING_SECONDS)

    async def send_all(self) -> None:
        await Backoff("store the cluster's objects").retry(self._send_round, StoreOutOfMemory)

    async def _send_round(self) -> None:
        cache = self._cache
        changed = list(cache.unsent)
        self._jobs.update(changed, self._owners.update(changed))
        changes = list(self._changes())
        cache.unsent.clear()
        cache.has_unsent.clear()

        problem = None
        for call in _calls(changes):
            # Deletions go on, since only they can make room in a full store.
            try:
                await self._send([each for each in call if not (problem and each.trimmed)])
            except StoreOutOfMemory as error:
                problem = error
            for each in call if problem else ():
                if each.trimmed:
                    cache.resend(each.kind, each.key)
        if problem:
            raise problem

    def _changes(self) -> Iterator[_Change]:
        """A stand-in goes right after the pod that replaces it, so that its room is never free."""
        replaced, self._jobs.replaced = self._jobs.replaced, {}
        stand_ins = {key for key in replaced.values() if not self._cache.find("Pod", key)}
        for change in sorted((self._change(*each) for each in self._cache.unsent), key=_order):
            if change.kind == "Pod" and change.key in stand_ins:
                continue
            yield change
            if change.kind == "Pod" and (key := replaced.get(change.key)) in stand_ins:
                yield _Change("Pod", str(key), None)

    def _change(self, kind: str, key: str) -> _Change:
        entry = self._cache.find(kind, key)
        if entry is None or entry.is_early:
            return _Change(kind, key, None)
        return _Change(kind, key, entry.trimmed, entry.owned)

    async def _send(self, changes: list[_Change]) -> None:
        if not changes:
            return
        request = pb.PutRequest(term=self._queue.term)
        for kind, key, trimmed, owned in changes:
            if owned:
                request.owned[key] = msgspec.json.encode(owned)
            if trimmed:
                request.manifests.append(trimmed.manifest)
            else:
                namespace, _, name = key.rpartition("/")
                request.deleted.add(kind=kind, namespace=namespace, name=name)
        response: pb.PutResponse = await self._queue.call("Put", request)
        sent = [change for change in changes if change.trimmed]
        for position, problem in response.problems.items():
            if entry := self._cache.find(sent[position].kind, sent[position].key):
                self._unreadable(entry, problem)


def _order(change: _Change) -> tuple[int, str]:
    kind, _, trimmed, _ = change
    if kind == "Node":
        return _NEW_ROOM if trimmed else _DEPENDENCIES, ""
    if kind != "Pod":
        return _DEPENDENCIES, ""
    if trimmed is None or trimmed.is_finished:
        return _NEW_ROOM, ""
    return _RUNNING_PODS if trimmed.node else _WAITING_PODS, trimmed.created


def _calls(changes: list[_Change]) -> Iterator[list[_Change]]:
    start = size = 0
    for end, change in enumerate(changes, 1):
        size += len(change.trimmed.manifest) if change.trimmed else 0
        if end in (len(changes), start + MAX_CALL_OBJECTS) or size > MAX_CALL_BYTES:
            yield changes[start:end]
            start, size = end, 0
