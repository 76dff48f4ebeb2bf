"""Starts jobs behind the head of a queue, where that does not delay the head.

The head is promised the earliest moment at which it would fit. The promise follows from what
runs, so it is not stored, and a new leader arrives at the same.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice

import numpy as np

from moorage.cluster.arrays import Mask
from moorage.objects.held_room import HeldRoom
from moorage.objects.run_times import IN_ORDER, NEVER, PREDICTED
from moorage.quota.flavors import Assignment, Mode
from moorage.quota.tree import QueueNode
from moorage.quota.workload import Admit, Rank, WorkloadInfo
from moorage.scheduler.alarms import Cause
from moorage.scheduler.endings import Endings, Moment, assignment_at
from moorage.scheduler.guesses import guess
from moorage.scheduler.offers import Offered
from moorage.scheduler.planner import Planner
from moorage.scheduler.room import NodeRoom
from moorage.scheduler.state import SchedulerState

_MOST_TRIALS = 100
"""Of unlike workloads that have quota and then fail on the nodes, after one change."""


class Backfill:
    """Goes through the queues that have had a change, for the length of one step."""

    def __init__(self, planner: Planner, offered: Mapping[str, Offered]) -> None:
        self._planner, self._state, self._offered = planner, planner.state, offered
        self._passes: dict[QueueNode, BackfillPass] = {}

    def first(self) -> "BackfillPass | None":
        """The queue whose next job has the first turn. Heads in its cohort go before it."""
        snapshot, found = self._state.quota.snapshot, []
        for queue in [q for q in snapshot.to_backfill if q.root not in snapshot.awake]:
            known = self._passes.get(queue)
            if known is None or not known.is_current:
                known = self._passes[queue] = BackfillPass(self._planner, queue, self._offered)
            if known.candidates:
                found.append(known)
            else:
                del snapshot.to_backfill[queue], self._passes[queue]
        return min(found, key=lambda each: each.turn, default=None)


def _candidates(queue: QueueNode, state: SchedulerState) -> list[WorkloadInfo]:
    """The workloads behind the head that have quota now, in the order of the queue's policy.

    One that could only preempt stands in for them, so that a head that could never fit is found.
    """
    found, line = list(state.quota.rounds.behind_the_head(queue)), queue.line
    policy = queue.spec.preemption
    if not found and (policy.preempts_own or policy.reclaims) and line.promised is not line.first:
        why_held = state.quota.snapshot.why_held
        found += islice((w for w in line.behind_first() if not (w.grows or why_held(w, queue))), 1)
    if queue.backfill not in (NEVER, IN_ORDER):
        found.sort(key=lambda workload: _duration(workload, queue, state) or math.inf)
    return found


class BackfillPass:
    """One look at the jobs behind a head. If the step ends first, the next one goes on with it."""

    def __init__(self, planner: Planner, queue: QueueNode, offered: Mapping[str, Offered]) -> None:
        self._planner, self._state, self._queue = planner, planner.state, queue
        if queue.line.untried is None:
            queue.line.untried = deque(_candidates(queue, planner.state))
        self.candidates, self._head = queue.line.untried, queue.line.first
        self._room, self._heads_room = NodeRoom(planner, offered), NodeRoom(planner)
        self._moment: Moment | None = None
        self._decisions = -1
        """How many the plan had when `_moment` was right."""
        self._failed: set[tuple[int, bool]] = set()
        self._trials = 0

    @property
    def is_current(self) -> bool:
        return self._queue.line.untried is self.candidates

    @property
    def turn(self) -> Rank:
        """No job has its turn before the head would."""
        assert self._head is not None
        return max(self.candidates[0].turn, self._head.turn)

    @property
    def next_name(self) -> str:
        """Of the next job's unit, if it has pods."""
        workload = self.candidates[0]
        return self._state.gang_of(workload).subject if workload.has_pods else ""

    def start_next(self, rival: Rank) -> bool:
        """Tries jobs until one starts or `rival` is next. Returns False to end the step."""
        state, queue, head = self._state, self._queue, self._head
        assert head is not None
        state.quota.snapshot.time = max(state.quota.snapshot.time, int(self._planner.now * 1e6))
        gang = state.in_hand = state.gang_of(head) if head.has_pods else None
        # A head whose pods are being made again has no promise yet, and must not lose its place.
        moment = self._promise(head) if gang is None or gang.is_complete else None
        queue.line.promised = head if moment else None
        if moment is None and self._decisions >= 0 and not self._heads_room.is_unsure:
            state.quota.snapshot.pass_over(queue)
        if moment is None or queue.backfill == NEVER:
            self.candidates.clear()
            return True
        while self.candidates and self.turn <= rival:
            if self._trials >= _MOST_TRIALS:
                self.candidates.clear()
            elif self._start(self.candidates.popleft(), head, moment):
                return self._after_start(gang.subject if gang else "")
        return True

    def _promise(self, head: WorkloadInfo) -> Moment | None:
        planner, queue = self._planner, self._queue
        if self._decisions != len(planner.plan.decisions):
            self._decisions, self._heads_room = len(planner.plan.decisions), NodeRoom(planner)
            endings = Endings(planner, guesses=queue.backfill == PREDICTED)
            self._moment = moment = endings.for_workload(head, queue, self._heads_room)
            if moment and moment.is_known and moment.time > planner.now:
                self._state.alarms.set((Cause.PROMISE, queue.name), moment.time)
        return self._moment

    def _start(self, workload: WorkloadInfo, head: WorkloadInfo, moment: Moment) -> bool:
        state, queue, rounds = self._state, self._queue, self._state.quota.rounds
        duration = _duration(workload, queue, state)
        outlasts = duration is None or int(self._planner.now) + duration > moment.time
        if (alike := (id(workload.pod_sets), outlasts)) in self._failed:
            return False
        self._failed.add(alike)
        for assignment in rounds.without_victims(workload, queue):
            if outlasts and not self._leaves_quota(assignment, head, moment):
                continue
            self._trials += 1
            state.quota.snapshot.backfilled_without_room[queue] = None
            # The promise is a stronger check than the room that is held for the same head.
            is_sure = moment.is_known and queue.backfill != PREDICTED and head.has_pods
            self._room.may_use = [state.gang_of(head).subject] if is_sure else []
            if not self._room.fits(workload, assignment.flavors, (), False):
                continue
            self._room.condition = partial(self._leaves_room, head, moment) if outlasts else None
            for rows in self._rows_to_try(outlasts, head, moment):
                with self._planner.placer.only_on(rows):
                    has_started = rounds.admit_out_of_turn(workload, queue, assignment, self._room)
                if has_started:
                    self._failed.discard(alike)
                    if not outlasts:
                        self._note_ending(workload, moment)
                    return True
        return False

    def _leaves_quota(self, assignment: Assignment, head: WorkloadInfo, moment: Moment) -> bool:
        queue = self._queue
        queue.use(assignment.usage)
        with moment.quota_returned():
            mode = self._state.quota.rounds.assigner(head, queue, None).by_quota().mode
        queue.use(assignment.usage, -1)
        return mode is Mode.FIT

    def _leaves_room(self, head: WorkloadInfo, moment: Moment, admit: Admit) -> bool:
        self._queue.use(admit.admission.usage)
        fits = assignment_at(moment, head, self._queue, self._heads_room) is not None
        self._queue.use(admit.admission.usage, -1)
        return fits

    def _rows_to_try(
        self, outlasts: bool, head: WorkloadInfo, moment: Moment
    ) -> Iterator[Mask | None]:
        """First all nodes, and then only those that the head will not need."""
        yield None
        room = self._heads_room
        if outlasts and (assignment := assignment_at(moment, head, self._queue, room)):
            nodes = self._state.cluster.nodes
            others = nodes.present.copy()
            others[[nodes.rows[each.node] for each in room.place(head, assignment.flavors)]] = False
            yield others

    def _note_ending(self, workload: WorkloadInfo, moment: Moment) -> None:
        """A job that ends in time is one more that is gone by the promised moment."""
        usage = moment.usage | {self._queue: moment.usage[self._queue] + workload.held.usage}
        slots = np.concatenate([moment.slots, self._room.slots_of(workload)])
        self._moment = moment._replace(slots=slots, usage=usage)

    def _after_start(self, head: str) -> bool:
        """If the job took nodes that are held for the head, the hold must move first."""
        state, decisions = self._state, self._planner.plan.decisions
        self._decisions, self._queue.line.untried = len(decisions), self.candidates
        taken = {each.node for each in decisions[-1].placements}
        for hold in state.cluster.objects(HeldRoom).values():
            if hold.spec.unit == head and any(node.name in taken for node in hold.spec.nodes):
                state.alarms.rung[Cause.HOLDS, ""] = None
                return False
        return not state.gangs.changed


def _duration(workload: WorkloadInfo, queue: QueueNode, state: SchedulerState) -> int | None:
    limit = state.limit_of(workload)
    return guess(workload, limit, state) if limit and queue.backfill == PREDICTED else limit
