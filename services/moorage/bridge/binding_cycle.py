"""The state of one bind request while the bridge carries it out."""

import asyncio
from collections.abc import Callable, Collection
from typing import NamedTuple

import msgspec

from moorage.bridge.cache import CachedObject, InformerCache
from moorage.bridge.errors import BindingAborted
from moorage.objects.resource_claims import ClaimAllocation
from moorage.objects.suspension import additions_in
from moorage.v1 import mirror_pb2 as pb

_decode_devices = msgspec.json.Decoder(list[ClaimAllocation]).decode


class CachedVictim(NamedTuple):
    pod: CachedObject
    node: str
    preemptor: str
    is_in_gang: bool


class BindingCycle:
    """A bind request's pods, victims and nodes as cached objects, and how far it has got."""

    def __init__(self, request: pb.BindRequest, cache: InformerCache) -> None:
        self.id, self.volumes = request.id, list(request.volumes)
        found = {pod: each for each in request.assignments if (pod := find_pod(cache, each.pod))}
        self.pods = {pod: each.node for pod, each in found.items()}
        """The node that each pod is to be bound to."""
        self.additions = {pod: additions_in(each.additions) for pod, each in found.items()}
        self.devices = {
            pod: _decode_devices(each.devices)
            for pod, each in found.items()
            if each.devices and not pod.is_stand_in
        }
        self.stranded = list(request.stranded)
        self.victims = [
            CachedVictim(pod, each.node, each.preemptor, each.is_in_gang)
            for each in request.victims
            if (pod := find_pod(cache, each.pod))
        ]
        self.nodes = {name: cache.find("Node", name) for name in self.pods.values()}
        self.nodes_at_start = {
            name: node.trimmed.manifest for name, node in self.nodes.items() if node
        }
        self.volume_seconds, self.device_seconds = request.volume_seconds, request.device_seconds
        self.bound: set[CachedObject] = set()
        self.in_doubt_until = 0.0
        """Until then, a Binding that was not answered may still take effect."""
        self._abort_reason = ""
        self._wake = asyncio.Event()
        if len(self.pods) < len(request.assignments):
            self.abort("a pod of its gang was deleted")

    @property
    def unbound(self) -> dict[CachedObject, str]:
        return {
            pod: node
            for pod, node in self.pods.items()
            if pod not in self.bound and pod.trimmed.node != node
        }

    def abort(self, reason: str) -> None:
        """Asks the cycle to stop. This has no effect once its first Binding has been sent."""
        self._abort_reason = self._abort_reason or reason
        self._wake.set()

    def require_not_aborted(self) -> None:
        if self._abort_reason:
            raise BindingAborted(self._abort_reason)

    def require_viable(self) -> None:
        self.require_not_aborted()
        for pod in self.unbound:
            self.require_placeable(pod)

    def require_placeable(self, pod: CachedObject) -> CachedObject:
        """Returns the pod's node. Raises BindingAborted if the pod can no longer be bound to it."""
        name, node = self.pods[pod], self.nodes[self.pods[pod]]
        if pod.is_gone or pod.trimmed.is_terminating or pod.trimmed.is_finished:
            raise BindingAborted(f"pod {pod.trimmed.key} was deleted")
        if pod.trimmed.node not in ("", name):
            raise BindingAborted(
                f"pod {pod.trimmed.key} was bound to {pod.trimmed.node} by someone else"
            )
        if node is None or node.is_gone:
            raise BindingAborted(f"node {name} was deleted")
        return node

    async def until(
        self,
        is_done: Callable[[], bool],
        entries: Collection[CachedObject],
        seconds: float,
        awaited: str,
    ) -> None:
        """Waits for a condition on `entries`.

        Raises BindingAborted after `seconds`, or as soon as the cycle can no longer succeed.
        """
        watched = {*entries, *self.pods, *filter(None, self.nodes.values())}
        for entry in watched:
            entry.waiters += (self._wake,)
        try:
            async with asyncio.timeout(seconds):
                while True:
                    self._wake.clear()
                    self.require_viable()
                    if is_done():
                        return
                    await self._wake.wait()
        except TimeoutError:
            raise BindingAborted(f"gave up after {seconds:g} s of waiting for {awaited}") from None
        finally:
            for entry in watched:
                entry.waiters = tuple(w for w in entry.waiters if w is not self._wake)


def find_pod(cache: InformerCache, pod: pb.PodReference) -> CachedObject | None:
    return cache.find("Pod", f"{pod.namespace}/{pod.name}", pod.uid)
