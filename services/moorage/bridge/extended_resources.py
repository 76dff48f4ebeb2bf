"""The ResourceClaim that a scheduler makes when devices meet a pod's extended resources."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorage.bridge.errors import BindingAborted
from moorage.objects.devices import API_VERSION
from moorage.objects.pod import Container, Pod
from moorage.objects.quantity import amount
from moorage.objects.resource_claims import AllocatedDevice, AllocatedDevices, AllocationResult

_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"


class ExtendedClaim(NamedTuple):
    manifest: dict[str, Any]
    result: AllocationResult
    """With the names of the manifest's requests."""
    status: dict[str, Any]
    """The pod's `extendedResourceClaimStatus`, which tells the kubelet who gets which device."""


def extended_claim_key(pod: Pod, result: AllocationResult) -> str:
    """Names the claim alike at every attempt, so that a bridge finds what an earlier one left."""
    resources = sorted({each.request for each in result.devices.results})
    digest = hashlib.sha256(f"{pod.metadata.uid} {resources}".encode()).hexdigest()[:8]
    stem = pod.metadata.name[:200].rstrip(".")
    return f"{pod.metadata.namespace}/{stem}-extended-resources-{digest}"


def extended_claim(pod: Pod, result: AllocationResult, classes: Mapping[str, str]) -> ExtendedClaim:
    """Makes the claim for a `result` whose requests are resources' names. Raises BindingAborted."""
    requests, results, mappings = [], list[AllocatedDevice](), []
    for number, resource in enumerate(sorted({each.request for each in result.devices.results})):
        if resource not in classes:
            raise BindingAborted(f"no DeviceClass meets {resource} any more")
        devices = [each for each in result.devices.results if each.request == resource]
        counts, users = _divide(pod, resource, len(devices))
        names = [f"resource-{number}-request-{at}" for at in range(len(counts))]
        for name, count in zip(names, counts, strict=True):
            exactly = {"deviceClassName": classes[resource], "count": count}
            requests.append({"name": name, "exactly": exactly})
            results += [replace(devices.pop(0), request=name) for _ in range(count)]
        mappings += [
            {"containerName": container, "resourceName": resource, "requestName": names[at]}
            for container, at in users
        ]
    meta, name = pod.metadata, extended_claim_key(pod, result).partition("/")[2]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": meta.name, "uid": meta.uid}
    metadata = {
        "name": name,
        "annotations": {_ANNOTATION: "true"},
        "ownerReferences": [owner | {"controller": True}],
    }
    head = {"apiVersion": API_VERSION, "kind": "ResourceClaim", "metadata": metadata}
    return ExtendedClaim(
        head | {"spec": {"devices": {"requests": requests}}},
        replace(result, devices=AllocatedDevices(results=tuple(results))),
        {"resourceClaimName": name, "requestMappings": mappings},
    )


def _divide(pod: Pod, resource: str, total: int) -> tuple[list[int], list[tuple[str, int]]]:
    """The size of each request, and which containers use it.

    Containers that run together have a request each. An init container borrows theirs.
    """
    sidecars = [each for each in pod.spec.init_containers if each.restart_policy == "Always"]
    lasting = dict(_asks([*pod.spec.containers, *sidecars], resource))
    counts, users = list(lasting.values()), [(name, at) for at, name in enumerate(lasting)]
    if spare := total - sum(counts):
        counts.append(spare)
    for name, wanted in _asks(list(pod.spec.init_containers), resource):
        if name in lasting:
            continue
        for at in sorted(range(len(counts)), key=lambda at: (counts[at] != wanted, -counts[at])):
            if wanted > 0:
                users.append((name, at))
                wanted -= counts[at]
    return counts, users


def _asks(containers: list[Container], resource: str) -> Iterator[tuple[str, int]]:
    for each in containers:
        given = each.resources.limits | each.resources.requests
        if wanted := amount(resource, given.get(resource, "0")):
            yield each.name, wanted
