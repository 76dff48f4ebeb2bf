from collections.abc import Iterator

import numpy as np

from moorage.cluster.arrays import Ints
from moorage.cluster.changes import Change, Event
from moorage.cluster.node_set import NodeSet
from moorage.cluster.tally import Tally
from moorage.framework.compiled import operations
from moorage.framework.compiled.operations import Operation
from moorage.framework.compiled.program import CompiledFilter
from moorage.framework.obstacles import Code, Obstacle
from moorage.objects.shape import ANY_ADDRESS, HostPort, PodShape


class NodePorts(CompiledFilter):
    """Keeps a pod off nodes where a host port that it wants is taken."""

    node_local = True
    reusable = True
    resolvable = True
    reason = "node(s) didn't have free ports for the requested pod ports"
    wakes_on = frozenset([Event.NODE_ADDED, Event.POD_DELETED])

    def pre_filter(self, pod: PodShape) -> list[Tally] | None:
        if not pod.host_ports:
            return None
        return [users for wanted in pod.host_ports for users in self._users(wanted)]

    def filter_operations(self, state: list[Tally]) -> list[Operation]:
        return list(map(operations.none_on_node, state))

    def obstacles(self, pod: PodShape, state: list[Tally], nodes: NodeSet) -> Iterator[Obstacle]:
        for wanted in pod.host_ports:
            for users in self._users(wanted):
                yield Obstacle(Code.HOST_PORT, wanted, ~self.filter([users], nodes), pods=users)

    def limit_replicas(self, pod: PodShape, state: list[Tally], counts: Ints, wanted: int) -> Ints:
        return np.minimum(counts, 1)

    def hint(self, pod: PodShape, change: Change) -> bool:
        if change.event is not Event.POD_DELETED:
            return True
        return any(clash(own, freed) for own in pod.host_ports for freed in change.old.host_ports)

    def _users(self, wanted: HostPort) -> list[Tally]:
        index = self.cluster.pod_index
        return [index.carrying(port) for port in index.ports_like(wanted) if clash(wanted, port)]


def clash(one: HostPort, other: HostPort) -> bool:
    return (one.protocol, one.number) == (other.protocol, other.number) and (
        one.address == other.address or ANY_ADDRESS in (one.address, other.address)
    )
