"""The nodes from which storage can be used."""

from collections.abc import Iterable

import numpy as np

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.nodes import NodeTable
from moorage.objects.rules import NodeSelectorRequirement, NodeSelectorTerm
from moorage.objects.selectors import Requirement
from moorage.objects.storage import PersistentVolume
from moorage.plugins.node_selectors import matching

Reach = tuple[tuple[Requirement, ...], ...]
"""A node is within it if its labels meet all the requirements of any one term."""

EVERYWHERE: Reach = ((),)

_NO_ROWS: Ints = np.empty(0, np.int64)


def reach_of(volume: PersistentVolume) -> Reach:
    affinity = volume.spec.node_affinity
    if affinity is None:
        return EVERYWHERE
    # Kubernetes shows a volume's terms only the node's labels, so `matchFields` always holds.
    return tuple(
        tuple(Requirement(e.key, e.operator, e.values) for e in term.match_expressions)
        for term in affinity.required.node_selector_terms
        if term.match_expressions or term.match_fields
    )


def mask_within(nodes: NodeTable, reach: Reach) -> Mask:
    """A new mask by row."""
    mask = np.zeros(nodes.capacity, np.bool_)
    mask[rows_within(nodes, reach)] = True
    return mask


def rows_within(nodes: NodeTable, reach: Reach) -> Ints:
    """A row may come more than once."""
    return _joined(part for term in reach for part in _rows_meeting(nodes, term))


def _rows_meeting(nodes: NodeTable, term: tuple[Requirement, ...]) -> list[Ints]:
    # With a local volume on each node, a mask for each would cost the square of the nodes.
    if len(term) == 1 and term[0].operator == "In":
        rows = _rows_by_value(nodes, term[0].key)
        return [rows[value] for value in term[0].values if value in rows]

    def build() -> Ints:
        expressions = tuple(
            NodeSelectorRequirement(key=one.key, operator=one.operator, values=one.values)
            for one in term
        )
        meets = matching(nodes, NodeSelectorTerm(match_expressions=expressions)) if term else True
        return np.flatnonzero(nodes.present & meets)

    return [nodes.derived(("rows meeting", term), build)]


def _rows_by_value(nodes: NodeTable, key: str) -> dict[str, Ints]:
    def build() -> dict[str, Ints]:
        label = nodes.label(key)
        rows = np.argsort(label.ids, kind="stable")
        ends = np.cumsum(np.bincount(label.ids)).tolist()
        return {value: rows[ends[at - 1] : ends[at]] for value, at in label.id_of.items()}

    return nodes.derived(("rows by value", key), build)


def _joined(parts: Iterable[Ints]) -> Ints:
    return np.concatenate([_NO_ROWS, *parts])
