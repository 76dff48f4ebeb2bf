"""Gives a bind request's ResourceClaims their devices before its pods are bound.

The API server lets two claims have one device, and kube-scheduler never looks back. So the bridge
writes first, then looks for a claim that another scheduler has given the same, and gives way.
"""

import asyncio
import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple, cast

from moorage.bridge.binding_cycle import BindingCycle
from moorage.bridge.cache import CachedObject, InformerCache
from moorage.bridge.claim_writes import ClaimWriter
from moorage.bridge.errors import BindingAborted
from moorage.bridge.extended_resources import extended_claim, extended_claim_key
from moorage.bridge.gathering import gather_all
from moorage.cluster.holdings import Holdings
from moorage.cluster.pools import Pool
from moorage.objects.decode import load
from moorage.objects.devices import DeviceId, extended_resources
from moorage.objects.resource_claims import AllocationResult, ClaimAllocation, ResourceClaim
from moorage.objects.shape import ClaimUse, shape_of

log = logging.getLogger(__name__)

_CLAIM = ResourceClaim.__name__
_CONTROLLER_SECONDS = 60
"""How long the cluster's controller may take to make or release a claim."""
_RIVAL_SECONDS, _WATCH_LAG_SECONDS, _POLL_SECONDS = 10, 0.5, 0.02


class _Wanted(NamedTuple):
    result: AllocationResult
    pods: list[CachedObject]


class DeviceBinder:
    """Allocates and reserves a binding cycle's ResourceClaims, and undoes that if it fails."""

    def __init__(
        self, cache: InformerCache, claims: ClaimWriter, schedulers: Collection[str]
    ) -> None:
        self._cache, self._claims, self._schedulers = cache, claims, schedulers
        self._idle: set[CachedObject] = set()
        """Other schedulers' pods that have been waited for in vain."""

    async def allocate(self, cycle: BindingCycle) -> None:
        """Gives the pods' claims their devices. If it raises BindingAborted, call `undo`."""
        wanted: dict[CachedObject, _Wanted] = {}
        uses = list(_uses(cycle))
        await gather_all(self._find_claim(cycle, pod, each, wanted) for pod, each in uses)
        if not wanted:
            return
        if leaving := self._leaving(wanted):
            await cycle.until(
                lambda: not (self._conflict(wanted) and self._leaving(wanted)),
                leaving,
                _CONTROLLER_SECONDS,
                "the claims of pods that have gone to be released",
            )
        cycle.require_viable()
        self._require_no_conflict(wanted)
        await gather_all(
            self._claims.reserve(claim.trimmed.key, claim.trimmed.uid, *each)
            for claim, each in wanted.items()
        )
        is_written = partial(_all_reserved, wanted)
        await cycle.until(is_written, wanted, _CONTROLLER_SECONDS, "the claims to show devices")
        await self._let_rivals_finish(cycle)
        self._require_no_conflict(wanted)
        if any(
            d.binding_conditions for each in wanted.values() for d in each.result.devices.results
        ):
            is_ready = partial(_all_attached, wanted)
            await cycle.until(is_ready, wanted, cycle.device_seconds, "devices to be attached")

    async def undo(self, cycle: BindingCycle) -> None:
        """Releases the claims of the pods that have no node, even those of an earlier bridge."""
        pods: dict[str, list[CachedObject]] = {}
        unnaming = []
        for pod, each in _uses(cycle):
            if each.entry:
                key = each.claim or _use(pod, each.entry).claim
            else:
                key = extended_claim_key(pod.load(), each.result)
                unnaming += [] if pod.is_gone else [self._claims.name_in_pod(pod, None)]
            if key:
                pods.setdefault(key, []).append(pod)
        try:
            await gather_all([*(self._claims.release(*each) for each in pods.items()), *unnaming])
        except BindingAborted as error:
            log.warning("devices stay allocated to a pod that was not bound: %s", error)

    async def deallocate_stranded(
        self, cycle: BindingCycle, being_bound: Collection[CachedObject]
    ) -> None:
        """Frees the claims whose pods fit none of the nodes that reach their devices."""

        def is_idle(claim: ResourceClaim) -> bool:
            pods = (self._cache.find("Pod", key) for key in claim.consumer_keys())
            return not any(pod and (pod.node or pod in being_bound) for pod in pods)

        for text in cycle.stranded:
            claim = cast(ResourceClaim, load(_CLAIM, text))
            await self._claims.deallocate(claim, partial(is_idle, claim))

    async def _find_claim(
        self,
        cycle: BindingCycle,
        pod: CachedObject,
        given: ClaimAllocation,
        wanted: dict[CachedObject, _Wanted],
    ) -> None:
        result = given.result
        if not given.entry:
            classes = (each.load() for each in self._cache.entries["DeviceClass"].values())
            manifest, result, status = extended_claim(
                pod.load(), result, extended_resources(classes)
            )
            await self._claims.create(pod, manifest)
            await self._claims.name_in_pod(pod, status)
            claim = await self._cached(cycle, extended_claim_key(pod.load(), given.result))
        elif given.claim:
            if not (found := self._cache.find(_CLAIM, given.claim, given.claim_uid)):
                raise BindingAborted(f"ResourceClaim {given.claim} was deleted")
            claim = found
        else:
            claim = await self._made_from_template(cycle, pod, given.entry)
        wanted.setdefault(claim, _Wanted(result, [])).pods.append(pod)

    async def _made_from_template(
        self, cycle: BindingCycle, pod: CachedObject, entry: str
    ) -> CachedObject:
        """Waits for the claim of a pod that was placed by its ResourceClaimTemplate alone."""
        awaited = f"the ResourceClaim of pod {pod.trimmed.key} to be made"
        await cycle.until(lambda: bool(_use(pod, entry).claim), (), _CONTROLLER_SECONDS, awaited)
        use = _use(pod, entry)
        claim = await self._cached(cycle, use.claim)
        template = self._cache.load("ResourceClaimTemplate", use.template)
        if template is None or template.spec.spec != claim.load().spec:
            raise BindingAborted(f"ResourceClaimTemplate {use.template} has changed")
        return claim

    async def _cached(self, cycle: BindingCycle, key: str) -> CachedObject:
        for _ in range(round(_CONTROLLER_SECONDS / _POLL_SECONDS)):
            if claim := self._cache.find(_CLAIM, key):
                return claim
            cycle.require_viable()
            await asyncio.sleep(_POLL_SECONDS)
        raise BindingAborted(f"ResourceClaim {key} has not been seen")

    async def _let_rivals_finish(self, cycle: BindingCycle) -> None:
        """Waits for other schedulers to decide their pods that want devices.

        One of them may have chosen the same devices a moment before it heard of these claims.
        """
        waiting = self._cache.waiting_for_devices
        rivals = [pod for pod in waiting if pod.trimmed.scheduler not in self._schedulers]
        self._idle &= waiting

        def undecided() -> Iterator[CachedObject]:
            for pod in rivals:
                if pod in waiting and not (
                    pod.trimmed.scheduling_status.reason or pod in self._idle
                ):
                    yield pod

        if rivals:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RIVAL_SECONDS):
                    await cycle.until(lambda: not any(undecided()), rivals, 2 * _RIVAL_SECONDS, "")
            if len(left := list(undecided())) == len(rivals):
                self._idle.update(left)
            await asyncio.sleep(_WATCH_LAG_SECONDS)

    def _others(self, wanted: Mapping[CachedObject, _Wanted]) -> set[CachedObject]:
        """The other claims that have devices of the same pools."""
        found = (claim for pool in _pools(wanted) for claim in self._cache.in_pool(pool, _CLAIM))
        return {claim for claim in found if claim not in wanted}

    def _leaving(self, wanted: Mapping[CachedObject, _Wanted]) -> list[CachedObject]:
        def has_gone(key: str) -> bool:
            pod = self._cache.find("Pod", key)
            return bool(key) and (pod is None or pod.trimmed.is_finished)

        consumers = {claim: claim.load().consumer_keys() for claim in self._others(wanted)}
        return [claim for claim, keys in consumers.items() if keys and all(map(has_gone, keys))]

    def _conflict(self, wanted: Mapping[CachedObject, _Wanted]) -> str:
        held = Holdings()
        own = [device for each in wanted.values() for device in each.result.devices.results]
        held.add(own)
        for claim in self._others(wanted):
            held.add(claim.load().results)
        problems: dict[DeviceId, str] = {}
        for name in _pools(wanted):
            if slices := [each.load() for each in self._cache.in_pool(name, "ResourceSlice")]:
                problems |= held.overdrafts(Pool(name, slices, ()))
        found = (each.id for each in own if each.id in problems and not each.admin_access)
        return next((f"device {'/'.join(name)} {problems[name]}" for name in found), "")

    def _require_no_conflict(self, wanted: Mapping[CachedObject, _Wanted]) -> None:
        def runs(key: str) -> bool:
            pod = self._cache.find("Pod", key)
            return not key or bool(pod and pod.trimmed.node)

        # A claim that is in use keeps its devices, whatever has become of them since.
        new = {
            c: each for c, each in wanted.items() if not any(map(runs, c.load().consumer_keys()))
        }
        if problem := self._conflict(new):
            raise BindingAborted(f"gave way to another claim, since otherwise {problem}")


def _uses(cycle: BindingCycle) -> Iterator[tuple[CachedObject, ClaimAllocation]]:
    for pod, held in cycle.devices.items():
        if not (pod.trimmed.node or pod in cycle.bound):
            yield from ((pod, each) for each in held)


def _use(pod: CachedObject, entry: str) -> ClaimUse:
    uses = shape_of(pod.load()).resource_claims
    return next((use for use in uses if use.entry == entry), ClaimUse(entry, "", ""))


def _pools(wanted: Mapping[CachedObject, _Wanted]) -> set[tuple[str, str]]:
    return {device.id[:2] for each in wanted.values() for device in each.result.devices.results}


def _all_reserved(wanted: Mapping[CachedObject, _Wanted]) -> bool:
    for claim, (_, pods) in wanted.items():
        if claim.is_gone:
            raise BindingAborted(f"ResourceClaim {claim.trimmed.key} was deleted")
        if not {pod.trimmed.key for pod in pods}.issubset(claim.load().consumer_keys()):
            return False
    return True


def _all_attached(wanted: Mapping[CachedObject, _Wanted]) -> bool:
    """Whether every device's binding conditions are true. Raises BindingAborted if one failed."""
    if not _all_reserved(wanted):
        raise BindingAborted("a ResourceClaim lost its devices while they were being attached")
    are_attached = True
    for claim, (result, _) in wanted.items():
        true = {
            ((each.driver, each.pool, each.device), condition.type)
            for each in claim.load().status.devices
            for condition in each.conditions
            if condition.status == "True"
        }
        for device in result.devices.results:
            for failure in device.binding_failure_conditions:
                if (device.id, failure) in true:
                    raise BindingAborted(f"device {'/'.join(device.id)} reports {failure}")
            are_attached &= all((device.id, each) in true for each in device.binding_conditions)
    return are_attached
