"""Follows each pod's owners up to the object that says which queue and gang the pod is in."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from moorage.bridge.cache import CachedObject, InformerCache, Reference
from moorage.objects.gangs import Owned
from moorage.objects.jobs import JOB_KINDS

OWNER_WAIT_SECONDS = 3.0
"""How long a pod waits for an owner that has not been seen, since that kind's watch may lag."""
_DEEPEST = 4
_OWNED_BY = "owned by"
"""With a UID, this refers to the Workload of that object, whose kind may be unknown here."""


class PodOwners:
    """Keeps `owned` and `is_early` of each cached pod, and has the pod sent again if they change.

    `kinds` are those that are copied.
    """

    def __init__(
        self, cache: InformerCache, kinds: Collection[str], schedulers: Collection[str]
    ) -> None:
        self._cache, self._schedulers = cache, schedulers
        self._kinds = set(kinds) - {"Pod", "Node"}
        self._read_by: dict[str, list[Reference]] = {}
        """By the pod's key."""
        self._readers: defaultdict[Reference, set[str]] = defaultdict(set)
        self._seen: dict[Reference, object] = {}
        """All that matters here of each object that has readers."""
        self._workloads: dict[str, str] = {}
        """By the UID of their controller."""
        self._workload_owners: dict[str, str] = {}

    def update(self, changed: Iterable[Reference]) -> dict[str, None]:
        """Returns the keys of the pods that have changed, or whose owners have."""
        pods: dict[str, None] = {}
        for kind, key in changed:
            if kind == "Pod":
                pods[key] = None
                continue
            references = self._index_workload(key) if kind == "Workload" else []
            if self._seen.get((kind, key)) != _what_pods_read(self._cache.find(kind, key)):
                references.append((kind, key))
            for reader in (pod for each in references for pod in self._readers.get(each, ())):
                pods[reader] = None
                self._cache.resend("Pod", reader)
        for key in pods:
            self._forget(key)
            pod = self._cache.find("Pod", key)
            if pod and not pod.is_stand_in and pod.trimmed.scheduler in self._schedulers:
                self._resolve(pod)
        return pods

    def _resolve(self, pod: CachedObject) -> None:
        trimmed = pod.trimmed
        if not (trimmed.owner or trimmed.workload):
            pod.owned, pod.is_early = None, False
            return
        chain: list[CachedObject] = []
        above, missing = trimmed.owner, ""
        while above and above[0] in self._kinds and len(chain) < _DEEPEST:
            if (found := self._read(pod, *above)) is None:
                missing = above[0]
                break
            chain.append(found)
            above = found.trimmed.owner
        operator = self._operator_of(pod, chain)
        labelled = next((each for each in reversed(chain) if each.trimmed.queue_labels), None)
        owned = Owned(labelled.kind, labelled.trimmed.key) if labelled else None
        if operator and (owned is None or operator[1].trimmed.queue_labels):
            owned = operator[0]
        elif owned is None and chain and chain[0].kind == "Job":
            owned = Owned("Job", chain[0].trimmed.key)
        if "Workload" in self._kinds:
            # Kueue runs. A Job that it admits by itself says as much as its Workload.
            owners = [*chain, *(operator[1:] if operator else ())]
            workload = self._workload_of(pod, owners, above[2] if above else "")
            if workload is None and trimmed.workload:
                missing = missing or "Workload"
            is_of_job = labelled and labelled.kind == "Job" and labelled is chain[-1]
            if workload and not (is_of_job and workload.trimmed.owner == trimmed.owner):
                owned = _member_of(pod, workload)
        is_held = bool(pod.owned and pod.owned.is_held)
        pod.owned = owned and replace(owned, is_held=is_held)
        pod.is_early = self._must_wait(pod, missing)

    def _operator_of(
        self, pod: CachedObject, chain: list[CachedObject]
    ) -> tuple[Owned, CachedObject] | None:
        place = pod.trimmed.place or (chain[0].trimmed.place if chain else None)
        if place is None or place.kind not in self._kinds:
            return None
        job = self._read(pod, place.kind, f"{pod.trimmed.key.partition('/')[0]}/{place.name}")
        if job and (owner := job.trimmed.owner) and owner[0] == "TrainJob":
            job = self._read(pod, *owner) or job
        return (Owned(job.kind, job.trimmed.key, place.part, place.group), job) if job else None

    def _workload_of(
        self, pod: CachedObject, owners: list[CachedObject], last_uid: str
    ) -> CachedObject | None:
        if pod.trimmed.workload:
            return self._read(pod, "Workload", pod.trimmed.workload)
        for uid in filter(None, (last_uid, *(each.trimmed.uid for each in reversed(owners)))):
            self._note_reading(pod, (_OWNED_BY, uid))
            if key := self._workloads.get(uid):
                return self._read(pod, "Workload", key)
        return None

    def _must_wait(self, pod: CachedObject, missing: str) -> bool:
        """Whether to keep a pod from the store until its owner of the `missing` kind is seen.

        Otherwise a job's pod could be placed without its gang, and any pod without its quota.
        """
        if not missing or pod.node or pod.trimmed.is_finished:
            return False
        if missing in JOB_KINDS and missing != "Workload":
            return True
        left = pod.first_seen + OWNER_WAIT_SECONDS - time.monotonic()
        if left > 0:
            asyncio.get_running_loop().call_later(left, self._cache.resend, "Pod", pod.trimmed.key)
        return left > 0

    def _read(self, pod: CachedObject, kind: str, key: str, uid: str = "") -> CachedObject | None:
        self._note_reading(pod, (kind, key))
        self._seen[kind, key] = _what_pods_read(self._cache.find(kind, key))
        return self._cache.find(kind, key, uid)

    def _note_reading(self, pod: CachedObject, reference: Reference) -> None:
        self._read_by.setdefault(pod.trimmed.key, []).append(reference)
        self._readers[reference].add(pod.trimmed.key)

    def _forget(self, pod: str) -> None:
        for reference in set(self._read_by.pop(pod, ())):
            self._readers[reference].discard(pod)
            if not self._readers[reference]:
                del self._readers[reference]
                self._seen.pop(reference, None)

    def _index_workload(self, key: str) -> list[Reference]:
        """Returns what has changed in the index."""
        entry = self._cache.find("Workload", key)
        owner = entry.trimmed.owner if entry and not entry.trimmed.is_finished else None
        old, new = self._workload_owners.pop(key, ""), owner[2] if owner else ""
        if self._workloads.get(old) == key:
            del self._workloads[old]
        if new:
            self._workloads[new], self._workload_owners[key] = key, new
        return [(_OWNED_BY, uid) for uid in (old, new) if uid and old != new]


def _what_pods_read(entry: CachedObject | None) -> object:
    return entry and (entry.trimmed.uid, entry.trimmed.owner, entry.trimmed.queue_labels)


def _member_of(pod: CachedObject, workload: CachedObject) -> Owned | None:
    """None if the Workload is of one pod, or of pods that are admitted before all are made."""
    pod_sets = workload.trimmed.pod_sets
    if sum(pod_sets.values()) < 2 or pod.trimmed.is_admitted_fast:
        return None
    part = next(iter(pod_sets)) if len(pod_sets) == 1 else pod.trimmed.pod_set
    return Owned("Workload", workload.trimmed.key, part)
