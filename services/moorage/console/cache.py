"""The console's copy of the store: a coordinator's, with the pods that wait and why."""

from typing import NamedTuple

from msgspec.structs import replace

from moorage.coordinator.cache import CoordinatorCache
from moorage.objects.kueue import Workload
from moorage.objects.meta import Object
from moorage.objects.scalars import seconds_of
from moorage.scheduler.reconcile import observe_gangs
from moorage.store import keys, records
from moorage.store.connection import Connection
from moorage.store.reading import PAGE, read, read_fields
from moorage.store.records import UNSCHEDULABLE, PodChange, StoredObject

_EVICTIONS = 200


class Eviction(NamedTuple):
    at: float
    workload: str
    cluster_queue: str
    reason: str
    message: str


class ConsoleCache(CoordinatorCache):
    def __init__(self, store: Connection, seed: int) -> None:
        super().__init__(store, seed)
        self.unplaced: dict[str, PodChange] = {}
        """The latest change to each pod that waits for a node."""
        self.rejected_by: dict[str, tuple[str, ...]] = {}
        """For those that found no node, the plugins that refused them."""
        self._unread: set[str] = set()
        """The waiting pods whose history says more than the log or the snapshot has."""
        self.evictions: dict[tuple[str, str], Eviction] = {}
        """By Workload and time. A Workload forgets its eviction when it is admitted again."""
        self.now = 0.0
        """By the store's clock, when the log was last read."""

    @property
    def version(self) -> tuple[int, int]:
        """Changes whenever what it knows does."""
        return self.position.revision, len(self._unread)

    async def load(self) -> None:
        await super().load()
        self._unread.update(self.unplaced)
        await self._read_histories()

    async def refresh(self) -> None:
        """Reads the log to its end. Raises StoreError."""
        await self.catch_up()
        await self._read_histories()
        await self.forget_buried()
        self.now = (await read(self.store, [])).now
        self.cluster.sweep()

    def observe(self) -> None:
        """Call it before asking about gangs or quota, which a follower works out only then."""
        observe_gangs(self.state, self.now)

    def apply_pod(self, change: PodChange) -> None:
        super().apply_pod(change)
        key = change.record.key
        if change.binding or change.is_gone or change.record.finished:
            self.unplaced.pop(key, None)
            self.rejected_by.pop(key, None)
            self._unread.discard(key)
        else:
            self.unplaced[key] = change
            if change.reason == UNSCHEDULABLE:
                self._unread.add(key)
        if change.record.gang and (gang := self.state.gangs.of_pod.get(key)):
            self.state.gangs.changed[gang] = None

    def put_object(self, obj: Object, stored: StoredObject) -> None:
        if isinstance(obj, Workload):
            self._note_eviction(obj)
        super().put_object(obj, stored)

    async def _read_histories(self) -> None:
        unread = list(self._unread)
        for start in range(0, len(unread), PAGE):
            page = unread[start : start + PAGE]
            (histories,) = await read_fields(self.store, {keys.HISTORIES: page})
            for key, stored in zip(page, histories, strict=True):
                if stored:
                    history, change = records.decode_history(stored), self.unplaced[key]
                    self.rejected_by[key] = history.rejected_by
                    if not change.reason:
                        reason, message = history.reason, history.message
                        self.apply_pod(replace(change, reason=reason, message=message))
            self._unread.difference_update(page)

    def _note_eviction(self, workload: Workload) -> None:
        condition = workload.status.holds("Evicted")
        if not (condition and (time := condition.last_transition_time)):
            return
        old = self.cluster.objects(Workload).get(workload.key)
        queue = old.admission.cluster_queue if old and old.admission else ""
        at = seconds_of(time)
        eviction = Eviction(at, workload.key, queue, condition.reason, condition.message)
        self.evictions.setdefault((workload.key, time), eviction)
        if len(self.evictions) > 2 * _EVICTIONS:
            newest = sorted(self.evictions.items(), key=lambda item: item[1])[-_EVICTIONS:]
            self.evictions = dict(newest)
