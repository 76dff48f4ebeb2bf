"""Upstream's choice of victims and of a node, made for all nodes at once."""

from collections.abc import Callable

import numpy as np

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.residents import ORDER, PRIORITY, START
from moorage.cluster.what_if import WithoutLowerPods
from moorage.plugins.preemption.budgets import turns_within

_PRIORITY_OFFSET = 2**31


def rank_by_importance(nodes: WithoutLowerPods) -> Ints:
    """Each pod's place when sorted by node, then highest priority, then longest running."""
    fields = nodes.fields
    order = np.lexsort((fields[:, ORDER], fields[:, START], -fields[:, PRIORITY], nodes.places))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return ranks


def reprieve(
    nodes: WithoutLowerPods, ranks: Ints, protected: Mask, fits: Callable[[], Mask]
) -> None:
    """Brings back each pod that the preemptor can live with: the protected first, then by rank.

    Each round tries one pod on every node, so there are as many rounds as a node has pods.
    """
    order = _by_rank(ranks)
    order = order[np.argsort((2 * nodes.places + ~protected)[order], kind="stable")]
    turns = turns_within(nodes.places[order])
    # NumPy sorts integers of up to 16 bits in linear time.
    by_turn = order[np.argsort(turns.astype(np.min_scalar_type(turns.max())), kind="stable")]
    for pods in np.split(by_turn, np.cumsum(np.bincount(turns))[:-1]):
        nodes.set_gone(pods, False)
        nodes.set_gone(pods[~fits()[nodes.places[pods]]], True)


def least_harm(nodes: WithoutLowerPods, ranks: Ints, candidates: Mask, protected: Mask) -> Ints:
    """The victims, most important first, on the candidate node where evicting them hurts least."""
    order = _by_rank(ranks)
    victims = order[(nodes.gone & candidates[nodes.places])[order]]
    places, starts, counts = np.unique(nodes.places[victims], return_index=True, return_counts=True)
    priorities = nodes.fields[victims, PRIORITY]
    criteria = (
        np.add.reduceat(protected[victims].astype(np.int64), starts),
        priorities[starts],
        # The offset keeps many victims of negative priority from looking better than a few.
        np.add.reduceat(priorities + _PRIORITY_OFFSET, starts),
        counts,
        -nodes.fields[victims[starts], START],
        nodes.take(nodes.cluster.nodes.lots)[places],
    )
    best = np.arange(len(places))
    for criterion in criteria:
        best = best[criterion[best] == criterion[best].min()]
    return victims[starts[best[0]] : starts[best[0]] + counts[best[0]]]


def _by_rank(ranks: Ints) -> Ints:
    order = np.empty_like(ranks)
    order[ranks] = np.arange(len(ranks))
    return order
