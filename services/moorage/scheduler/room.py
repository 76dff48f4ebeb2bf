"""The nodes' say in admissions: quota asks here whether a workload's pods fit, and places them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs

from moorage.cluster.arrays import Ints
from moorage.cluster.assigned_pods import NO_ROW
from moorage.cluster.journal import Savepoint
from moorage.framework.outcomes import Failure, Placement
from moorage.objects.held_room import HeldRoom
from moorage.objects.policy import PodDisruptionBudget
from moorage.plugins.preemption.budgets import Budgets
from moorage.quota.flavors import usage_of
from moorage.quota.workload import Admit, Flavors, WorkloadInfo
from moorage.scheduler import workloads
from moorage.scheduler.capacity import ALL_EVICTED
from moorage.scheduler.gangs import Gang
from moorage.scheduler.offers import NO_OFFERS, Offered
from moorage.scheduler.passes import holder_of_quota, with_passes
from moorage.scheduler.place import POD_WORK
from moorage.scheduler.plan import Decision
from moorage.scheduler.planner import Planner
from moorage.scheduler.search import GAVE_UP, NoRoom, place_unit
from moorage.scheduler.state import GROWTH, HELD_ROOM_FIT
from moorage.scheduler.trial import Trial
from moorage.scheduler.unit import Unit
from moorage.scheduler.units import Unplaceable, unit_of, unit_to_admit

_WORK_A_WORKLOAD = 200_000_000
"""Past this, a search for victims keeps those that it has not yet found it can spare."""
_HELD_QUOTA = frozenset([HELD_ROOM_FIT])


@dataclass(slots=True)
class _Choice:
    """What is known of one workload with one choice of flavors."""

    flavors: Flavors
    unit: Unit | None = None
    trial: Trial | None = None
    problem: str = ""
    failures: list[NoRoom] = field(default_factory=list)
    is_unsure: bool = False
    """Whether a trial was left out."""
    is_quota_held: bool = False


class NodeRoom:
    """Answers quota's questions about room. It remembers its trials of the latest workload."""

    def __init__(self, planner: Planner, offered: Mapping[str, Offered] = NO_OFFERS.units) -> None:
        self.state = planner.state
        self.now: float | None = planner.now
        """None if it is asked about a later time."""
        self.ended: Ints = np.empty(0, np.int64)
        """The slots of the pods that `fits` and `place` take to have ended."""
        self.may_use: Sequence[str] = ()
        """The units whose held room does not count."""
        self.condition: Callable[[Admit], bool] | None = None
        """Asked with the pods on their nodes, before an admission is kept."""
        self._offered = offered
        self._planner, self._placer = planner, planner.placer
        self._workload: WorkloadInfo | None = None
        self._choices: list[_Choice] = []
        self._slots: dict[WorkloadInfo, Ints] = {}
        self._work_limit = 0

    def fits(
        self,
        workload: WorkloadInfo,
        flavors: Flavors,
        victims: Sequence[WorkloadInfo],
        preempts: bool,
    ) -> bool:
        if not workload.has_pods:
            return True
        choice = self._choice(workload, flavors)
        if choice.trial is None or self._placer.work > self._work_limit:
            choice.is_unsure |= choice.trial is not None
            return False
        if choice.unit and not choice.unit.pods:
            return True
        gone = np.concatenate([self.ended, *map(self.slots_of, victims)])
        self._placer.work += 10 * len(victims)
        return choice.trial.fits(gone, preempts)

    def place(self, workload: WorkloadInfo, flavors: Flavors) -> list[Placement]:
        """Where the pods of a workload that `fits` would go. Changes nothing."""
        trial = self._choice(workload, flavors).trial
        outcome = trial.place(self.ended, preempts=True) if trial else []
        return [] if isinstance(outcome, NoRoom) else outcome

    @property
    def is_unsure(self) -> bool:
        """Whether a trial was cut short or left out."""
        return any(c.is_unsure or (c.trial and c.trial.is_unsure) for c in self._choices)

    def harm(self, victim: WorkloadInfo) -> tuple[int, int]:
        slots, cluster = self.slots_of(victim), self.state.cluster
        if not cluster.objects(PodDisruptionBudget):
            return 0, len(slots)
        self._placer.work += POD_WORK // 4
        breaks = Budgets(cluster, slots).broken_by(slots >= 0, np.zeros_like(slots), slots)
        return int(np.count_nonzero(breaks)), len(slots)

    def take(self, admit: Admit, preempts: bool) -> bool:
        planner, state, workload = self._planner, self.state, admit.workload
        choice, savepoint = (
            self._choice(workload, admit.admission.flavors),
            state.journal.savepoint(),
        )
        if workload.has_pods and choice.unit is None:
            return False
        unit = choice.unit and self._within_quota(choice.unit, admit)
        decision = Decision(unit if unit and unit.pods else None)
        preemptor = unit.pods[0].record.key if unit and unit.pods else workload.key
        for victim in admit.victims:
            pods, updates = planner.evict(victim, preemptor)
            decision.evicted = [*decision.evicted, *pods]
            decision.updates = [*decision.updates, *updates]
        self._placer.preemption_attempts += bool(admit.victims and decision.unit)
        outcome: list[Placement] | NoRoom = []
        if decision.unit and decision.evicted:
            outcome = place_unit(self._placer, decision.unit, preempts)
        elif decision.unit:
            outcome = planner.attempt(decision.unit, preempts)
        if isinstance(outcome, NoRoom):
            self._placer.rollback(savepoint)
        elif not self._meets_condition(admit):
            self._placer.rollback(savepoint)
            return False
        elif failure := self._keep(decision, admit, outcome, savepoint):
            outcome, self._work_limit = NoRoom(failure), -1
        if isinstance(outcome, NoRoom):
            choice.failures.append(outcome)
            return False
        self._workload = None
        self._placer.work += POD_WORK
        return True

    def refuse(self, workload: WorkloadInfo) -> None:
        state, gang, reasons = self.state, self._gang_of(workload), self.reasons()
        self._workload = None
        if gang is None or not (reasons and gang.waiting):
            return
        variants = [choice.unit for choice in self._choices if choice.unit]
        found = [each for choice in self._choices for each in choice.failures]
        worst = max(
            found, key=lambda n: (n.failure.is_error, n.failure.had_node, n.is_unsure), default=None
        )
        # Other labels on a node can mend what no attempt was made for.
        awaited = [each.failure.rejected_by for each in found] or [frozenset(["NodeAffinity"])]
        awaited += [choice.trial.rejected_by for choice in self._choices if choice.trial]
        awaited += [_HELD_QUOTA for choice in self._choices if choice.is_quota_held]
        failure = replace(worst.failure, rejection=None) if worst else Failure("")
        is_unsure = bool(worst and worst.is_unsure) or self.is_unsure
        if is_unsure and not any(reason.endswith(GAVE_UP) for reason in reasons):
            reasons.append(GAVE_UP)
        message = failure.message if failure.is_error or failure.had_node else " ".join(reasons)
        failure = replace(failure, message=message, rejected_by=frozenset().union(*awaited))
        seats = [(record, "") for record in gang.waiting.values()]
        unit = variants[0] if variants else unit_of(gang, seats, 1, state, workload)
        unit.needs_admission, queue = True, state.quota.snapshot.queue_of(workload)
        policy = queue and queue.spec.preemption
        below = ALL_EVICTED if policy and (policy.preempts_own or policy.reclaims) else None
        # The nodes cannot tell whether a flavor's quota is still held, so then any change wakes it.
        if any(choice.is_quota_held for choice in self._choices):
            variants = []
        self._planner.fail(unit, NoRoom(failure, is_unsure), variants, below)

    def reasons(self) -> list[str]:
        """Why each choice of flavors that was asked about has no room as things stand."""
        reasons = []
        for choice in self._choices:
            if choice.unit and choice.unit.pods and not choice.failures:
                savepoint = self.state.journal.savepoint()
                with self._placer.without_lists():
                    outcome = self._planner.attempt(choice.unit, preempts=False)
                    self._placer.rollback(savepoint)
                choice.failures += [outcome] if isinstance(outcome, NoRoom) else []
            if choice.failures:
                names = sorted({name for by in choice.flavors.values() for name in by.values()})
                where = f"no room on {' and '.join(names)}: " if names else ""
                reasons.append(where + choice.failures[0].failure.message)
            elif choice.problem:
                reasons.append(choice.problem)
        return reasons

    def _meets_condition(self, admit: Admit) -> bool:
        with self._placer.only_on(None):
            return self.condition is None or self.condition(admit)

    def _keep(
        self, decision: Decision, admit: Admit, placements: list[Placement], savepoint: Savepoint
    ) -> Failure | None:
        state, workload, admission = self.state, admit.workload, admit.admission
        decision.placements, decision.admitted = placements, workload.key.removesuffix(GROWTH)
        decision.updates = [*decision.updates, workloads.admission(state, admit, len(placements))]
        decision.relies_on = state.quota.tree.queues[admission.queue].references
        decision.notes = [(decision.admitted, admit)]
        counted = [victim.workload.key for victim in admit.victims]
        if decision.unit:
            state.waiting.forget(decision.unit.name)
        return self._planner.keep(decision, savepoint, {workload.key, *counted})

    def _within_quota(self, unit: Unit, admit: Admit) -> Unit:
        """A workload that grows has asked for one pod, and takes as many as quota is free for."""
        if not admit.workload.grows:
            return unit
        queue, usage = self.state.quota.tree.queues[admit.admission.queue], admit.admission.usage
        most = min(
            (queue.free(slot) // each for slot, each in usage.items()), default=len(unit.pods)
        )
        return structs.replace(unit, pods=unit.pods[: max(most, 1)])

    def _choice(self, workload: WorkloadInfo, flavors: Flavors) -> _Choice:
        gang = self._gang_of(workload)
        self.state.in_hand = gang or workload.key
        if workload is not self._workload:
            self._workload, self._choices, self._slots = workload, [], {}
            self._work_limit = self._placer.work + _WORK_A_WORKLOAD
        for choice in self._choices:
            if choice.flavors == flavors:
                return choice
        self._choices.append(choice := _Choice(flavors))
        offered = gang and self._offered.get(gang.subject)
        try:
            if offered and offered.workload is workload and offered.flavors == flavors:
                choice.unit = offered.unit
            elif gang:
                choice.unit = unit_to_admit(gang, workload, flavors, self.state)
        except Unplaceable as problem:
            choice.problem = str(problem)
        if choice.unit and self.state.cluster.objects(HeldRoom):
            self._respect_holds(choice, choice.unit, workload)
        choice.trial = Trial(self._placer, choice.unit) if choice.unit else None
        return choice

    def _respect_holds(self, choice: _Choice, unit: Unit, workload: WorkloadInfo) -> None:
        choice.unit = unit = with_passes(unit, self.state, self.now, self.may_use)
        queue = self.state.quota.snapshot.queue_of(workload)
        usage = usage_of(workload, choice.flavors)
        if queue and unit.pods and (holder := holder_of_quota(unit, usage, queue, self.state)):
            choice.unit, choice.is_quota_held = None, True
            choice.problem = f"the quota that is left is held for {holder}"

    def _gang_of(self, workload: WorkloadInfo) -> Gang | None:
        return self.state.gang_of(workload) if workload.has_pods else None

    def slots_of(self, victim: WorkloadInfo) -> Ints:
        if victim not in self._slots:
            gang = self._gang_of(victim)
            pods = map(self.state.cluster.pods.get, gang.members if gang else ())
            slots = [pod.slot for pod in pods if pod and pod.row != NO_ROW and pod.pod.gang]
            self._slots[victim] = np.array(slots, np.int64)
        return self._slots[victim]
