"""Adds up scores and picks nodes. Ties go to the node with fewer pods, then to the lower lot."""

import numpy as np

from moorage.cluster.arrays import Ids, Ints, Mask
from moorage.cluster.kernel import kernel
from moorage.cluster.node_set import NodeSet
from moorage.cluster.resources import PODS
from moorage.framework.plugin import ClassKeys

_BLOCK = 256
_FEW_CLASSES = 128
_LAST = np.iinfo(np.int64).max


def best_node(nodes: NodeSet, feasible: Mask, totals: Ints) -> str:
    table = nodes.cluster.nodes
    return table.names[
        _best(totals, feasible, nodes.rows, nodes.cluster.resources.requested, table.lots)
    ]


class Ranking:
    """The feasible nodes for one shape of pod, in classes, with their node-local scores."""

    __slots__ = ("_classes", "_count", "_feasible", "_nodes", "_totals")

    def __init__(self, nodes: NodeSet, feasible: Mask, totals: Ints, keys: ClassKeys) -> None:
        self._nodes, self._feasible, self._totals, self._count = nodes, feasible, totals, 1
        self._classes: Ids | None = None
        """Each feasible node's class, and -1 for the others. None if a whole shard is one class."""
        if keys or nodes.rows is not None:
            classes = np.empty(len(feasible), np.int32)
            _one_class(classes, feasible)
            for key in keys:
                self._count = _split(classes, self._count, np.ascontiguousarray(key, np.int64))
            if self._count > 1 or nodes.rows is not None:
                self._classes = classes

    def list_best(self, listed: Mask, entries: list[int]) -> None:
        """Marks each class's best unlisted row. Appends it, and how many of its class remain."""
        totals, nodes = self._totals, self._nodes
        requested, lots = nodes.cluster.resources.requested, nodes.cluster.nodes.lots
        if self._classes is not None:
            found = _list_best(
                totals, self._classes, self._count, nodes.rows, listed, requested, lots
            )
            entries += found.tolist()
        elif (best := _list_best_of_shard(totals, self._feasible, listed, requested, lots))[0] >= 0:
            entries += best


@kernel()
def _rough(pods: int, lot: int) -> int:
    """One number that orders ties, but for the lots' last bits, so that loops can vectorise."""
    return (pods << 32) | (lot >> 24)


@kernel("Ints, Mask, Rows, int64[:, ::1], Ints")
def _best(totals: Ints, feasible: Mask, rows: Ints | None, requested: Ints, lots: Ints) -> int:
    highest, pods = -1, requested[PODS]
    for i in range(len(totals)):
        highest = max(highest, totals[i] if feasible[i] else -1)
    best, best_tie = -1, (_LAST, _LAST)
    for i in range(len(totals)):
        if totals[i] == highest and feasible[i]:
            row = np.uint64(i if rows is None else rows[i])
            if (pods[row], lots[row]) < best_tie:
                best, best_tie = (i if rows is None else rows[i]), (pods[row], lots[row])
    return best


@kernel("Ids, Mask")
def _one_class(classes: Ids, feasible: Mask) -> None:
    for i in range(len(feasible)):
        classes[i] = 0 if feasible[i] else -1


@kernel("Ids, int64, Ints")
def _split(classes: Ids, count: int, key: Ints) -> int:
    """Numbers the distinct pairs of a class and a key. Not every number need be used."""
    least, most = _LAST, -_LAST
    for i in range(len(key)):
        least, most = min(least, key[i]), max(most, key[i])
    # Keys are mostly a few small numbers, which need no table.
    if 0 <= least <= most < _FEW_CLASSES and count * (most - least + 1) <= _FEW_CLASSES:
        for i in range(len(key)):
            classes[i] = classes[i] + count * (key[i] - least) if classes[i] >= 0 else -1
        return count * (most - least + 1)
    mask = 15
    while mask < 2 * len(classes):
        mask = 2 * mask + 1
    table = np.zeros(mask + 1, np.int32)
    old_classes, keys = np.empty(len(classes) + 1, np.int32), np.empty(len(classes) + 1, np.int64)
    count = 0
    for i in range(len(classes)):
        if classes[i] >= 0:
            at = (((key[i] * 1_000_003 + classes[i]) * 0x2545F4914F6CDD1D) >> 32) & mask
            while table[at] and (keys[table[at]] != key[i] or old_classes[table[at]] != classes[i]):
                at = (at + 1) & mask
            if not table[at]:
                count += 1
                table[at], keys[count], old_classes[count] = count, key[i], classes[i]
            classes[i] = table[at] - 1
    return count


@kernel("Ints, Ids, int64, Rows, Mask, int64[:, ::1], Ints")
def _list_best(
    totals: Ints,
    classes: Ids,
    count: int,
    rows: Ints | None,
    listed: Mask,
    requested: Ints,
    lots: Ints,
) -> Ints:
    best_rows, highest = np.zeros(count, np.int64), np.full(count, -1, np.int64)
    sizes, ties, pods = np.zeros(count, np.int64), np.zeros(count, np.int64), requested[PODS]
    for i in range(len(totals)):
        number, row = np.uint64(classes[i]), np.uint64(i if rows is None else rows[i])
        if classes[i] < 0 or listed[row]:
            continue
        sizes[number] += 1
        if totals[i] < highest[number]:
            continue
        tie = _rough(pods[row], lots[row])
        if totals[i] > highest[number] or (
            tie <= ties[number] and (tie < ties[number] or lots[row] < lots[best_rows[number]])
        ):
            best_rows[number], highest[number], ties[number] = row, totals[i], tie
    entries = np.empty(2 * count, np.int64)
    found = 0
    for each in range(count):
        if sizes[each]:
            listed[best_rows[each]] = True
            entries[found], entries[found + 1] = best_rows[each], sizes[each] - 1
            found += 2
    return entries[:found]


@kernel("Ints, Mask, Mask, int64[:, ::1], Ints")
def _list_best_of_shard(
    totals: Ints, feasible: Mask, listed: Mask, requested: Ints, lots: Ints
) -> tuple[int, int]:
    """The commonest case of `_list_best`. Loops that vectorise rule out most blocks."""
    best, highest, best_tie, size = -1, 0, _LAST, 0
    passes, marks = feasible.view(np.uint8), listed.view(np.uint8)
    for start in range(0, len(totals), _BLOCK):
        end = min(start + _BLOCK, len(totals))
        scores, fits, taken = totals[start:end], passes[start:end], marks[start:end]
        top = -1
        for i in range(len(scores)):
            is_open = fits[i] > taken[i]
            size += 1 if is_open else 0
            top = max(top, scores[i] if is_open else -1)
        if top < highest:
            continue
        pods, own_lots, tie = requested[PODS, start:end], lots[start:end], _LAST
        for i in range(len(scores)):
            is_top = (fits[i] > taken[i]) & (scores[i] == top)
            rough = _rough(pods[i], own_lots[i])
            tie = min(tie, rough if is_top else _LAST)
        if top == highest and tie > best_tie:
            continue
        if top > highest or tie < best_tie:
            best, highest, best_tie = -1, top, tie
        for i in range(len(scores)):
            if _rough(pods[i], own_lots[i]) != tie or scores[i] != top:
                continue
            if fits[i] > taken[i] and (best < 0 or own_lots[i] < lots[best]):
                best = start + i
    if size:
        listed[best] = True
    return best, size - 1
