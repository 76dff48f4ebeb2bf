"""What creating, changing and removing an object or a pod comes to in the store."""

from datetime import datetime

from msgspec import Raw
from msgspec.structs import replace

from moorage.controllers import REVISION_LABEL, pinned_node
from moorage.objects.controllers import Controller
from moorage.objects.decode import encode
from moorage.objects.gangs import ADMISSION_GATE, Membership, membership_of
from moorage.objects.kinds import KINDS
from moorage.objects.pod import Pod
from moorage.objects.shape import encode_shape, shape_of
from moorage.store import keys, records
from moorage.store.keys import Queue
from moorage.store.reading import StoredPod
from moorage.store.records import (
    GATED,
    Binding,
    History,
    ObjectChange,
    Ownership,
    PodChange,
    PodRecord,
    StoredObject,
    history_of,
)
from moorage.store.transaction import Transaction
from moorage.telemetry.forcing import ANNOTATION, request_in

KINDS_WITH_PODS = {"Node"} | {
    name for name, kind in KINDS.items() if issubclass(kind.type, Controller)
}


def put_object(transaction: Transaction, kind: str, key: str, manifest: bytes, order: int) -> None:
    stored = StoredObject(order, Raw(manifest), transaction.trace)
    transaction.set(keys.objects(kind), key, records.encode(stored))
    if kind in KINDS_WITH_PODS:
        transaction.unset(keys.TOMBSTONES, f"{kind}/{key}")
    transaction.touch(kind, key)
    transaction.changes.append(ObjectChange(kind, key, stored))


def delete_object(transaction: Transaction, kind: str, key: str, old: bytes) -> None:
    transaction.expect(keys.objects(kind), key, old)
    transaction.unset(keys.objects(kind), key)
    if kind in KINDS_WITH_PODS:
        transaction.set(keys.TOMBSTONES, f"{kind}/{key}", old)
    transaction.touch(kind, key)
    transaction.changes.append(ObjectChange(kind, key, None))


def create_pod(
    transaction: Transaction,
    pod: Pod,
    order: str,
    sequence: int,
    now: float,
    twin: PodRecord | None = None,
) -> PodChange:
    """The caller guards against a pod of that name, or removes it in the same transaction.

    `twin` is the record of a pod of the same shape and owner, made at the same time.
    """
    key = pod.key
    ticket = records.ticket_of(order, pod.spec.priority or 0, key)
    record = (
        replace(twin, key=key, uid=pod.metadata.uid, ticket=ticket)
        if twin
        else _record(pod, ticket, now, transaction.trace, membership_of(pod))
    )
    binding = Binding(pod.spec.node_name, sequence, now) if pod.spec.node_name else None
    return _store(transaction, pod, record, binding, None, now)


def update_pod(
    transaction: Transaction, pod: Pod, old: StoredPod, sequence: int, now: float
) -> PodChange:
    """A waiting pod is tried again from its place in line, since the change may have helped it."""
    _expect(transaction, old)
    # No change of labels frees a running pod from its quota, or ties it to other pods.
    gang = old.record.gang if old.binding else membership_of(pod)
    record = _record(pod, old.record.ticket, old.record.created, transaction.trace, gang)
    binding = old.binding
    if pod.spec.node_name and not old.node:
        binding = Binding(pod.spec.node_name, sequence, now)
    elif pod.finished and not old.node:
        binding = None
        transaction.unset(keys.BINDINGS, record.key)
    if not old.node and not (binding and binding.reserved):
        _dequeue(transaction, record)
    history = history_of(record, old.history)
    return _store(transaction, pod, record, binding, history, now)


def remove_pod(transaction: Transaction, old: StoredPod, change: PodChange | None = None) -> None:
    _expect(transaction, old)
    for table in (keys.MANIFESTS, keys.RECORDS, keys.BINDINGS, keys.HISTORIES):
        transaction.unset(table, old.record.key)
    if not old.node:
        _dequeue(transaction, old.record)
    transaction.changes.append(change or PodChange("deleted", old.record, old.binding))


def confirm(transaction: Transaction, old: StoredPod, now: float) -> None:
    """Binds a reserved pod."""
    assert old.binding is not None
    binding = replace(old.binding, time=now, reserved=False)
    _expect(transaction, old)
    transaction.dequeue(Queue.RESERVED, old.record.ticket)
    transaction.set(keys.BINDINGS, old.record.key, records.encode(binding))
    transaction.changes.append(PodChange("placed", old.record, binding))


def unreserve(transaction: Transaction, old: StoredPod) -> None:
    """Frees a reserved pod's room. The caller queues the pod and logs the change."""
    _expect(transaction, old)
    transaction.dequeue(Queue.RESERVED, old.record.ticket)
    transaction.unset(keys.BINDINGS, old.record.key)


def release(transaction: Transaction, old: StoredPod, now: float) -> None:
    """Sends a reserved pod back to its place in line."""
    unreserve(transaction, old)
    transaction.activate(old.record.ticket)
    history = history_of(old.record, old.history).moved(now, Queue.ACTIVE, "ReservationLost")
    transaction.set(keys.HISTORIES, old.record.key, records.encode(history))
    transaction.changes.append(PodChange("stored", old.record))


def _expect(transaction: Transaction, old: StoredPod) -> None:
    transaction.expect(keys.MANIFESTS, old.record.key, old.manifest)
    transaction.expect(keys.BINDINGS, old.record.key, old.encoded_binding)


def _dequeue(transaction: Transaction, record: PodRecord) -> None:
    for queue in Queue:
        transaction.dequeue(queue, record.ticket)


def _store(
    transaction: Transaction,
    pod: Pod,
    record: PodRecord,
    binding: Binding | None,
    history: History | None,
    now: float,
) -> PodChange:
    key, change = record.key, PodChange("stored", record, binding)
    transaction.set(keys.MANIFESTS, key, encode(pod))
    transaction.set(keys.RECORDS, key, records.encode(record))
    transaction.changes.append(change)
    if binding:
        transaction.set(keys.BINDINGS, key, records.encode(binding))
        transaction.touch("Node", binding.node)
    elif not record.finished:
        cause = "UnscheduledPodUpdate" if history else "PodAdd"
        if message := _why_gated(pod, record.gang):
            change.reason, change.message = GATED, message
            transaction.enqueue(Queue.GATED, record.ticket, record.created)
            history = (history or History()).moved(now, Queue.GATED, cause)
        elif record.gang:
            message = record.gang.message(pod.metadata.namespace)
            change.reason, change.message = GATED, message
            transaction.enqueue(Queue.ADMISSION, record.ticket, record.created)
            history = (history or History()).moved(now, Queue.GATED, cause)
        else:
            transaction.activate(record.ticket)
            history = history and history.moved(now, Queue.ACTIVE, cause)
        if history:
            history = replace(history, reason=change.reason, message=message, rejected_by=())
            transaction.set(keys.HISTORIES, key, records.encode(history))
    return change


def _why_gated(pod: Pod, gang: Membership | None) -> str:
    if gates := pod.spec.scheduling_gates:
        own = ADMISSION_GATE if gang and gang.queue else None
        if names := [gate.name for gate in gates if gate.name != own]:
            return f"waiting for scheduling gates: [{' '.join(names)}]"
    return "the pod is being deleted" if pod.metadata.deletion_timestamp else ""


def _record(
    pod: Pod, ticket: str, created: float, trace: str, gang: Membership | None
) -> PodRecord:
    shape, meta, start = shape_of(pod), pod.metadata, pod.status.start_time
    ownership = None
    if shape.owner:
        revision = meta.labels.get(REVISION_LABEL, "")
        ownership = Ownership(shape.owner, revision, pinned_node(pod.spec), shape.terminating)
    return PodRecord(
        pod.key,
        meta.uid,
        ticket,
        created,
        Raw(encode_shape(shape)),
        bool(shape.terms),
        int(datetime.fromisoformat(start).timestamp()) if start else None,
        pod.status.phase if pod.finished else "",
        ownership,
        trace or request_in(meta.annotations.get(ANNOTATION, "")),
        gang,
        bool(gang and _why_gated(pod, gang)),
    )
