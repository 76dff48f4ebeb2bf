"""Applies and deletes objects as kube-apiserver would: admitted, and all or none."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Literal, TypeVar, cast

import msgspec
from msgspec.structs import replace

from moorage.controllers.quota_usage import QuotaUsage
from moorage.objects import admission
from moorage.objects.controllers import scaled
from moorage.objects.decode import encode, load
from moorage.objects.default_queue import DEFAULT_QUEUE, default_queue_for, in_default_queue
from moorage.objects.defaults import with_defaults
from moorage.objects.ephemeral import ephemeral_claims, is_left_over
from moorage.objects.errors import InvalidInput, InvalidObject
from moorage.objects.gangs import QUEUE_LABEL
from moorage.objects.jobs import OPERATOR_KINDS
from moorage.objects.kinds import KINDS
from moorage.objects.kueue import LocalQueue, Workload
from moorage.objects.meta import Object
from moorage.objects.names import generated_name
from moorage.objects.pod import Pod
from moorage.objects.policy import PriorityClass, RuntimeClass
from moorage.objects.resource_claims import (
    DEVICES_ANNOTATION,
    ClaimAllocation,
)
from moorage.objects.scalars import timestamp
from moorage.objects.storage import PersistentVolumeClaim
from moorage.store import keys, records, transitions, writing
from moorage.store.admission_cache import AdmissionCache
from moorage.store.backlog import require_room
from moorage.store.configuration import CONFIG_REFERENCE, StoredConfig
from moorage.store.connection import Connection
from moorage.store.devices import take_shown_devices
from moorage.store.errors import StoreError
from moorage.store.mirror import MIRROR_REFERENCE, mirror_in
from moorage.store.namespace_policies import POLICY_KINDS, NamespacePolicies
from moorage.store.pacing import paced
from moorage.store.reading import Reading, StoredPod, load_stored, read
from moorage.store.records import PodChange
from moorage.store.transaction import Transaction
from moorage.store.updating import updated

Item = Object | StoredConfig
Named = TypeVar("Named", bound=Object)

_CLASSES = ("PriorityClass", "RuntimeClass")
_WHOLE = (*_CLASSES, *POLICY_KINDS)
_QUEUED = frozenset(["Pod", "Job", *OPERATOR_KINDS])
_MAX_TRIES = 50


class ApplyOutcome(msgspec.Struct, gc=False):
    kind: str
    key: str
    uid: str
    action: Literal["created", "configured", "unchanged"]
    pod: PodChange | None = None
    """A pod's state after the call."""


async def apply(
    connection: Connection,
    items: Sequence[Item],
    *,
    lease: str = "",
    orders: Sequence[str] = (),
    caches: Sequence[AdmissionCache | None] = (),
    trace: str = "",
    owner: tuple[str, str] | None = None,
    usage: QuotaUsage | None = None,
) -> tuple[list[ApplyOutcome], int]:
    """Returns a revision at which the results were true, but for this call's own changes.

    `orders` gives pods other places in line than the end. It and `caches` go item by item. With an
    `owner`, nothing is stored unless that object still exists. `usage` saves reading a whole
    namespace for its ResourceQuotas. Raises InvalidObject or StoreFull.
    """
    items = [item if isinstance(item, StoredConfig) else _named(item) for item in items]
    references = [_reference(item) for item in items]
    if len(set(references)) < len(references):
        kind, key = next(found for found in references if references.count(found) > 1)
        raise InvalidObject(f"{kind} {key}", "metadata.name", "is given twice in one call")
    namespaces = {key.partition("/")[0] for kind, key in references if kind in _QUEUED}
    wanted = [*references, MIRROR_REFERENCE, CONFIG_REFERENCE, *([owner] if owner else [])]
    wanted += {("LocalQueue", f"{name}/{DEFAULT_QUEUE}") for name in namespaces}.difference(wanted)
    with_volumes = (item for item in items if isinstance(item, Pod) and item.spec.volumes)
    wanted += {_reference(c) for pod in with_volumes for c in ephemeral_claims(pod)}.difference(
        wanted
    )
    for _ in range(_MAX_TRIES):
        reading = await read(
            connection, wanted, sequences=len(items), whole_kinds=_WHOLE, count_pending=True
        )
        transaction = _transaction(reading, references, lease)
        require_room(transaction, reading, items)
        transaction.trace = trace
        policies = NamespacePolicies(reading.whole_kinds[len(_CLASSES) :], items, bool(owner))
        await policies.read_usage(connection, QuotaUsage() if usage is None else usage)
        intake = _Intake(transaction, reading, items, policies)
        if owner:
            if owner not in reading.objects:
                return [], reading.revision
            transaction.expect(keys.objects(owner[0]), owner[1], reading.objects[owner])
        results = await paced(
            intake.put(item, reading.sequence + index, order, cache)
            for index, (item, order, cache) in enumerate(zip_longest(items, orders, caches))
        )
        if not transaction or not (await transaction.write(connection)).conflicts:
            return results, reading.revision
    raise StoreError("the objects keep changing; try again")


async def delete(
    connection: Connection, references: Sequence[tuple[str, str]], lease: str = ""
) -> list[bool]:
    """Whether each existed."""
    for _ in range(_MAX_TRIES):
        reading = await read(connection, [*references, MIRROR_REFERENCE])
        transaction = _transaction(reading, references, lease)
        for pod in reading.pods.values():
            transitions.evict(transaction, pod)
        for (kind, key), old in reading.objects.items():
            if (kind, key) != MIRROR_REFERENCE:
                writing.delete_object(transaction, kind, key, old)
        if not transaction or not (await transaction.write(connection)).conflicts:
            return [
                key in reading.pods if kind == "Pod" else (kind, key) in reading.objects
                for kind, key in references
            ]
    raise StoreError("the objects keep changing; try again")


async def change_pod(connection: Connection, key: str, change: Callable[[Pod], Pod]) -> bool:
    """Whether the pod exists."""
    for _ in range(_MAX_TRIES):
        reading = await read(connection, [("Pod", key), MIRROR_REFERENCE])
        transaction = _transaction(reading, [("Pod", key)], "")
        old = reading.pods.get(key)
        if old is None or (pod := change(old.load())) == old.load():
            return old is not None
        writing.update_pod(transaction, pod, old, 0, reading.now)
        if not (await transaction.write(connection)).conflicts:
            return True
    raise StoreError("the pod keeps changing; try again")


async def scale(connection: Connection, kind: str, key: str, replicas: int, lease: str) -> None:
    """Changes a controller's replicas, unless it has changed meanwhile or is gone."""
    if found := (await read(connection, [(kind, key)])).objects.get((kind, key)):
        old, stored = load_stored(kind, found), records.decode_stored(found)
        transaction = Transaction(lease)
        transaction.trace = stored.trace
        transaction.expect(keys.objects(kind), key, found)
        new = scaled(old, replicas)
        new = replace(new, metadata=replace(old.metadata, generation=old.metadata.generation + 1))
        writing.put_object(transaction, kind, key, encode(new), stored.order)
        await transaction.write(connection)


async def read_again(connection: Connection, pod_keys: Sequence[str], lease: str) -> None:
    """Makes the records of waiting pods anew, where an earlier release read too little."""
    while True:
        reading = await read(connection, [("Pod", key) for key in pod_keys])
        transaction = Transaction(lease)
        for old in reading.pods.values():
            if not old.binding:
                writing.update_pod(transaction, old.load(), old, 0, reading.now)
        if not (transaction and (await transaction.write(connection)).conflicts):
            return


async def admitted(connection: Connection, pod: Pod) -> Pod:
    """The pod as it would be stored now."""
    reading = await read(connection, [], whole_kinds=_WHOLE)
    policies = NamespacePolicies(reading.whole_kinds[len(_CLASSES) :], [], by_controller=False)
    return admission.admit(policies.with_defaults(_named(pod)), *_classes(reading, []))


def stamped(obj: Named, now: float) -> Named:
    """With a UID and a creation time, unless it came with them."""
    meta = obj.metadata
    uid, created = meta.uid or next(_uids), meta.creation_timestamp or timestamp(int(now))
    return replace(obj, metadata=replace(meta, uid=uid, creation_timestamp=created))


def _transaction(
    reading: Reading, references: Sequence[tuple[str, str]], lease: str
) -> Transaction:
    """Refuses to change what is a copy of a real cluster's."""
    transaction = Transaction(lease)
    if mirror := mirror_in(reading):
        for kind, key in references:
            if kind in mirror.kinds or kind in writing.KINDS_WITH_PODS:
                problem = "this Moorage follows a Kubernetes cluster; make the change there"
                raise InvalidInput(f"{kind} {key}: {problem}")
    kind, key = MIRROR_REFERENCE
    transaction.expect(keys.objects(kind), key, reading.objects.get(MIRROR_REFERENCE))
    return transaction


class _Intake:
    def __init__(
        self,
        transaction: Transaction,
        reading: Reading,
        items: Sequence[Item],
        policies: NamespacePolicies,
    ) -> None:
        self.transaction = transaction
        self._reading, self._policies = reading, policies
        self._given_claims = {item.key for item in items if isinstance(item, PersistentVolumeClaim)}
        self._classes = _classes(reading, items)
        given = ((item.kind, item.key) for item in items if isinstance(item, LocalQueue))
        self._queues = {each for each in (*reading.objects, *given) if each[0] == "LocalQueue"}
        # As bytes, since they are compared for every pod.
        self._circumstances = transaction.trace, msgspec.json.encode(self._classes, order="sorted")

    def put(
        self, item: Item, sequence: int, order: str | None, cache: AdmissionCache | None
    ) -> ApplyOutcome:
        if self._queues and isinstance(item, Object) and self._is_for_default_queue(item):
            item, cache = in_default_queue(item), None
        if isinstance(item, Pod):
            return self._put_pod(item, sequence, order or records.order_of(sequence), cache)
        kind, key = _reference(item)
        found = self._reading.objects.get((kind, key))
        old = bytes(records.decode_stored(found).manifest) if found else None
        uid = ""
        if isinstance(item, StoredConfig):
            manifest = msgspec.json.encode(item, order="deterministic")
        else:
            before = load(kind, old) if old else None
            obj = stamped(updated(before, item), self._reading.now)
            manifest, uid = encode(obj), obj.metadata.uid
            if isinstance(obj, PersistentVolumeClaim) and before is None:
                self._policies.admit(obj)
            if found and isinstance(before, Workload) and before.metadata.uid == uid:
                sequence = records.decode_stored(found).order
        if manifest == old:
            return ApplyOutcome(kind, key, uid, "unchanged")
        self.transaction.admits_work = True
        self.transaction.expect(keys.objects(kind), key, found)
        writing.put_object(self.transaction, kind, key, manifest, sequence)
        return ApplyOutcome(kind, key, uid, "configured" if old else "created")

    def _is_for_default_queue(self, obj: Object) -> bool:
        """As with Kueue's webhook, what was there before the queue or is from a dump stays out."""
        if obj.metadata.resource_version or default_queue_for(obj) not in self._queues:
            return False
        if isinstance(obj, Pod):
            if (pod := self._reading.pods.get(obj.key)) is None:
                return not obj.spec.node_name
            old: Object | None = pod.load()
        else:
            found = self._reading.objects.get((obj.kind, obj.key))
            old = load_stored(obj.kind, found) if found else None
        return old is None or old.metadata.labels.get(QUEUE_LABEL) == DEFAULT_QUEUE

    def _put_pod(
        self, pod: Pod, sequence: int, order: str, cache: AdmissionCache | None
    ) -> ApplyOutcome:
        transaction, now, key = self.transaction, self._reading.now, pod.key
        old, pod = self._reading.pods.get(key), without_derived_status(pod)
        devices: tuple[ClaimAllocation, ...] = ()
        if DEVICES_ANNOTATION in pod.metadata.annotations:
            (pod, devices), cache = take_shown_devices(pod), None
        limited = self._policies.with_defaults(pod) if self._policies.ranges else pod
        if old is None or pod.metadata.uid not in ("", old.record.uid):
            if old is None:
                transaction.expect(keys.MANIFESTS, key, None)
            else:
                transitions.evict(transaction, old)
            transaction.admits_work = True
            cache = cache if limited is pod else None
            change = self._create_pod(limited, sequence, order, cache, devices)
            return ApplyOutcome("Pod", key, change.record.uid, "created", change)
        before = old.load()
        # A pod that is older than its LimitRange did not get the defaults.
        pod = pod if pod.spec.containers == before.spec.containers else limited
        pod = admission.update_pod(before, pod, *self._classes)
        if pod != before:
            _require_same_queue(pod, before, old)
            change = writing.update_pod(transaction, pod, old, sequence, now)
            return ApplyOutcome("Pod", key, old.record.uid, "configured", change)
        state = PodChange("stored", old.record, old.binding)
        if old.history and not old.binding:
            state.reason, state.message = old.history.reason, old.history.message
        return ApplyOutcome("Pod", key, old.record.uid, "unchanged", state)

    def _create_pod(
        self,
        given: Pod,
        sequence: int,
        order: str,
        cache: AdmissionCache | None,
        devices: tuple[ClaimAllocation, ...],
    ) -> PodChange:
        now, found = self._reading.now, cache and cache.admit(given, self._circumstances)
        pod, like = found or (admission.admit(given, *self._classes), None)
        if self._policies.exist:
            self._policies.admit(pod)
        new = stamped(pod, now)
        change = writing.create_pod(
            self.transaction, new, order, sequence, now, like, devices=devices
        )
        if new.spec.volumes and not new.finished:
            self._create_claims(new, sequence)
        if cache and like is None:
            cache.remember(given, self._circumstances, pod, change.record)
        return change

    def _create_claims(self, pod: Pod, sequence: int) -> None:
        for claim in ephemeral_claims(pod):
            kind, key = _reference(claim)
            found = self._reading.objects.get((kind, key))
            old = load_stored(kind, found) if found else None
            is_taken = isinstance(old, PersistentVolumeClaim) and not is_left_over(old, claim)
            if is_taken or key in self._given_claims or pod.metadata.resource_version:
                continue
            if old is None:
                self._policies.admit(claim)
            self.transaction.expect(keys.objects(kind), key, found)
            manifest = encode(stamped(claim, self._reading.now))
            writing.put_object(self.transaction, kind, key, manifest, sequence)


def _require_same_queue(new: Pod, old: Pod, stored: StoredPod) -> None:
    queue, gang = new.metadata.labels.get(QUEUE_LABEL), stored.record.gang
    if stored.binding and gang and gang.queue and queue != old.metadata.labels.get(QUEUE_LABEL):
        problem = "cannot be changed while the pod holds quota; delete it and create it again"
        raise InvalidObject(old.subject, f"metadata.labels[{QUEUE_LABEL}]", problem)


def without_derived_status(pod: Pod) -> Pod:
    """Reads fill these in, so storing them would make a pod that is read and applied a change."""
    status = pod.status
    if not (status.phase or status.conditions):
        return pod
    conditions = tuple(c for c in status.conditions if c.type != "PodScheduled")
    return replace(
        pod,
        status=replace(status, phase=status.phase if pod.finished else "", conditions=conditions),
    )


def _new_uids() -> Iterator[str]:
    """Random UUIDs. The `uuid` module would make a system call and an object for each."""
    while True:
        digits = os.urandom(16 * 256).hex()
        for start in range(0, len(digits), 32):
            d = digits[start : start + 32]
            yield f"{d[:8]}-{d[8:12]}-4{d[13:16]}-8{d[17:20]}-{d[20:]}"


_uids = _new_uids()


def _classes(
    reading: Reading, items: Sequence[Item]
) -> tuple[dict[str, PriorityClass], dict[str, RuntimeClass]]:
    by_kind = zip(_CLASSES, reading.whole_kinds, strict=False)
    known = [*(load_stored(kind, value) for kind, values in by_kind for value in values), *items]
    return (
        {obj.key: obj for obj in known if isinstance(obj, PriorityClass)},
        {obj.key: obj for obj in known if isinstance(obj, RuntimeClass)},
    )


def _reference(item: Item) -> tuple[str, str]:
    return CONFIG_REFERENCE if isinstance(item, StoredConfig) else (item.kind, item.key)


def _named(item: Named) -> Named:
    if item.metadata.name:
        return item
    name = generated_name(item.metadata.generate_name)
    named = replace(item, metadata=replace(item.metadata, name=name))
    # A Namespace has its name in a label too.
    return cast(Named, with_defaults(named, KINDS[named.kind]))
