"""The cluster as the bridge last saw it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from moorage.bridge.trimming import Seen
from moorage.objects.decode import load
from moorage.objects.requests import requests_of

Reference = tuple[str, str]
"""A kind and a key."""


@dataclass(slots=True, eq=False)
class Entry:
    """One object for as long as it exists. Another of the same name has another entry."""

    kind: str
    seen: Seen
    is_gone: bool = False
    promised: str = ""
    """The node for which a pod's Binding has been sent, which the watch shows only later."""
    waiters: tuple[asyncio.Event, ...] = ()
    _requests: dict[str, int] | None = None

    def load(self) -> Any:
        return load(self.kind, self.seen.manifest)

    def wake_waiters(self) -> None:
        for waiter in self.waiters:
            waiter.set()

    @property
    def node(self) -> str:
        """Where a pod holds room."""
        return "" if self.is_gone or self.seen.is_finished else self.seen.node or self.promised

    @property
    def requests(self) -> dict[str, int]:
        if self._requests is None:
            self._requests = requests_of(self.load())[0] | {"pods": 1}
        return self._requests


class Cache:
    def __init__(self) -> None:
        self.entries: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
        """By kind, then key."""
        self.unsent: dict[Reference, None] = {}
        """What the store may have otherwise, in the order in which it changed."""
        self.has_unsent = asyncio.Event()
        self._residents: dict[str, set[Entry]] = {}

    def find(self, kind: str, key: str, uid: str = "") -> Entry | None:
        entry = self.entries[kind].get(key)
        return entry if entry and uid in ("", entry.seen.uid) else None

    def residents(self, node: str) -> Iterable[Entry]:
        return self._residents.get(node, ())

    def put(self, kind: str, seen: Seen) -> None:
        entry = self.find(kind, seen.key, seen.uid)
        if entry is None:
            self.delete(kind, seen.key)
            entry = self.entries[kind][seen.key] = Entry(kind, seen)
            self.resend(kind, seen.key)
        elif entry.seen.manifest != seen.manifest:
            entry._requests = None
            self.resend(kind, seen.key)
        self._move_out(entry)
        entry.seen = seen
        self._move_in(entry)

    def delete(self, kind: str, key: str) -> None:
        if entry := self.entries[kind].pop(key, None):
            self._move_out(entry)
            entry.is_gone = True
            self._move_in(entry)
            self.resend(kind, key)

    def replace(self, kind: str, listed: list[Seen]) -> None:
        for key in self.entries[kind].keys() - {seen.key for seen in listed}:
            self.delete(kind, key)
        for seen in listed:
            self.put(kind, seen)

    def promise(self, pod: Entry, node: str) -> None:
        """An empty `node` takes the promise back."""
        self._move_out(pod)
        pod.promised = node
        self._move_in(pod)

    def resend(self, kind: str, key: str) -> None:
        self.unsent[kind, key] = None
        self.has_unsent.set()

    def _move_out(self, entry: Entry) -> None:
        if residents := self._residents.get(entry.node):
            residents.discard(entry)
            if not residents:
                del self._residents[entry.node]

    def _move_in(self, entry: Entry) -> None:
        if node := entry.node:
            self._residents.setdefault(node, set()).add(entry)
        entry.wake_waiters()
