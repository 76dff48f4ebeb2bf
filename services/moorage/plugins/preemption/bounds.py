"""The nodes on which a preemption could do the least harm, judged by their resources alone.

Whatever else a pod needs, its victims must free what the node lacks. That bounds the harm from
below, so victims need be chosen only on the few nodes whose bound could still win.
"""

from collections.abc import Mapping

import numpy as np

from moorage.cluster import pods_by_row
from moorage.cluster.arrays import Ids, Ints, Mask
from moorage.cluster.assigned_pods import PRIORITY
from moorage.cluster.kernel import kernel
from moorage.cluster.pods_by_row import FEW, FIRST_AMOUNT, NO_PRIORITY
from moorage.cluster.state import Cluster
from moorage.plugins.preemption.gangs import PRIORITY_OFFSET

_BLOCK, _STRIDE = 128, 1_000_003
_EXACT_PRODUCTS = 2**48


def most_promising(
    cluster: Cluster, among: Mask, needs: Mapping[str, int], priority: int, count: int
) -> Ints:
    """Up to `count` lines, the best first. Each has a bound and then its node's row.

    A bound has the criteria of `least_harm` that follow the broken budgets.
    """
    pods, table = cluster.pods_by_row(list(needs)), cluster.resources
    # The count of pods seldom rules a node out, and the kernel stops at the first that does.
    names = sorted(needs, key=lambda name: name == "pods")
    wants = [(pods.resources[name], table.line(name), needs[name]) for name in names]
    best = np.empty((count, 6), np.int64)
    found = _find(
        best,
        among,
        np.array(wants, np.int64).reshape(-1, 3),
        priority,
        table.allocatable,
        table.requested,
        cluster.nodes.lots,
        cluster.assigned_pods.slots,
        pods.slots,
        pods.counts,
        pods.amounts,
        pods.lowest,
    )
    return best[:found]


@kernel()
def _lacking(wanted: int, offered: int, held: int) -> int:
    """It stops short of overflowing on a node that is hopelessly overfilled."""
    return wanted - max(offered - held, wanted - NO_PRIORITY)


@kernel()
def _next_priority(slots: Ids, table: Ints, above: int) -> tuple[int, int]:
    """The lowest priority above that one, and how many of the pods have it."""
    following, pods = NO_PRIORITY, 0
    for slot in slots:
        if above < table[slot, PRIORITY] < following:
            following, pods = table[slot, PRIORITY], 0
        pods += table[slot, PRIORITY] == following
    return following, pods


@kernel()
def _fewest(slots: Ids, table: Ints, held: Ints, top: int, lacking: int) -> int:
    """At least how many pods up to a priority must go to free an amount. 0 if all are too few."""
    left, largest = lacking, (0, 0, 0, 0)
    for slot in slots:
        if table[slot, PRIORITY] <= top:
            left -= held[slot] if left > 0 else 0
            largest = pods_by_row.keep_largest(largest, held[slot])
    if left > 0:
        return 0
    for count in range(FEW):
        lacking -= largest[count]
        if lacking <= 0:
            return count + 1
    return FEW + (lacking - 1) // largest[FEW - 1] + 1


@kernel()
def _bound(
    slots: Ids, table: Ints, amounts: Ints, wants: Ints, lacks: Ints, priority: int
) -> tuple[int, int, int, int]:
    """The first is NO_PRIORITY if evicting all pods of lower priority would not be enough."""
    top, victims = -NO_PRIORITY, 0
    while not victims:
        top, victims = _next_priority(slots, table, top)[0], 1
        if top >= priority:
            return NO_PRIORITY, 0, 0, 0
        for at in range(len(wants)):
            if victims and lacks[at] > 0:
                fewest = _fewest(slots, table, amounts[wants[at, 0]], top, lacks[at])
                victims = max(victims, fewest) if fewest else 0
    # One victim has the top priority, and the others at best the lowest that there are.
    total, at_top, level = victims * PRIORITY_OFFSET, victims, -NO_PRIORITY
    while at_top > 1:
        level, pods = _next_priority(slots, table, level)
        if level == top:
            break
        pods = min(pods, at_top - 1)
        total, at_top = total + pods * level, at_top - pods
    start = pods_by_row.latest_starts(slots, table, top)[min(at_top, FEW) - 1]
    return top, total + at_top * top, victims, -start


@kernel()
def _insert(best: Ints, found: int, line: tuple[int, int, int, int, int, int]) -> int:
    at = found
    while at and line[:5] < (
        best[at - 1, 0],
        best[at - 1, 1],
        best[at - 1, 2],
        best[at - 1, 3],
        best[at - 1, 4],
    ):
        if at < len(best):
            for field in range(6):
                best[at, field] = best[at - 1, field]
        at -= 1
    if at < len(best):
        for field in range(6):
            best[at, field] = line[field]
    return min(found + 1, len(best))


@kernel(
    "int64[:, ::1], Mask, int64[:, ::1], int64, int64[:, ::1], int64[:, ::1], Ints, "
    "int64[:, ::1], int32[:, ::1], Ints, int64[:, ::1], int64[:, ::1]"
)
def _find(
    best: Ints,
    among: Mask,
    wants: Ints,
    priority: int,
    allocatable: Ints,
    requested: Ints,
    lots: Ints,
    table: Ints,
    by_row: Ids,
    counts: Ints,
    amounts: Ints,
    lowest: Ints,
) -> int:
    found, lacks, blocks = 0, np.zeros(len(wants), np.int64), (len(among) - 1) // _BLOCK + 1
    # Of the last bound that is kept: its top priority, how many pods of that priority would do as
    # much harm, and its start. `even` is 0 while no such number is known.
    top, even, start, hopeful = priority - 1, 0, 0, np.empty(_BLOCK, np.bool_)
    for turn in range(blocks):
        # Out of order, since pods' starts often rise with the rows, and each would be a new best.
        first = turn * _STRIDE % blocks * _BLOCK
        end = min(first + _BLOCK, len(among))
        priorities, allowed = lowest[0, first:end], among[first:end]
        for i in range(len(allowed)):
            hopeful[i] = allowed[i] & (priorities[i] <= top)
        starts = lowest[min(even, FEW), first:end]
        for at in range(len(wants) if even else 0):
            if not hopeful[: len(allowed)].any():
                break
            line, wanted = wants[at, 1], wants[at, 2]
            offers, holds = allocatable[line, first:end], requested[line, first:end]
            most = lowest[FIRST_AMOUNT + wants[at, 0], first:end]
            for i in range(len(allowed)):
                # A node whose victims started earlier must do with one victim less.
                victims = even - (starts[i] < start)
                needs_more = _lacking(wanted, offers[i], holds[i]) > victims * most[i]
                is_worse = (victims == 0) | (needs_more & (most[i] < _EXACT_PRODUCTS))
                hopeful[i] &= ~(is_worse & (priorities[i] == top))
        for row in range(end - 1, first - 1, -1):
            if not hopeful[row - first]:
                continue
            for at in range(len(wants)):
                line = wants[at, 1]
                lacks[at] = _lacking(wants[at, 2], allocatable[line, row], requested[line, row])
            bound = _bound(by_row[row, : counts[row]], table, amounts, wants, lacks, priority)
            if bound[0] != NO_PRIORITY:
                found = _insert(best, found, (*bound, lots[row], row))
        if found == len(best):
            top, start, count = best[-1, 0], -best[-1, 3], best[-1, 2]
            is_even = best[-1, 1] == count * (top + PRIORITY_OFFSET) and count < 2**14
            even = count if is_even else 0
    return found
