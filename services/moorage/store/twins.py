"""Spares a replica the work that an earlier one, even in an earlier call, has had done."""

from typing import NamedTuple

from msgspec.structs import replace

from moorage.objects.pod import Pod, PodSpec
from moorage.store.records import PodRecord

_MOST, _LARGEST_SHAPE = 2048, 8192


class Twin(NamedTuple):
    given: Pod
    circumstances: object
    """All besides the pod that its admission and its record depend on."""
    admitted: PodSpec
    record: PodRecord


_by_spec: dict[int, Twin] = {}
"""By the identity of a spec, which replicas share and which the twin keeps alive."""


def find(pod: Pod, circumstances: object) -> Twin | None:
    twin = _by_spec.get(id(pod.spec))
    if twin is None or twin.circumstances != circumstances:
        return None
    renamed = replace(pod, metadata=replace(pod.metadata, name=twin.given.metadata.name))
    return twin if renamed == twin.given else None


def remember(twin: Twin) -> None:
    # An ephemeral volume's claim is named after its pod.
    has_own_claims = any(volume.ephemeral for volume in twin.admitted.volumes)
    if not has_own_claims and len(twin.record.shape) <= _LARGEST_SHAPE:
        if len(_by_spec) >= _MOST:
            _by_spec.clear()
        _by_spec[id(twin.given.spec)] = twin
