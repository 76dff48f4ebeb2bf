"""Frees one domain for a gang by evicting pods of lower priority, and spares the others."""

from collections.abc import Iterator

import numpy as np

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.assigned_pods import PRIORITY
from moorage.framework.outcomes import Placement
from moorage.scheduler.capacity import Capacity, preemptible_by
from moorage.scheduler.place import Miss, Placer
from moorage.scheduler.topology.group import Group
from moorage.scheduler.topology.packing import Packer
from moorage.scheduler.unit import Unit, UnitPod

_COMPARED, _MOST_TRIED = 4, 32
"""Of domains: how many that work are compared, and how many are tried at all."""
_MOST_PRIORITIES = 8

_Plan = list[tuple[UnitPod, int]]
"""Pods with their rows."""


def place_by_preempting(placer: Placer, unit: Unit, group: Group) -> list[Placement]:
    """Leaves the placements in the journal. Empty if there is no way."""
    state, cluster = placer.state, placer.state.cluster
    if not len(lower := preemptible_by(unit, state.profiles)):
        return []
    capacity, start = Capacity(unit, state.profiles), state.journal.savepoint()
    found: list[tuple[tuple[int, int], _Plan]] = []
    with placer.without_lists():
        for tried, region in enumerate(_regions(placer, group, capacity, lower)):
            if trial := _try(placer, group, capacity, region, unit):
                found.append(trial)
            placer.rollback(start)
            if len(found) == _COMPARED or tried == _MOST_TRIED:
                break
    placed = []
    for pod, row in min(found, key=lambda trial: trial[0])[1] if found else ():
        outcome = placer.place(pod, True, np.arange(cluster.nodes.capacity) == row)
        if isinstance(outcome, Miss):
            placer.rollback(start)
            return []
        placed.append(outcome)
    return placed


def _regions(placer: Placer, group: Group, capacity: Capacity, lower: Ints) -> Iterator[Mask]:
    """The domains that could hold the gang: by their victims' priority, then by their free room."""
    tree, largest = group.tree, max(group.pod_sets, key=lambda each: len(each.pods))
    portion = group.next_portion(largest)
    assert portion is not None
    if portion.bound_to and group.required:
        yield tree.has
        return
    shape, allowed = portion.pods[0].shape, portion.allowed
    priorities = placer.state.cluster.assigned_pods.slots[lower, PRIORITY]
    steps = np.unique(priorities)[::-1]
    steps = steps[:: -(-len(steps) // _MOST_PRIORITIES)][::-1]
    free = Packer(tree, _padded(capacity.by_node(shape), allowed), portion.wish).holds
    rooms = [_padded(capacity.by_node(shape, lower[priorities <= each]), allowed) for each in steps]
    holds = [Packer(tree, room, portion.wish).holds for room in rooms]
    for depth in [group.required] if group.required else range(largest.preferred, -1, -1):
        is_enough = np.array([each[depth] >= len(portion.pods) for each in holds])
        domains = np.flatnonzero(is_enough[-1])
        order = np.lexsort((-free[depth][domains], is_enough.argmax(axis=0)[domains]))
        yield from (tree.mask(domain, depth) for domain in domains[order].tolist())
        if len(domains) and depth and not group.required:
            yield tree.has
            return


def _try(
    placer: Placer, group: Group, capacity: Capacity, region: Mask, unit: Unit
) -> tuple[tuple[int, int], _Plan] | None:
    """Returns the victims' top priority and their number, and the pods' rows in rank order."""
    cluster, tree = placer.state.cluster, group.tree
    plan, victims = _Plan(), list[int]()
    for part in sorted(group.pod_sets, key=lambda each: -len(each.pods)):
        while portion := group.next_portion(part, one_slice=True):
            among, shape = region & portion.allowed, portion.pods[0].shape
            if depth := portion.wish.slice_depth:
                lower = preemptible_by(unit, placer.state.profiles)
                holds = tree.sums(_padded(capacity.by_node(shape, lower), among), depth)
                free = tree.sums(_padded(capacity.by_node(shape), among), depth)
                if not len(domains := np.flatnonzero(holds >= len(portion.pods))):
                    return None
                among = among & tree.mask(int(domains[free[domains].argmax()]), depth)
            rows = []
            for pod in portion.pods:
                if isinstance(outcome := placer.place(pod, True, among), Miss):
                    return None
                rows.append(cluster.nodes.rows[outcome.node])
                victims += [victim.pod.shape.priority for victim in outcome.victims]
            plan += zip(portion.pods, sorted(rows, key=tree.places.__getitem__), strict=True)
    return (max(victims, default=0), len(victims)), plan


def _padded(counts: Ints, allowed: Mask) -> Ints:
    return np.pad(counts, (0, len(allowed) - len(counts))) * allowed
