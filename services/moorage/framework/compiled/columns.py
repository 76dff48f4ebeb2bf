"""The operations that read a column by node, or counts of pods by domain.

Each takes its arguments as operations.py lays them out, and the rows to judge, which are empty for
all rows. A filter clears the positions that fail in `passes`, and a score fills `scores`.
"""

import math
from typing import Any

import numpy as np

from moorage.cluster.arrays import Ids, Ints, Mask
from moorage.cluster.interned import MISSING
from moorage.cluster.kernel import array_at, kernel
from moorage.framework.plugin import MAX_SCORE

_ANY_LENGTH = 2**40
_HUGE = 2**62


@kernel()
def _column(address: int, kind: Any, rows: Ints, size: int) -> Any:
    """Its values by position, without gaps, since only loops over such arrays vectorise."""
    if not len(rows):
        return array_at(address, size, kind)
    whole, values = array_at(address, _ANY_LENGTH, kind), np.empty(size, kind)
    for i in range(size):
        values[i] = whole[np.uint64(rows[i])]
    return values


@kernel()
def _counts(sums_at: int, domains: Ids, gone: Ids, line: int) -> Ints:
    """The pods in each position's domain, less those that are supposed to be gone."""
    sums, counts = array_at(sums_at, _ANY_LENGTH, np.int64), np.empty(len(domains), np.int64)
    for i in range(len(domains)):
        counts[i] = sums[np.uint64(domains[i])]
    if len(gone):
        for i in range(len(domains)):
            counts[i] -= gone[line, i]
    return counts


@kernel()
def among(arguments: Ints, rows: Ints, passes: Mask) -> None:
    allowed = _column(arguments[0], np.bool_, rows, len(passes))
    for i in range(len(passes)):
        passes[i] &= allowed[i]


@kernel()
def none_on_node(arguments: Ints, rows: Ints, gone: Ids, passes: Mask) -> None:
    counts, line = _column(arguments[0], np.int32, rows, len(passes)), arguments[1]
    if len(gone) and line >= 0:
        for i in range(len(passes)):
            passes[i] &= counts[i] == gone[line, i]
    else:
        for i in range(len(passes)):
            passes[i] &= counts[i] == 0


@kernel()
def domain_limit(arguments: Ints, rows: Ints, gone: Ids, passes: Mask) -> None:
    domains = _column(arguments[0], np.int32, rows, len(passes))
    counts, limit = _counts(arguments[1], domains, gone, arguments[2]), arguments[3]
    sums, least = array_at(arguments[1], _ANY_LENGTH, np.int64), _HUGE if arguments[5] else 0
    for domain in array_at(arguments[4], arguments[5], np.int64):
        least = min(least, sums[domain])
        if least == 0:
            break
    for i in range(len(passes)):
        passes[i] &= counts[i] <= limit + least


@kernel()
def some_in_domains(arguments: Ints, rows: Ints, gone: Ids, passes: Mask) -> None:
    size, may_be_first = len(passes), arguments[0] != 0
    is_near, anywhere = np.ones(size, np.bool_), np.zeros(size, np.int64)
    for at in range(1, len(arguments), 4):
        domains, line = _column(arguments[at], np.int32, rows, size), arguments[at + 2]
        counts = _counts(arguments[at + 1], domains, gone, line)
        total = array_at(arguments[at + 1], arguments[at + 3] * may_be_first, np.int64).sum()
        for i in range(size):
            passes[i] &= domains[i] != MISSING
            is_near[i] &= counts[i] > 0
            anywhere[i] += total - (gone[line, i] if len(gone) else 0)
    for i in range(size):
        passes[i] &= is_near[i] | (may_be_first & (anywhere[i] == 0))


@kernel()
def as_given(arguments: Ints, rows: Ints, scores: Ints) -> None:
    given = _column(arguments[0], np.int64, rows, len(scores))
    for i in range(len(scores)):
        scores[i] = given[i]


@kernel()
def share_of_highest(arguments: Ints, rows: Ints, feasible: Mask, scores: Ints) -> None:
    raw, reverse, highest = _column(arguments[0], np.int32, rows, len(scores)), arguments[1], 1
    for i in range(len(raw)):
        highest = max(highest, raw[i] * feasible[i])
    for i in range(len(raw)):
        share = int(MAX_SCORE * raw[i] / highest)
        scores[i] = MAX_SCORE - share if reverse else share


@kernel()
def domain_sum(arguments: Ints, rows: Ints, feasible: Mask, scores: Ints) -> None:
    size = len(scores)
    for i in range(size):
        scores[i] = 0
    for at in range(0, len(arguments), 3):
        domains, weight = _column(arguments[at], np.int32, rows, size), arguments[at + 2]
        sums = array_at(arguments[at + 1], _ANY_LENGTH, np.int64)
        for i in range(size):
            scores[i] += weight * sums[np.uint64(domains[i])]
    least, most = _HUGE, -_HUGE
    for i in range(size):
        least = min(least, scores[i] if feasible[i] else _HUGE)
        most = max(most, scores[i] if feasible[i] else -_HUGE)
    for i in range(size):
        scores[i] = int(MAX_SCORE * ((scores[i] - least) / (most - least))) if most > least else 0


@kernel()
def _population(chosen: Mask, rests: Ids) -> int:
    """How many nodes the chosen positions stand for. The last have the rest of their class."""
    count, first = 0, len(chosen) - len(rests)
    for i in range(len(chosen)):
        count += 1 if chosen[i] else 0
    for i in range(len(rests)):
        count += rests[i] if chosen[first + i] else 0
    return count


@kernel()
def spread(arguments: Ints, rows: Ints, rests: Ids, feasible: Mask, scores: Ints) -> None:
    size = len(scores)
    labelled = _column(arguments[0], np.bool_, rows, size)
    scored, crowding = np.empty(size, np.bool_), np.zeros(size)
    for i in range(size):
        scored[i] = feasible[i] & labelled[i]
    for at in range(1, len(arguments), 4):
        domains, slack = _column(arguments[at], np.int32, rows, size), arguments[at + 3]
        limit = arguments[at + 2]
        if limit:
            sums, seen = array_at(arguments[at + 1], limit, np.int64), np.zeros(limit, np.bool_)
            for i in range(size):
                seen[np.uint64(domains[i])] |= scored[i]
                scores[i] = sums[np.uint64(domains[i])]
            count = _population(seen, rests[:0])
        else:
            on_host = _column(arguments[at + 1], np.int32, rows, size)
            for i in range(size):
                scores[i] = on_host[i]
            count = _population(scored, rests)
        # The more domains there are, the fewer pods each has, so each pod weighs more.
        weight = math.log(count + 2)
        for i in range(size):
            crowding[i] += scores[i] * weight + slack if domains[i] != MISSING else 0.0
    least, most = _HUGE, 0
    for i in range(size):
        scores[i] = int(crowding[i] + 0.5)
        least = min(least, scores[i] if scored[i] else _HUGE)
        most = max(most, scores[i] if scored[i] else 0)
    for i in range(size):
        score = int(MAX_SCORE * float(most + least - scores[i]) / most) if most else MAX_SCORE
        scores[i] = score if scored[i] else 0
