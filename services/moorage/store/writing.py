"""What creating, changing and removing an object or a pod comes to in the store."""

from datetime import datetime

from msgspec import Raw, Struct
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


class Standing(Struct, frozen=True, gc=False):
    """What a pod waits for besides room."""

    gang: Membership | None
    gate: str
    """Why it is not to be tried, if it is not."""
    is_copy: bool = False
    """Of a pod in a real cluster, whose controller is the cluster's own."""


def standing_of(pod: Pod) -> Standing:
    gang = membership_of(pod)
    return Standing(gang, why_gated(pod, ADMISSION_GATE if gang and gang.queue else ""))


def why_gated(pod: Pod, ignored_gate: str = "") -> str:
    gates = pod.spec.scheduling_gates
    if gates and (names := [gate.name for gate in gates if gate.name != ignored_gate]):
        return f"waiting for scheduling gates: [{' '.join(names)}]"
    return "the pod is being deleted" if pod.metadata.deletion_timestamp else ""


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
    standing: Standing | None = None,
) -> PodChange:
    """The caller guards against a pod of that name, or removes it in the same transaction.

    `twin` is the record of a pod of the same shape and owner.
    """
    key, standing = pod.key, standing or standing_of(pod)
    ticket = records.ticket_of(order, pod.spec.priority or 0, key)
    record = (
        replace(twin, key=key, uid=pod.metadata.uid, ticket=ticket, created=now)
        if twin
        else _record(pod, ticket, now, transaction.trace, standing)
    )
    binding = Binding(pod.spec.node_name, sequence, now) if pod.spec.node_name else None
    return _store(transaction, pod, record, binding, None, standing.gate, now)


def update_pod(
    transaction: Transaction,
    pod: Pod,
    old: StoredPod,
    sequence: int,
    now: float,
    standing: Standing | None = None,
) -> PodChange:
    """A waiting pod is tried again from its place in line, since the change may have helped it."""
    expect_pod(transaction, old)
    standing = standing or standing_of(pod)
    record, binding = updated_record(pod, old, standing, transaction.trace), old.binding
    if pod.spec.node_name and not old.node:
        binding = Binding(pod.spec.node_name, sequence, now)
    elif pod.finished and not old.node:
        binding = None
        transaction.unset(keys.BINDINGS, record.key)
    if not old.node and not (binding and binding.reserved):
        _dequeue(transaction, record)
    history = history_of(record, old.history)
    return _store(transaction, pod, record, binding, history, standing.gate, now)


def updated_record(pod: Pod, old: StoredPod, standing: Standing, trace: str = "") -> PodRecord:
    # No change of labels frees a running pod from its quota, or ties it to other pods. A copy may
    # have been made in a dry run, though, which knows no gangs.
    if old.binding and (old.record.gang or not standing.is_copy):
        standing = replace(standing, gang=old.record.gang)
    return _record(pod, old.record.ticket, old.record.created, trace, standing)


def remove_pod(transaction: Transaction, old: StoredPod, change: PodChange | None = None) -> None:
    expect_pod(transaction, old)
    for table in keys.POD_TABLES:
        transaction.unset(table, old.record.key)
    if not old.node:
        _dequeue(transaction, old.record)
    transaction.changes.append(change or PodChange("deleted", old.record, old.binding))


def confirm(transaction: Transaction, old: StoredPod, now: float) -> None:
    """Binds a reserved pod."""
    assert old.binding is not None
    binding = replace(old.binding, time=now, reserved=False, handover="")
    end_reservation(transaction, old)
    transaction.set(keys.BINDINGS, old.record.key, records.encode(binding))
    transaction.changes.append(PodChange("placed", old.record, binding))


def unreserve(transaction: Transaction, old: StoredPod) -> None:
    """Frees a reserved pod's room. The caller queues the pod and logs the change."""
    end_reservation(transaction, old)
    transaction.unset(keys.BINDINGS, old.record.key)


def end_reservation(transaction: Transaction, old: StoredPod) -> None:
    """The caller replaces or removes the binding."""
    assert old.binding is not None
    expect_pod(transaction, old)
    transaction.dequeue(Queue.HANDED if old.binding.handover else Queue.RESERVED, old.record.ticket)


def mark_victim(transaction: Transaction, old: StoredPod, is_victim: bool) -> None:
    assert old.binding is not None
    binding = replace(old.binding, is_victim=is_victim)
    expect_pod(transaction, old)
    transaction.set(keys.BINDINGS, old.record.key, records.encode(binding))
    transaction.changes.append(PodChange("stored", old.record, binding))


def release(transaction: Transaction, old: StoredPod, now: float) -> None:
    """Sends a reserved pod back to its place in line."""
    unreserve(transaction, old)
    if old.record.is_gated:
        queue = Queue.GATED
        transaction.enqueue(queue, old.record.ticket, now)
    else:
        queue = Queue.ACTIVE
        transaction.activate(old.record.ticket)
    history = history_of(old.record, old.history).moved(now, queue, "ReservationLost")
    transaction.set(keys.HISTORIES, old.record.key, records.encode(history))
    transaction.changes.append(PodChange("stored", old.record))


def expect_pod(transaction: Transaction, old: StoredPod) -> None:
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
    gate: str,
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
        if message := gate:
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


def _record(pod: Pod, ticket: str, created: float, trace: str, standing: Standing) -> PodRecord:
    shape, meta, start = shape_of(pod), pod.metadata, pod.status.start_time
    ownership = None
    if shape.owner and not standing.is_copy:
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
        standing.gang,
        bool(standing.gate),
    )
