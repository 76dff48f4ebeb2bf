"""A copy of the cluster that follows the store's log. It is all derived, so it can be reloaded."""

from collections.abc import Iterable

from moorage.cluster.state import Cluster
from moorage.config.load import default_config
from moorage.config.model import Config
from moorage.framework.profiles import Profiles
from moorage.objects.decode import load
from moorage.objects.meta import Object
from moorage.plugins.registry import catalog, find_plugin
from moorage.store import log
from moorage.store.bind_requests import BIND_REQUEST_KIND
from moorage.store.configuration import CONFIG_KIND, decode_config
from moorage.store.connection import Connection
from moorage.store.errors import LogGap
from moorage.store.log import Entry, Position
from moorage.store.mirror import MIRROR_KIND, Mirror, decode_mirror, read_mirror
from moorage.store.records import Binding, LogChange, PodChange, PodRecord, StoredObject


class Cache:
    def __init__(self, store: Connection, seed: int) -> None:
        self.store = store
        self.cluster = Cluster(seed)
        self.mirror: Mirror | None = None
        """Set if the store is the copy of a real cluster."""
        self._stored_config: Config | None = None
        self.profiles = Profiles(self._config(), self.cluster, find_plugin)
        self.position = Position("", 0)

    async def load(self) -> None:
        self.position = await log.head(self.store)
        self.set_mirror(await read_mirror(self.store))
        await self.read_snapshot()
        await self.catch_up()

    async def read_snapshot(self) -> None:
        async for page in log.snapshot(self.store):
            self.apply(page)

    async def catch_up(self, revision: int | None = None) -> None:
        """Reads the log as far as a revision, or to its end. Raises LogGap."""
        if revision is None:
            epoch, revision = await log.head(self.store)
            if epoch != self.position.epoch or revision < self.position.revision:
                raise LogGap("the store was emptied or went back in time")
        while self.position.revision < revision:
            self.replay(await log.entries_after(self.store, self.position, until=revision))

    def replay(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.revision == self.position.revision + 1:
                self.apply_entry(entry)
                self.position = Position(self.position.epoch, entry.revision)

    def apply_entry(self, entry: Entry) -> None:
        self.apply(entry.changes())

    def apply(self, changes: Iterable[LogChange]) -> None:
        for change in changes:
            if isinstance(change, PodChange):
                self.apply_pod(change)
            elif change.kind == CONFIG_KIND:
                stored = change.stored and decode_config(change.stored.manifest)
                self._stored_config = stored.config if stored else None
                self.configure(Profiles(self._config(), self.cluster, find_plugin))
            elif change.kind == MIRROR_KIND:
                self.set_mirror(decode_mirror(change.stored.manifest) if change.stored else None)
            elif change.kind == BIND_REQUEST_KIND:
                continue
            elif change.stored is None:
                self.delete_object(change.kind, change.key)
            elif self.holds_object(change.kind, change.key):
                obj = load(change.kind, bytes(change.stored.manifest))
                self.put_object(obj, change.stored)

    def apply_pod(self, change: PodChange) -> None:
        record, binding = change.record, change.binding
        if binding is not None and not change.is_gone and self.holds_pod(record, binding):
            self.cluster.put_pod(record.info(0, binding.devices), binding.node, binding.order)
        elif record.key in self.cluster.pods:
            self.cluster.remove_pod(record.key)

    def holds_pod(self, record: PodRecord, binding: Binding) -> bool:
        # A pod on another shard's node still matters for its terms and devices.
        matters = record.has_terms or binding.devices or self.holds_node(binding.node)
        return bool(matters) and not record.finished

    def holds_object(self, kind: str, key: str) -> bool:
        return True

    def holds_node(self, name: str) -> bool:
        return True

    def configure(self, profiles: Profiles) -> None:
        self.profiles = profiles

    def put_object(self, obj: Object, stored: StoredObject) -> None:
        self.cluster.put_object(obj)

    def delete_object(self, kind: str, key: str) -> None:
        self.cluster.delete_object(kind, key)

    def set_mirror(self, mirror: Mirror | None) -> None:
        self.mirror = mirror
        if (config := self._config()) != self.profiles.config:
            self.configure(Profiles(config, self.cluster, find_plugin))

    def _config(self) -> Config:
        """Unless one is stored, each scheduler that a bridge serves has the default profile."""
        schedulers = self.mirror.schedulers if self.mirror else ()
        return self._stored_config or default_config(catalog(), schedulers)
