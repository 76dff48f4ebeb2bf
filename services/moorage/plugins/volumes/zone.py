from collections.abc import Iterator

import numpy as np

from moorage.cluster.arrays import Mask
from moorage.cluster.changes import Change, Event
from moorage.cluster.interned import MISSING
from moorage.cluster.node_set import NodeSet
from moorage.framework.plugin import Unschedulable
from moorage.objects.shape import PodShape
from moorage.objects.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from moorage.plugins.volumes.base import VolumePlugin
from moorage.plugins.volumes.claims import (
    WAITS_FOR_POD,
    class_name_of,
    is_own_claim,
    is_own_volume,
    named_claims,
)

_CURRENT_KEYS = {
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
}
"""Each label that places a volume, and the one that stands in for it on a node that lacks it."""

_Place = tuple[str, tuple[str, ...]]
"""A label's key, and the values that a node may have."""


class VolumeZone(VolumePlugin):
    """Keeps a pod in the zones and regions with which its bound volumes are labelled."""

    node_local = True
    reason = "node(s) had no available volume zone"
    wakes_on = frozenset(
        [
            Event.NODE_ADDED,
            Event.NODE_RELABELLED,
            Event.CLAIM_CHANGED,
            Event.VOLUME_CHANGED,
            Event.STORAGE_CLASS_CHANGED,
        ]
    )

    def pre_filter(self, pod: PodShape) -> Mask | None:
        if not pod.claims:
            return None
        volumes = filter(None, map(self._volume_of, named_claims(self.cluster, pod)))
        places = frozenset(place for volume in volumes for place in _places_of(volume))
        if not places:
            return None
        return self.cluster.nodes.derived(("volume zones", places), lambda: self._in_all(places))

    def filter(self, state: Mask, nodes: NodeSet) -> Mask:
        return nodes.take(state)

    def hint(self, pod: PodShape, change: Change) -> bool:
        if change.event is Event.CLAIM_CHANGED:
            return is_own_claim(pod, change)
        if change.event is Event.VOLUME_CHANGED:
            return is_own_volume(self.cluster, pod, change)
        return True

    def _volume_of(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """None for a claim that waits for its first consumer."""
        if name := claim.spec.volume_name:
            volume = self.cluster.objects(PersistentVolume).get(name)
            if volume is None:
                raise Unschedulable(f'persistentvolume "{name}" not found')
            return volume
        class_name = class_name_of(self.cluster, claim)
        if not class_name:
            raise Unschedulable("PersistentVolumeClaim had no pv name and storageClass name")
        given = self.cluster.objects(StorageClass).get(class_name)
        if given is None:
            raise Unschedulable(f'storageclass.storage.k8s.io "{class_name}" not found')
        if given.volume_binding_mode != WAITS_FOR_POD:
            raise Unschedulable("PersistentVolume had no name")
        return None

    def _in_all(self, places: frozenset[_Place]) -> Mask:
        """A node with none of the labels passes: its cluster has only one zone."""
        nodes = self.cluster.nodes
        has = {key: nodes.label(key).ids != MISSING for key in _CURRENT_KEYS}
        within = np.ones(nodes.capacity, np.bool_)
        for key, values in places:
            stand_in = nodes.label(_CURRENT_KEYS[key]).among(values)
            within &= np.where(has[key], nodes.label(key).among(values), stand_in)
        passes: Mask = within | ~np.any(list(has.values()), axis=0)
        return passes


def _places_of(volume: PersistentVolume) -> Iterator[_Place]:
    for key in _CURRENT_KEYS.keys() & volume.metadata.labels.keys():
        values = tuple(volume.metadata.labels[key].split("__"))
        # kube-scheduler skips a list with an empty entry.
        if all(values):
            yield key, values
