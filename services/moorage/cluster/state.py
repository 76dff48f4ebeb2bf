"""A cluster as plugins see it: all of it in the coordinator, and one shard in a worker."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

from moorage.cluster.assigned_pods import NO_ROW, AssignedPod, AssignedPodTable
from moorage.cluster.changes import OBJECT_EVENTS, Change, Event, node_events, pod_events
from moorage.cluster.devices import DEVICE_KINDS, DeviceTable
from moorage.cluster.gangs import GangTable
from moorage.cluster.nodes import NodeTable
from moorage.cluster.pod_index import PodIndex
from moorage.cluster.pods_by_row import PodsByRow
from moorage.cluster.resources import ResourceTable
from moorage.objects.meta import Object
from moorage.objects.node import Node
from moorage.objects.policy import Namespace
from moorage.objects.shape import PodInfo

Kind = TypeVar("Kind", bound=Object)
Built = TypeVar("Built", bound="Index")

# Looking a member up in its enum costs as much as a call.
_POD_ADDED = Event.POD_ADDED


class Index(Protocol):
    """What a plugin derives from a cluster and keeps up to date. See `Cluster.index`."""

    follows: frozenset[Event]

    def __init__(self, cluster: "Cluster") -> None: ...

    def update(self, change: Change) -> None:
        """Called just after the cluster has changed."""


class Cluster:
    def __init__(self, seed: int = 0) -> None:
        self.nodes = NodeTable(seed)
        self.resources = ResourceTable(self.nodes.capacity)
        self.assigned_pods = AssignedPodTable(self.resources)
        self.pod_index = PodIndex(self.nodes)
        self.gangs = GangTable()
        """Only the coordinator knows any."""
        self.pods: dict[str, AssignedPod] = {}
        self.reserved: set[str] = set()
        """The keys of those that are not bound yet. Only the coordinator knows any."""
        self.changes: list[Change] | None = None
        """Set it to a list to have every change appended."""
        self._pods_by_node: dict[str, dict[str, AssignedPod]] = {}
        self._objects: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self.devices = DeviceTable(self.nodes, self._objects)
        self._pods_by_row: PodsByRow | None = None
        self._other_changes = 0
        self._indexes: dict[type[Index], Any] = {}
        self._followers: dict[Event, list[Index]] = {}

    @property
    def version(self) -> int:
        """Stays the same for as long as nothing changes but the pods and their traits."""
        return self.nodes.version + self.pod_index.version + self._other_changes

    def objects(self, kind: type[Kind]) -> Mapping[str, Kind]:
        """The objects of a kind other than Node and Pod, by key. The view stays up to date."""
        return self._objects[kind.__name__]

    def find(self, kind: str, key: str) -> Object | None:
        return self._objects[kind].get(key)

    def pods_on(self, node: str) -> Mapping[str, AssignedPod]:
        return self._pods_by_node.get(node, {})

    def pods_by_row(self, resources: list[str]) -> PodsByRow:
        """With what the pods hold of these resources. Valid until the pods change."""
        self._pods_by_row = self._pods_by_row or PodsByRow(self)
        self._pods_by_row.refresh(resources)
        return self._pods_by_row

    def index(self, kind: type[Built]) -> Built:
        """The one index of this type, which is built on first use and then told of changes."""
        if kind not in self._indexes:
            index = self._indexes[kind] = kind(self)
            for event in index.follows:
                self._followers.setdefault(event, []).append(index)
        built: Built = self._indexes[kind]
        return built

    def put_object(self, obj: Object) -> None:
        if isinstance(obj, Node):
            self._put_node(obj)
        else:
            self._set_object(obj.kind, obj.key, obj)

    def delete_object(self, kind: str, key: str) -> None:
        if kind != "Node":
            self._set_object(kind, key, None)
        elif key in self.nodes.rows:
            self._delete_node(key)

    def put_pod(self, pod: PodInfo, node: str, order: int) -> None:
        """Puts a pod on a node, in place of any pod of the same name."""
        old = self.pods.get(pod.key)
        if old is not None and (old.node != node or old.pod.uid != pod.uid):
            self.remove_pod(pod.key)
            old = None
        assigned = AssignedPod(pod, node, order, self.pod_index.hold(pod.shape))
        if pod.devices:
            self.devices.hold(pod)
        if old is not None:
            self._forget(old)
        self.pods[pod.key] = self._pods_by_node.setdefault(node, {})[pod.key] = assigned
        row = self.nodes.rows.get(node)
        if row is None:
            return
        self._move_in(assigned, row)
        if old is None:
            self._announce(_POD_ADDED, node, None, pod.shape)
        else:
            for event in pod_events(old.pod.shape, pod.shape):
                self._announce(event, node, old.pod.shape, pod.shape)

    def remove_pod(self, key: str) -> AssignedPod | None:
        assigned = self.pods.get(key)
        if assigned is not None:
            self._forget(assigned)
            if assigned.node in self.nodes.rows:
                self._announce(Event.POD_DELETED, assigned.node, assigned.pod.shape, None)
        return assigned

    def set_gang(
        self, number: int, minimum: int, is_queued: bool, has_pods: bool, is_protected: bool = False
    ) -> None:
        gangs = self.gangs
        is_exposed = minimum < gangs.minimum[number] or (gangs.is_queued[number] and not is_queued)
        is_exposed |= number in gangs.protected and not is_protected
        gangs.minimum[number], gangs.is_queued[number] = minimum, is_queued
        (gangs.protected.add if is_protected else gangs.protected.discard)(number)
        if is_exposed and has_pods:
            self._announce(Event.POD_GROUP_CHANGED, "", None, None)

    def sweep(self) -> None:
        """Drops derived data that has gone unused. Call it between batches."""
        self.nodes.sweep()
        self.pod_index.sweep()
        self._other_changes += self.resources.sweep()

    def _put_node(self, node: Node) -> None:
        name = node.metadata.name
        old = self.nodes.node(self.nodes.rows[name]) if name in self.nodes.rows else None
        row = self.nodes.put(node)
        self.pod_index.note_node_change()
        self.devices.note_node(row)
        if self.resources.allocatable.shape[1] < self.nodes.capacity:
            self.resources.grow(self.nodes.capacity)
        self.resources.set_allocatable(row, old, node)
        if old is None:
            for assigned in self.pods_on(name).values():
                self._move_in(assigned, row)
        for event in node_events(old, node):
            self._announce(event, name, old, node)

    def _delete_node(self, name: str) -> None:
        row = self.nodes.rows[name]
        old = self.nodes.node(row)
        for assigned in self.pods_on(name).values():
            self._move_out(assigned)
        self.resources.set_allocatable(row, old, None)
        self.nodes.delete(name)
        self.pod_index.note_node_change()
        self._announce(Event.NODE_DELETED, name, old, None)

    def _set_object(self, kind: str, key: str, new: Object | None) -> None:
        # These change with most pods, and nothing that plugins keep for later pods reads them.
        self._other_changes += kind not in ("Workload", "ResourceClaim", "RunHistory")
        old = self._objects[kind].pop(key, None)
        if new is not None:
            self._objects[kind][key] = new
        if kind == Namespace.__name__:
            self.pod_index.set_namespace_labels(key, new.metadata.labels if new else None)
        if kind in DEVICE_KINDS and old != new:
            self.devices.note_object(old, new)
        if kind in OBJECT_EVENTS and old != new:
            self._announce(OBJECT_EVENTS[kind], "", old, new)

    def _move_in(self, assigned: AssignedPod, row: int) -> None:
        if self._pods_by_row is not None:
            self._pods_by_row.changed.add(row)
        self.assigned_pods.add(assigned, row)
        self.pod_index.add(assigned.group, row, 1)

    def _move_out(self, assigned: AssignedPod) -> None:
        if self._pods_by_row is not None:
            self._pods_by_row.changed.add(assigned.row)
        self.pod_index.add(assigned.group, assigned.row, -1)
        self.assigned_pods.remove(assigned)

    def _forget(self, assigned: AssignedPod) -> None:
        if assigned.row != NO_ROW:
            self._move_out(assigned)
        self.pod_index.release(assigned.group)
        neighbours = self._pods_by_node[assigned.node]
        del self.pods[assigned.pod.key], neighbours[assigned.pod.key]
        if not neighbours:
            del self._pods_by_node[assigned.node]
        if assigned.pod.devices and (freed := self.devices.release(assigned.pod)):
            self._announce(Event.RESOURCE_CLAIM_CHANGED, self.devices.only_node(freed), None, None)

    def _announce(self, event: Event, node: str, old: object, new: object) -> None:
        if self.changes is not None or event in self._followers:
            change = Change(event, node, old, new)
            for index in self._followers.get(event, ()):
                index.update(change)
            if self.changes is not None:
                self.changes.append(change)
