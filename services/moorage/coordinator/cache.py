"""The coordinator's copy of the store: it follows the log, and keeps the scheduler's state."""

from collections.abc import Callable

from moorage.framework.profiles import Profiles
from moorage.objects.meta import Object
from moorage.objects.run_times import LIMIT_LABEL
from moorage.objects.topology import asks_for_a_domain
from moorage.runtime.cache import Cache
from moorage.scheduler.state import SchedulerState
from moorage.store import keys, log
from moorage.store.applier import Decoded
from moorage.store.connection import Connection
from moorage.store.log import Entry
from moorage.store.mirror import Mirror
from moorage.store.reading import PAGE, load_stored, read_tombstones
from moorage.store.records import LogChange, ObjectChange, PodChange, PodRecord, StoredObject
from moorage.store.writing import KINDS_WITH_PODS


class CoordinatorCache(Cache):
    def __init__(self, store: Connection, seed: int) -> None:
        super().__init__(store, seed)
        self.state = SchedulerState(self.profiles)
        self.trace_requests: dict[tuple[str, str], str] = {}
        """For each controller, the request to be traced that its pods get."""
        self.outdated: dict[str, None] = {}
        """Waiting pods of which an earlier release did not read the claims, topology or limit."""
        self._is_loading = True
        self.has_new_pods = False
        """Set when a pod enters the active queue; for the leader to clear."""
        self.on_pod: Callable[[PodChange], None] = lambda _: None
        """Told of each change to a pod, once the state has it."""
        self._own: tuple[int, list[LogChange], Decoded] = 0, [], {}

    @property
    def may_schedule(self) -> bool:
        """The copy of a real cluster is trusted only once its bridge has made it whole."""
        return not self.mirror or (self.mirror.is_open and self.mirror.epoch == self.position.epoch)

    async def load(self) -> None:
        await super().load()
        self._is_loading = False
        # A controller's pods are removed by showing the deletion again, now that they are known.
        async for page in log.pages(self.store, keys.TOMBSTONES):
            for name, stored in page.items():
                kind, _, key = name.partition("/")
                if kind != "Node" and self.cluster.find(kind, key) is None:
                    self.state.controllers.put_object(load_stored(kind, stored))
                    self.state.controllers.delete_object(kind, key)
                self.state.tombstones[kind, key] = None

    async def forget_buried(self) -> None:
        """Burying is not logged, so a standby still has the tombstones that the leader dropped."""
        known = list(self.state.tombstones)
        for start in range(0, len(known), PAGE):
            page = known[start : start + PAGE]
            stored = await read_tombstones(self.store, [f"{kind}/{key}" for kind, key in page])
            for tombstone, found in zip(page, stored, strict=True):
                if found is None:
                    del self.state.tombstones[tombstone]

    async def catch_up_to_own(
        self, revision: int, changes: list[LogChange], objects: Decoded
    ) -> None:
        """Applies the leader's own write at its place in the log, like any other."""
        if changes:
            self._own = revision, changes, objects
            self.replay([Entry(revision, b"")])
            await self.catch_up(revision)
            self._own = 0, [], {}

    def apply_entry(self, entry: Entry) -> None:
        revision, changes, objects = self._own
        if entry.revision != revision:
            super().apply_entry(entry)
            return
        for change in changes:
            if not isinstance(change, ObjectChange):
                self.apply_pod(change)
            elif change.stored and (obj := objects.get((change.kind, change.key))):
                self.put_object(obj, change.stored)
            else:
                self.apply([change])

    def apply_pod(self, change: PodChange) -> None:
        self.state.put_pod(change)
        if change.what == "stored" and not (
            change.binding or change.reason or change.record.finished
        ):
            self.has_new_pods = True
        if self._is_loading and not (change.binding or self.mirror) and _is_outdated(change.record):
            self.outdated[change.record.key] = None
        self.on_pod(change)

    def configure(self, profiles: Profiles) -> None:
        super().configure(profiles)
        self.state.configure(profiles)

    def set_mirror(self, mirror: Mirror | None) -> None:
        super().set_mirror(mirror)
        if mirror:
            self.state.follow_cluster(mirror.schedulers, mirror.admits, mirror.writable_kinds)
            self.state.quota.read_topologies("Topology" in mirror.kinds)

    def put_object(self, obj: Object, stored: StoredObject) -> None:
        kind, key = obj.kind, obj.key
        self.state.put_object(kind, key, obj, stored.order)
        if kind in KINDS_WITH_PODS and kind != "Node":
            self.trace_requests[kind, key] = stored.trace

    def delete_object(self, kind: str, key: str) -> None:
        self.state.put_object(kind, key, None)
        self.trace_requests.pop((kind, key), None)
        if kind in KINDS_WITH_PODS:
            self.state.tombstones[kind, key] = None


def _is_outdated(record: PodRecord) -> bool:
    shape = record.info().shape
    if shape.has_resource_claims and not shape.resource_claims:
        return True
    if record.gang and f"not support {LIMIT_LABEL}" in record.gang.problem:
        return True
    return asks_for_a_domain(shape.annotations) and not (record.gang and not record.gang.problem)
