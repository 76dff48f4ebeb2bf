"""Moves pods that failed into the queues where they wait, and out again."""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from moorage.cluster.changes import Change
from moorage.coordinator.metrics import Metrics
from moorage.coordinator.view import View
from moorage.framework.outcomes import Failure, Rejection
from moorage.framework.parked import ParkedPods
from moorage.store import keys, queues, records
from moorage.store.keys import Queue
from moorage.store.reading import PAGE
from moorage.store.records import ERROR, GATED, UNSCHEDULABLE, History, PodChange, PodRecord
from moorage.store.transaction import Transaction

TIMED_OUT = "UnschedulableTimeout"
RECONFIGURED = "ConfigurationChange"

_FIRST_RATION, _LARGEST_RATION = 16, 512
_RATION_PATIENCE = 0.25
"""Seconds for which woken pods that stand behind others, or back off, hold up the next ration."""


class Parked(NamedTuple):
    ticket: str
    queue: Queue
    history: History
    since: float
    """By this process's monotonic clock."""
    backs_off_in: Queue


class Parking:
    """Pods are woken a ration at a time. If the first use up the room, the rest are left parked."""

    def __init__(self, view: View, lease: str, metrics: Metrics) -> None:
        self._view = view
        self._lease = lease
        self._metrics = metrics
        self.index = ParkedPods(view.profiles)
        self._parked: dict[str, Parked] = {}
        """In the order in which they were parked."""
        self._due: dict[str, str] = {}
        """Pods to wake whatever their chances, each with the cause."""
        self._woken: dict[str, Queue] = {}
        """Pods of the present ration that have not been tried yet."""
        self._ration = _FIRST_RATION
        self._stalled_since: float | None = None
        """When a cycle first passed over all of them."""
        self.pods_woken = 0
        self.mark = 0
        """Rises whenever changes are shown; see `missed`."""
        self._last_seen: dict[str, int] = {}
        self._clock_offset = time.time() - time.monotonic()

    def __contains__(self, key: str) -> bool:
        return key in self._parked

    @property
    def has_work(self) -> bool:
        has_changes = bool(self._view.cluster.changes) or self.index.has_unseen_changes
        return bool(self._due) or (has_changes and bool(self._parked) and not self._woken)

    @property
    def batch_limit(self) -> int | None:
        """While more pods may follow a ration, pods behind them in line must not get their room."""
        if self._woken and self._stalled_since is None and self.index.has_unseen_changes:
            return sum(queue is Queue.ACTIVE for queue in self._woken.values()) or None
        return None

    def set_clock(self, now: float) -> None:
        """Backoff runs by Redis's clock."""
        self._clock_offset = now - time.monotonic()

    async def recover(self) -> None:
        """Wakes whatever an earlier leader parked, since what it had seen is not known."""
        store = self._view.store
        for queue in (Queue.UNSCHEDULABLE, Queue.HELD):
            while tickets := await queues.first_tickets(store, queue, PAGE):
                transaction = Transaction(self._lease)
                for ticket in tickets:
                    transaction.take_from(queue, ticket)
                    transaction.activate(ticket)
                if not (await transaction.write(store)).conflicts:
                    self._metrics.count_moves({(Queue.ACTIVE, "LeaderChange"): len(tickets)})

    def fail(
        self,
        transaction: Transaction,
        record: PodRecord,
        history: History | None,
        rejection: Rejection,
        now: float,
        trace_id: str,
    ) -> Parked:
        """Adds a failed attempt to a transaction. Pass the result to `park` once it is written."""
        failure, config = rejection.failure, self._view.profiles.config
        queue, reason = _destination(failure)
        history = records.history_of(record, history)
        if history.moves and history.moves[-1].to == Queue.BACKOFF:
            cause = "BackoffComplete" if history.backoff_end <= now else "PopFromBackoffQ"
            history = history.moved(now, Queue.ACTIVE, cause)
        attempts, errors = history.attempts + 1, history.errors + 1 if failure.is_error else 0
        events = () if failure.is_error else self.index.wakes_on(rejection.pod.shape, failure)
        history = History(
            attempts,
            errors,
            reason,
            failure.message,
            tuple(sorted(failure.rejected_by)),
            tuple(sorted(events)),
            now + config.backoff_after(errors or attempts),
            history.moved(now, queue.shown_as, "ScheduleAttemptFailure").moves,
            trace_id,
        )
        transaction.enqueue(queue, record.ticket, history.backoff_end if failure.is_error else now)
        transaction.set(keys.HISTORIES, record.key, records.encode(history))
        transaction.changes.append(PodChange("failed", record, None, reason, failure.message))
        backs_off_in = Queue.ERRORED if failure.had_node else Queue.BACKOFF
        return Parked(record.ticket, queue, history, time.monotonic(), backs_off_in)

    def park(self, failed: Sequence[tuple[Rejection, Parked]]) -> None:
        """Each pod is shown just the changes that came after its attempt."""
        changes, shown = self._take_changes(), 0
        for rejection, parked in failed:
            if rejection.changes_seen > shown:
                self.index.show(changes[shown : rejection.changes_seen])
                shown = rejection.changes_seen
            if parked.queue is not Queue.ERRORED:
                self._parked[rejection.pod.key] = parked
                self.index.park(rejection.pod.key, rejection.pod.shape, rejection.failure)
        self.index.show(changes[shown:])
        moves = Counter((parked.queue.shown_as, "ScheduleAttemptFailure") for _, parked in failed)
        self._metrics.count_moves(moves)

    def missed(self, mark: int, parked: Parked) -> str | None:
        """A change that the pod waits for and that was shown after the mark, if there is one."""
        awaited = (RECONFIGURED, *parked.history.wakes_on)
        return next((cause for cause in awaited if self._last_seen.get(cause, 0) > mark), None)

    def shown_since(self, mark: int) -> list[str]:
        """The kinds of change."""
        return [cause for cause, seen in self._last_seen.items() if seen > mark]

    def wake_soon(self, key: str, cause: str) -> None:
        if key in self._parked:
            self._due[key] = cause

    def note_attempts(self, attempts: Sequence[tuple[str, bool]]) -> None:
        """Takes each pod's key, and whether it got a node."""
        ours = [placed for key, placed in attempts if self._woken.pop(key, None)]
        if ours:
            self._ration = min(2 * self._ration, _LARGEST_RATION) if all(ours) else _FIRST_RATION
            self._stalled_since = None
        elif self._stalled_since is None:
            self._stalled_since = time.monotonic()
        elif time.monotonic() - self._stalled_since > _RATION_PATIENCE:
            self._woken, self._ration = {}, _FIRST_RATION

    @property
    def awaits_attempts(self) -> bool:
        return bool(self._woken)

    def forget(self, key: str) -> None:
        """For a pod that a client changed or deleted, which took it out of its queue."""
        self._woken.pop(key, None)
        if self._parked.pop(key, None):
            self._due.pop(key, None)
            self.index.forget(key)

    def reconfigure(self) -> None:
        self.index = ParkedPods(self._view.profiles)
        in_line = sorted(self._parked, key=lambda key: _rank(self._parked[key].ticket))
        self._due = dict.fromkeys(in_line, RECONFIGURED)
        self.mark = self._last_seen[RECONFIGURED] = self.mark + 1

    def flush(self) -> None:
        """The safety net: pods that have been parked for too long are tried whatever happened."""
        oldest = time.monotonic() - self._view.profiles.config.max_unschedulable
        for key in takewhile(lambda key: self._parked[key].since <= oldest, self._parked):
            self._due.setdefault(key, TIMED_OUT)

    async def wake(self, nanoseconds: int | None) -> bool:
        """Spends about that long on finding pods. Says whether any was woken."""
        self.index.show(self._take_changes())
        woken: list[tuple[str, str]] = list(islice(self._due.items(), PAGE))
        if not (woken or self._woken) and self.index.has_unseen_changes:
            woken += self.index.wake(self._ration, nanoseconds)
            self._metrics.count_waking(self.index)
            moved = await self._move(woken, with_backoff=True)
            self._woken = {key: queue for key, queue in moved.items() if queue is not Queue.ERRORED}
            self._stalled_since = None
        else:
            await self._move(woken, with_backoff=True)
        return bool(woken)

    async def wake_all(self) -> bool:
        """Wakes every pod that has a chance, straight into the active queue."""
        self.index.show(self._take_changes())
        woken: list[tuple[str, str]] = [*self.index.wake(None, None), *self._due.items()]
        self._metrics.count_waking(self.index)
        for start in range(0, len(woken), PAGE):
            await self._move(woken[start : start + PAGE], with_backoff=False)
        return bool(woken)

    async def _move(self, woken: list[tuple[str, str]], with_backoff: bool) -> dict[str, Queue]:
        now = time.monotonic() + self._clock_offset
        pods = [
            (key, cause, self._parked[key])
            for key, cause in dict(woken).items()
            if key in self._parked
        ]
        for key, _, _ in pods:
            self.forget(key)
        while pods:
            transaction, moved = Transaction(self._lease), {}
            for transaction.tag, (key, cause, parked) in enumerate(pods):
                transaction.take_from(parked.queue, parked.ticket)
                if with_backoff and parked.history.backoff_end > now:
                    moved[key] = parked.backs_off_in
                    transaction.enqueue(moved[key], parked.ticket, parked.history.backoff_end)
                else:
                    moved[key] = Queue.ACTIVE
                    transaction.activate(parked.ticket)
                history = replace(parked.history, wakes_on=()).moved(
                    now, moved[key].shown_as, cause
                )
                transaction.set(keys.HISTORIES, key, records.encode(history))
            conflicts = set((await transaction.write(self._view.store)).conflicts)
            if not conflicts:
                self._metrics.count_moves(
                    Counter((moved[key].shown_as, cause) for key, cause, _ in pods)
                )
                self._view.has_new_pods = True
                self.pods_woken += len(pods)
                return moved
            pods = [pod for tag, pod in enumerate(pods) if tag not in conflicts]
        return {}

    def _take_changes(self) -> list[Change]:
        cluster = self._view.cluster
        changes, cluster.changes = cluster.changes or [], []
        if changes:
            self.mark += 1
            self._last_seen |= dict.fromkeys({change.event for change in changes}, self.mark)
        return changes


def _rank(ticket: str) -> tuple[int, str]:
    order, priority, _ = records.read_ticket(ticket)
    return -priority, order


def _destination(failure: Failure) -> tuple[Queue, str]:
    if failure.is_error:
        return Queue.ERRORED, ERROR
    if failure.veto and failure.veto.gated:
        return Queue.HELD, GATED
    return Queue.UNSCHEDULABLE, UNSCHEDULABLE
