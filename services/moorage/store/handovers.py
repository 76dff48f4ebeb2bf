"""Placements and evictions that a bridge has yet to carry out in the cluster."""

import os
from collections.abc import Container, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from moorage.config.model import Config
from moorage.store import keys, records, writing
from moorage.store.connection import Connection
from moorage.store.keys import Queue
from moorage.store.mirror import read_in_term
from moorage.store.reading import StoredPod, read_pods
from moorage.store.records import ERROR, ObjectChange, PodChange, StoredObject
from moorage.store.transaction import Transaction

HANDOVER_KIND = "Handover"
_TABLE = keys.objects(HANDOVER_KIND)


class PodOnNode(Struct, array_like=True, omit_defaults=True, gc=False):
    key: str
    uid: str
    node: str
    preemptor: str = ""
    """Only a victim has one."""


class Handover(Struct, array_like=True, gc=False):
    """As protos/moorage/v1/mirror.proto describes it."""

    id: str
    pods: list[PodOnNode]
    victims: list[PodOnNode]
    volumes: list[Raw]
    volume_seconds: int = 0


class Ending(NamedTuple):
    bound: Container[str]
    """UIDs."""
    message: str


decode_handover = msgspec.json.Decoder(Handover).decode


def new_id(now: float) -> str:
    """Older ones sort first."""
    return f"{now:.6f}-{os.urandom(8).hex()}"


def put(transaction: Transaction, handover: Handover) -> None:
    stored = StoredObject(0, Raw(records.encode(handover)))
    transaction.set(_TABLE, handover.id, records.encode(stored))
    transaction.changes.append(ObjectChange(HANDOVER_KIND, handover.id, stored))


async def end(
    connection: Connection, term: str, endings: dict[str, Ending], config: Config
) -> None:
    """Binds or requeues the pods of those handovers that still stand. Raises TermOver."""
    while True:
        current = await read_in_term(connection, term, [(HANDOVER_KIND, id_) for id_ in endings])
        handovers = [
            decode_handover(records.decode_stored(stored).manifest)
            for (kind, _), stored in current.reading.objects.items()
            if kind == HANDOVER_KIND
        ]
        named = {pod.key for each in handovers for pod in (*each.pods, *each.victims)}
        reading, transaction = await read_pods(connection, [*named]), current.transaction()
        # A pod of one handover may be a victim of another, and must be written only once.
        left = dict(reading.pods)
        for handover in handovers:
            transaction.unset(_TABLE, handover.id)
            ending = endings[handover.id]
            for pod in _waiting(handover, left):
                del left[pod.record.key]
                if pod.record.uid in ending.bound:
                    writing.confirm(transaction, pod, reading.now)
                else:
                    _requeue(transaction, pod, ending.message, config, reading.now)
        for handover in handovers:
            _spare(transaction, handover.victims, left)
        if not (handovers and (await transaction.write(connection)).conflicts):
            return


def _waiting(handover: Handover, pods: dict[str, StoredPod]) -> list[StoredPod]:
    return [
        pod
        for each in handover.pods
        if (pod := pods.get(each.key)) and pod.binding and pod.binding.handover == handover.id
    ]


def _requeue(
    transaction: Transaction, pod: StoredPod, message: str, config: Config, now: float
) -> None:
    record, history = pod.record, records.history_of(pod.record, pod.history)
    queue = Queue.GATED if record.is_gated else Queue.ADMISSION if record.gang else Queue.ERRORED
    history = replace(
        history.moved(now, queue.shown_as, "BindingRefused"),
        attempts=history.attempts + 1,
        errors=history.errors + 1,
        reason=ERROR,
        message=message,
        rejected_by=(),
        backoff_end=now + config.backoff_after(history.errors + 1),
    )
    writing.unreserve(transaction, pod)
    transaction.enqueue(queue, record.ticket, history.backoff_end)
    transaction.set(keys.HISTORIES, record.key, records.encode(history))
    transaction.changes.append(PodChange("stored", record, None, ERROR, message))


def _spare(
    transaction: Transaction, victims: Sequence[PodOnNode], pods: dict[str, StoredPod]
) -> None:
    """A victim that was not deleted after all belongs to its gang again."""
    for victim in victims:
        pod = pods.pop(victim.key, None)
        is_marked = pod and pod.record.uid == victim.uid and pod.binding and pod.binding.is_victim
        if pod and is_marked and not pod.record.info().shape.terminating:
            writing.mark_victim(transaction, pod, False)
