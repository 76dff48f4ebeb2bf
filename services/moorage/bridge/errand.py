"""One handover, in terms of the cache, while the bridge carries it out."""

import asyncio
from collections.abc import Callable, Collection
from typing import NamedTuple

from moorage.bridge.cache import Cache, Entry
from moorage.bridge.errors import GivenUp
from moorage.v1 import mirror_pb2 as pb


class Victim(NamedTuple):
    pod: Entry
    node: str
    preemptor: str


class Errand:
    def __init__(self, handover: pb.Handover, cache: Cache) -> None:
        self.id, self.volumes = handover.id, list(handover.volumes)
        self.pods = {
            pod: each.node for each in handover.assignments if (pod := find_pod(cache, each.pod))
        }
        """Each with its node."""
        self.victims = [
            Victim(pod, each.node, each.preemptor)
            for each in handover.victims
            if (pod := find_pod(cache, each.pod))
        ]
        self.nodes = {name: cache.find("Node", name) for name in self.pods.values()}
        self.nodes_then = {name: node.seen.manifest for name, node in self.nodes.items() if node}
        self.volume_seconds = handover.volume_seconds
        self.bound: set[Entry] = set()
        self.in_doubt_until = 0.0
        """Until then, a Binding that was not answered may still take effect."""
        self._abandoned = ""
        self._wake = asyncio.Event()
        if len(self.pods) < len(handover.assignments):
            self.abandon("a pod of its gang was deleted")

    @property
    def unbound(self) -> dict[Entry, str]:
        return {
            pod: node
            for pod, node in self.pods.items()
            if pod not in self.bound and pod.seen.node != node
        }

    def abandon(self, reason: str) -> None:
        """It gives up at its next chance, which comes before its first Binding or never."""
        self._abandoned = self._abandoned or reason
        self._wake.set()

    def require_wanted(self) -> None:
        if self._abandoned:
            raise GivenUp(self._abandoned)

    def require_viable(self) -> None:
        self.require_wanted()
        for pod in self.unbound:
            self.require_placeable(pod)

    def require_placeable(self, pod: Entry) -> Entry:
        """Returns its node."""
        name, node = self.pods[pod], self.nodes[self.pods[pod]]
        if pod.is_gone or pod.seen.is_terminating or pod.seen.is_finished:
            raise GivenUp(f"pod {pod.seen.key} was deleted")
        if pod.seen.node not in ("", name):
            raise GivenUp(f"pod {pod.seen.key} was bound to {pod.seen.node} by someone else")
        if node is None or node.is_gone:
            raise GivenUp(f"node {name} was deleted")
        return node

    async def until(
        self, is_done: Callable[[], bool], entries: Collection[Entry], seconds: float, awaited: str
    ) -> None:
        """Waits for a condition on `entries`. Raises GivenUp when that no longer has a point."""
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
            raise GivenUp(f"gave up after {seconds:g} s of waiting for {awaited}") from None
        finally:
            for entry in watched:
                entry.waiters = tuple(w for w in entry.waiters if w is not self._wake)


def find_pod(cache: Cache, pod: pb.PodReference) -> Entry | None:
    return cache.find("Pod", f"{pod.namespace}/{pod.name}", pod.uid)
