"""Reads the change log, in which each write has the next revision."""

from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from moorage.objects.kinds import KINDS
from moorage.store import keys, records
from moorage.store.configuration import CONFIG_KIND
from moorage.store.connection import Connection, require_format
from moorage.store.errors import LogGap
from moorage.store.reading import PAGE
from moorage.store.records import Binding, LogChange, ObjectChange, PodChange, PodRecord

NEW_EPOCH = "Redis was restarted, replaced or emptied"

_ENTRIES = 16
_LONGEST_BLOCK = 2.0


class Position(NamedTuple):
    epoch: str
    """Its first revision, as text. A new one begins whenever writes may have been lost."""
    revision: int


class Entry(NamedTuple):
    revision: int
    payload: bytes

    def changes(self) -> list[LogChange]:
        return records.decode_changes(self.payload)


async def head(connection: Connection) -> Position:
    epoch, revision = await connection.call("head")
    return Position(epoch.decode(), int(revision))


async def entries_after(
    connection: Connection, position: Position, *, until: int | None = None, wait: bool = False
) -> list[Entry]:
    """The next few entries. With `wait`, an empty answer takes a second or two. Raises LogGap.

    A position without an epoch may be in an earlier one, and reads what is left of that.
    """
    after = position.revision
    count = _ENTRIES if until is None else min(_ENTRIES, until - after)
    pairs, meta = await connection.read_log(after, count, _LONGEST_BLOCK if wait else 0)
    stored_format, epoch, revision = meta
    require_format(stored_format)
    if epoch is None or position.epoch not in ("", epoch.decode()):
        raise LogGap(NEW_EPOCH)
    found = [Entry(*pair) for pair in pairs]
    # Reading skips silently over what was trimmed, and from one epoch to the next.
    entries = [entry for due, entry in enumerate(found, after + 1) if entry.revision == due]
    if not entries and (found or until or not int(epoch) <= after <= int(revision)):
        resumes = found[0].revision - 1 if found else int(epoch)
        raise LogGap(
            f"the log was trimmed or Redis has restarted: it leads on not from revision {after}, "
            f"but from {resumes}"
        )
    return entries


async def rest_after(connection: Connection, position: Position) -> AsyncIterator[Entry]:
    """As far as it goes now. Raises LogGap."""
    epoch, end = await head(connection)
    if epoch != position.epoch:
        raise LogGap(NEW_EPOCH)
    while position.revision < end:
        for entry in await entries_after(connection, position, until=end):
            yield entry
            position = Position(epoch, entry.revision)


async def snapshot(connection: Connection) -> AsyncIterator[list[LogChange]]:
    """Everything that is stored, as changes, a page at a time.

    The pages are of different moments. They are true once the log has been replayed over them,
    from a revision before the first to one after the last.
    """
    async for objects in object_pages(connection):
        yield objects
    async for pods in pod_pages(connection):
        yield [PodChange("stored", record, binding) for record, binding in pods]


async def object_pages(connection: Connection) -> AsyncIterator[list[LogChange]]:
    """The part of a snapshot that is not pods."""
    for kind in (CONFIG_KIND, *KINDS.keys() - {"Pod"}):
        async for page in pages(connection, keys.objects(kind)):
            yield [ObjectChange(kind, key, records.decode_stored(v)) for key, v in page.items()]


async def pod_pages(
    connection: Connection,
) -> AsyncIterator[Iterator[tuple[PodRecord, Binding | None]]]:
    """The rest of a snapshot. Each record is decoded only as it is reached."""
    async for page in pages(connection, keys.RECORDS):
        found = await connection.values(keys.BINDINGS, page)
        bindings = records.decode_bindings(b"[%b]" % b",".join([each or b"null" for each in found]))
        yield zip(map(records.decode_record, page.values()), bindings, strict=True)


async def pages(
    connection: Connection, table: str, namespace: str = ""
) -> AsyncIterator[dict[str, bytes]]:
    cursor = 0
    while True:
        cursor, page = await connection.scan(table, cursor, PAGE, namespace)
        if page:
            yield page
        if not cursor:
            return
