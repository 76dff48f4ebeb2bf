"""Sends the cache's changes to the store, in an order in which no placement goes wrong."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from moorage.bridge.cache import Cache, Entry
from moorage.bridge.errors import NoRoom
from moorage.bridge.link import Link
from moorage.bridge.patience import Patience
from moorage.bridge.trimming import Seen
from moorage.client.operations import MAX_CALL_BYTES, MAX_CALL_OBJECTS
from moorage.v1 import mirror_pb2 as pb

# A call costs as much as several objects do, so a busy cluster's changes are left to gather.
_GATHERING_SECONDS = 0.02

# Pods may be placed between two calls. So room is taken before it is offered, and a waiting pod
# comes after all that it depends on.
_DEPENDENCIES, _RUNNING_PODS, _NEW_ROOM, _WAITING_PODS = range(4)


class _Change(NamedTuple):
    kind: str
    key: str
    seen: Seen | None
    """None for a deletion."""


class Copier:
    def __init__(self, cache: Cache, link: Link, unreadable: Callable[[Entry, str], None]) -> None:
        self._cache, self._link, self._unreadable = cache, link, unreadable
        self._early: defaultdict[str, set[str]] = defaultdict(set)
        """By Job, the keys of waiting pods that were seen before it."""

    async def take_inventory(self, kinds: Iterable[str]) -> bool:
        """Has all that is stored sent again, or deleted. False if nothing is."""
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
        patience = Patience("store the cluster's objects")
        while problem := await self._send_round():
            await patience.after(problem)

    async def _send_round(self) -> NoRoom | None:
        cache = self._cache
        for key in [key for kind, key in cache.unsent if kind == "Job"]:
            for pod in self._early.pop(key, ()):
                cache.resend("Pod", pod)
        changes = sorted((self._change(*reference) for reference in cache.unsent), key=_order)
        cache.unsent.clear()
        cache.has_unsent.clear()

        problem = None
        for call in _calls(changes):
            # Deletions go on, since only they can make room in a full store.
            try:
                await self._send([each for each in call if not (problem and each.seen)])
            except NoRoom as error:
                problem = error
            for each in call if problem else ():
                if each.seen:
                    cache.resend(each.kind, each.key)
        return problem

    def _change(self, kind: str, key: str) -> _Change:
        entry = self._cache.find(kind, key)
        seen = entry.seen if entry else None
        job = seen.job if seen and not (seen.node or seen.is_finished) else None
        # Only its Job says whether a pod is part of a gang, and Jobs have a watch of their own.
        if job and not self._cache.find("Job", *job):
            self._early[job[0]].add(key)
            seen = None
        return _Change(kind, key, seen)

    async def _send(self, changes: list[_Change]) -> None:
        if not changes:
            return
        request = pb.PutRequest(term=self._link.term)
        for kind, key, seen in changes:
            if seen:
                request.manifests.append(seen.manifest)
            else:
                namespace, _, name = key.rpartition("/")
                request.deleted.add(kind=kind, namespace=namespace, name=name)
        response: pb.PutResponse = await self._link.call("Put", request)
        sent = [change for change in changes if change.seen]
        for position, problem in response.problems.items():
            if entry := self._cache.find(sent[position].kind, sent[position].key):
                self._unreadable(entry, problem)


def _order(change: _Change) -> tuple[int, str]:
    kind, _, seen = change
    if kind == "Node":
        return _NEW_ROOM if seen else _DEPENDENCIES, ""
    if kind != "Pod":
        return _DEPENDENCIES, ""
    if seen is None or seen.is_finished:
        return _NEW_ROOM, ""
    return _RUNNING_PODS if seen.node else _WAITING_PODS, seen.created


def _calls(changes: list[_Change]) -> Iterator[list[_Change]]:
    start = size = 0
    for end, change in enumerate(changes, 1):
        size += len(change.seen.manifest) if change.seen else 0
        if end in (len(changes), start + MAX_CALL_OBJECTS) or size > MAX_CALL_BYTES:
            yield changes[start:end]
            start, size = end, 0
