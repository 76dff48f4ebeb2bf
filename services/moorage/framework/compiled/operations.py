"""The few operations into which built-in plugins put their filters and scores.

An operation refers to the cluster's own columns, so it follows the pods as they come and go. Like
a plugin's state, it is valid until a node changes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.arrays import Ids, Ints, Mask
from moorage.cluster.tally import DomainCounts, Tally

# These four frame the plugins' own operations.
START, LAP, COUNT, ADD = range(4)
AMONG, NONE_ON_NODE, DOMAIN_LIMIT, SOME_IN_DOMAINS, FIT = range(4, 9)
AS_GIVEN, SHARE_OF_HIGHEST, DOMAIN_SUM, SPREAD, ALLOCATION, BALANCE = range(9, 15)

# Places among a pod's amounts. Operations name them so, and thus serve pods of any size.
ZERO, ONE, CPU_FOR_SCORING, MEMORY_FOR_SCORING, FIRST_REQUEST = range(5)

_NO_DOMAINS: Ints = np.empty(0, np.int64)


class Operation(NamedTuple):
    code: int
    arguments: Sequence[int | NDArray[Any] | Tally | DomainCounts] = ()
    """A kernel gets an array as its address, and counts as the line with their evicted pods."""
    counts_nodes: bool = False
    """Whether it must know how many nodes pass, and not only which of the listed ones do."""


class Ask(NamedTuple):
    """A resource that is scored."""

    offered_line: int
    held_line: int
    amount: int
    """Its place among the pod's amounts."""
    weight: int


def among(allowed: Mask) -> Operation:
    """Passes the rows of a mask."""
    return Operation(AMONG, [_column(allowed, np.bool_)])


def zero_in(counts: Ids) -> Operation:
    """Passes the rows at which a column is 0."""
    return Operation(NONE_ON_NODE, [_column(counts, np.int32), -1])


def none_on_node(pods: Tally) -> Operation:
    """Passes the nodes that have none of these pods."""
    return Operation(NONE_ON_NODE, [pods.by_node, pods])


def domain_limit(pods: DomainCounts, limit: int, above: Ints = _NO_DOMAINS) -> Operation:
    """Passes the nodes whose domain has at most `limit` pods more than the emptiest of `above`."""
    above = _column(above, np.int64)
    return Operation(DOMAIN_LIMIT, [pods.label.ids, pods.sums, pods, limit, above, len(above)])


def some_in_domains(each_of: Sequence[DomainCounts], may_be_first: bool) -> Operation:
    """Passes the nodes with such pods in all their domains, or with `may_be_first`, if none run."""
    rules = (part for pods in each_of for part in (pods.label.ids, pods.sums, pods, len(pods.sums)))
    return Operation(SOME_IN_DOMAINS, [may_be_first, *rules])


def fit(line: int, amount: int, only_where_offered: bool = False) -> Operation:
    """Passes the nodes that have one of the pod's amounts free in a line of resources."""
    return Operation(FIT, [line, amount, only_where_offered])


def as_given(scores: Ints) -> Operation:
    """Scores that are known for each row."""
    return Operation(AS_GIVEN, [_column(scores, np.int64)])


def share_of_highest(raw: Ids, reverse: bool = False) -> Operation:
    """Scales a column so that its highest feasible value scores 100, or if reversed, 0."""
    return Operation(SHARE_OF_HIGHEST, [_column(raw, np.int32), reverse])


def domain_sum(weighted: Sequence[tuple[DomainCounts, int]]) -> Operation:
    """Adds up the pods in a node's domains, and stretches the feasible sums from 0 to 100."""
    terms = (part for pods, weight in weighted for part in (pods.label.ids, pods.sums, weight))
    return Operation(DOMAIN_SUM, [*terms])


def spread(labelled: Mask, rules: Sequence[tuple[DomainCounts, bool, int]]) -> Operation:
    """Scores emptier domains higher. A rule has its pods, whether it is by host, and its skew.

    Nodes that are not `labelled` get 0, and have no part in the normalisation.
    """
    arguments: list[Any] = [_column(labelled, np.bool_)]
    for pods, by_host, max_skew in rules:
        counts = (pods.tally.by_node, 0) if by_host else (pods.sums, len(pods.sums))
        arguments += pods.label.ids, *counts, max_skew - 1
    return Operation(SPREAD, arguments, any(by_host for _, by_host, _ in rules))


def allocation(asks: Sequence[Ask], strategy: int, by_percent: Ints, in_floats: bool) -> Operation:
    """Scores how full a node would be. resources.py has the strategies."""
    shape = _column(by_percent, np.int64)
    return Operation(ALLOCATION, [strategy, in_floats, shape, *(n for ask in asks for n in ask)])


def balance(asks: Sequence[Ask]) -> Operation:
    """Scores how evenly full a node's resources would be."""
    return Operation(BALANCE, [number for ask in asks for number in ask])


def _column(values: NDArray[Any], kind: type[np.generic]) -> NDArray[Any]:
    """A kernel has only the address, so it cannot tell another layout from the expected one."""
    assert values.dtype == kind and values.flags.c_contiguous
    return values
