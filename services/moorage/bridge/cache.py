"""The bridge's cache of the cluster's objects, as its watches last reported them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from moorage.bridge.trimming import TrimmedObject
from moorage.objects.decode import load
from moorage.objects.gangs import Owned
from moorage.objects.requests import requests_of

Reference = tuple[str, str]
"""A kind and a key."""


@dataclass(slots=True, eq=False)
class CachedObject:
    """One object, for as long as it exists. A new object of the same name gets a new one."""

    kind: str
    trimmed: TrimmedObject
    is_gone: bool = False
    assumed_node: str = ""
    """The node for which a pod's Binding has been sent, which the watch shows only later."""
    waiters: tuple[asyncio.Event, ...] = ()
    first_seen: float = field(default_factory=time.monotonic)
    owned: Owned | None = None
    is_early: bool = False
    """Whether it is a pod that must not be stored before its owner has been seen."""
    _requests: dict[str, int] | None = None

    def load(self) -> Any:
        return load(self.kind, self.trimmed.manifest)

    def wake_waiters(self) -> None:
        for waiter in self.waiters:
            waiter.set()

    @property
    def is_stand_in(self) -> bool:
        return self.owned is not None and self.owned.is_stand_in

    @property
    def node(self) -> str:
        """The node on which a pod holds room, or "" if it holds none."""
        return (
            ""
            if self.is_gone or self.trimmed.is_finished
            else self.trimmed.node or self.assumed_node
        )

    @property
    def requests(self) -> dict[str, int]:
        if self._requests is None:
            self._requests = requests_of(self.load())[0] | {"pods": 1}
        return self._requests


class InformerCache:
    """Holds the cluster's objects, indexes them, and tracks what the store still lacks."""

    def __init__(self) -> None:
        self.entries: defaultdict[str, dict[str, CachedObject]] = defaultdict(dict)
        """The objects by kind, and then by key."""
        self.unsent: dict[Reference, None] = {}
        """The objects that may differ in the store, in the order in which they changed."""
        self.has_unsent = asyncio.Event()
        self.waiting_for_devices: set[CachedObject] = set()
        self._indexed: dict[str | tuple[str, str], set[CachedObject]] = {}
        """Pods by node, and ResourceSlices and ResourceClaims by pool."""

    def find(self, kind: str, key: str, uid: str = "") -> CachedObject | None:
        entry = self.entries[kind].get(key)
        return entry if entry and uid in ("", entry.trimmed.uid) else None

    def load(self, kind: str, key: str) -> Any:
        return entry.load() if (entry := self.find(kind, key)) else None

    def pods_on(self, node: str) -> Iterable[CachedObject]:
        return self._indexed.get(node, ())

    def in_pool(self, pool: tuple[str, str], kind: str) -> list[CachedObject]:
        return [entry for entry in self._indexed.get(pool, ()) if entry.kind == kind]

    def put(self, kind: str, trimmed: TrimmedObject) -> CachedObject:
        entry = self.find(kind, trimmed.key, trimmed.uid)
        if entry is None:
            self.delete(kind, trimmed.key)
            entry = self.entries[kind][trimmed.key] = CachedObject(kind, trimmed)
            self.resend(kind, trimmed.key)
        elif entry.trimmed.manifest != trimmed.manifest:
            entry._requests = None
            self.resend(kind, trimmed.key)
        self._unindex(entry)
        entry.trimmed = trimmed
        self._index(entry)
        return entry

    def delete(self, kind: str, key: str) -> None:
        if entry := self.entries[kind].pop(key, None):
            self._unindex(entry)
            entry.is_gone = True
            self._index(entry)
            self.resend(kind, key)

    def replace(self, kind: str, listed: list[TrimmedObject]) -> None:
        for key in self.entries[kind].keys() - {trimmed.key for trimmed in listed}:
            if not self.entries[kind][key].is_stand_in:
                self.delete(kind, key)
        for trimmed in listed:
            self.put(kind, trimmed)

    def assume(self, pod: CachedObject, node: str) -> None:
        """Counts a pod on a node before the watch confirms it. An empty `node` undoes that."""
        self._unindex(pod)
        pod.assumed_node = node
        self._index(pod)

    def resend(self, kind: str, key: str) -> None:
        self.unsent[kind, key] = None
        self.has_unsent.set()

    def _unindex(self, entry: CachedObject) -> None:
        self.waiting_for_devices.discard(entry)
        names: tuple[str | tuple[str, str], ...] = entry.trimmed.pools or (entry.node,)
        for name in names:
            if entries := self._indexed.get(name):
                entries.discard(entry)
                if not entries:
                    del self._indexed[name]

    def _index(self, entry: CachedObject) -> None:
        if node := entry.node:
            self._indexed.setdefault(node, set()).add(entry)
        elif not entry.is_gone:
            for pool in entry.trimmed.pools:
                self._indexed.setdefault(pool, set()).add(entry)
            if entry.trimmed.may_want_devices and not entry.trimmed.is_finished:
                self.waiting_for_devices.add(entry)
        entry.wake_waiters()
