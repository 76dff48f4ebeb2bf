"""Pods that exist only in the store, each in place of one that a job does not have yet.

A job that waits for quota is suspended, and an operator may make some pods only once others run.
With stand-ins the gang is whole all the same, so it is admitted and placed like any other, and
holds its room until the real pods come for it.
"""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from moorage.bridge.cache import CachedObject, InformerCache
from moorage.bridge.trimming import SchedulingStatus, TrimmedObject
from moorage.controllers.actions import manifest_of
from moorage.controllers.operators import name_stem, part_pod
from moorage.objects.admission import admit
from moorage.objects.controllers import MAX_REPLICAS
from moorage.objects.decode import decode, encode
from moorage.objects.errors import InvalidInput
from moorage.objects.gangs import Owned
from moorage.objects.jobs import Part, pod_set_of
from moorage.objects.kueue import Workload
from moorage.objects.meta import Object
from moorage.objects.pod import Pod
from moorage.objects.suspension import Additions, progress_of

log = logging.getLogger(__name__)

MOST_STAND_INS = MAX_REPLICAS


@dataclass(slots=True, eq=False)
class JobPods:
    """The real pods and the stand-ins of one gang of a job."""

    kind: str
    key: str
    group: str
    pods: dict[CachedObject, None] = field(default_factory=dict)
    stand_ins: defaultdict[str, list[CachedObject]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """By part. Those that are late come last."""
    made_from: object = None
    """What the stand-ins would be made from again, while the job waits."""
    last_goal: object = None
    holds_pods: bool = False
    has_run: bool = False
    """Whether it has had a pod on a node since it last waited."""
    last_arrival: float = 0.0
    let_in: set[CachedObject] | None = None
    """Once it starts without its late pods: the real pods that have joined the gang."""
    status: SchedulingStatus = field(default_factory=SchedulingStatus)
    since: float = 0.0
    """When the reason in `status` was first given."""
    last_news: float = 0.0
    additions: dict[str, Additions] = field(default_factory=dict)
    """By pod set: what its flavors would add, while it lacks only room."""

    @property
    def live(self) -> list[CachedObject]:
        return [p for p in self.pods if not (p.trimmed.is_finished or p.trimmed.is_terminating)]

    @property
    def all_stand_ins(self) -> list[CachedObject]:
        return [each for of_part in self.stand_ins.values() for each in of_part]

    @property
    def has_started(self) -> bool:
        return any(pod.node for pod in self.live)


def by_part(pods: Iterable[CachedObject]) -> Counter[str]:
    return Counter(pod.owned.part for pod in pods if pod.owned)


class StandIns:
    """Puts stand-ins in the cache, from which they are copied like any pod."""

    def __init__(self, cache: InformerCache) -> None:
        self._cache, self._count = cache, 0

    def make(
        self,
        gang: JobPods,
        job: Object,
        wanted: list[tuple[Part, int, int]],
        salt: object,
        samples: Mapping[str, CachedObject] = {},
    ) -> None:
        """Replaces a gang's stand-ins. Raises InvalidInput, and then leaves it none.

        `wanted` says how many each part is to have, and how many of those are late. A stand-in
        keeps its UID for as long as it and `salt` stay the same, also under another bridge.
        `samples` are real pods by part, whose requests are truer than their template's.
        """
        old = gang.all_stand_ins
        gang.stand_ins.clear()
        self._count -= len(old)
        try:
            if self._count + sum(count for _, count, _ in wanted) > MOST_STAND_INS:
                limit = f"the jobs that wait would have more than {MOST_STAND_INS:,} pods"
                raise InvalidInput(f"it cannot join its queue yet, since {limit}")
            models = [
                self._model(job, part, samples.get(part.name)) for part, count, _ in wanted if count
            ]
            for model, (part, count, late) in zip(models, (w for w in wanted if w[1]), strict=True):
                for index in range(count):
                    self._add(gang, job, part, model, index, index >= count - late, salt)
        finally:
            for each in set(old).difference(gang.all_stand_ins):
                if not each.is_gone:
                    self._cache.delete("Pod", each.trimmed.key)

    def remove(self, gang: JobPods, stand_ins: Iterable[CachedObject]) -> None:
        gone = set(stand_ins)
        for part, known in list(gang.stand_ins.items()):
            gang.stand_ins[part] = [each for each in known if each not in gone]
            self._count -= len(known) - len(gang.stand_ins[part])
            if not gang.stand_ins[part]:
                del gang.stand_ins[part]
        for each in gone:
            gang.made_from = None
            if not each.is_gone:
                self._cache.delete("Pod", each.trimmed.key)

    def _model(self, job: Object, part: Part, sample: CachedObject | None) -> Pod:
        pod = part_pod(job, part, "stand-in", {})
        # An ephemeral volume's claim is made only for a real pod.
        volumes = tuple(volume for volume in pod.spec.volumes if not volume.ephemeral)
        spec = replace(pod.spec, volumes=volumes, scheduling_gates=())
        if sample:
            real = sample.load().spec
            sizes = "containers", "init_containers", "overhead", "resources"
            spec = replace(spec, **{name: getattr(real, name) for name in sizes})
        for flavor in self._flavors(job, part):
            added = Additions(node_selector=flavor.node_labels, tolerations=flavor.tolerations)
            spec = added.added_to(spec)
        # The API server has taken the template, so it is read as leniently as a real pod.
        metadata = replace(pod.metadata, resource_version="0")
        read = decode(manifest_of(Pod(metadata=metadata, spec=spec)), log.debug)
        assert isinstance(read, Pod)
        classes = (self._all("PriorityClass"), self._all("RuntimeClass"))
        return replace(admit(replace(pod, spec=read.spec), *classes), metadata=read.metadata)

    def _add(
        self,
        gang: JobPods,
        job: Object,
        part: Part,
        model: Pod,
        index: int,
        is_late: bool,
        salt: object,
    ) -> None:
        spec, created = model.spec, job.metadata.creation_timestamp
        if is_late and (added := progress_of(job).added.get(pod_set_of(part.name))):
            # The job will not be restarted for another flavor, so it must keep this one.
            spec = added.added_to(spec)
        name = f"{name_stem(job, gang.group, part)}{index}.{job.kind.lower()}.stand-in"
        identity = f"{job.metadata.uid} {name} {salt}".encode() + encode(Pod(spec=spec))
        uid = hashlib.blake2b(identity, digest_size=16).hexdigest()
        metadata = replace(model.metadata, name=name, uid=uid, creation_timestamp=created)
        pod = Pod(metadata=metadata, spec=spec)
        trimmed = TrimmedObject(pod.key, uid, "", created, encode(pod))
        trimmed.scheduler = spec.scheduler_name
        trimmed.has_claims = any(volume.persistent_volume_claim for volume in spec.volumes)
        entry = self._cache.put("Pod", trimmed)
        owned = Owned(gang.kind, gang.key, part.name, gang.group, True, is_late=is_late)
        if entry.owned != owned:
            entry.owned = owned
            self._cache.resend("Pod", pod.key)
        gang.stand_ins[part.name].append(entry)
        self._count += 1

    def _flavors(self, job: Object, part: Part) -> list[Any]:
        """Those that Kueue has given a Workload's pod set."""
        admission = job.admission if isinstance(job, Workload) else None
        assigned = admission.pod_set_assignments if admission else ()
        names = {name for a in assigned if a.name == part.name for name in a.flavors.values()}
        found = (self._cache.find("ResourceFlavor", name) for name in sorted(names))
        return [each.load().spec for each in found if each]

    def _all(self, kind: str) -> dict[str, Any]:
        return {key: entry.load() for key, entry in self._cache.entries[kind].items()}
