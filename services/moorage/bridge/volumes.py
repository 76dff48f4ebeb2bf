"""Has a handover's claims bound before its pods are, by the steps that kube-scheduler takes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from moorage.bridge.cache import Cache, Entry, Reference
from moorage.bridge.errand import Errand
from moorage.bridge.errors import Declined, GivenUp
from moorage.bridge.resources import CLAIMS, VOLUMES, Resource
from moorage.bridge.writer import Writer
from moorage.objects.decode import load
from moorage.objects.meta import Object
from moorage.objects.node_matching import holds
from moorage.objects.shape import shape_of
from moorage.objects.storage import SELECTED_NODE, PersistentVolume, PersistentVolumeClaim

_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


class Volumes:
    def __init__(self, cache: Cache, writer: Writer) -> None:
        self._cache, self._writer = cache, writer
        self._assumed: Counter[Reference] = Counter()

    @contextmanager
    def assuming(self, errand: Errand) -> Iterator[list[Object]]:
        """The volumes and claims as the store has them. Afterwards it gets the true ones."""
        objects = [load(msgspec.json.decode(text)["kind"], text) for text in errand.volumes]
        references = Counter((obj.kind, obj.key) for obj in objects)
        self._assumed.update(references)
        try:
            yield objects
        finally:
            for reference in references:
                self._assumed[reference] -= 1
                if not self._assumed[reference]:
                    del self._assumed[reference]
                self._cache.resend(*reference)
                if entry := self._cache.find(*reference):
                    entry.wake_waiters()

    async def bind(self, errand: Errand, assumed: list[Object]) -> None:
        """Raises GivenUp."""
        uses = [
            (self._existing(CLAIMS, claim.key), node)
            for pod, node in errand.unbound.items()
            if pod.seen.has_claims
            for claim in shape_of(pod.load()).claims
        ]
        if unbound := [(claim, node) for claim, node in uses if not claim.load().is_bound]:
            await self._bind_claims(errand, assumed, unbound)
        for claim, node in uses:
            self._require_reachable(claim.load(), node)

    async def _bind_claims(
        self, errand: Errand, assumed: list[Object], unbound: list[tuple[Entry, str]]
    ) -> None:
        errand.require_viable()
        # What a write replaced. The cache may show it a little longer.
        replaced: dict[Entry, str] = {}
        volumes: dict[Entry, str] = {}
        for obj in assumed:
            if isinstance(obj, PersistentVolume):
                entry = self._existing(VOLUMES, obj.key)
                volumes[entry] = obj.spec.claim_ref.uid if obj.spec.claim_ref else ""
                replaced[entry] = await self._write(VOLUMES, entry, _reserving(entry.load(), obj))
            elif isinstance(obj, PersistentVolumeClaim) and not obj.spec.volume_name:
                entry = self._existing(CLAIMS, obj.key)
                replaced[entry] = await self._write(CLAIMS, entry, _selecting(entry.load(), obj))

        def are_bound() -> bool:
            if any(e.seen.version == old and not e.is_gone for e, old in replaced.items()):
                return False
            for volume, claim in volumes.items():
                taken = volume.load().spec.claim_ref
                if volume.is_gone or taken is None or taken.uid != claim:
                    raise GivenUp(f"volume {volume.seen.key} is no longer reserved for its claim")
            return sum(self._is_bound(*use, use[0] in replaced) for use in unbound) == len(unbound)

        watched = [*replaced, *(claim for claim, _ in unbound)]
        await errand.until(are_bound, watched, errand.volume_seconds, "volumes to be bound")

    def _existing(self, resource: Resource, key: str) -> Entry:
        if entry := self._cache.find(resource.kind, key):
            return entry
        raise GivenUp(f"{resource.kind} {key} was deleted")

    async def _write(self, resource: Resource, entry: Entry, patch: dict[str, Any] | None) -> str:
        """Returns the version that it replaced, if any."""
        if patch is None:
            return ""
        key, version = entry.seen.key, entry.seen.version
        patch.setdefault("metadata", {})["resourceVersion"] = version
        try:
            await self._writer.insist("PATCH", resource.path(key), patch)
        except Declined as error:
            raise GivenUp(f"cannot update {resource.kind} {key}: {error}") from None
        return version

    def _is_bound(self, entry: Entry, node: str, is_own_to_provision: bool) -> bool:
        claim: PersistentVolumeClaim = entry.load()
        if entry.is_gone:
            raise GivenUp(f"{claim.subject} was deleted")
        if claim.is_bound:
            return True
        # Another handover may be about to bind a claim that its pod shares with this one.
        is_assumed = (claim.kind, claim.key) in self._assumed and not is_own_to_provision
        if claim.selected_node != node and not is_assumed:
            raise GivenUp(f"no volume was provisioned for {claim.subject} on node {node}")
        return False

    def _require_reachable(self, claim: PersistentVolumeClaim, name: str) -> None:
        """A provisioner may have made the volume somewhere else than it was asked to."""
        volume = self._cache.find(VOLUMES.kind, claim.spec.volume_name)
        if volume is None:
            # Its watch may be behind the claims'. The store has the pod wait for it.
            raise GivenUp(f"volume {claim.spec.volume_name} has not been seen yet")
        node = self._cache.find("Node", name)
        if not (node and (affinity := volume.load().spec.node_affinity)):
            return
        labels = node.load().metadata.labels
        if not any(
            all(holds(each, labels) for each in term.match_expressions)
            for term in affinity.required.node_selector_terms
        ):
            raise GivenUp(f"volume {volume.seen.key} cannot be reached from node {name}")


def _reserving(volume: PersistentVolume, wanted: PersistentVolume) -> dict[str, Any] | None:
    """The patch that reserves a volume for its claim. The volume controller does the rest."""
    has, claim = volume.spec.claim_ref, wanted.spec.claim_ref
    if claim is None or has == claim:
        return None
    if has and (has.uid or (has.namespace, has.name) != (claim.namespace, claim.name)):
        raise GivenUp(f"volume {volume.key} has been taken by another claim")
    reference = {"apiVersion": "v1", "kind": CLAIMS.kind, **msgspec.to_builtins(claim)}
    marks = {} if has else {"annotations": {_BOUND_BY_CONTROLLER: "yes"}}
    return {"metadata": marks, "spec": {"claimRef": reference}}


def _selecting(
    claim: PersistentVolumeClaim, wanted: PersistentVolumeClaim
) -> dict[str, Any] | None:
    """The patch that asks for a volume to be provisioned."""
    if not claim.is_open:
        return None
    return {"metadata": {"annotations": {SELECTED_NODE: wanted.selected_node}}}
