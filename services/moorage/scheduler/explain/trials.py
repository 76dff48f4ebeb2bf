"""Places a unit with some changes made, as the scheduler would, and takes it all back."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorage.cluster.arrays import Mask
from moorage.cluster.domains import DomainTree
from moorage.cluster.state import Cluster
from moorage.framework.cycle_state import CycleState
from moorage.framework.obstacles import Code, Obstacle
from moorage.framework.outcomes import Placement
from moorage.framework.stopwatch import untimed
from moorage.objects.resource_policy import LimitRange
from moorage.objects.resources import amounts
from moorage.objects.shape import PodShape, decode_shape, encode_shape
from moorage.plugins.node_unschedulable import CORDON
from moorage.scheduler.claims import allocators_of
from moorage.scheduler.explain.changes import Action, Change, changed
from moorage.scheduler.explain.survey import Survey
from moorage.scheduler.place import Miss, Placer
from moorage.scheduler.search import NoRoom, place_unit
from moorage.scheduler.unit import Unit, UnitPod

WORK = 20_000_000
"""No trial starts once an answer has done this much, in the scheduler's looks at one node."""
_TRIAL_WORK = WORK // 200
_HIGHEST_USER_PRIORITY = 1_000_000_000


class Stuck(NamedTuple):
    """How far a unit gets."""

    fitting: int
    domain: str
    """The one that it was kept within, if any."""
    survey: Survey | None
    """The nodes as the first pod without one finds them."""


class Trials:
    """The unit must be one that the scheduler does not hold, since trials reshape its pods."""

    def __init__(self, placer: Placer, unit: Unit, flavor_labels: Mapping[str, str]) -> None:
        self.unit, self.cluster = unit, placer.state.cluster
        self._placer, self._state, self._flavor_labels = placer, placer.state, flavor_labels
        self._given = [(pod.info, pod.shape) for pod in unit.pods]
        self._minimum = unit.minimum
        self.allocators = allocators_of(unit, placer.state.profiles)
        self.least_requests = _least_requests(unit.pods[0].shape.namespace, self.cluster)

    @property
    def is_spent(self) -> bool:
        return self._placer.work > WORK

    def place(self, changes: Sequence[Change] = ()) -> list[Placement] | NoRoom:
        with self._making(changes):
            return place_unit(self._placer, self.unit, True)

    def pods_in_the_way(self) -> list[str]:
        """Those that it would preempt if it outranked all but the system's pods."""
        with self._making((), outranks=True):
            outcome = place_unit(self._placer, self.unit, True)
        return [] if isinstance(outcome, NoRoom) else victims_of(outcome)

    @contextmanager
    def stuck(self, changes: Sequence[Change] = ()) -> Iterator[Stuck]:
        """Places the pods one after the other, and holds them there while the caller looks.

        A lone pod is surveyed whether it fits or not. Raises PluginError.
        """
        with self._making(changes):
            pods, fitted = self.unit.largest_first(), 0
            among, domain = self._roomiest_domain(pods[0])
            failed: dict[PodShape, UnitPod] = {} if pods[1:] else {pods[0].shape: pods[0]}
            for pod in pods:
                if pod.shape in failed:
                    continue
                if isinstance(self._placer.place(pod, False, among), Miss):
                    failed[pod.shape] = pod
                else:
                    fitted += 1
            yield Stuck(fitted, domain, self._survey(next(iter(failed)), among) if failed else None)

    def is_fixed(self, code: Code, rule: Any) -> bool:
        """Whether a rule is not the author's to change: a flavor's label, or a DaemonSet's node."""
        if code is Code.NODE_SELECTOR:
            return rule in self._flavor_labels.items()
        return code is Code.NODE_AFFINITY and getattr(rule, "key", "") == "metadata.name"

    def _roomiest_domain(self, pod: UnitPod) -> tuple[Mask | None, str]:
        """For a pod that must stay in one rack, or the like: the best one, and its name."""
        parts = (part for group in self.unit.topology for part in group if part.required)
        part = next((each for each in parts if any(own is pod for own in each.pods)), None)
        if part is None:
            return None, ""
        tree = DomainTree.of(self.cluster.nodes, part.levels)
        if not (room := self._placer.room_for(pod, tree.has)).any():
            return None, ""
        best = int(tree.sums(room, part.required).argmax())
        return tree.mask(best, part.required), tree.name(best, part.required)

    def _survey(self, shape: PodShape, among: Mask | None) -> Survey | None:
        def is_fixed(obstacle: Obstacle) -> bool:
            return self.is_fixed(obstacle.code, obstacle.rule)

        if (pipeline := self._state.profiles.pipeline(shape.profile)) is None:
            return None
        self._placer.work += 10 * len(self.cluster.nodes)
        return Survey(CycleState(shape, pipeline, self.cluster, untimed()), is_fixed, among)

    @contextmanager
    def _making(self, changes: Sequence[Change], outranks: bool = False) -> Iterator[None]:
        placer, savepoint = self._placer, self._state.journal.savepoint()
        placer.work += _TRIAL_WORK
        try:
            self.unit.minimum = self._minimum
            self._reshape(changes, outranks)
            for change in changes:
                self._make(change)
            placer.forget_cycle_states()
            yield
        finally:
            placer.rollback(savepoint)

    def _reshape(self, changes: Sequence[Change], outranks: bool) -> None:
        shapes: dict[PodShape, PodShape] = {}
        for given in {each: None for info, shape in self._given for each in (info.shape, shape)}:
            shape = given
            for change in changes:
                shape = changed(shape, change)
            if outranks:
                shape = replace(shape, priority=_HIGHEST_USER_PRIORITY + 1, may_preempt=True)
            # Decoding gives a shape the `rules` that go with its new fields.
            shapes[given] = given if shape is given else decode_shape(encode_shape(shape))
        for pod, (info, shape) in zip(self.unit.pods, self._given, strict=True):
            pod.info, pod.shape = replace(info, shape=shapes[info.shape]), shapes[shape]

    def _make(self, change: Change) -> None:
        if change.action is Action.MOVE_PODS:
            for key in change.rule:
                self._placer.evict(key)
        elif change.action is Action.SHRINK_GANG:
            self.unit.minimum = change.new
        elif change.action is Action.UNCORDON:
            node = self.cluster.nodes.node(self.cluster.nodes.rows[change.rule])
            taints = tuple(each for each in node.spec.taints if each.key != CORDON.key)
            spec = replace(node.spec, unschedulable=False, taints=taints)
            self.cluster.put_object(replace(node, spec=spec))
            self._state.journal.on_rollback(self.cluster.put_object, node)


def _least_requests(namespace: str, cluster: Cluster) -> Counter[str]:
    """What the namespace's LimitRanges make a pod of one container ask for at least."""
    least: Counter[str] = Counter()
    for given in cluster.objects(LimitRange).values():
        for item in given.spec.limits if given.metadata.namespace == namespace else ():
            if item.type in ("Container", "Pod"):
                least |= Counter(amounts(item.min))
    return least


def victims_of(placements: Sequence[Placement]) -> list[str]:
    return [victim.pod.key for each in placements for victim in each.victims]
