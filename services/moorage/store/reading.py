"""Reads objects and pods, by key at one revision or a page at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from moorage.objects.decode import load
from moorage.objects.meta import Object
from moorage.objects.pod import Pod
from moorage.store import keys, records
from moorage.store.connection import Connection
from moorage.store.records import Binding, History, PodRecord

PAGE = 1000

SAME_FIELDS = -2
"""As a section's count; see lua/read.lua."""

_OTHER_POD_TABLES = tuple(part for table in keys.POD_TABLES[1:] for part in (table, SAME_FIELDS))
_QUEUE_SIZES = tuple(part for queue in keys.PodQueue for part in (queue.key, -1))


@dataclass(slots=True)
class StoredPod:
    manifest: bytes
    encoded_record: bytes
    record: PodRecord
    encoded_binding: bytes | None
    binding: Binding | None
    history: History | None

    @property
    def node(self) -> str:
        """Empty until it is bound."""
        return self.binding.node if self.binding and not self.binding.reserved else ""

    def load(self) -> Pod:
        pod = cast(Pod, load("Pod", self.manifest))
        return replace(pod, spec=replace(pod.spec, node_name=self.node))


class Reading(NamedTuple):
    revision: int
    sequence: int
    """The first of the sequence numbers that were asked for."""
    now: float
    pods: dict[str, StoredPod]
    objects: dict[tuple[str, str], bytes]
    """Encoded StoredObjects by kind and key. Like `pods`, without those that do not exist."""
    whole_kinds: list[list[bytes]]
    pending: int
    """The pods in all queues, if they were counted."""


def load_stored(kind: str, stored: bytes) -> Object:
    """Decodes one of a Reading's `objects`."""
    return load(kind, bytes(records.decode_stored(stored).manifest))


async def read(
    connection: Connection,
    references: Sequence[tuple[str, str]],
    *,
    sequences: int = 0,
    whole_kinds: Sequence[str] = (),
    count_pending: bool = False,
) -> Reading:
    by_kind: dict[str, list[str]] = {}
    for kind, key in references:
        by_kind.setdefault(kind, []).append(key)
    pod_keys = by_kind.pop("Pod", [])
    arguments: list[Any] = [sequences]
    for kind in whole_kinds:
        arguments += keys.objects(kind), -1
    for kind, wanted in by_kind.items():
        arguments += keys.objects(kind), len(wanted), *wanted
    if pod_keys:
        arguments += keys.POD_TABLES[0], len(pod_keys), *pod_keys, *_OTHER_POD_TABLES
    counted = _QUEUE_SIZES if count_pending else ()
    revision, sequence, now, sections = await connection.call("read", *arguments, *counted)
    pending = sum(sections.pop() for _ in counted[::2])

    found, tables = sections[len(whole_kinds) :], sections[len(whole_kinds) + len(by_kind) :]
    objects = {
        (kind, key): value
        for (kind, wanted), values in zip(by_kind.items(), found, strict=False)
        for key, value in zip(wanted, values, strict=True)
        if value
    }
    pods = {
        key: StoredPod(
            manifest,
            record,
            records.decode_record(record),
            binding,
            records.decode_binding(binding) if binding else None,
            records.decode_history(history) if history else None,
        )
        for key, manifest, record, binding, history in zip(pod_keys, *tables, strict=False)
        if manifest
    }
    return Reading(
        revision, sequence, float(now), pods, objects, sections[: len(whole_kinds)], pending
    )


async def read_pods(connection: Connection, pod_keys: Sequence[str]) -> Reading:
    return await read(connection, [("Pod", key) for key in pod_keys])


async def read_fields(
    connection: Connection, wanted: Mapping[str, Sequence[str]]
) -> list[list[Any]]:
    """Fields of hashes and scores in queues, at one moment. None for each that is not there."""
    arguments = [each for table, names in wanted.items() for each in (table, len(names), *names)]
    *_, sections = await connection.call("read", 0, *arguments)
    return cast(list[list[Any]], sections)


async def read_tombstones(connection: Connection, names: list[str]) -> list[bytes | None]:
    return (await read_fields(connection, {keys.TOMBSTONES: names}))[0]
