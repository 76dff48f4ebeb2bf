"""Asks whether a unit would fit without some of the pods that run. It changes nothing."""

from functools import cached_property

import numpy as np

from moorage.cluster.arrays import Ints
from moorage.cluster.assigned_pods import ROW
from moorage.framework.outcomes import Placement
from moorage.scheduler.capacity import Capacity, preemptible_by
from moorage.scheduler.place import Placer
from moorage.scheduler.search import NoRoom, place_unit
from moorage.scheduler.unit import Unit

_FEW_PODS = 64


class Trial:
    """Valid until a node or another object changes. `gone` has the slots of those pods.

    With `preempts`, the unit may also evict pods of lower priority as it would now.
    """

    def __init__(self, placer: Placer, unit: Unit) -> None:
        self._placer, self._state, self._unit = placer, placer.state, unit
        self.rejected_by: frozenset[str] = frozenset()
        """The plugins that have rejected it in any attempt."""
        self.is_unsure = False
        """Whether an attempt was cut short."""

    def fits(self, gone: Ints, preempts: bool) -> bool:
        """It counts first, which often settles the matter."""
        evictable = self._evictable() if preempts else gone[:0]
        self._placer.work += len(self._state.cluster.nodes) + len(gone)
        if not self._capacity.suffices(np.concatenate([evictable, gone])):
            return False
        if self._capacity.is_exact and not len(evictable):
            return True
        return not isinstance(self.place(gone, bool(len(evictable))), NoRoom)

    def place(self, gone: Ints, preempts: bool) -> list[Placement] | NoRoom:
        placer, pods = self._placer, self._state.cluster.assigned_pods
        savepoint = self._state.journal.savepoint()
        if len(gone) > _FEW_PODS:
            gone = self._on_hopeful_nodes(gone, preempts)
        with placer.without_lists():
            for key in [pods.at(slot).pod.key for slot in gone.tolist()]:
                placer.evict(key)
            outcome = place_unit(placer, self._unit, preempts)
            placer.rollback(savepoint)
        if isinstance(outcome, NoRoom):
            self.rejected_by |= outcome.failure.rejected_by
            self.is_unsure |= outcome.is_unsure
        return outcome

    @cached_property
    def _capacity(self) -> Capacity:
        return Capacity(self._unit, self._state.profiles)

    def _evictable(self) -> Ints:
        return preemptible_by(self._unit, self._state.profiles)

    def _on_hopeful_nodes(self, gone: Ints, preempts: bool) -> Ints:
        """Pods on nodes that the unit could not have anyway matter only across nodes."""
        cluster, shapes = self._state.cluster, {pod.shape for pod in self._unit.pods}
        if self._unit.min_resources or any(
            shape.traits
            or shape.constraints
            or shape.has_resource_claims
            or cluster.pod_index.terms_matching(shape)
            for shape in shapes
        ):
            return gone
        all_gone = np.concatenate([self._evictable(), gone]) if preempts else gone
        models = {self._capacity.models[shape] for shape in shapes}
        room = np.sum([self._capacity.by_node(model, all_gone) for model in models], axis=0)
        hopeful: Ints = gone[room[cluster.assigned_pods.slots[gone, ROW]] > 0]
        return hopeful
