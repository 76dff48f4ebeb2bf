"""Spares a pod the work that an earlier one, even in an earlier call, has had done.

Twins differ at most in their names and their containers' resources.
"""

from typing import NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from moorage.objects.pod import Pod, PodSpec
from moorage.objects.shape import encode_resized
from moorage.store.records import PodRecord

_MOST, _LARGEST_SHAPE = 4096, 8192


class Twin(NamedTuple):
    given: Pod
    circumstances: object
    """All besides the pod that its admission and its record depend on."""
    admitted: PodSpec
    record: PodRecord


_by_labels: dict[int, Twin] = {}
"""By the identity of the labels, which pods share if one was decoded from the other."""


def find(pod: Pod, circumstances: object) -> tuple[Pod, PodRecord] | None:
    """The pod as it is admitted, and the record of one of the same shape and owner."""
    twin = _by_labels.get(id(pod.metadata.labels))
    if twin is None or twin.circumstances != circumstances:
        return None
    other, containers = twin.given, pod.spec.containers
    renamed = replace(pod.metadata, name=other.metadata.name)
    if renamed != other.metadata or pod.status != other.status:
        return None
    if pod.spec is other.spec:
        return replace(pod, spec=twin.admitted), twin.record
    if len(containers) != len(other.spec.containers):
        return None
    pairs = zip(containers, other.spec.containers, strict=True)
    same_size = tuple([replace(own, resources=theirs.resources) for own, theirs in pairs])
    if replace(pod.spec, containers=same_size) != other.spec:
        return None
    admitted = replace(pod, spec=replace(twin.admitted, containers=containers))
    return admitted, replace(twin.record, shape=Raw(encode_resized(twin.record.shape, admitted)))


def remember(twin: Twin) -> None:
    # An ephemeral volume's claim is named after its pod.
    has_own_claims = any(volume.ephemeral for volume in twin.admitted.volumes)
    if not has_own_claims and len(twin.record.shape) <= _LARGEST_SHAPE:
        if len(_by_labels) >= _MOST:
            _by_labels.clear()
        _by_labels[id(twin.given.metadata.labels)] = twin
