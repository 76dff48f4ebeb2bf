"""Sends Bindings, and finds out for certain what became of each."""

import asyncio
import time
from functools import partial
from http import HTTPStatus

from moorage.backoff import Backoff
from moorage.bridge.binding_cycle import BindingCycle
from moorage.bridge.cache import CachedObject, InformerCache
from moorage.bridge.errors import BindingAborted, ClusterError, Declined, Unanswered
from moorage.bridge.gathering import gather_all
from moorage.bridge.node_fit import require_fit
from moorage.bridge.reader import Reader
from moorage.bridge.resources import PODS
from moorage.bridge.status_updater import StatusUpdater
from moorage.bridge.writer import WRITE_SECONDS, Writer, until_answered

# Each request that is under way holds a connection.
_AT_ONCE = 64


class PodBinder:
    """Binds a cycle's pods. A gang's Bindings are all tried as dry runs first."""

    def __init__(
        self, cache: InformerCache, reader: Reader, writer: Writer, status_updater: StatusUpdater
    ) -> None:
        self._cache, self._reader, self._writer = cache, reader, writer
        self._status_updater = status_updater
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def bind(self, cycle: BindingCycle) -> None:
        """Binds the cycle's unbound pods, but for stand-ins.

        Raises BindingAborted with the first problem, once no request is in flight.
        """
        if not (pods := [pod for pod in cycle.unbound if not pod.is_stand_in]):
            return
        with self._status_updater.yielding_to_bindings():
            if len(cycle.pods) == 1:
                await self._bind(cycle, *pods)
                return
            await gather_all(self._bind(cycle, pod, dry_run=True) for pod in pods)
            cycle.require_viable()
            await gather_all(self._bind(cycle, pod) for pod in cycle.unbound if not pod.is_stand_in)

    async def resolve(self, cycle: BindingCycle) -> None:
        """Waits until no Binding can take effect any more, and reads which did."""
        if cycle.in_doubt_until and any(not pod.is_gone for pod in cycle.unbound):
            await asyncio.sleep(cycle.in_doubt_until - time.monotonic())
            for pod in cycle.unbound:
                await self._is_decided(cycle, pod)

    async def _bind(self, cycle: BindingCycle, pod: CachedObject, *, dry_run: bool = False) -> None:
        node, trimmed = cycle.pods[pod], pod.trimmed
        metadata = {"name": trimmed.key.partition("/")[2], "uid": trimmed.uid}
        binding = {"metadata": metadata, "target": {"kind": "Node", "name": node}}
        path = f"{PODS.path(trimmed.key)}/binding"

        def check_and_assume() -> None:
            # Once a gang's first pod may be bound, the others had better follow.
            if dry_run or len(cycle.pods) == 1:
                cycle.require_not_aborted()
            require_fit(self._cache, cycle, pod)
            self._cache.assume(pod, node)

        async def attempt() -> None:
            try:
                await self._writer.send(
                    "POST", path, binding, dry_run=dry_run, check=check_and_assume
                )
            except ClusterError as error:
                is_unknown = isinstance(error, Unanswered)
                if is_unknown and not dry_run:
                    cycle.in_doubt_until = time.monotonic() + WRITE_SECONDS
                # A conflict may be with an earlier Binding for this very bind request.
                may_be_bound = is_unknown or error.status == HTTPStatus.CONFLICT
                if not (may_be_bound and await self._is_decided(cycle, pod)):
                    raise
                if pod not in cycle.bound:
                    raise Declined(str(error), error.status) from None
            else:
                if not dry_run:
                    self._note_bound(cycle, pod)

        try:
            async with self._slots:
                await until_answered(f"bind pod {trimmed.key}", attempt)
        except Declined as error:
            problem = f"the Binding of {trimmed.key} to {node} was refused: {error}"
            raise BindingAborted(problem) from None

    async def _is_decided(self, cycle: BindingCycle, pod: CachedObject) -> bool:
        """Reads whether the pod is bound, or never can be."""
        read = partial(self._reader.find, PODS.path(pod.trimmed.key))
        now = await Backoff(f"read pod {pod.trimmed.key}").retry(read, ClusterError)
        if now is None or now["metadata"]["uid"] != pod.trimmed.uid:
            return True
        node = now["spec"].get("nodeName")
        if node == cycle.pods[pod]:
            self._note_bound(cycle, pod)
        return bool(node) or "deletionTimestamp" in now["metadata"]

    def _note_bound(self, cycle: BindingCycle, pod: CachedObject) -> None:
        cycle.bound.add(pod)
        self._cache.assume(pod, cycle.pods[pod])
        self._status_updater.scheduled(pod, cycle.pods[pod])
