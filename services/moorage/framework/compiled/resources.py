"""The operations that compare a pod's requests with what nodes offer and hold.

`asks` has four numbers for each scored resource: its two lines, the pod's request and its weight.
"""

from typing import Any

import numpy as np

from moorage.cluster.arrays import Floats, Ints, Mask
from moorage.cluster.kernel import kernel
from moorage.framework.plugin import MAX_SCORE

LEAST_ALLOCATED, MOST_ALLOCATED, BY_SHAPE = range(3)

EXACT_IN_FLOATS = 9 * 10**13
"""Below this, `floor(a * 100 / b)` comes out right in doubles, which vectorise."""

_BLOCK = 512
# Masking an index with this spares Numba its check for a negative one.
_NOT_NEGATIVE = 2**63 - 1


@kernel()
def fit(
    offers: Ints, holds: Ints, rows: Ints, wanted: int, only_where_offered: bool, passes: Mask
) -> None:
    if len(rows) or only_where_offered:
        for i in range(len(passes)):
            row = np.uint64(rows[i] if len(rows) else i)
            is_exempt = only_where_offered & (offers[row] == 0)
            passes[i] &= is_exempt | (wanted <= offers[row] - holds[row])
    else:
        for i in range(len(passes)):
            passes[i] &= wanted <= offers[i] - holds[i]


@kernel()
def _block(column: Ints, rows: Ints | None, start: int, length: int, buffer: Ints) -> Ints:
    """A stretch of a column without gaps, since only loops over such arrays vectorise."""
    if rows is None:
        return column[start : start + length]
    wanted = rows[start : start + length]
    for i in range(length):
        buffer[i] = column[np.uint64(wanted[i])]
    return buffer[:length]


@kernel()
def _percents(
    offers: Ints, holds: Ints, wanted: int, of_free: bool, in_floats: bool, percents: Any
) -> None:
    """How much of each offer would be free, or taken, rounded down."""
    for i in range(len(offers)):
        whole = max(offers[i], 1)
        free = max(max(whole - holds[i], 0) - wanted, 0)
        percents[i] = np.floor((free if of_free else whole - free) * 100.0 / whole)
    if not in_floats:
        for i in range(len(offers)):
            whole = max(offers[i], 1)
            free = max(max(whole - holds[i], 0) - wanted, 0)
            # The products may wrap round, but the small difference between them is right.
            remainder = (free if of_free else whole - free) * 100 - int(percents[i]) * whole
            percents[i] += int(remainder >= whole) - int(remainder < 0)


@kernel()
def _percent(offer: int, held: int, wanted: float, of_free: bool) -> float:
    whole = float(offer)
    free = max(whole - held - wanted, 0.0)
    return float(np.floor((free if of_free else whole - free) * 100.0 / whole))


@kernel()
def allocation_scores_of_two(
    allocatable: Ints, requested: Ints, rows: Ints | None, scores: Ints, asks: Ints, of_free: bool
) -> None:
    """The usual case of `allocation_scores` in one pass: two resources, exact in doubles."""
    offers, holds, wanted, weight = allocatable[asks[0]], requested[asks[1]], asks[2], asks[3]
    other_offers, other_holds = allocatable[asks[4]], requested[asks[5]]
    other_wanted, other_weight = asks[6], asks[7]
    inverse = 1 / (weight + other_weight)
    for i in range(len(scores)):
        row = i if rows is None else rows[i] & _NOT_NEGATIVE
        one = _percent(offers[row], holds[row], float(wanted), of_free)
        other = _percent(other_offers[row], other_holds[row], float(other_wanted), of_free)
        # The half keeps a whole quotient from being rounded down past itself.
        mean = (one * weight + other * other_weight + 0.5) * inverse
        if other_offers[row] > 0:
            scores[i] = int(mean if offers[row] > 0 else other)
        else:
            scores[i] = int(one if offers[row] > 0 else 0.0)


@kernel()
def allocation_scores(
    allocatable: Ints,
    requested: Ints,
    rows: Ints | None,
    scores: Ints,
    asks: Ints,
    strategy: int,
    by_percent: Ints,
    in_floats: bool,
) -> None:
    """The weighted mean, over the resources that a node has, of a score for each."""
    size, buffers = len(scores), np.empty((2, _BLOCK), np.int64)
    # Singles hold these small integers exactly, and divide faster than doubles.
    floats, zero = np.empty((3, _BLOCK), np.float32), np.float32(0)
    percents, sums, weights = floats[0], floats[1], floats[2]
    # In blocks, so that the running sums stay in the processor's cache.
    for start in range(0, size, _BLOCK):
        length = min(_BLOCK, size - start)
        for i in range(length):
            sums[i] = weights[i] = zero
        for at in range(0, len(asks), 4):
            offers = _block(allocatable[asks[at]], rows, start, length, buffers[0])
            holds = _block(requested[asks[at + 1]], rows, start, length, buffers[1])
            _percents(offers, holds, asks[at + 2], strategy == LEAST_ALLOCATED, in_floats, percents)
            weight, least = np.float32(asks[at + 3]), zero
            if strategy == BY_SHAPE:
                least = np.float32(1)
                for i in range(length):
                    percents[i] = by_percent[int(percents[i])]
            for i in range(length):
                counted = weight if (offers[i] > 0) & (percents[i] >= least) else zero
                sums[i] += percents[i] * counted
                weights[i] += counted
        rounding = np.float32(0.5 if strategy == BY_SHAPE else 0)
        block = scores[start : start + length]
        for i in range(length):
            block[i] = np.int32(sums[i] / (weights[i] if weights[i] else np.float32(1)) + rounding)


@kernel()
def _deviation(shares: Floats, i: int) -> float:
    """Over the resources that a node offers, which have shares of 0 or more."""
    offered, total, first, last = 0, 0.0, 0.0, 0.0
    for k in range(len(shares)):
        if shares[k, i] >= 0:
            offered, total = offered + 1, total + shares[k, i]
            first, last = last, shares[k, i]
    # Upstream has its own formula for two, which can differ in the last bit.
    if offered <= 2:
        return abs(first - last) / 2 if offered == 2 else 0.0
    squares = 0.0
    for k in range(len(shares)):
        if shares[k, i] >= 0:
            squares += (shares[k, i] - total / offered) ** 2
    return float(np.sqrt(squares / offered))


@kernel()
def _balance_of_two(
    allocatable: Ints, requested: Ints, rows: Ints | None, scores: Ints, asks: Ints
) -> None:
    offers, holds, wanted = allocatable[asks[0]], requested[asks[1]], float(asks[2])
    other_offers, other_holds = allocatable[asks[4]], requested[asks[5]]
    other_wanted = float(asks[6])
    for i in range(len(scores)):
        row = i if rows is None else rows[i] & _NOT_NEGATIVE
        one = min((holds[row] + wanted) / offers[row], 1.0)
        other = min((other_holds[row] + other_wanted) / other_offers[row], 1.0)
        deviation = abs(one - other) / 2 if min(offers[row], other_offers[row]) > 0 else 0.0
        scores[i] = int((1 - deviation) * MAX_SCORE)


@kernel()
def balance_scores(
    allocatable: Ints, requested: Ints, rows: Ints | None, scores: Ints, asks: Ints
) -> None:
    """100 less the standard deviation, in percent, of how full a node's resources are."""
    size, count = len(scores), len(asks) // 4
    if count == 2:
        _balance_of_two(allocatable, requested, rows, scores, asks)
        return
    shares, buffers = np.empty((count, _BLOCK)), np.empty((2, _BLOCK), np.int64)
    for start in range(0, size, _BLOCK):
        length = min(_BLOCK, size - start)
        for k in range(count):
            offers = _block(allocatable[asks[4 * k]], rows, start, length, buffers[0])
            holds = _block(requested[asks[4 * k + 1]], rows, start, length, buffers[1])
            wanted, share = float(asks[4 * k + 2]), shares[k]
            for i in range(length):
                used = min((holds[i] + wanted) / offers[i], 1.0)
                share[i] = used if offers[i] > 0 else -1.0
        block = scores[start : start + length]
        for i in range(length):
            block[i] = int((1 - _deviation(shares, i)) * MAX_SCORE)
