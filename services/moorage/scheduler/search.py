"""Places a unit: pod by pod on the best node, and if that fails, by trying other choices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from moorage.cluster.arrays import Ints
from moorage.cluster.free import free_amounts
from moorage.cluster.journal import Savepoint
from moorage.cluster.node_set import NodeSet
from moorage.framework.diagnosis import PreemptionCandidate
from moorage.framework.outcomes import Failure, Placement
from moorage.framework.profiles import PluginError
from moorage.objects.shape import PodShape
from moorage.scheduler.capacity import Capacity, preemptible_by
from moorage.scheduler.likeness import models_of
from moorage.scheduler.place import Miss, Placer
from moorage.scheduler.shortfall import lack_of, say_lack, shortfall
from moorage.scheduler.topology.placing import DomainSearch
from moorage.scheduler.unit import Unit, UnitPod

_PASSES = (1, 40_000_000), (64, 10_000_000)
"""For how many of the first pods each pass tries other nodes, and the work that it may do."""
_ONLY_FILLS = 0, 0
_CLASSES_WORK = 6
"""For each node, of sorting the nodes into classes."""
GAVE_UP = "The search for other placements was cut short, so one may exist."


@dataclass(slots=True)
class NoRoom:
    """Why a unit is not placed."""

    failure: Failure
    is_unsure: bool = False
    """Whether the search was cut short. Such a unit is tried again after a backoff."""


def place_unit(placer: Placer, unit: Unit, preempts: bool) -> list[Placement] | NoRoom:
    """Leaves the placements in the journal, or else changes nothing."""
    if len(unit.pods) == 1 and not (unit.min_resources or unit.topology):
        outcome = placer.place(unit.pods[0], preempts)
        return [outcome] if isinstance(outcome, Placement) else NoRoom(outcome.failure)
    savepoint = placer.state.journal.savepoint()
    try:
        return _Search(placer, unit).run(preempts)
    except PluginError as error:
        placer.rollback(savepoint)
        return NoRoom(Failure(str(error), is_error=True))


class _Search:
    def __init__(self, placer: Placer, unit: Unit) -> None:
        self._placer, self._unit, self._cluster = placer, unit, placer.state.cluster
        self._journal = placer.state.journal
        self._pods = unit.largest_first()
        self._placed: list[Placement] = []
        self._models: dict[PodShape, PodShape] = {}
        self._misses: dict[PodShape, Miss] = {}
        self._seen: set[tuple[tuple[int, str], ...]] = set()
        self._work_limit = 0
        self._is_cut = self._gave_up = False
        """Whether this pass has left choices untried, and whether one of the deepest has."""

    def run(self, preempts: bool) -> list[Placement] | NoRoom:
        unit, placer, start = self._unit, self._placer, self._journal.savepoint()
        if unit.topology:
            return self._run_by_topology(preempts)
        self._fill(preempts=False)
        if len(self._placed) < unit.minimum:
            fitted, misses = len(self._placed), list(self._misses.values())
            placer.rollback(start)
            self._placed, capacity = [], Capacity(unit, placer.state.profiles)
            if not self._try_harder(capacity, preempts):
                placer.rollback(start)
                failures = [miss.failure for miss in (*misses, *self._misses.values())]
                message = shortfall(fitted, misses[0], unit, self._cluster)
                return self._no_room(message, failures, capacity)
        if preempts:
            self._fill(preempts=True)
        return self._with_min_resources(preempts, start)

    def _run_by_topology(self, preempts: bool) -> list[Placement] | NoRoom:
        search, start = DomainSearch(self._placer, self._unit), self._journal.savepoint()
        if search.run(preempts):
            self._placed = search.placed
            return self._with_min_resources(preempts, start)
        self._gave_up = search.gave_up
        capacity = Capacity(self._unit, self._placer.state.profiles)
        return self._no_room(search.failure.message, [search.failure], capacity)

    def _with_min_resources(self, preempts: bool, start: Savepoint) -> list[Placement] | NoRoom:
        if self._unit.min_resources and (failure := self._free_min_resources(preempts)):
            self._placer.rollback(start)
            return NoRoom(failure)
        return self._placed

    def _try_harder(self, capacity: Capacity, preempts: bool) -> bool:
        """Other nodes for the same pods come before any eviction."""
        unit, placer, start = self._unit, self._placer, self._journal.savepoint()
        if any(miss.failure.is_error for miss in self._misses.values()):
            return False
        lower = preemptible_by(unit, placer.state.profiles) if preempts else np.empty(0, np.int64)
        choice_matters = len(capacity.cycle_states()) > 1 or any(
            stage.plugin.choice_matters(cycle_state.pod, state)
            for cycle_state in capacity.cycle_states()
            for stage, state in cycle_state.filters
        )
        searches = _PASSES if choice_matters else ()
        passes: list[tuple[int, int, Ints | None]] = []
        if searches and capacity.suffices():
            passes += [(depth, work, None) for depth, work in searches]
        if len(lower) and capacity.suffices(lower):
            passes += [(depth, work, lower) for depth, work in (_ONLY_FILLS, *searches)]
        with placer.without_lists():
            for depth, work, gone in passes:
                self._work_limit, self._seen, self._is_cut = placer.work + work, set(), False
                hopeful = {j.pod: capacity.by_node(j.pod, gone) for j in capacity.cycle_states()}
                if self._explore(depth, gone is not None, capacity, hopeful):
                    self._spare_victims(start)
                    break
                self._gave_up |= self._is_cut and depth == _PASSES[-1][0]
        for placement in self._placed:
            placer.note_placed(placement)
            for victim in placement.victims:
                placer.touch(victim.node)
        return len(self._placed) >= unit.minimum

    def _spare_victims(self, start: Savepoint) -> None:
        """A gang that is evicted whole frees other nodes too, so earlier victims may stay."""
        found, victims = self._placed, _victims_of(self._placed)
        wide = [each for each in found if any(v.node != each.node for v in each.victims)]
        if not wide or _victims_of(wide) == victims:
            return
        self._place_again(wide, start)
        self._fill(preempts=True)
        if len(self._placed) < len(found) or not _victims_of(self._placed) < victims:
            self._place_again(found, start)

    def _place_again(self, placements: list[Placement], start: Savepoint) -> None:
        self._placer.rollback(start)
        self._placed, nodes = [], self._cluster.nodes
        pods, rows = {pod.info.key: pod for pod in self._pods}, np.arange(len(nodes.objects))
        for each in placements:
            outcome = self._placer.place(pods[each.pod.key], True, rows == nodes.rows[each.node])
            if isinstance(outcome, Placement):
                self._placed.append(outcome)

    def _fill(self, preempts: bool) -> None:
        """Places all that it can. A pod may need another, such as a launcher, to go first."""
        left = self._left()
        for may_preempt in (False, True)[: 1 + preempts]:
            hopeless: set[PodShape] = set()
            while left and not (hopeless and hopeless.issuperset(map(self._model, left))):
                left = [pod for pod in left if not self._place(pod, may_preempt, hopeless)]
        self._misses = {model: self._misses[model] for model in map(self._model, left)}

    def _model(self, pod: UnitPod) -> PodShape:
        """Most gangs fit at once, and never need this."""
        self._models = self._models or models_of(self._unit, self._placer.state.profiles)
        return self._models[pod.shape]

    def _place(self, pod: UnitPod, preempts: bool, hopeless: set[PodShape]) -> bool:
        """`hopeless` has the shapes that failed since the last placement."""
        if hopeless and self._model(pod) in hopeless:
            return False
        outcome = self._placer.place(pod, preempts)
        if isinstance(outcome, Miss):
            self._misses[self._model(pod)] = outcome
            hopeless.add(self._model(pod))
            return False
        self._placed.append(outcome)
        hopeless.clear()
        return True

    def _explore(
        self, depth: int, preempts: bool, capacity: Capacity, hopeful: dict[PodShape, Ints]
    ) -> bool:
        """Tries the next pod on the best node of each class in turn, and at depth 0 just fills."""
        placer, savepoint, count = self._placer, self._journal.savepoint(), len(self._placed)
        if depth == 0 or count >= self._unit.minimum:
            self._fill(preempts)
            if len(self._placed) >= self._unit.minimum:
                return True
            self._is_cut |= len(self._placed) > count
            placer.rollback(savepoint)
            del self._placed[count:]
            return False
        classes, is_tried = self._classes(capacity, hopeful, preempts), False
        firsts: dict[PodShape, UnitPod] = {}
        for pod in self._left():
            firsts.setdefault(capacity.models[pod.shape], pod)
        for model, pod in firsts.items():
            among = hopeful[model] > 0 if model in hopeful else classes < 0
            while np.count_nonzero(among):
                if placer.work > self._work_limit:
                    self._is_cut = True
                    return False
                if isinstance(outcome := placer.place(pod, preempts, among), Miss):
                    break
                self._placed.append(outcome)
                is_tried = True
                position = tuple(
                    sorted(
                        (id(capacity.models[each.judged_as]), each.node) for each in self._placed
                    )
                )
                if position not in self._seen:
                    self._seen.add(position)
                    if self._explore(depth - 1, preempts, capacity, hopeful):
                        return True
                placer.rollback(savepoint)
                self._placed.pop()
                among = among & (classes != classes[self._cluster.nodes.rows[outcome.node]])
            # Where all pods are needed, the order of placing them adds no possibility.
            if is_tried and self._unit.minimum == len(self._pods):
                break
        return False

    def _classes(self, capacity: Capacity, hopeful: dict[PodShape, Ints], preempts: bool) -> Ints:
        """Numbers the nodes so that it makes no difference which of one number gets the pod."""
        nodes, keys = NodeSet(self._cluster), list(hopeful.values())
        for cycle_state in capacity.cycle_states():
            needs = list(cycle_state.pipeline.needs(cycle_state.pod))
            if len(hopeful) > 1:
                keys += list(free_amounts(self._cluster, needs))
            elif not preempts:
                keys.append(capacity.by_node(cycle_state.pod))
            for stage, state in cycle_state.filters:
                try:
                    keys += stage.plugin.filter_classes(state, nodes) or ()
                except Exception as error:
                    raise stage.failed(error) from error
            shape = cycle_state.pod
            filters = {stage.name for stage, _ in cycle_state.filters}
            wants_devices = any(stage.name in filters for stage in cycle_state.pipeline.allocators)
            if shape.claims or shape.volumes or (wants_devices and len(hopeful) > 1):
                keys.append(np.arange(nodes.size))
        for placement in self._placed:
            keys.append(np.arange(nodes.size) == self._cluster.nodes.rows[placement.node])
        classes = np.zeros(nodes.size, np.int64)
        for key in keys:
            numbers = np.unique(key, return_inverse=True)[1]
            classes = np.unique(classes * nodes.size + numbers, return_inverse=True)[1]
        self._placer.work += _CLASSES_WORK * nodes.size * len(keys)
        return classes

    def _left(self) -> list[UnitPod]:
        placed = {placement.pod.key for placement in self._placed}
        return [pod for pod in self._pods if pod.info.key not in placed]

    def _free_min_resources(self, preempts: bool) -> Failure | None:
        """The unit's own pods count towards `minResources`, and victims may make up the rest."""
        wanted, first = self._unit.min_resources or {}, self._placed[0]
        if not (lacking := lack_of(wanted, self._placed, self._cluster)):
            return None
        for stage in first.pipeline.post_filters if preempts else ():
            if preemption := stage.plugin.free_up(first.pod, lacking):
                self._evict(self._placed[-1], preemption)
                if not lack_of(wanted, self._placed, self._cluster):
                    return None
        awaited = (s.name for s in first.pipeline.filters if s.plugin.needs(first.judged_as))
        return Failure(f"spec.minResources: {say_lack(wanted, lacking)}", frozenset(awaited))

    def _evict(self, placement: Placement, preemption: PreemptionCandidate) -> None:
        for victim in preemption.victims:
            self._placer.evict(victim.pod.key)
        spent = [(self._journal.put_object(obj), obj) for obj in preemption.objects]
        placement.victims = [*placement.victims, *preemption.victims]
        placement.objects = [*placement.objects, *spent]

    def _no_room(self, message: str, failures: Sequence[Failure], capacity: Capacity) -> NoRoom:
        """Awaits all of the unit's filters, since any of them may have ruled out a choice."""
        if worst := next((each for each in failures if each.is_error or each.had_node), None):
            return NoRoom(worst)
        awaited = {
            stage.name
            for cycle_state in capacity.cycle_states()
            for stage, _ in cycle_state.filters
        }
        message = f"{message} {GAVE_UP}" if self._gave_up else message
        rejected_by = frozenset(awaited.union(*(failure.rejected_by for failure in failures)))
        return NoRoom(Failure(message, rejected_by), self._gave_up)


def _victims_of(placements: Sequence[Placement]) -> set[str]:
    return {victim.pod.key for each in placements for victim in each.victims}
