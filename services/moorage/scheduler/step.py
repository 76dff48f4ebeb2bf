"""One step of scheduling: units take their turns in one order, until the step's work is done."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice, repeat
from typing import NamedTuple

from moorage.framework.batch import announced
from moorage.framework.listing import MergedShortlists
from moorage.framework.outcomes import Failure
from moorage.framework.shortlist import Shortlist
from moorage.objects.held_room import HeldRoom
from moorage.objects.shape import PodInfo
from moorage.quota.workload import FIRST, LAST, Rank, WorkloadInfo
from moorage.scheduler.backfill import Backfill, BackfillPass
from moorage.scheduler.gangs import Gang
from moorage.scheduler.offers import NO_OFFERS, Offered, fits_quota
from moorage.scheduler.passes import with_passes
from moorage.scheduler.place import Placer
from moorage.scheduler.plan import Decision, Plan
from moorage.scheduler.planner import Planner
from moorage.scheduler.reasons import awaits_review, is_review_due, review, telling
from moorage.scheduler.reconcile import reconcile
from moorage.scheduler.room import NodeRoom
from moorage.scheduler.search import NoRoom
from moorage.scheduler.state import SchedulerState, culprit
from moorage.scheduler.timekeeping import is_time_due, keep_time
from moorage.scheduler.topology.restart import restart
from moorage.scheduler.unit import Unit, lone_pod, rank_of
from moorage.store.keys import PodQueue
from moorage.store.records import History, PodRecord

WORK = 10_000_000
"""Of one step, in looks at a node. The last unit or round may pass it, as none is cut short."""
_GANGS_A_STEP = 2_000
_UNLISTED_A_STEP = 16
_ROUND_WORK, _CANDIDATE_WORK = 50, 10


class Batch(NamedTuple):
    """What a step is given besides the state."""

    taken: Sequence[PodRecord]
    """The head of the active queue."""
    histories: Sequence[History | None]
    listed: Sequence[PodInfo]
    """The taken and the offered pods, in the order of the workers' turns."""
    shortlists: Sequence[Shortlist]
    """Without any, every pod is judged over all nodes."""
    now: float
    beyond: Rank = LAST
    """The rank of the first pod that was not taken. Nothing behind it may have a turn."""
    offered: Mapping[str, Offered] = NO_OFFERS.units
    waits_for_lists: bool = False
    """Whether to end at a unit that was not offered, instead of judging it over all nodes."""
    cluster_size: int = 0
    """The count from which the workers derived their samples."""


def step(state: SchedulerState, batch: Batch, work: int = WORK) -> Plan:
    """Leaves the plan's changes in the state's journal, to be committed or rolled back."""
    shapes = [pod.shape for pod in batch.listed]
    listing = (
        MergedShortlists(shapes, batch.shortlists, state.cluster) if batch.shortlists else None
    )
    placer = Placer(state, listing, batch.cluster_size)
    planner = Planner(placer, batch.now)
    with announced(state.cluster, shapes):
        _Step(planner, batch, work).run()
    state.in_hand, plan = None, planner.plan
    plan.timed, plan.listed = list(placer.times), len(listing or ())
    plan.over_all_nodes, plan.preemption_attempts = (
        placer.over_all_nodes,
        placer.preemption_attempts,
    )
    return plan


class _Step:
    """Four lines meet here: taken pods, woken units, the heads of queues, and the jobs behind."""

    def __init__(self, planner: Planner, batch: Batch, work: int) -> None:
        self._planner, self._state, self._placer = planner, planner.state, planner.placer
        self._batch, self._work = batch, work
        self._with_passes = partial(with_passes, state=planner.state, now=planner.now)
        self._holds = planner.state.cluster.objects(HeldRoom)
        self._room = NodeRoom(planner, batch.offered)
        self._backfill = Backfill(planner, batch.offered)
        self._reconciled: list[Gang] = []
        self._earlier_device_work = planner.state.cluster.devices.work

    def run(self) -> None:
        planner, batch = self._planner, self._batch
        limit = min(batch.beyond, self._reconcile())
        taken = list(map(lone_pod, batch.taken, repeat(PodQueue.INFLIGHT), batch.histories))
        taken.reverse()
        goes_on = True
        while goes_on and self._has_work_left():
            woken, head = self._rivals()
            own = taken[-1].rank if taken else LAST
            woken_rank, head_rank = woken.rank if woken else LAST, head.turn if head else LAST
            behind = self._backfill.first() if self._state.has_backfill() else None
            behind_rank = behind.turn if behind else LAST
            best = min(own, woken_rank, head_rank, behind_rank)
            if best >= limit or best >= planner.replacements_at:
                break
            if best is own:
                rival = min(woken_rank, head_rank, behind_rank, limit, planner.replacements_at)
                self._attempt_taken(taken, rival)
            elif woken and best is woken_rank:
                goes_on = self._wake(woken)
            elif head and best is head_rank:
                goes_on = self._play_round(head, min(own, limit))
            else:
                rival = min(own, woken_rank, head_rank, limit)
                goes_on = bool(behind and self._backfills(behind, rival))
        self._state.profiles.stopwatch.stop()
        planner.plan.untried = len(taken)
        self._tell()

    def _reconcile(self) -> Rank:
        """Follows the gangs that have changed. Returns the best rank of those that must wait."""
        state, planner = self._state, self._planner
        self._reconciled = list(islice(state.gangs.changed, _GANGS_A_STEP))
        for gang in self._reconciled:
            if gang in state.gangs.changed:
                reconcile(gang, planner)
        unwanted = state.quota.unwanted() if state.admits and not state.gangs.changed else ()
        for evict in unwanted[:_GANGS_A_STEP]:
            state.in_hand = evict.workload.key
            planner.keep_eviction(evict)
        if unwanted or (not state.gangs.changed and is_time_due(state) and keep_time(planner)):
            return FIRST
        firsts = (next(iter(gang.waiting.values())) for gang in state.gangs.changed if gang.waiting)
        return min((rank_of(pod.ticket) for pod in firsts), default=LAST)

    def _has_work_left(self) -> bool:
        return self._work_done() < self._work and self._placer.unlisted < _UNLISTED_A_STEP

    def _work_done(self) -> int:
        return self._placer.work + self._state.cluster.devices.work - self._earlier_device_work

    def _rivals(self) -> tuple[Unit | None, WorkloadInfo | None]:
        state = self._state
        state.profiles.stopwatch.stop()
        return state.waiting.first(), state.quota.head() if state.admits else None

    def _attempt_taken(self, taken: list[Unit], rival: Rank) -> None:
        """Tries the next pod, and those behind it for as long as nothing else can come first."""
        while not self._attempt(taken.pop()):
            if not (taken and taken[-1].rank < rival and self._has_work_left()):
                return

    def _attempt(self, unit: Unit) -> bool:
        """Returns whether it has changed more than its own nodes, which may wake other units."""
        state, planner = self._state, self._planner
        state.in_hand, savepoint = unit, state.journal.savepoint()
        if state.quarantined and (message := state.quarantined.get(culprit(unit))):
            planner.fail(unit, NoRoom(Failure(message, is_error=True)))
            return False
        if self._holds:
            unit = self._with_passes(unit)
        outcome = planner.attempt(unit, preempts=True)
        if isinstance(outcome, NoRoom):
            if unit.topology and restart(unit, outcome, planner):
                return True
            planner.fail(unit, outcome)
            return False
        if failure := planner.keep(Decision(unit, outcome), savepoint):
            planner.fail(unit, NoRoom(failure))
            return False
        return bool(outcome[0].victims or outcome[0].objects)

    def _wake(self, unit: Unit) -> bool:
        """Returns False to end the step."""
        state = self._state
        state.in_hand = unit
        if unit.gang in state.gangs.changed:
            return False
        if not state.waiting.has_chance(unit, self._with_passes):
            return True
        if unit.gang and unit.needs_admission:
            reconcile(unit.gang, self._planner)
        elif unit.owes_backoff:
            state.waiting.forget(unit.name)
            self._planner.plan.decisions.append(Decision(unit, backs_off=True, is_attempt=False))
        elif self._must_wait_for_lists(unit.name):
            return False
        else:
            state.waiting.forget(unit.name)
            self._attempt(unit)
        return True

    def _play_round(self, head: WorkloadInfo, limit: Rank) -> bool:
        """Returns False to end the step, as after evictions, until the victims' pods are back."""
        state, quota = self._state, self._state.quota
        if state.gangs.changed or self._planner.replacements_at != LAST:
            return False
        gang = state.gang_of(head) if head.has_pods else None
        state.in_hand, queue = gang or head.key, quota.snapshot.queue_of(head)
        is_unlisted = (
            gang and self._batch.waits_for_lists and gang.subject not in self._batch.offered
        )
        if gang and is_unlisted and queue and fits_quota(state, head, queue) and gang.is_complete:
            self._planner.plan.lacked_lists = True
            return False
        before, rival = quota.rounds.examined, partial(self._rival_of_queues, limit)
        quota.decide(self._room, int(self._batch.now * 1e6), rival, self._may_follow)
        self._placer.work += _ROUND_WORK + _CANDIDATE_WORK * (quota.rounds.examined - before)
        return not state.gangs.changed

    def _rival_of_queues(self, limit: Rank) -> Rank:
        """The rank from which heads must wait. Once the step's work is done, all of them must."""
        self._state.profiles.stopwatch.stop()
        if self._work_done() >= self._work:
            return FIRST
        woken = self._state.waiting.first()
        return min(limit, woken.rank if woken else LAST, self._planner.replacements_at)

    def _backfills(self, behind: BackfillPass, rival: Rank) -> bool:
        """Returns False to end the step."""
        if self._state.gangs.changed or self._planner.replacements_at != LAST:
            return False
        # Nothing is offered for a step that begins by reconciling.
        if self._reconciled and behind.next_name and self._must_wait_for_lists(behind.next_name):
            return False
        return behind.start_next(rival)

    def _may_follow(self, workload: WorkloadInfo) -> bool:
        """Whether a workload is next, unless something that was ready before ranks higher."""
        state = self._state
        state.profiles.stopwatch.stop()
        if state.gangs.changed or self._planner.replacements_at != LAST:
            return False
        if workload.has_pods and state.gang_of(workload).subject not in self._batch.offered:
            return False
        woken = state.waiting.first()
        return self._has_work_left() and not (woken and woken.rank < workload.turn)

    def _must_wait_for_lists(self, name: str) -> bool:
        plan, batch = self._planner.plan, self._batch
        plan.lacked_lists = batch.waits_for_lists and name not in batch.offered
        return plan.lacked_lists

    def _tell(self) -> None:
        """Gives the pods of gangs that were not tried the latest word on why they wait."""
        decisions = self._planner.plan.decisions
        tried = {decision.unit.gang for decision in decisions if decision.unit}
        untried = (g for g in self._reconciled if g.waiting and not awaits_review(g, self._state))
        gangs = dict.fromkeys(gang for gang in untried if gang not in tried)
        # A review waits for a step without gangs, so that what it reads has been written.
        if tried <= {None} and is_review_due(self._state):
            gangs |= dict.fromkeys(review(self._state, _GANGS_A_STEP))
        decisions += filter(None, [telling(gang, self._state) for gang in gangs])
