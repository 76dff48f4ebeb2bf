"""Plugins whose work is done by the store. They exist so that profiles can name them."""

from moorage.config.model import Point
from moorage.framework.plugin import Plugin


class SchedulingGates(Plugin):
    """A pod with gates is stored in the gated queue, and moves on when the last is removed."""

    also_at = frozenset([Point.PRE_ENQUEUE])


class PrioritySort(Plugin):
    """The active queue is sorted by priority, then by the order in which pods were given."""

    also_at = frozenset([Point.QUEUE_SORT])


class DefaultBinder(Plugin):
    """A cycle's commit binds its pods."""

    also_at = frozenset([Point.BIND])
