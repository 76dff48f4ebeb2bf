"""The pods that a unit could preempt."""

from moorage.cluster.arrays import Ints
from moorage.framework.profiles import Profiles
from moorage.scheduler.capacity import evicts_below, slots_below
from moorage.scheduler.unit import Unit


def preemptible_by(unit: Unit, profiles: Profiles) -> Ints:
    """Their slots. A unit in a queue spares the queues' pods, since only quota evicts those."""
    is_queued = bool(unit.gang and unit.gang.demand.queue)
    return slots_below(profiles.cluster, evicts_below(unit, profiles), spares_queues=is_queued)
