"""A store in this process's memory, on a clock of the caller's, for the in-process driver.

It answers the calls of `Connection` as the Lua functions do.
Tests hold the two to the same results.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from heapq import nsmallest
from itertools import islice
from typing import Any

from moorage.store import keys, records
from moorage.store.connection import Connection
from moorage.store.errors import LostLease
from moorage.store.keys import PodQueue
from moorage.store.reading import SAME_FIELDS

_EPOCH = 1
_TAKEN_TOGETHER = 32
_KEPT_ENTRIES = 4096


class MemoryConnection(Connection):
    def __init__(self, clock: Callable[[], float]) -> None:
        self.lease = ""
        self.tables: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        """Hashes have bytes as their values, and sorted sets have scores."""
        self._clock = clock
        self._revision, self._sequence = _EPOCH, 0
        self._log: deque[bytes] = deque(maxlen=_KEPT_ENTRIES)

    async def call(self, function: str, *arguments: Any) -> Any:
        functions: dict[str, Callable[..., Any]] = {
            "head": lambda: (str(_EPOCH).encode(), self._revision),
            "read": self._read,
            "write": self._write,
            "admit": self._write,
            "take": self._take,
            "look": self._look,
            "lead": self._lead,
        }
        return functions[function](*arguments)

    async def read_log(
        self, after: int, count: int, seconds: float
    ) -> tuple[list[Any], Sequence[Any]]:
        start = max(after, self._revision - len(self._log))
        newest = list(islice(reversed(self._log), self._revision - start))
        entries = list(enumerate(newest[::-1][:count], start + 1))
        return entries, (None, str(_EPOCH).encode(), self._revision)

    async def scan(
        self, table: str, cursor: int, count: int, namespace: str = ""
    ) -> tuple[int, dict[str, bytes]]:
        prefix = f"{namespace}/" if namespace else ""
        return 0, {
            key: value for key, value in self.tables[table].items() if key.startswith(prefix)
        }

    async def values(self, table: str, fields: Collection[str]) -> list[bytes | None]:
        return list(map(self.tables[table].get, fields))

    async def size(self, table: str) -> int:
        return len(self.tables[table])

    def _read(self, sequences: int, *arguments: Any) -> Any:
        sections: list[Any] = []
        at, fields = 0, arguments[:0]
        while at < len(arguments):
            name, count = arguments[at : at + 2]
            table = self.tables[name]
            if count >= 0:
                fields = arguments[at + 2 : at + 2 + count]
            if count >= 0 or count == SAME_FIELDS:
                sections.append(list(map(table.get, fields)))
            else:
                sections.append(len(table) if name.startswith("queue:") else list(table.values()))
            at += 2 + max(count, 0)
        self._sequence += sequences
        return self._revision, self._sequence - sequences, self._clock(), sections

    def _write(self, lease: str, since: int, entry: bytes, _: int, *arguments: Any) -> Any:
        self._require(lease)
        holds: list[bool] = []
        writes, at = [], 0
        while at < len(arguments):
            verb, name, count = arguments[at : at + 3]
            table, values, at = (
                self.tables[name],
                arguments[at + 3 : at + 3 + count],
                at + 3 + count,
            )
            if verb == "equals":
                pairs = zip(values[: count // 2], values[count // 2 :], strict=True)
                holds += (table.get(field, b"") == value for field, value in pairs)
            elif verb == "queued":
                holds += map(table.__contains__, values)
            elif verb == "within":
                holds.append(sum(len(self.tables[queue]) for queue in values[1:]) <= values[0])
            elif verb == "untouched":
                holds += (table.get(name, 0) <= since for name in values)
            else:
                writes.append((verb, table, values))
        if not all(holds):
            return self._revision, [at for at, held in enumerate(holds) if not held]
        if entry:
            self._revision += 1
            self._log.append(entry)
        for verb, table, values in writes:
            if verb == "touch":
                table.update(dict.fromkeys(values, self._revision))
            elif verb == "HSET":
                table.update(zip(values[::2], values[1::2], strict=True))
            elif verb == "ZADD":
                table.update(zip(values[1::2], values[::2], strict=True))
            else:
                for field in values:
                    table.pop(field, None)
        return self._revision, []

    def _take(
        self, lease: str, _: int, limit: int, seen: int, least_sequence: int, most_bytes: int
    ) -> Any:
        self._require(lease)
        tables = self.tables
        active, inflight = tables[PodQueue.ACTIVE.key], tables[PodQueue.INFLIGHT.key]
        tables[keys.TOUCHED] = {name: at for name, at in tables[keys.TOUCHED].items() if at > seen}
        active.update((ticket, -records.read_ticket(ticket)[1]) for ticket in inflight)
        inflight.clear()
        first = self._first(active, limit + 1)
        size = 0
        for at, ticket in enumerate(first[:limit]):
            if size >= most_bytes and at % _TAKEN_TOGETHER == 0:
                break
            inflight[ticket] = active.pop(ticket)
            size += len(tables[keys.RECORDS].get(records.read_ticket(ticket)[2], b""))
        pods = [records.read_ticket(ticket)[2] for ticket in inflight]
        taken, histories = (
            b"[%b]" % b",".join(tables[table].get(key, b"null") for key in pods)
            for table in (keys.RECORDS, keys.HISTORIES)
        )
        self._sequence = max(self._sequence, least_sequence) + len(pods)
        sequence, beyond = self._sequence - len(pods), "".join(first[len(pods) :][:1]).encode()
        return (
            str(_EPOCH).encode(),
            self._revision,
            taken,
            histories,
            sequence,
            self._clock(),
            beyond,
        )

    def _look(self, ticket: str, count: int, *queues: str) -> Any:
        found = []
        for queue in map(self.tables.__getitem__, queues):
            first = [
                part for each in self._first(queue, count) for part in (each.encode(), queue[each])
            ]
            score, rank = queue.get(ticket), None
            if score is not None:
                rank = sum((at, other) < (score, ticket) for other, at in queue.items())
            found.append((len(queue), rank, score, first))
        return found

    def _lead(self, field: str, _key: str, lease: str, *_: Any) -> int:
        """Grants any lease, since one process has no rivals."""
        self.tables[keys.META][field] = lease.encode()
        return 1

    def _first(self, queue: dict[str, float], count: int) -> list[str]:
        return [ticket for _, ticket in nsmallest(count, zip(queue.values(), queue, strict=True))]

    def _require(self, lease: str) -> None:
        if lease not in ("", self.lease):
            raise LostLease("the lease no longer leads")
