"""The nodes for which a class could make a new volume."""

import numpy as np

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.changes import Change, Event
from moorage.cluster.state import Cluster
from moorage.objects.quantity import amount
from moorage.objects.selectors import Requirement, selector_of
from moorage.objects.storage import CSIDriver, CSIStorageCapacity, StorageClass
from moorage.plugins.volumes.reach import EVERYWHERE, Reach, mask_within, rows_within

_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")


def allowed_by(cluster: Cluster, storage_class: StorageClass) -> Mask:
    """Where the class may provision, by row."""
    nodes, terms = cluster.nodes, storage_class.allowed_topologies
    if storage_class.provisioner in _NO_PROVISIONER:
        return np.zeros(nodes.capacity, np.bool_)

    def build() -> Mask:
        reach = tuple(
            tuple(Requirement(e.key, "In", e.values) for e in term.match_label_expressions)
            for term in terms
            if term.match_label_expressions
        )
        return mask_within(nodes, reach if terms else EVERYWHERE)

    return nodes.derived(("allowed topologies", terms), build)


def lacking_room(cluster: Cluster, storage_class: StorageClass, size: int) -> Mask:
    """Where the driver reports no room for a volume of this size, by row."""
    driver = cluster.objects(CSIDriver).get(storage_class.provisioner)
    if driver is None or not driver.spec.storage_capacity:
        return np.zeros(cluster.nodes.capacity, np.bool_)
    return cluster.index(_Capacities).largest_volume(storage_class.key) < size


class _Capacities:
    follows = frozenset([Event.STORAGE_CAPACITY_CHANGED, Event.NODE_ADDED, Event.NODE_RELABELLED])

    def __init__(self, cluster: Cluster) -> None:
        self._nodes = cluster.nodes
        self._reports: dict[str, dict[str, tuple[Reach, int]]] = {}
        """By class, then by key."""
        self._largest: dict[str, Ints] = {}
        for report in cluster.objects(CSIStorageCapacity).values():
            self._add(report)

    def update(self, change: Change) -> None:
        if change.event is not Event.STORAGE_CAPACITY_CHANGED:
            self._largest.clear()
            return
        if change.old:
            self._remove(change.old)
        if change.new:
            self._add(change.new)

    def largest_volume(self, class_name: str) -> Ints:
        if class_name not in self._reports:
            return np.zeros(self._nodes.capacity, np.int64)
        if class_name not in self._largest:
            largest = self._largest[class_name] = np.zeros(self._nodes.capacity, np.int64)
            reports = self._reports[class_name].values()
            for reach, size in sorted(reports, key=lambda report: report[1]):
                largest[rows_within(self._nodes, reach)] = size
        return self._largest[class_name]

    def _add(self, report: CSIStorageCapacity) -> None:
        selector = selector_of(report.node_topology)
        reach = (selector.requirements,) if selector else ()
        size = amount("storage", report.maximum_volume_size or report.capacity or "0")
        self._reports.setdefault(report.storage_class_name, {})[report.key] = reach, size
        self._largest.pop(report.storage_class_name, None)

    def _remove(self, report: CSIStorageCapacity) -> None:
        class_name = report.storage_class_name
        del self._reports[class_name][report.key]
        if not self._reports[class_name]:
            del self._reports[class_name]
        self._largest.pop(class_name, None)
