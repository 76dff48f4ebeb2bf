"""Sends Bindings, and finds out for certain what became of each."""

import asyncio
import time
from http import HTTPStatus

from moorage.bridge.cache import Cache, Entry
from moorage.bridge.errand import Errand
from moorage.bridge.errors import ClusterError, Declined, GivenUp, Unanswered
from moorage.bridge.notices import Notices
from moorage.bridge.patience import Patience, side_by_side
from moorage.bridge.reader import Reader
from moorage.bridge.resources import PODS
from moorage.bridge.room import require_room
from moorage.bridge.writer import SERVER_ERRORS, WRITE_SECONDS, Writer

# Each holds a connection.
_AT_ONCE = 64


class Binder:
    def __init__(self, cache: Cache, reader: Reader, writer: Writer, notices: Notices) -> None:
        self._cache, self._reader, self._writer, self._notices = cache, reader, writer, notices
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def bind(self, errand: Errand) -> None:
        """Raises GivenUp with the first problem, once no request is under way."""
        if not (pods := errand.unbound):
            return
        with self._notices.giving_way():
            if len(errand.pods) == 1:
                await self._bind(errand, *pods)
                return
            await side_by_side(self._bind(errand, pod, dry_run=True) for pod in pods)
            errand.require_viable()
            await side_by_side(self._bind(errand, pod) for pod in errand.unbound)

    async def resolve(self, errand: Errand) -> None:
        """Waits until no Binding can take effect any more, and reads which did."""
        if errand.in_doubt_until and any(not pod.is_gone for pod in errand.unbound):
            await asyncio.sleep(errand.in_doubt_until - time.monotonic())
            for pod in errand.unbound:
                await self._is_decided(errand, pod)

    async def _bind(self, errand: Errand, pod: Entry, *, dry_run: bool = False) -> None:
        node, seen = errand.pods[pod], pod.seen
        metadata = {"name": seen.key.partition("/")[2], "uid": seen.uid}
        binding = {"metadata": metadata, "target": {"kind": "Node", "name": node}}
        path = f"{PODS.path(seen.key)}/binding"

        def take_room() -> None:
            # Once a gang's first pod may be bound, the others had better follow.
            if dry_run or len(errand.pods) == 1:
                errand.require_wanted()
            require_room(self._cache, errand, pod)
            self._cache.promise(pod, node)

        patience, server_errors = Patience(f"bind pod {seen.key}"), 0
        async with self._slots:
            while True:
                try:
                    await self._writer.send("POST", path, binding, dry_run=dry_run, check=take_room)
                    if not dry_run:
                        self._note_bound(errand, pod)
                    return
                except ClusterError as error:
                    problem = error
                is_unknown, doubt = isinstance(problem, Unanswered), errand.in_doubt_until
                if is_unknown and not dry_run:
                    errand.in_doubt_until = max(doubt, time.monotonic() + WRITE_SECONDS)
                # A conflict may be with an earlier Binding for this very handover.
                if is_unknown or problem.status == HTTPStatus.CONFLICT:
                    is_decided = await self._is_decided(errand, pod)
                    if pod in errand.bound:
                        return
                    server_errors += SERVER_ERRORS if is_decided else bool(problem.status)
                if isinstance(problem, Declined) or server_errors >= SERVER_ERRORS:
                    raise GivenUp(f"the Binding of {seen.key} to {node} was refused: {problem}")
                await patience.after(problem)

    async def _is_decided(self, errand: Errand, pod: Entry) -> bool:
        """Reads whether the pod is bound, or never can be."""
        patience = Patience(f"read pod {pod.seen.key}")
        while True:
            try:
                now = await self._reader.find(PODS.path(pod.seen.key))
                break
            except ClusterError as error:
                await patience.after(error, at_least=error.retry_after)
        if now is None or now["metadata"]["uid"] != pod.seen.uid:
            return True
        node = now["spec"].get("nodeName")
        if node == errand.pods[pod]:
            self._note_bound(errand, pod)
        return bool(node) or "deletionTimestamp" in now["metadata"]

    def _note_bound(self, errand: Errand, pod: Entry) -> None:
        errand.bound.add(pod)
        self._cache.promise(pod, errand.pods[pod])
        self._notices.scheduled(pod, errand.pods[pod])
