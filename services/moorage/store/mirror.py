"""What makes a store the copy of a Kubernetes cluster, and which bridge keeps it so."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from moorage.objects.kinds import KINDS
from moorage.store import keys, log, presence, records
from moorage.store.connection import Connection
from moorage.store.errors import StoreError
from moorage.store.reading import Reading, read
from moorage.store.records import ObjectChange, StoredObject
from moorage.store.transaction import Transaction

MIRROR_KIND = "Mirror"
TERM_SECONDS = 10.0

_TABLE = keys.objects(MIRROR_KIND)
_STATE = "state"
_OLD_EXPIRY = MIRROR_KIND, "expiry"
"""When a term ends that a queue service of the first release renews. It has no lease."""
MIRROR_REFERENCE = MIRROR_KIND, _STATE

# Making a namespace is part of applying queues, and the coordinator makes Workloads itself.
_REPLACEABLE = ("Namespace", "Workload")


class Mirror(Struct, frozen=True):
    cluster: str
    kinds: tuple[str, ...]
    schedulers: tuple[str, ...]
    """Empty in a dry run."""
    kueue_runs: bool
    term: str
    """The lease of the bridge that keeps the copy."""
    epoch: str = ""
    """That in which the term began. It ends with it, since the copy may then lack writes."""
    is_open: bool = False
    """Whether this term's bridge has made the copy whole."""
    former_kinds: tuple[str, ...] = ()
    """The kinds that are no longer copied, but of which an earlier term has left objects."""
    writable_kinds: tuple[str, ...] = ()
    """The kinds of job that the bridge may suspend, and Pod if it may write flavors to pods."""

    @property
    def admits(self) -> bool:
        return bool(self.schedulers) and not self.kueue_runs


class TermOver(Exception):
    """Nothing was written."""


class OtherContents(Exception):
    """Copying the cluster here would destroy what the store holds."""


class Term(NamedTuple):
    """A term that had not ended when it was read."""

    mirror: Mirror
    reading: Reading

    def transaction(self) -> Transaction:
        """It conflicts if the term has ended since."""
        transaction = Transaction()
        transaction.expect(_TABLE, _STATE, self.reading.objects[MIRROR_REFERENCE])
        return transaction


decode_mirror = msgspec.json.Decoder(Mirror).decode


def mirror_in(reading: Reading) -> Mirror | None:
    """For a reading that asked for MIRROR_REFERENCE."""
    stored = reading.objects.get(MIRROR_REFERENCE)
    return decode_mirror(records.decode_stored(stored).manifest) if stored else None


async def read_mirror(connection: Connection) -> Mirror | None:
    return mirror_in(await read(connection, [MIRROR_REFERENCE]))


async def read_in_term(
    connection: Connection,
    term: str,
    references: Sequence[tuple[str, str]] = (),
    sequences: int = 0,
) -> Term:
    """Raises TermOver."""
    reading = await read(connection, [MIRROR_REFERENCE, *references], sequences=sequences)
    mirror, epoch = mirror_in(reading), (await log.head(connection)).epoch
    if mirror is None or mirror.epoch != epoch:
        raise TermOver("the store may have lost writes")
    if mirror.term != term:
        raise TermOver("another bridge leads")
    return Term(mirror, reading)


async def begin_term(connection: Connection, wanted: Mirror) -> bool:
    """Begins a term, and returns False while another bridge leads. Raises OtherContents."""
    epoch = (await log.head(connection)).epoch
    reading = await read(connection, [MIRROR_REFERENCE, _OLD_EXPIRY])
    old = mirror_in(reading)
    if old and old.cluster != wanted.cluster:
        raise OtherContents("the store is a copy of another cluster; use an empty one")
    wanted, old_expiry = replace(wanted, epoch=epoch), float(reading.objects.get(_OLD_EXPIRY, 0))
    if old_expiry > reading.now or not await _lead(connection, wanted, TERM_SECONDS):
        return False
    copied = _copied_kinds(old)
    if applied := await _counts(connection, set(wanted.kinds).difference(copied, _REPLACEABLE)):
        await _lead(connection, wanted, 0)
        kind, count = min(applied.items())
        raise OtherContents(
            f"the store holds {count:,} of kind {kind} that clients applied, and the cluster's "
            "would replace them; delete them, or use an empty store"
        )
    former = await _counts(connection, copied.difference(wanted.kinds, _REPLACEABLE))
    transaction = Transaction()
    transaction.expect(_TABLE, _STATE, reading.objects.get(MIRROR_REFERENCE))
    transaction.expect(keys.META, presence.BRIDGES.field, wanted.term.encode())
    _put(transaction, replace(wanted, former_kinds=tuple(former)))
    return not (await transaction.write(connection)).conflicts


async def applied_kinds(connection: Connection, kinds: Iterable[str]) -> list[str]:
    """Those of the kinds that have objects which clients applied, and which a copy would lose."""
    mirror = await read_mirror(connection)
    return [*await _counts(connection, set(kinds).difference(_copied_kinds(mirror), _REPLACEABLE))]


def withheld_kinds(optional: Iterable[str], applied: Iterable[str]) -> list[str]:
    """The optional kinds not to copy, so that clients' queues are not mixed with the cluster's."""
    groups = {KINDS[kind].group for kind in applied}
    return [kind for kind in optional if KINDS[kind].group in groups and kind not in _REPLACEABLE]


async def renew_term(connection: Connection, term: str, seconds: float) -> None:
    """Renews a term's lease. With 0 seconds another may take over at once. Raises TermOver."""
    if not await _lead(connection, (await read_in_term(connection, term)).mirror, seconds):
        raise TermOver("another bridge leads")


async def open_term(connection: Connection, term: str) -> None:
    """Raises TermOver."""
    current = await read_in_term(connection, term)
    transaction = current.transaction()
    _put(transaction, replace(current.mirror, is_open=True))
    if (await transaction.write(connection)).conflicts:
        raise StoreError("the term has changed; try again")


async def _lead(connection: Connection, mirror: Mirror, seconds: float) -> bool:
    term, epoch = mirror.term, mirror.epoch
    return await presence.acquire(connection, term, "", term, epoch, presence.BRIDGES, seconds)


def _put(transaction: Transaction, mirror: Mirror) -> None:
    stored = StoredObject(0, Raw(records.encode(mirror)))
    transaction.set(_TABLE, _STATE, records.encode(stored))
    transaction.changes.append(ObjectChange(MIRROR_KIND, _STATE, stored))


def _copied_kinds(mirror: Mirror | None) -> set[str]:
    return {*mirror.kinds, *mirror.former_kinds} if mirror else set()


async def _counts(connection: Connection, kinds: set[str]) -> dict[str, int]:
    """How many objects are stored of each kind that has any."""
    counts = {kind: await connection.size(keys.table_of(kind)) for kind in sorted(kinds)}
    return {kind: count for kind, count in counts.items() if count}
