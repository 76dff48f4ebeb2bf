"""The coordinator's copy of the store: all nodes, and what the controllers need."""

from collections.abc import Callable

from moorage.controllers import Controllers
from moorage.coordinator.gangs.roster import Roster
from moorage.framework.profiles import Profiles
from moorage.objects.controllers import Controller
from moorage.objects.kueue import Workload
from moorage.objects.meta import Object
from moorage.runtime.replica import Replica
from moorage.store import keys, log
from moorage.store.connection import Connection
from moorage.store.intake import load_stored
from moorage.store.log import Entry
from moorage.store.reading import PAGE, read_tombstones
from moorage.store.records import PodChange, StoredObject
from moorage.store.transaction import Transaction
from moorage.store.writing import KINDS_WITH_PODS


class View(Replica):
    def __init__(self, store: Connection, seed: int) -> None:
        super().__init__(store, seed)
        self.controllers = Controllers()
        self.roster = Roster()
        self.cluster.fellows = self.roster.fellows
        self.orders: dict[tuple[str, str], int] = {}
        """Where each Workload, and each controller's pods, stand in line."""
        self.trace_requests: dict[tuple[str, str], str] = {}
        self.tombstones: dict[tuple[str, str], None] = {}
        """Deleted nodes and controllers whose pods may still exist."""
        self.pod_keys: set[str] = set()
        self.has_new_pods = False
        """Set when a pod enters the active queue; for the leader to clear."""
        self.on_pod: Callable[[PodChange], None] = lambda _: None
        """Told of each change that the leader's own commits did not make."""
        self.on_object: Callable[[str, str], None] = lambda _kind, _key: None
        """Likewise, of each other object that is put or deleted."""
        self.on_configure: Callable[[], None] = lambda: None
        self._own_commits: set[int] = set()

    @property
    def may_schedule(self) -> bool:
        """The copy of a real cluster is trusted only once its bridge has made it whole."""
        return not self.mirror or (self.mirror.is_open and self.mirror.epoch == self.position.epoch)

    @property
    def admits(self) -> bool:
        """Whether quota is given out here, and not by a real cluster's Kueue."""
        return not self.mirror or self.mirror.admits

    async def load(self) -> None:
        await super().load()
        # A controller's pods are removed by showing the deletion again, now that they are known.
        async for page in log.pages(self.store, keys.TOMBSTONES):
            for name, stored in page.items():
                kind, _, key = name.partition("/")
                if kind != "Node" and not self.mirror and self.cluster.find(kind, key) is None:
                    self.controllers.put_object(load_stored(kind, stored))
                    self.controllers.delete_object(kind, key)
                self.tombstones[kind, key] = None

    async def forget_buried(self) -> None:
        """Burying is not logged, so a standby still has the tombstones that the leader dropped."""
        known = list(self.tombstones)
        for start in range(0, len(known), PAGE):
            page = known[start : start + PAGE]
            stored = await read_tombstones(self.store, [f"{kind}/{key}" for kind, key in page])
            for tombstone, found in zip(page, stored, strict=True):
                if found is None:
                    del self.tombstones[tombstone]

    def note_commit(self, transaction: Transaction, revision: int) -> None:
        """The merge has already made this commit's changes to the cluster, except that a real
        cluster's victims are stored again, since they stay on their nodes.

        Changes that were logged just before it are applied after it. None of them is about the
        same pods or nodes, or the commit would have met a conflict.
        """
        if not transaction.changes:
            return
        for change in transaction.changes:
            if isinstance(change, PodChange):
                if self.mirror and change.what == "stored":
                    super().apply_pod(change)
                self._note_pod(change)
        if revision == self.position.revision + 1:
            self.position = self.position._replace(revision=revision)
        else:
            self._own_commits.add(revision)

    def apply_entry(self, entry: Entry) -> None:
        if entry.revision in self._own_commits:
            self._own_commits.remove(entry.revision)
        else:
            super().apply_entry(entry)

    def apply_pod(self, change: PodChange) -> None:
        super().apply_pod(change)
        self._note_pod(change)
        self.on_pod(change)

    def configure(self, profiles: Profiles) -> None:
        super().configure(profiles)
        self.on_configure()

    def put_object(self, obj: Object, stored: StoredObject) -> None:
        super().put_object(obj, stored)
        if not self.mirror:
            self.controllers.put_object(obj)
        self.roster.put_object(obj)
        if isinstance(obj, Controller | Workload):
            self.orders[obj.kind, obj.key] = stored.order
            self.trace_requests[obj.kind, obj.key] = stored.trace
        self.on_object(obj.kind, obj.key)

    def delete_object(self, kind: str, key: str) -> None:
        super().delete_object(kind, key)
        self.controllers.delete_object(kind, key)
        self.roster.delete_object(kind, key)
        self.orders.pop((kind, key), None)
        self.trace_requests.pop((kind, key), None)
        self.on_object(kind, key)
        if kind in KINDS_WITH_PODS:
            self.tombstones[kind, key] = None

    def _note_pod(self, change: PodChange) -> None:
        record, owned = change.record, change.record.ownership
        self.roster.note_pod(change)
        if change.is_gone:
            self.pod_keys.discard(record.key)
            self.controllers.delete_pod(record.key)
            return
        self.pod_keys.add(record.key)
        if change.what == "stored" and not (change.binding or change.reason or record.finished):
            self.has_new_pods = True
        if self.mirror:
            return
        node = change.binding.node if change.binding else ""
        if owned:
            self.controllers.put_pod(
                record.key,
                record.uid,
                owned.owner,
                node,
                record.finished,
                revision=owned.revision,
                pinned=owned.pinned,
                terminating=owned.terminating,
            )
        elif change.what == "stored":
            self.controllers.put_pod(record.key, record.uid, "", node, record.finished)
