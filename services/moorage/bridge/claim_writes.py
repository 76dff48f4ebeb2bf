"""Writes allocations and reservations to a cluster's ResourceClaims, as kube-scheduler does."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from http import HTTPStatus
from typing import Any
from weakref import WeakValueDictionary

import msgspec
from google.protobuf.json_format import ParseDict

from moorage.bridge.cache import CachedObject, InformerCache
from moorage.bridge.errors import BindingAborted, Declined
from moorage.bridge.reader import Manifest, Reader
from moorage.bridge.resources import DEVICE_CLASSES, PODS, RESOURCE_CLAIMS
from moorage.bridge.writer import Writer, until_answered
from moorage.objects.resource_claims import AllocationResult, ResourceClaim
from moorage.objects.scalars import timestamp
from moorage.v1 import kubernetes_pb2 as pb

_FINALIZER = "resource.kubernetes.io/delete-protection"
_MAGIC = b"k8s\0"
"""What a Kubernetes object in protobuf begins with."""
# Each request that is under way holds a connection.
_AT_ONCE = 64


class ClaimWriter:
    """Changes ResourceClaims. Its methods raise BindingAborted, and each may be repeated.

    A claim is read just before it is written, since the cache lacks its driver's configuration.
    """

    def __init__(self, cache: InformerCache, reader: Reader, writer: Writer) -> None:
        self._cache, self._reader, self._writer = cache, reader, writer
        self._classes: dict[str, Manifest] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def create(self, pod: CachedObject, manifest: Manifest) -> None:
        path = RESOURCE_CLAIMS.path(f"{pod.trimmed.key.partition('/')[0]}/")
        try:
            await self._writer.send_with_retries("POST", path, manifest)
        except Declined as error:
            if error.status != HTTPStatus.CONFLICT:
                raise BindingAborted(f"cannot create a ResourceClaim: {error}") from None

    async def name_in_pod(self, pod: CachedObject, status: dict[str, Any] | None) -> None:
        key, uid = pod.trimmed.key, pod.trimmed.uid
        patch = {"metadata": {"uid": uid}, "status": {"extendedResourceClaimStatus": status}}
        try:
            await self._writer.send_with_retries("PATCH", f"{PODS.path(key)}/status", patch)
        except Declined as error:
            raise BindingAborted(f"cannot update pod {key}: {error}") from None

    async def reserve(
        self, key: str, uid: str, result: AllocationResult, pods: Collection[CachedObject]
    ) -> None:
        """Allocates the claim unless it has these very devices, and reserves it for the pods."""

        async def attempt(claim: Manifest | None) -> bool:
            meta = claim["metadata"] if claim else {}
            if claim is None or meta["uid"] != uid or "deletionTimestamp" in meta:
                raise BindingAborted(f"ResourceClaim {key} was deleted")
            status = claim.setdefault("status", {})
            allocation, consumers = status.get("allocation"), status.setdefault("reservedFor", [])
            if allocation and not _has_devices(allocation, result):
                raise BindingAborted(f"ResourceClaim {key} has been given other devices")
            if not allocation and _FINALIZER not in meta.get("finalizers", ()):
                await self._edit(
                    key, claim, "", lambda each: each.metadata.finalizers.append(_FINALIZER)
                )
                return False
            known = {each["uid"] for each in consumers}
            if not (added := [pod.trimmed for pod in pods if pod.trimmed.uid not in known]):
                return True
            consumers += [
                {"resource": "pods", "name": pod.key.partition("/")[2], "uid": pod.uid}
                for pod in added
            ]
            if allocation:
                return await self._set_consumers(key, claim, consumers)
            status["allocation"] = await self._allocation(claim, result)
            return await self._update_status(key, claim)

        await self._change(key, attempt)

    async def release(self, key: str, pods: Collection[CachedObject]) -> None:
        """Ends the pods' reservations. The allocation goes with the last."""
        uids = {pod.trimmed.uid for pod in pods}

        async def attempt(claim: Manifest | None) -> bool:
            consumers = claim.get("status", {}).get("reservedFor", []) if claim else []
            kept = [each for each in consumers if each["uid"] not in uids]
            if claim is None or kept == consumers:
                return True
            if kept:
                return await self._set_consumers(key, claim, kept)
            return await self._update_status(key, claim | {"status": {}})

        await self._change(key, attempt)

    async def deallocate(self, old: ResourceClaim, is_idle: Callable[[], bool]) -> None:
        """Clears the claim's status, if it is still as in `old`."""
        await self._change(old.key, partial(self._clear, old, is_idle))

    async def _clear(
        self, old: ResourceClaim, is_idle: Callable[[], bool], claim: Manifest | None
    ) -> bool:
        status = claim.get("status", {}) if claim else {}
        consumers = {each["uid"] for each in status.get("reservedFor", ())}
        if not (claim and old.status.allocation and status.get("allocation") and is_idle()):
            return True
        is_same = consumers <= {each.uid for each in old.status.reserved_for}
        if not (is_same and _has_devices(status["allocation"], old.status.allocation)):
            return True
        return await self._update_status(old.key, claim | {"status": {}})

    async def _change(
        self, key: str, attempt: Callable[[Manifest | None], Awaitable[bool]]
    ) -> None:
        """Reads the claim and calls `attempt`, until that says that it is done."""

        async def read_and_attempt() -> bool:
            return await attempt(await self._reader.find(RESOURCE_CLAIMS.path(key)))

        task = f"update ResourceClaim {key}"
        async with self._locks.setdefault(key, asyncio.Lock()), self._slots:
            try:
                while not await until_answered(task, read_and_attempt):
                    pass
            except Declined as error:
                raise BindingAborted(f"cannot {task}: {error}") from None

    async def _update_status(self, key: str, claim: Manifest) -> bool:
        return await self._writer.update(f"{RESOURCE_CLAIMS.path(key)}/status", claim)

    async def _set_consumers(self, key: str, claim: Manifest, consumers: list[Manifest]) -> bool:
        def change(each: pb.Claim) -> None:
            del each.status.reserved_for[:]
            each.status.reserved_for.extend(ParseDict(one, pb.Consumer()) for one in consumers)

        return await self._edit(key, claim, "/status", change)

    async def _edit(
        self, key: str, claim: Manifest, part: str, change: Callable[[pb.Claim], None]
    ) -> bool:
        """Changes a claim in protobuf, unless it has changed since it was read.

        A driver's parameters must stay the same byte for byte, and JSON would lose their spaces.
        """
        path = RESOURCE_CLAIMS.path(key)
        envelope = pb.Envelope.FromString((await self._reader.get_protobuf(path))[len(_MAGIC) :])
        if envelope.claim.metadata.resource_version != claim["metadata"]["resourceVersion"]:
            return False
        change(envelope.claim)
        return await self._writer.update(path + part, _MAGIC + envelope.SerializeToString())

    async def _allocation(self, claim: Manifest, result: AllocationResult) -> Manifest:
        """The result, with the configuration that the classes and the claim have for drivers."""
        given = claim["spec"].get("devices", {})
        chosen = {each.request for each in result.devices.results}
        by_class: dict[str, list[str]] = {}
        for request in given.get("requests", ()):
            name = request["name"]
            choices = {f"{name}/{each['name']}": each for each in request.get("firstAvailable", ())}
            for choice, demand in (choices or {name: request["exactly"]}).items():
                if choice in chosen:
                    by_class.setdefault(demand["deviceClassName"], []).append(choice)
        config = [
            each | {"source": "FromClass", "requests": requests}
            for name, requests in by_class.items()
            for each in (await self._class(name))["spec"].get("config", ())
        ]
        chosen |= {choice.partition("/")[0] for choice in chosen}
        config += [
            each | {"source": "FromClaim"}
            for each in given.get("config", ())
            if not each.get("requests") or chosen.intersection(each["requests"])
        ]
        allocation: Manifest = msgspec.to_builtins(result)
        allocation.setdefault("devices", {})["config"] = config
        if any(each.binding_conditions for each in result.devices.results):
            allocation["allocationTimestamp"] = timestamp(int(time.time()))
        return allocation

    async def _class(self, name: str) -> Manifest:
        cached, known = self._cache.find(DEVICE_CLASSES.kind, name), self._classes.get(name)
        if not (
            cached and known and known["metadata"]["resourceVersion"] == cached.trimmed.version
        ):
            known = self._classes[name] = await self._reader.get(DEVICE_CLASSES.path(name))
        return known


def _has_devices(allocation: Manifest, result: AllocationResult) -> bool:
    found = allocation.get("devices", {}).get("results", ())
    return [(each["driver"], each["pool"], each["device"]) for each in found] == [
        each.id for each in result.devices.results
    ]
