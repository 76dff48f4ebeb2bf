"""The pods that are on nodes, and the room that they hold there."""

import numpy as np
from msgspec import Struct

from moorage.cluster.arrays import Ints
from moorage.cluster.interned import Interned
from moorage.cluster.kernel import kernel
from moorage.cluster.pod_index import LabelGroup
from moorage.cluster.resources import (
    BASIC_LINES,
    CPU,
    MEMORY,
    PODS,
    SCORED_CPU,
    SCORED_MEMORY,
    UNKNOWN,
    OtherRequests,
    ResourceTable,
    other_requests,
)
from moorage.objects.shape import PodInfo

NO_ROW = -1

# The fields of a slot. What the pod holds in each of the basic lines follows them.
ROW, PRIORITY, START, ORDER, GROUP, GANG, DEMAND = range(7)

_NOT_STARTED = 1 << 40
_MOST = np.iinfo(np.int64).max


class AssignedPod(Struct, eq=False, gc=False):
    """A pod that is bound or reserved to a node, which need not exist or be in this shard."""

    pod: PodInfo
    node: str
    order: int
    """Rises with the time of binding."""
    group: LabelGroup
    row: int = NO_ROW
    slot: int = -1


class AssignedPodTable:
    """Keeps `requested` true, and has a slot for each pod so that preemption can vectorise."""

    def __init__(self, resources: ResourceTable) -> None:
        self._resources = resources
        self._slots: Ints = np.zeros((16, DEMAND + UNKNOWN), np.int64)
        self._others: Interned[OtherRequests] = Interned(len(self._slots))
        self._free: list[int] = []
        self.in_slot: list[AssignedPod | None] = []
        self._by_priority: dict[int, int] = {}

    @property
    def slots(self) -> Ints:
        return self._slots[: len(self.in_slot)]

    def at(self, slot: int) -> AssignedPod:
        assigned = self.in_slot[slot]
        assert assigned is not None
        return assigned

    def held(self, slots: Ints, resource: str) -> Ints:
        """What the pods in these slots hold of one resource."""
        if resource in BASIC_LINES:
            basic: Ints = self._slots[slots, DEMAND + BASIC_LINES[resource]]
            return basic
        amounts = np.zeros(self._others.id_limit, np.int64)
        for requests, number in self._others.id_of.items():
            amounts[number] = requests.get(resource, 0)
        return amounts.take(self._others.ids.take(slots))

    def any_below(self, priority: int) -> bool:
        return min(self._by_priority, default=priority) < priority

    def add(self, assigned: AssignedPod, row: int) -> None:
        if self._free:
            slot = self._free.pop()
            self.in_slot[slot] = assigned
        else:
            slot = len(self.in_slot)
            self.in_slot.append(assigned)
            if slot == len(self._slots):
                self._slots = np.pad(self._slots, ((0, slot // 2), (0, 0)))
                self._others.grow(len(self._slots))
        assigned.row, assigned.slot = row, slot
        pod, order = assigned.pod, assigned.order
        shape, priority = pod.shape, pod.shape.priority
        self._by_priority[priority] = self._by_priority.get(priority, 0) + 1
        cpu, memory = shape.requests.get("cpu", 0), shape.requests.get("memory", 0)
        if len(shape.requests) > bool(cpu) + bool(memory) and (others := other_requests(shape)):
            self._others.set(slot, others)
            self._resources.hold(others, row, 1)
        # A pod that has not started counts as younger than any that has.
        start = _NOT_STARTED + order if pod.started is None else pod.started
        _hold(
            self._resources.requested,
            self._slots,
            slot,
            row,
            priority,
            start,
            order,
            assigned.group.id,
            pod.gang,
            cpu,
            memory,
            *shape.held_for_scoring,
        )

    def remove(self, assigned: AssignedPod) -> None:
        priority = assigned.pod.shape.priority
        self._by_priority[priority] -= 1
        if not self._by_priority[priority]:
            del self._by_priority[priority]
        _release(self._resources.requested, self._slots, assigned.slot, len(self.in_slot))
        if self._others.rows_with_value and (others := self._others.get(assigned.slot)):
            self._others.set(assigned.slot, None)
            self._resources.hold(others, assigned.row, -1)
        self.in_slot[assigned.slot] = None
        self._free.append(assigned.slot)
        assigned.row = NO_ROW


@kernel("int64[:, ::1], int64[:, ::1]" + ", int64" * 11)
def _hold(
    requested: Ints,
    slots: Ints,
    slot: int,
    row: int,
    priority: int,
    start: int,
    order: int,
    group: int,
    gang: int,
    cpu: int,
    memory: int,
    scored_cpu: int,
    scored_memory: int,
) -> None:
    slots[slot, ROW] = row
    slots[slot, PRIORITY] = priority
    slots[slot, START] = start
    slots[slot, ORDER] = order
    slots[slot, GROUP] = group
    slots[slot, GANG] = gang
    scored = (SCORED_CPU, scored_cpu), (SCORED_MEMORY, scored_memory)
    for line, held in ((PODS, 1), (CPU, cpu), (MEMORY, memory), scored[0], scored[1]):
        slots[slot, DEMAND + line] = held
        # Pods that arrive on a node can overfill it without limit, so sums stop at the most.
        requested[line, row] += min(held, _MOST - requested[line, row])


@kernel("int64[:, ::1], int64[:, ::1], int64, int64")
def _release(requested: Ints, slots: Ints, slot: int, used_slots: int) -> None:
    row = slots[slot, ROW]
    slots[slot, ROW] = NO_ROW
    for line in range(slots.shape[1] - DEMAND):
        if requested[line, row] < _MOST:
            requested[line, row] -= slots[slot, DEMAND + line]
        else:
            total = 0
            for other in range(used_slots):
                if slots[other, ROW] == row:
                    total += min(slots[other, DEMAND + line], _MOST - total)
            requested[line, row] = total
        slots[slot, DEMAND + line] = 0
