"""Scores from how full a node would be with the pod on it."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta

from moorage.cluster.arrays import Ints
from moorage.cluster.kernel import kernel
from moorage.cluster.resources import CPU, MEMORY, SCORED_CPU, SCORED_MEMORY, ResourceTable
from moorage.framework.plugin import MAX_SCORE, Arguments
from moorage.objects.shape import PodShape

LEAST_ALLOCATED, MOST_ALLOCATED, BY_SHAPE = range(3)

EXACT_IN_FLOATS = 9 * 10**13
"""Below this, `floor(a * 100 / b)` comes out right in doubles, which vectorise."""

_ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")
_BLOCK = 512


class ResourceWeight(Arguments, frozen=True, kw_only=True):
    name: str
    weight: Annotated[int, Meta(ge=0, le=100)] = 1
    """0 counts as 1."""


CPU_AND_MEMORY = (ResourceWeight(name="cpu"), ResourceWeight(name="memory"))


def asks_of(
    pod: PodShape, resources: Sequence[ResourceWeight], table: ResourceTable, with_defaults: bool
) -> Ints:
    """Four numbers for each scored resource: its two lines, the pod's request and its weight.

    Other resources than the basic three count only for a pod that requests them.
    """
    asks: list[int] = []
    for resource in resources:
        name, weight = resource.name, resource.weight or 1
        if with_defaults and name == "cpu":
            asks += CPU, SCORED_CPU, pod.asked_for_scoring[0], weight
        elif with_defaults and name == "memory":
            asks += MEMORY, SCORED_MEMORY, pod.asked_for_scoring[1], weight
        elif name in pod.requests or name in _ALWAYS_SCORED:
            line = table.line(name)
            asks += line, line, pod.requests.get(name, 0), weight
    return np.array(asks, np.int64)


@kernel()
def _percent(part: int, whole: int, in_floats: bool) -> float:
    estimate: float = np.floor(part * 100.0 / whole)
    if in_floats:
        return estimate
    # The products may wrap round, but the small difference between them is right.
    remainder = part * 100 - int(estimate) * whole
    return estimate + (remainder >= whole) - (remainder < 0)


@kernel("int64[:, ::1], int64[:, ::1], Rows, int64, Ints, int64, Ints, boolean")
def allocation_scores(
    allocatable: Ints,
    requested: Ints,
    rows: Ints | None,
    size: int,
    asks: Ints,
    strategy: int,
    by_percent: Ints,
    in_floats: bool,
) -> Ints:
    """The weighted mean, over the resources that a node has, of a score for each."""
    scores = np.empty(size, np.int64)
    sums, weights = np.empty(_BLOCK), np.empty(_BLOCK)
    # In blocks, so that the running sums stay in the processor's cache.
    for start in range(0, size, _BLOCK):
        length = min(_BLOCK, size - start)
        sums[:] = 0
        weights[:] = 0
        for at in range(0, len(asks), 4):
            offers, holds = allocatable[asks[at]], requested[asks[at + 1]]
            wanted, weight = asks[at + 2], float(asks[at + 3])
            for i in range(length):
                row = np.uint64(start + i if rows is None else rows[start + i])
                offered = max(offers[row], 1)
                left = max(max(offered - holds[row], 0) - wanted, 0)
                part = left if strategy == LEAST_ALLOCATED else offered - left
                score = _percent(part, offered, in_floats)
                counts = offers[row] > 0
                if strategy == BY_SHAPE:
                    score = float(by_percent[int(score)])
                    counts = counts and score > 0
                sums[i] += score * weight if counts else 0.0
                weights[i] += weight if counts else 0.0
        rounding = 0.5 if strategy == BY_SHAPE else 0.0
        block = scores[start : start + length]
        for i in range(length):
            block[i] = int(sums[i] / max(weights[i], 1.0) + rounding)
    return scores


@kernel("int64[:, ::1], int64[:, ::1], Rows, int64, Ints")
def balance_scores(
    allocatable: Ints, requested: Ints, rows: Ints | None, size: int, asks: Ints
) -> Ints:
    """100 less the standard deviation, in percent, of how full a node's resources are."""
    scores, count = np.empty(size, np.int64), len(asks) // 4
    shares = np.empty((count, _BLOCK))
    for start in range(0, size, _BLOCK):
        length = min(_BLOCK, size - start)
        for k in range(count):
            offers, holds = allocatable[asks[4 * k]], requested[asks[4 * k + 1]]
            wanted, share = float(asks[4 * k + 2]), shares[k]
            for i in range(length):
                row = np.uint64(start + i if rows is None else rows[start + i])
                used = min((holds[row] + wanted) / offers[row], 1.0)
                share[i] = used if offers[row] > 0 else -1.0
        block = scores[start : start + length]
        if count == 2:
            one, other = shares[0], shares[1]
            for i in range(length):
                deviation = abs(one[i] - other[i]) / 2 if min(one[i], other[i]) >= 0 else 0.0
                block[i] = int((1 - deviation) * MAX_SCORE)
            continue
        for i in range(length):
            offered, total, first, last = 0, 0.0, 0.0, 0.0
            for k in range(count):
                if shares[k, i] >= 0:
                    offered, total = offered + 1, total + shares[k, i]
                    first, last = last, shares[k, i]
            # Upstream has its own formula for two, which can differ in the last bit.
            deviation = abs(first - last) / 2 if offered == 2 else 0.0
            if offered > 2:
                squares = 0.0
                for k in range(count):
                    if shares[k, i] >= 0:
                        squares += (shares[k, i] - total / offered) ** 2
                deviation = np.sqrt(squares / offered)
            block[i] = int((1 - deviation) * MAX_SCORE)
    return scores
