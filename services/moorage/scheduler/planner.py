"""Turns the outcome of an attempt into a decision, and takes decisions back."""

from collections.abc import Container, Hashable, Sequence

from msgspec.structs import replace

from moorage.cluster.gangs import NO_GANG
from moorage.cluster.journal import Savepoint
from moorage.framework.outcomes import Failure, Placement
from moorage.objects.gangs import NATIVE_GROUP
from moorage.quota.workload import LAST, Evict
from moorage.scheduler import workloads
from moorage.scheduler.claims import allocators_of, stranded
from moorage.scheduler.demand import demand_of
from moorage.scheduler.gangs import Gang
from moorage.scheduler.place import Placer
from moorage.scheduler.plan import Cause, Decision, Plan, Victim
from moorage.scheduler.reasons import note_failure, untold
from moorage.scheduler.search import NoRoom, place_unit
from moorage.scheduler.state import SchedulerState, Update
from moorage.scheduler.unit import Unit, queue_after
from moorage.store.keys import PodQueue


class Planner:
    def __init__(self, placer: Placer, now: float) -> None:
        self.placer, self.state, self.now = placer, placer.state, now
        self.plan = Plan()
        self.replacements_at = LAST
        """The best rank at which a victim may come back. Nothing behind it is decided meanwhile."""
        self._failures: dict[Hashable, NoRoom] = {}
        """Since the last decision that changed anything, so that a run of replicas fails once."""

    def attempt(self, unit: Unit, preempts: bool) -> list[Placement] | NoRoom:
        """Places a unit in the journal. Use `place_unit` instead once anything else is in there."""
        if self._failures and (known := self._failures.get(_alike(unit, preempts))):
            return known
        outcome = place_unit(self.placer, unit, preempts)
        if isinstance(outcome, NoRoom) and not (
            outcome.failure.had_node or self.placer.is_narrowed
        ):
            self._failures[_alike(unit, preempts)] = outcome
        return outcome

    def keep(
        self, decision: Decision, savepoint: Savepoint | None = None, counted: Container[str] = ()
    ) -> Failure | None:
        """Runs Reserve, and adds the decision to the plan, or rolls back to the savepoint.

        Its pods have been moved already. `counted` has the Workloads whose change quota knows of.
        """
        for at, placement in enumerate(decision.placements):
            if placement.victims:
                decision.preempts = True
            if not (placement.pipeline.reservers or placement.pipeline.waiters):
                continue
            if failure := placement.reserve(self.placer.times_of(placement.pod.key)):
                for reserved in decision.placements[at::-1]:
                    reserved.unreserve()
                assert savepoint is not None
                self.placer.rollback(savepoint)
                return failure
            decision.waits |= bool(placement.waits_for)
        if decision.preempts or decision.evicted:
            self._follow_up_victims(decision)
        for update in decision.updates:
            self.state.assume(update, update.key in counted)
        if self._failures:
            self._failures.clear()
        self.plan.decisions.append(decision)
        return None

    def fail(
        self,
        unit: Unit,
        no_room: NoRoom,
        variants: Sequence[Unit] | None = None,
        below: int | None = None,
    ) -> None:
        """Parks a unit at once, so that it sees every later change, also those of this plan."""
        failure, gang, waiting = no_room.failure, unit.gang, self.state.waiting
        decision = Decision(unit, failure=failure, failed=[unit.pods[0].record])
        decision.backs_off = failure.is_error or bool(
            gang and (failure.had_node or no_room.is_unsure)
        )
        if gang:
            decision.failure = note_failure(unit, gang, failure, self.state)
            decision.failed = list(gang.waiting.values()) if decision.backs_off else untold(gang)
            decision.unschedulable = gang.unschedulable
            if gang.inherits_room:
                gang.inherits_room, self.state.gangs.changed[gang] = False, None
        claims = stranded(unit, self.state.cluster)
        if claims and failure.rejected_by & allocators_of(unit, self.state.profiles):
            decision.deallocated = claims
        if not (failure.is_error or failure.had_node or failure.rejection):
            self.state.note_starving(unit, failure.rejected_by, self.now)
        if not decision.backs_off:
            park(unit, failure, self.state, variants, below)
            decision.wakes_on = tuple(sorted(waiting.wakes_on(unit, failure)))
        self.plan.decisions.append(decision)

    def evict(self, evict: Evict, preemptor: str = "") -> tuple[list[Victim], list[Update]]:
        """Takes a workload's pods off their nodes. Returns them, and the objects to change."""
        state, key = self.state, evict.workload.key
        gang = state.gangs.of_workload.get(key) if evict.workload.has_pods else None
        cause: Cause = "preempted" if preemptor else "deleted"
        pods = map(self.placer.evict, sorted(gang.members if gang else ()))
        victims = [Victim.of(pod, cause, preemptor) for pod in pods if pod]
        return victims, workloads.eviction(state, key, evict.reason, evict.message, self.now)

    def keep_eviction(self, evict: Evict) -> None:
        """For a workload that must go although nothing takes its place."""
        pods, updates = self.evict(evict)
        notes = [(evict.workload.key, f"evicted: {evict.message}")]
        self.keep(Decision(evicted=pods, updates=updates, notes=notes))

    def recheck(self, decision: Decision) -> bool:
        """Assumes a decision again, after the state has caught up, if it still holds."""
        savepoint = self.state.journal.savepoint()
        if not self._holds(decision):
            self.placer.rollback(savepoint)
            return False
        self._keep_victims_on_nodes(decision)
        return True

    def _holds(self, decision: Decision) -> bool:
        state, gang = self.state, decision.unit and decision.unit.gang
        if decision.unit and decision.unit.queue is PodQueue.RESERVED:
            return True
        if gang and decision.placements and demand_of(gang, state) != gang.demand:
            return False
        if any(
            state.cluster.find(claim.kind, claim.key) != claim for claim in decision.deallocated
        ):
            return False
        for victim in decision.victims():
            if (pod := state.cluster.pods.get(victim.key)) and pod.pod.uid == victim.uid:
                self.placer.evict(victim.key)
        for placement in decision.placements:
            if placement.pod.key in state.cluster.pods or not self.placer.renew(placement):
                return False
            state.journal.put_pod(placement.pod, placement.node, placement.order)
            for old, new in placement.objects:
                if state.cluster.find(old.kind, old.key) != old:
                    return False
                state.journal.put_object(new)
                self.placer.forget_cycle_states()
        for update in decision.updates:
            if state.cluster.find(update.kind, update.key) != update.old:
                return False
            state.assume(update)
        return not decision.admitted or state.quota.is_within_limits(decision.admitted)

    def _follow_up_victims(self, decision: Decision) -> None:
        """A gang that has lost all of its pods returns its quota in the same decision."""
        state, gangs = self.state, dict[Gang, None]()
        for victim in decision.victims():
            if gang := state.gangs.of_pod.get(victim.key):
                gangs[gang] = state.gangs.changed[gang] = None
        evicted = (pod for placement in decision.placements for pod in placement.victims)
        priorities = [
            pod.pod.shape.priority for pod in evicted if pod.pod.shape.owner or pod.pod.gang
        ]
        # The workloads that an admission evicts need quota again, and so wait for the next round.
        has_any_rank = decision.evicted and not decision.admitted
        if has_any_rank or priorities:
            best = -(2**62) if has_any_rank else -max(priorities)
            self.replacements_at = min(self.replacements_at, (best, -(2**63), ""))
        changed = {update.key for update in decision.updates if update.kind == "Workload"}
        for gang in gangs:
            obj = workloads.workload_of(gang, state) if state.admits else None
            is_admitted = obj and obj.admission and obj.key not in changed and gang.demand.queue
            if obj and is_admitted and not any(key in state.cluster.pods for key in gang.members):
                message = "Its pods were preempted for a pod"
                ended = workloads.eviction(state, obj.key, "Preempted", message, self.now)
                decision.updates = [*decision.updates, *ended]
                decision.notes = [*decision.notes, (obj.key, f"evicted: {message}")]
        self._keep_victims_on_nodes(decision)

    def _keep_victims_on_nodes(self, decision: Decision) -> None:
        """A real cluster's victims take time to go, so later placements must fit beside them.

        Other victims are gone with the decision, and so are their claims' allocations.
        """
        state = self.state
        for claim in self.placer.take_deallocated():
            if state.is_copy:
                state.journal.put_object(claim)
                self.placer.forget_cycle_states()
            elif claim not in decision.deallocated:
                decision.deallocated = [*decision.deallocated, claim]
        for victim in decision.victims() if state.is_copy else ():
            if pod := state.journal.last_removed(victim.key):
                # A victim leaves its gang once a bridge has been asked to evict it.
                state.journal.put_pod(replace(pod.pod, gang=NO_GANG), pod.node, pod.order)
                self.placer.touch(pod.node)


def park(
    unit: Unit,
    failure: Failure,
    state: SchedulerState,
    variants: Sequence[Unit] | None = None,
    below: int | None = None,
) -> Unit:
    """Returns the unit as it waits. One that had a node serves its backoff even if it is woken."""
    parked = replace(unit, queue=queue_after(failure, unit), history=None, woken_by="")
    parked.owes_backoff = failure.had_node
    state.waiting.park(parked, failure, variants, below)
    return parked


def drop(decision: Decision, state: SchedulerState, is_overtaken: bool) -> None:
    """Gives up a decision that was not written, once the journal has been rolled back.

    If a client has changed its pods, the log says what becomes of them.
    """
    unit = decision.unit
    if unit and unit.queue is PodQueue.RESERVED:
        return
    for placement in reversed(decision.placements):
        placement.unreserve()
    if decision.admitted:
        state.quota.allow_preemption(decision.admitted)
    if unit is None:
        return
    if unit.gang:
        if state.gangs.by_name.get((unit.gang.kind, unit.gang.key)) is unit.gang:
            state.gangs.changed[unit.gang] = None
    elif unit.queue is PodQueue.INFLIGHT or is_overtaken:
        state.waiting.forget(unit.name)
    else:
        state.waiting.wake(unit)


def _alike(unit: Unit, preempts: bool) -> Hashable:
    """Equal for units that fail alike."""
    gang = unit.gang
    is_bound_as_a_whole = gang and gang.kind == NATIVE_GROUP
    spared = gang and (
        gang
        if gang.running or unit.min_resources or is_bound_as_a_whole
        else bool(gang.demand.queue)
    )
    return tuple(pod.shape for pod in unit.pods), unit.minimum, preempts, spared
