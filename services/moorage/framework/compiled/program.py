"""Runs operations over nodes in one compiled call.

Each plugin keeps its own loops, and the clock is read between plugins, so their times are measured.
"""

from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from moorage.cluster.arrays import Ids, Ints, Mask
from moorage.cluster.kernel import array_at, kernel, read_clock
from moorage.cluster.node_set import NodeSet
from moorage.cluster.tally import DomainCounts, Tally
from moorage.framework.compiled import columns, resources
from moorage.framework.compiled import operations as op
from moorage.framework.compiled.operations import Operation
from moorage.framework.plugin import Plugin
from moorage.framework.stopwatch import MONOTONIC, Times
from moorage.objects.shape import PodShape

_EVERY_ROW: Ints = np.empty(0, np.int64)
_NO_RESTS: Ids = np.empty(0, np.int32)
_NOBODY_GONE: Ids = np.empty((0, 0), np.int32)
_NO_WORDS = array("q")
_NO_AMOUNTS = array("q", [0, 1])


class Program:
    """Operations as a kernel reads them: each is its code, its length and its arguments."""

    __slots__ = ("_arrays", "counted", "counts_nodes", "words")

    def __init__(self, operations: Iterable[Operation] = ()) -> None:
        self.words = array("q")
        self.counted: list[Tally | DomainCounts] = []
        self.counts_nodes = False
        self._arrays: list[Any] = []
        """Kept alive, since `words` has only their addresses."""
        for code, arguments, counts_nodes in operations:
            self.words.extend([code, len(arguments), *map(self._word, arguments)])
            self.counts_nodes |= counts_nodes

    def _word(self, argument: Any) -> int:
        if isinstance(argument, int):
            return argument
        if isinstance(argument, np.ndarray):
            self._arrays.append(argument)
            return int(argument.ctypes.data)
        self.counted.append(argument)
        return len(self.counted) - 1


NOTHING = Program()


def amounts_of(pod: PodShape) -> "array[int]":
    """In the places by which operations name them."""
    return array("q", [0, 1, *pod.asked_for_scoring, *pod.requests.values()])


def run(
    filters: Program,
    scorers: Program,
    amounts: "array[int]",
    nodes: NodeSet,
    feasible: Mask,
    totals: Ints,
    times: "Times | None",
) -> int:
    """Fills `feasible` or, without filters, reads it. Returns how many pass, if it has filtered.

    If any does, it fills `totals` with the weighted sum of the scores.
    """
    allocatable, requested, resource_rows = nodes.resources()
    gone = nodes.gone_from(filters.counted) if filters.counted else None
    rests = nodes.stand_for() if scorers.counts_nodes else None
    return _run(
        filters.words,
        scorers.words,
        amounts,
        _EVERY_ROW if nodes.rows is None else nodes.rows,
        allocatable,
        requested,
        _EVERY_ROW if resource_rows is None else resource_rows,
        _NOBODY_GONE if gone is None else gone,
        _NO_RESTS if rests is None else rests,
        feasible,
        totals,
        times if type(times) is array else _NO_WORDS,
    )


def passing(operations: Sequence[Operation], nodes: NodeSet, pod: PodShape | None = None) -> Mask:
    """The nodes that pass some filters' operations. Those that name amounts need the pod."""
    program, passes = Program([Operation(op.START), *operations]), np.empty(nodes.size, np.bool_)
    run(program, NOTHING, amounts_of(pod) if pod else _NO_AMOUNTS, nodes, passes, _EVERY_ROW, None)
    return passes


class CompiledFilter(Plugin):
    """A plugin whose filter is a list of operations. It must be `reusable`."""

    def filter_operations(self, state: Any) -> Sequence[Operation]:
        raise NotImplementedError

    def filter(self, state: Any, nodes: NodeSet) -> Mask:
        pod = state if isinstance(state, PodShape) else None
        return passing(self.filter_operations(state), nodes, pod)


class CompiledScore(Plugin):
    """A plugin whose score is one operation. It must be `reusable`."""

    def score_operation(self, state: Any) -> Operation:
        raise NotImplementedError

    def score(self, state: Any, nodes: NodeSet, feasible: Mask) -> Ints:
        program = Program([self.score_operation(state), Operation(op.ADD, [1])])
        amounts = amounts_of(state) if isinstance(state, PodShape) else _NO_AMOUNTS
        scores = np.empty(nodes.size, np.int64)
        run(NOTHING, program, amounts, nodes, feasible, scores, None)
        return scores


@kernel()
def _score_resources(
    code: int,
    arguments: Ints,
    amounts: Any,
    allocatable: Ints,
    requested: Ints,
    rows: Ints | None,
    scores: Ints,
) -> None:
    asks = arguments[3 if code == op.ALLOCATION else 0 :].copy()
    for at in range(2, len(asks), 4):
        asks[at] = amounts[asks[at]]
    if code == op.BALANCE:
        resources.balance_scores(allocatable, requested, rows, scores, asks)
        return
    strategy, in_floats = arguments[0], arguments[1] != 0
    if in_floats and len(asks) == 8 and strategy != resources.BY_SHAPE:
        of_free = strategy == resources.LEAST_ALLOCATED
        resources.allocation_scores_of_two(allocatable, requested, rows, scores, asks, of_free)
    else:
        by_percent = array_at(arguments[2], 101, np.int64)
        resources.allocation_scores(
            allocatable, requested, rows, scores, asks, strategy, by_percent, in_floats
        )


@kernel(
    "Words, Words, Words, Ints, int64[:, ::1], int64[:, ::1], Ints, int32[:, ::1], Ids, Mask, "
    "Ints, Words"
)
def _run(
    filters: Any,
    scorers: Any,
    amounts: Any,
    rows: Ints,
    allocatable: Ints,
    requested: Ints,
    resource_rows: Ints,
    gone: Ids,
    rests: Ids,
    feasible: Mask,
    totals: Ints,
    times: Any,
) -> int:
    words = np.empty(len(filters) + len(scorers), np.int64)
    for at in range(len(words)):
        words[at] = filters[at] if at < len(filters) else scorers[at - len(filters)]
    scores, timespec = np.empty(len(totals), np.int64), np.empty(2, np.int64)
    for i in range(len(totals)):
        totals[i] = 0
    at, count, started = 0, 0, read_clock(MONOTONIC, timespec)
    while at < len(words):
        code, arguments = words[at], words[at + 2 : at + 2 + words[at + 1]]
        at += 2 + len(arguments)
        if code == op.START:
            for i in range(len(feasible)):
                feasible[i] = True
        elif code == op.LAP:
            now = read_clock(MONOTONIC, timespec)
            if 0 <= arguments[0] < len(times):
                # A plugin that has run never shows as one that has not.
                times[arguments[0]] += max(now - started, 1)
            started = now
        elif code == op.COUNT:
            for i in range(len(feasible)):
                count += 1 if feasible[i] else 0
            if not count:
                break
            started = read_clock(MONOTONIC, timespec)
        elif code == op.ADD:
            weight = arguments[0]
            for i in range(len(totals)):
                totals[i] += weight * scores[i]
        elif code == op.AMONG:
            columns.among(arguments, rows, feasible)
        elif code == op.NONE_ON_NODE:
            columns.none_on_node(arguments, rows, gone, feasible)
        elif code == op.DOMAIN_LIMIT:
            columns.domain_limit(arguments, rows, gone, feasible)
        elif code == op.SOME_IN_DOMAINS:
            columns.some_in_domains(arguments, rows, gone, feasible)
        elif code == op.FIT:
            offers, holds = allocatable[arguments[0]], requested[arguments[0]]
            wanted = amounts[arguments[1]]
            resources.fit(offers, holds, resource_rows, wanted, arguments[2] != 0, feasible)
        elif code == op.AS_GIVEN:
            columns.as_given(arguments, rows, scores)
        elif code == op.SHARE_OF_HIGHEST:
            columns.share_of_highest(arguments, rows, feasible, scores)
        elif code == op.DOMAIN_SUM:
            columns.domain_sum(arguments, rows, feasible, scores)
        elif code == op.SPREAD:
            columns.spread(arguments, rows, rests, feasible, scores)
        elif len(resource_rows):
            _score_resources(
                code, arguments, amounts, allocatable, requested, resource_rows, scores
            )
        else:
            _score_resources(code, arguments, amounts, allocatable, requested, None, scores)
    return count
