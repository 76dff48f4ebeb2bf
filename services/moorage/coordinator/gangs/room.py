"""Tries gangs on the nodes, and keeps the moves that are made until they are committed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from moorage.cluster.residents import Resident
from moorage.coordinator.gangs.roster import Gang
from moorage.coordinator.gangs.seats import Seat, free_seats, in_line, seats_of
from moorage.coordinator.view import View
from moorage.framework.gang import Applicant, GangPlan, Miss, place_gang
from moorage.framework.shortfall import lack_of, shortfall
from moorage.framework.stopwatch import clock
from moorage.objects.gangs import PodGroup
from moorage.objects.kueue import ResourceFlavor, ResourceFlavorSpec
from moorage.objects.resources import amounts
from moorage.objects.shape import PodShape, decode_shape, encode_shape
from moorage.quota.workload import Admit, Decision, Flavors, Workload

OnFailure = Callable[[Gang, str, Sequence[Miss], int], None]
"""Takes the reason, the misses if the nodes were asked, and the nanoseconds that it took."""


@dataclass(slots=True)
class Move:
    """What one decision has done to the cluster."""

    gang: Gang | None
    evicted: list[Resident] = field(default_factory=list)
    plan: GangPlan = field(default_factory=GangPlan)
    preemptor: str = ""
    """Empty if the pods are evicted for nobody's sake."""


class _Trial(NamedTuple):
    question: tuple[Workload, Flavors, tuple[Workload, ...]]
    move: Move
    recorded: int
    """How many of the cluster's changes came before it."""


class _Unusable(Exception):
    """No node could be one of these flavors'."""


class NodeRoom:
    """The `Room` of the quota core, which also places the pods that need no admission."""

    def __init__(self, view: View, on_failure: OnFailure) -> None:
        self.moves: list[Move] = []
        self.next_order = 0
        self.judged = 0
        """How many pods have been tried over all nodes; for the reader to clear."""
        self._view = view
        self._cluster = view.cluster
        self._on_failure = on_failure
        self._trial: _Trial | None = None
        self._decided: dict[int, Move] = {}
        """By the identity of the decision."""

    def fits(self, workload: Workload, flavors: Flavors, victims: Sequence[Workload]) -> bool:
        """A trial that succeeds stays in the cluster, since `take` often asks for the same next."""
        question = workload, flavors, tuple(victims)
        if self._trial is None or self._trial.question != question:
            self.end_trial()
            recorded = len(self._cluster.changes or ())
            if move := self._admit(*question):
                self._trial = _Trial(question, move, recorded)
            else:
                self._forget_changes(recorded)
        return self._trial is not None

    def end_trial(self) -> None:
        """Call it after the quota core, before anything else looks at the cluster."""
        if trial := self._trial:
            self._trial = None
            self._take_back(trial.move)
            self._forget_changes(trial.recorded)

    @contextmanager
    def explaining(self) -> Iterator[dict[str, str]]:
        """Meanwhile a failure is only noted here: the latest for each choice of flavors."""
        reasons: dict[str, str] = {}
        usual = self._on_failure
        self._on_failure = lambda _, reason, *__: reasons.update({reason.split(":")[0]: reason})
        try:
            yield reasons
        finally:
            self.end_trial()
            self._on_failure = usual

    def take(self, decision: Decision) -> bool:
        if isinstance(decision, Admit):
            victims = [victim.workload for victim in decision.victims]
            self.fits(decision.workload, decision.admission.flavors, victims)
            if self._trial is None:
                return False
            move, self._trial = self._trial.move, None
        else:
            self.end_trial()
            move = Move(None, self._evict([decision.workload]))
        self._decided[id(decision)] = self._keep(move)
        return True

    def undo(self, decision: Decision) -> None:
        del self._decided[id(decision)]
        self.undo_last()

    def undo_last(self) -> Move:
        self._take_back(self.moves[-1])
        return self.moves.pop()

    def move_for(self, decision: Decision) -> Move | None:
        return self._decided.get(id(decision))

    def take_moves(self) -> list[Move]:
        """Once they are committed."""
        moves, self.moves, self._decided = self.moves, [], {}
        return moves

    def place_unqueued(self, gang: Gang) -> None:
        group = self._cluster.find(gang.kind, gang.key)
        wanted = group.spec.min_resources if isinstance(group, PodGroup) else {}
        if not gang.running and (lack := lack_of(amounts(wanted), self._cluster)):
            self._on_failure(gang, f"spec.minResources: {lack}", (), 0)
            return
        pods = [record.info() for record in in_line(gang.waiting.values())]
        applicants = [Applicant(pod, pod.shape) for pod in pods]
        on_nodes = (self._cluster.pods.get(key) for key in gang.running)
        running = sum(not each.pod.shape.terminating for each in on_nodes if each)
        plan = self._place(gang, applicants, gang.demand.together - running, may_preempt=True)
        if plan.placements:
            self._keep(Move(gang, plan=plan))

    def place_admitted(self, gang: Gang, workload: Workload) -> None:
        """Once a gang has started, the pods that replace or follow its first ones bind singly."""
        seats, _ = free_seats(workload.pod_sets, gang.running.values(), gang.waiting.values())
        has_started = gang.running or any(pod.finished for pod in gang.members.values())
        least = 0 if has_started else gang.demand.together
        if len(seats) < len(gang.waiting):
            gang.message = f"Workload {workload.key} holds no quota for more such pods"
        if not seats or len(seats) < least:
            return
        try:
            plan = self._place(gang, self._applicants(seats, workload.held.flavors), least)
        except _Unusable as reason:
            gang.message = str(reason)
        else:
            if plan.placements:
                self._keep(Move(gang, plan=plan))

    def _admit(
        self, workload: Workload, flavors: Flavors, victims: Sequence[Workload]
    ) -> Move | None:
        if not workload.has_pods:
            return Move(None, self._evict(victims), preemptor=workload.key)
        gang = self._view.roster.of_workload[workload.key]
        running = [record for key, record in gang.running.items() if key in self._cluster.pods]
        seats, empty = free_seats(workload.pod_sets, running, gang.waiting.values())
        if empty:
            return None
        try:
            self._check_nodes(seats_of(running, workload.pod_sets), flavors)
            applicants = self._applicants(seats, flavors)
        except _Unusable as reason:
            self._on_failure(gang, str(reason), (), 0)
            return None
        move = Move(gang, self._evict(victims), preemptor=seats[0][0].key if seats else gang.key)
        names = sorted({name for by_resource in flavors.values() for name in by_resource.values()})
        where = f"no room on {' and '.join(names)}: " if names else ""
        move.plan = self._place(gang, applicants, len(applicants), where=where)
        if move.plan.misses:
            self._take_back(move)
            return None
        return move

    def _place(
        self,
        gang: Gang,
        applicants: list[Applicant],
        least: int,
        *,
        may_preempt: bool = False,
        where: str = "",
    ) -> GangPlan:
        started, own = clock(), gang.members if may_preempt else None
        plan = place_gang(
            applicants, least, self._view.profiles, self.next_order, preempt_outside=own
        )
        self.judged += plan.fitted + len(plan.misses)
        if plan.misses:
            reason = shortfall(plan, applicants, 0 if plan.placements else least, self._cluster)
            wasted = 0 if plan.placements else clock() - started
            self._on_failure(gang, where + reason, plan.misses, wasted)
        return plan

    def _applicants(self, seats: Sequence[Seat], flavors: Flavors) -> list[Applicant]:
        @cache
        def flavored(shape: PodShape, pod_set: str) -> PodShape:
            selector, tolerations = dict(shape.node_selector), shape.tolerations
            for name, flavor in self._flavors(flavors, pod_set):
                tolerations += flavor.tolerations
                for key, value in flavor.node_labels.items():
                    if selector.setdefault(key, value) != value:
                        raise _Unusable(f"no node has {key}={selector[key]} and is of {name}")
            # Decoding shares shapes, and so what plugins have prepared for them.
            wider = replace(shape, node_selector=selector, tolerations=tolerations)
            return decode_shape(encode_shape(wider))

        pods = ((record.info(), pod_set) for record, pod_set in seats)
        return [Applicant(pod, flavored(pod.shape, pod_set)) for pod, pod_set in pods]

    def _check_nodes(self, running: Sequence[Seat], flavors: Flavors) -> None:
        """Pods that came on nodes are charged only to those nodes' flavors."""
        nodes = self._cluster.nodes
        for record, pod_set in running:
            row = nodes.rows.get(self._cluster.pods[record.key].node)
            labels = {} if row is None else nodes.node(row).metadata.labels
            for name, flavor in self._flavors(flavors, pod_set):
                if not flavor.node_labels.items() <= labels.items():
                    raise _Unusable(f"{record.key} runs on a node that is not of {name}")

    def _flavors(self, flavors: Flavors, pod_set: str) -> Iterable[tuple[str, ResourceFlavorSpec]]:
        for name in sorted(set(flavors.get(pod_set, {}).values())):
            flavor = self._cluster.objects(ResourceFlavor).get(name)
            if flavor is None:
                raise _Unusable(f"ResourceFlavor {name} does not exist")
            yield flavor.subject, flavor.spec

    def _evict(self, workloads: Iterable[Workload]) -> list[Resident]:
        gangs = (self._view.roster.of_workload[each.key] for each in workloads if each.has_pods)
        keys = (key for gang in gangs for key in sorted(gang.members))
        return [resident for key in keys if (resident := self._cluster.remove_pod(key))]

    def _keep(self, move: Move) -> Move:
        self.moves.append(move)
        self.next_order += len(move.plan.placements)
        return move

    def _take_back(self, move: Move) -> None:
        move.plan.undo(self._cluster)
        for resident in move.evicted:
            self._cluster.put_pod(resident.pod, resident.node, resident.order)

    def _forget_changes(self, recorded: int) -> None:
        """What has been taken back must wake nobody."""
        if self._cluster.changes:
            del self._cluster.changes[recorded:]
