"""Stores objects as a Kubernetes cluster has them. Its API server has already admitted them."""

from collections.abc import Mapping, Sequence
from itertools import count

from msgspec.structs import replace

from moorage.objects.decode import encode
from moorage.objects.default_queue import DEFAULT_QUEUE, default_queue_for
from moorage.objects.gangs import (
    ADMISSION_GATE,
    QUEUE_LABEL,
    Membership,
    Owned,
    membership_of,
    queue_labels,
    why_held,
)
from moorage.objects.jobs import JOB_KINDS, OPERATOR_KINDS, gang_kind
from moorage.objects.meta import Object, ObjectMeta
from moorage.objects.pod import Pod
from moorage.store import keys, records, transitions, writing
from moorage.store.connection import Connection
from moorage.store.errors import StoreFull
from moorage.store.intake import without_derived_status
from moorage.store.mirror import Mirror, Term, read_in_term
from moorage.store.pacing import paced
from moorage.store.reading import StoredPod, load_stored
from moorage.store.writing import Eligibility

_ASSUMED_KINDS = ("PersistentVolume", "PersistentVolumeClaim", "PodDisruptionBudget")
_NO_DEVICES = (
    "spec.resourceClaims: the cluster does not serve resource.k8s.io/v1, or the bridge lacks the "
    "rights to it"
)


async def copy(
    connection: Connection,
    term: str,
    objects: Sequence[Object],
    gone: Sequence[tuple[str, str]],
    owned: Mapping[str, Owned] = {},
) -> None:
    """`owned` is by the pod's key. A pod that it lacks may still be of a Job. Raises TermOver."""
    pods = (obj for obj in objects if isinstance(obj, Pod))
    owned = {pod.key: found for pod in pods if (found := owned.get(pod.key) or _its_job(pod))}
    references = [*((obj.kind, obj.key) for obj in objects), *gone]
    references += {(each.kind, each.key) for each in owned.values()}
    references += {queue for obj in objects if (queue := default_queue_for(obj))}
    while True:
        current = await read_in_term(connection, term, references, len(objects))
        copier = _Copier(current, objects, owned)
        await paced(map(copier.put, objects, count(current.reading.sequence)))
        # Last, so that a gang whose stand-ins give way to its pods is never empty.
        for kind, key in gone:
            copier.delete(kind, key)
        try:
            if not (copier.transaction and (await copier.transaction.write(connection)).conflicts):
                return
        except StoreFull:
            # Only deletions can make room for the rest.
            if objects:
                await copy(connection, term, (), gone)
            raise


class _Copier:
    def __init__(self, term: Term, objects: Sequence[Object], owned: Mapping[str, Owned]) -> None:
        self.transaction = term.transaction()
        (self._mirror, self._reading), self._owned = term, owned
        owners = {(each.kind, each.key) for each in owned.values()}
        self._known: dict[tuple[str, str], tuple[ObjectMeta, int]] = {}
        """The owners and LocalQueues, each with its place in line."""
        for (kind, key), stored in term.reading.objects.items():
            if kind == "LocalQueue" or (kind, key) in owners:
                order = records.decode_stored(stored).order
                self._known[kind, key] = load_stored(kind, stored).metadata, order
        for sequence, obj in enumerate(objects, term.reading.sequence):
            if obj.kind == "LocalQueue" or (obj.kind, obj.key) in owners:
                meta, order = self._known.get((obj.kind, obj.key), (obj.metadata, sequence))
                order = order if meta.uid == obj.metadata.uid else sequence
                self._known[obj.kind, obj.key] = obj.metadata, order

    def delete(self, kind: str, key: str) -> None:
        if kind == "Pod" and key in self._reading.pods:
            transitions.evict(self.transaction, self._reading.pods[key])
        elif old := self._reading.objects.get((kind, key)):
            writing.delete_object(self.transaction, kind, key, old)

    def put(self, obj: Object, sequence: int) -> None:
        if isinstance(obj, Pod):
            self._put_pod(obj, sequence)
            return
        found = self._reading.objects.get((obj.kind, obj.key))
        if found and (old := load_stored(obj.kind, found)).metadata.uid == obj.metadata.uid:
            # The stored one may be only assumed. Its version tells it from the cluster's own.
            if obj == old or (obj.kind not in _ASSUMED_KINDS and _is_same(obj, old)):
                return
            sequence = records.decode_stored(found).order
        self.transaction.admits_work |= not found
        self.transaction.expect(keys.objects(obj.kind), obj.key, found)
        writing.put_object(self.transaction, obj.kind, obj.key, encode(obj), sequence)

    def _put_pod(self, pod: Pod, sequence: int) -> None:
        transaction, now = self.transaction, self._reading.now
        pod = without_derived_status(pod)
        old = self._reading.pods.get(pod.key)
        owned = self._owned.get(pod.key)
        owner = self._known.get((owned.kind, owned.key)) if owned else None
        labels = queue_labels(owner[0].labels) if owner else {}
        queue = (name := default_queue_for(pod)) and self._known.get(name)
        # Kueue's webhook would have labelled the jobs and pods that were made after the queue.
        job = owner[0] if owner and owned and owned.kind in JOB_KINDS else pod.metadata
        is_later = queue and queue[0].creation_timestamp <= job.creation_timestamp
        if is_later and not labels and self._mirror.admits:
            labels = {QUEUE_LABEL: DEFAULT_QUEUE}
        eligibility = _standing(pod, self._mirror, labels, owned)
        if old and old.record.uid == pod.metadata.uid:
            self._update_pod(pod, old, sequence, eligibility)
            return
        if old:
            transitions.evict(transaction, old)
        else:
            transaction.expect(keys.MANIFESTS, pod.key, None)
        transaction.admits_work = True
        # A job keeps its place in line when it gets new pods.
        is_of_job = eligibility.gang and eligibility.gang.kind in JOB_KINDS
        order = records.order_of(owner[1] if owner and is_of_job else sequence)
        writing.create_pod(transaction, pod, order, sequence, now, eligibility=eligibility)

    def _update_pod(
        self, pod: Pod, old: StoredPod, sequence: int, eligibility: Eligibility
    ) -> None:
        """The bridge's own writes to a pod's status come back here, and must not requeue it."""
        transaction, now, node = self.transaction, self._reading.now, pod.spec.node_name
        record = writing.updated_record(pod, old, eligibility)
        is_moved = node and node != (old.binding.node if old.binding else "")
        said = old.history.message if old.history else ""
        if (
            is_moved
            or record != old.record
            or (not old.binding and eligibility.gate not in ("", said))
        ):
            writing.update_pod(transaction, pod, old, sequence, now, eligibility)
            return
        if node and not old.node:
            transitions.confirm_assumed(transaction, old, now)
        # Reads take the node from the binding.
        if not _is_same(replace(pod, spec=replace(pod.spec, node_name=old.node)), old.load()):
            transaction.expect(keys.MANIFESTS, pod.key, old.manifest)
            transaction.set(keys.MANIFESTS, pod.key, encode(pod))


def _is_same(new: Object, old: Object) -> bool:
    version = old.metadata.resource_version
    return replace(new, metadata=replace(new.metadata, resource_version=version)) == old


def _its_job(pod: Pod) -> Owned | None:
    kind, _, name = pod.owner.partition("/")
    return Owned(kind, f"{pod.metadata.namespace}/{name}") if kind == "Job" else None


def _standing(
    pod: Pod, mirror: Mirror, labels: Mapping[str, str], owned: Owned | None
) -> Eligibility:
    if (scheduler := pod.spec.scheduler_name) not in mirror.schedulers:
        gate = f"left to the scheduler {scheduler}" if mirror.schedulers else "this is a dry run"
        if not pod.spec.node_name and (labels or membership_of(pod)):
            gate += ", so its gang and its queue are not looked at"
        return Eligibility(None, writing.why_gated(pod) or gate, is_copy=True)
    if owned and owned.is_held:
        gate = f"waiting for the admission of {owned.kind} {owned.key}"
        return Eligibility(None, gate, is_copy=True)
    gang = _gang(pod, mirror, labels, owned)
    if pod.spec.resource_claims and "ResourceClaim" not in mirror.kinds and not pod.spec.node_name:
        gang = replace(gang or Membership("Pod", ""), problem=_NO_DEVICES)
    # The API server binds no pod that has a gate, so Kueue's counts unless the bridge removes it.
    is_ours = gang and gang.queue and "Pod" in mirror.writable_kinds
    return Eligibility(gang, writing.why_gated(pod, ADMISSION_GATE if is_ours else ""), True)


def _gang(
    pod: Pod, mirror: Mirror, labels: Mapping[str, str], owned: Owned | None
) -> Membership | None:
    # Controllers do not pass their own labels on to their pods.
    metadata = replace(pod.metadata, labels={**pod.metadata.labels, **labels})
    pod = Pod(metadata=metadata, spec=replace(pod.spec, node_name=""))
    gang = membership_of(pod)
    if owned and (owned.kind == "Workload" or (labels and owned.kind in OPERATOR_KINDS)):
        name = "/".join(filter(None, (owned.key.partition("/")[2], owned.group)))
        kind, gang = gang_kind(owned.kind), gang or Membership("", "")
        gang = replace(gang, kind=kind, name=name, size=0, part=owned.part)
    if gang and owned and owned.is_stand_in:
        gang = replace(gang, is_stand_in=True, is_late=owned.is_late)
    if gang is None or not mirror.kueue_runs:
        return gang
    # What Moorage could not have admitted is no obstacle to placing it.
    is_kueues = bool(gang.queue) or gang.kind == "Workload"
    gang = replace(gang, queue="", priority_class="", problem=why_held(pod, is_kueues))
    return None if gang.kind == "Pod" and not gang.problem else gang
