"""Checks that the store's tables and queues agree, a page at a time, while they change."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from moorage.objects.kinds import KINDS
from moorage.store import keys, log, records
from moorage.store.connection import Connection, awaiting_redis
from moorage.store.keys import PodQueue
from moorage.store.log import Position
from moorage.store.reading import load_stored, read_fields
from moorage.store.records import LogChange, PodChange

STEP = 250
"""How many objects are checked between two turns of the event loop."""


class Step(NamedTuple):
    findings: Sequence[str] = ()
    checked: int = 0
    skipped: int = 0
    notes: Sequence[str] = ()


class LaterChanges:
    """Which objects have changed since a position. Readings of the others agree whenever made."""

    def __init__(self, connection: Connection, position: Position) -> None:
        self._connection = connection
        self._position = position
        self._revisions: dict[tuple[str, str], int] = {}

    async def follow(self) -> None:
        """Reads the log to its end. Raises LogGap."""
        async for entry in log.rest_after(self._connection, self._position):
            for change in entry.changes():
                self._revisions[subject_of(change)] = entry.revision
            self._position = self._position._replace(revision=entry.revision)

    def has(self, kind: str, key: str, after: int = 0) -> bool:
        return self._revisions.get((kind, key), 0) > after


def subject_of(change: LogChange) -> tuple[str, str]:
    return (
        ("Pod", change.record.key) if isinstance(change, PodChange) else (change.kind, change.key)
    )


async def steps_of(connection: Connection, table: str) -> AsyncIterator[dict[str, bytes]]:
    async for page in log.pages(connection, table):
        items = list(page.items())
        for start in range(0, len(items), STEP):
            yield dict(items[start : start + STEP])


async def audit_pods(connection: Connection) -> AsyncIterator[Step]:
    async for page in steps_of(connection, keys.RECORDS):
        yield await _audit_page(connection, page)
    for table in (keys.MANIFESTS, keys.BINDINGS, keys.HISTORIES):
        async for page in steps_of(connection, table):
            names = list(page)
            own, known = await read_fields(connection, {table: names, keys.RECORDS: names})
            yield Step(
                [
                    f"Pod {key}: has an entry in {table}, but no record"
                    for key, value, record in zip(names, own, known, strict=True)
                    if value and not record
                ]
            )
    for queue in PodQueue:
        async for tickets in ticket_pages(connection, queue):
            yield await _audit_tickets(connection, queue, tickets)


async def audit_objects(connection: Connection) -> AsyncIterator[Step]:
    for kind in sorted(KINDS.keys() - {"Pod"}):
        async for page in steps_of(connection, keys.objects(kind)):
            findings = []
            for key, stored in page.items():
                try:
                    if (found := load_stored(kind, stored).key) != key:
                        findings.append(f"{kind} {key}: has the manifest of {found}")
                except msgspec.DecodeError as error:
                    findings.append(f"{kind} {key}: cannot be read: {error}")
            yield Step(findings, len(page))


async def ticket_pages(connection: Connection, queue: PodQueue) -> AsyncIterator[list[str]]:
    cursor = 0
    while True:
        with awaiting_redis():
            cursor, page = await connection.client.zscan(
                connection.prefix + queue.key, cursor, count=STEP
            )
        if page:
            yield [ticket.decode() for ticket, _ in page]
        if not cursor:
            return


def pod_in(ticket: str) -> str:
    return ticket.split("|", 2)[-1]


async def _audit_page(connection: Connection, page: Mapping[str, bytes]) -> Step:
    names, tickets = list(page), [_ticket(record) for record in page.values()]
    wanted = dict.fromkeys(keys.POD_TABLES, names) | {queue.key: tickets for queue in PodQueue}
    findings, skipped = [], 0
    for key, *row in zip(names, *await read_fields(connection, wanted), strict=True):
        if row[1] != page[key]:
            skipped += 1
            continue
        try:
            findings += [f"Pod {key}: {problem}" for problem in _problems(key, *row)]
        except msgspec.DecodeError as error:
            findings.append(f"Pod {key}: cannot be read: {error}")
    return Step(findings, len(names) - skipped, skipped)


class _Identity(msgspec.Struct):
    namespace: str
    name: str
    uid: str


class _Manifest(msgspec.Struct):
    metadata: _Identity


_decode_manifest = msgspec.json.Decoder(_Manifest).decode


def _problems(key: str, *row: Any) -> Iterator[str]:
    manifest, encoded, encoded_binding, history, *scores = row
    record = records.decode_record(encoded)
    binding = records.decode_binding(encoded_binding) if encoded_binding else None
    record.info()
    if history:
        records.decode_history(history)
    if not manifest:
        yield "has a record, but no manifest"
    else:
        meta = _decode_manifest(manifest).metadata
        names = {record.key, pod_in(record.ticket), f"{meta.namespace}/{meta.name}"}
        if names != {key} or meta.uid != record.uid:
            yield "its manifest and its record are not of the same pod"
    places = [str(q) for q, score in zip(PodQueue, scores, strict=True) if score is not None]
    is_reserved = binding is not None and binding.reserved
    due = (
        {PodQueue.HANDED if binding.bind_request else PodQueue.RESERVED}
        if binding and is_reserved
        else set()
    )
    if due != {PodQueue.HANDED, PodQueue.RESERVED}.intersection(places):
        yield "its binding and its queue disagree on whether it is reserved"
    if record.finished or (binding and not is_reserved):
        places.append("finished" if record.finished else "bound")
    if len(places) != 1:
        yield f"is {' and '.join(places)} at once" if places else "is in no queue, and not bound"


async def _audit_tickets(connection: Connection, queue: PodQueue, tickets: list[str]) -> Step:
    wanted = {queue.key: tickets, keys.RECORDS: [pod_in(ticket) for ticket in tickets]}
    rows = zip(tickets, *await read_fields(connection, wanted), strict=True)
    return Step(
        [
            f"the {queue} queue has {ticket}, which is no stored pod's ticket"
            for ticket, score, record in rows
            if score is not None and not (record and _ticket(record) == ticket)
        ]
    )


def _ticket(record: bytes) -> str:
    try:
        return records.decode_record(record).ticket
    except msgspec.DecodeError:
        return ""
