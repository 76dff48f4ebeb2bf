"""Reads the jobs of `moorage replay`, in whichever form they come."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorage.cli.inputs.checks import Checked, check_manifests
from moorage.cli.inputs.job_tables import Row, is_table, read_rows
from moorage.cli.inputs.manifests import Manifest, ManifestSet, read_manifests
from moorage.objects.controllers import Controller, Job
from moorage.objects.errors import InvalidInput, nearest, quoted
from moorage.objects.gangs import POD_GROUP_LABEL, PRIORITY_CLASS_LABEL, QUEUE_LABEL
from moorage.objects.jobs import SUSPENDABLE_KINDS, place_of
from moorage.objects.kinds import KINDS
from moorage.objects.meta import Object
from moorage.objects.pod import Pod
from moorage.objects.run_times import LIMIT_LABEL, USER_ANNOTATION
from moorage.objects.scalars import seconds_of, timestamp
from moorage.replay.trace import RUN_ANNOTATION, TraceJob

MOST_JOBS = 2_000_000
_REQUIRED_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"


class Trace(NamedTuple):
    jobs: list[TraceJob]
    """In the order of their arrival."""
    others: list[Checked]
    """The objects that came with them, such as PodGroups. They exist from the start."""
    warnings: list[str]


def read_trace(
    path: str, cluster: Sequence[Checked], queue: str | None, requests: Mapping[str, str]
) -> Trace:
    """`queue` and `requests` are for the rows of a table that name none. Raises InvalidInput."""
    if is_table(path):
        contents = ManifestSet()
        rows = read_rows(path, contents.warnings)
        contents.manifests = _RowReader(path, cluster, queue, requests).manifests(rows)
    else:
        contents = read_manifests([path])
    contents.manifests = _distinct(contents.manifests)
    jobs, others, unfinished = [], [], 0
    for each in check_manifests(contents):
        obj = each.decoded
        if obj is None or obj.kind not in ("Pod", *SUSPENDABLE_KINDS):
            if isinstance(obj, Controller) or each.identity[0] in ("Workload", "LeaderWorkerSet"):
                problem = "is not a job that ends; put it among the cluster's files"
                raise InvalidInput(f"{each.file}, {obj.subject if obj else ''}: {problem}")
            others.append(each)
        elif not _is_part_of_a_job(obj):
            job = _timed(obj, each.file)
            jobs += [job] if job else []
            unfinished += job is None
    if unfinished:
        contents.warnings.append(f"{path}: {unfinished:,} jobs are left out, having not finished")
    if not jobs:
        raise InvalidInput(f"{path}: has no job{' that has finished' if unfinished else ''}")
    return Trace(sorted(jobs, key=lambda job: job.submitted), others, contents.warnings)


def _distinct(manifests: Iterable[Manifest]) -> Iterator[Manifest]:
    """Refuses a name that is given twice. Letting the later object count would lose a job."""
    places: dict[tuple[str, str, str], str] = {}
    for number, each in enumerate(manifests):
        if number >= MOST_JOBS:
            raise InvalidInput(f"{each.place}: a trace may have {MOST_JOBS:,} objects at most")
        if not each.name:
            meta = each.document["metadata"]
            each.name = f"{meta['generateName']}{number}"
            each.document = each.document | {"metadata": meta | {"name": each.name}}
        if (first := places.setdefault(each.identity, each.place)) is not each.place:
            raise InvalidInput(f"{each.place}: the name {quoted(each.name)} is also at {first}")
        yield each


def _is_part_of_a_job(obj: Object) -> bool:
    """Whether it is a job's pod or a JobSet's Job, which a dump has beside that job."""
    return bool(place_of(obj.metadata) or (isinstance(obj, Pod) and obj.owner.startswith("Job/")))


def _timed(obj: Object, file: str) -> TraceJob | None:
    """The job as it was submitted. None for a dumped one that has not run to an end."""
    meta, subject = obj.metadata, f"{file}, {obj.subject}"
    if not meta.creation_timestamp:
        raise InvalidInput(f"{subject}: metadata.creationTimestamp: is required, as its arrival")
    if (text := meta.annotations.get(RUN_ANNOTATION)) is not None:
        if not (text.isascii() and text.isdecimal() and len(text) < 10):
            problem = f"{quoted(text)} is not a whole number of seconds"
            raise InvalidInput(f"{subject}: metadata.annotations[{RUN_ANNOTATION}]: {problem}")
        run = int(text)
    elif isinstance(obj, Job) and (meta.resource_version or obj.status.start_time):
        ends = (c.last_transition_time for c in obj.status.conditions if c.status == "True")
        end = obj.status.completion_time or max(ends, default="")
        if not (obj.finished and obj.status.start_time and end):
            return None
        run = max(seconds_of(end) - seconds_of(obj.status.start_time), 0)
    else:
        raise InvalidInput(f"{subject}: metadata.annotations[{RUN_ANNOTATION}]: is required")
    return TraceJob(_as_submitted(obj), max(seconds_of(meta.creation_timestamp), 0), run)


def _as_submitted(obj: Any) -> Object:
    """The object before it ran. A Job keeps its first wave of pods, which runs for all its time."""
    spec = obj.spec
    if isinstance(obj, Job):
        at_once = spec.parallelism if spec.completions is None else spec.completions
        at_once = min(spec.parallelism, at_once)
        spec = replace(spec, suspend=False, given_parallelism=at_once, completions=at_once)
    elif isinstance(obj, Pod):
        spec = replace(spec, node_name="")
    metadata = replace(obj.metadata, uid="", resource_version="", deletion_timestamp="")
    fresh: Object = type(obj)(metadata=metadata, spec=spec)
    return fresh


class _RowReader:
    """Makes a Job of each row. Outside a queue, a PodGroup keeps its pods together."""

    def __init__(
        self, path: str, cluster: Sequence[Checked], queue: str | None, requests: Mapping[str, str]
    ) -> None:
        self._path, self._requests = path, dict(requests)
        self._known = {each.identity for each in cluster}
        self._queues = sorted(each[1:] for each in self._known if each[0] == "LocalQueue")
        self._default = queue or (self._queues[0][1] if len(self._queues) == 1 else "")

    def manifests(self, rows: Iterable[Row]) -> Iterator[Manifest]:
        for row in rows:
            place = f"{self._path}, line {row.line}"
            namespace, queue = self._queue_of(row, place)
            for document in self._documents(row, namespace, queue, place):
                kind = KINDS[document["kind"]]
                document["apiVersion"] = kind.api_version
                yield Manifest(place, place, kind, namespace, row.name, document)

    def _queue_of(self, row: Row, place: str) -> tuple[str, str]:
        if not (name := row.queue or self._default):
            if self._queues:
                problem = "the cluster has several LocalQueues; name one here, or with --queue"
                raise InvalidInput(f"{place}, column queue: {problem}")
            return row.namespace or "default", ""
        found = [
            each for each in self._queues if each[1] == name and row.namespace in ("", each[0])
        ]
        if len(found) > 1:
            problem = f"several namespaces have a LocalQueue {name}; name one"
            raise InvalidInput(f"{place}, column namespace: {problem}")
        if not found:
            where = f" in {row.namespace}" if row.namespace else ""
            advice = nearest(name, (each[1] for each in self._queues if each[1] != name))
            problem = f"there is no LocalQueue {quoted(name)}{where}{advice}"
            raise InvalidInput(f"{place}, column queue: {problem}")
        return found[0]

    def _documents(
        self, row: Row, namespace: str, queue: str, place: str
    ) -> Iterator[dict[str, Any]]:
        requests = row.requests or self._requests
        limits = {name: text for name, text in requests.items() if name not in ("cpu", "memory")}
        container = {"name": "main", "resources": {"requests": requests, "limits": limits}}
        pod: dict[str, Any] = {"containers": [container]}
        of_pods: dict[str, Any] = {}
        template = {"metadata": of_pods, "spec": pod}
        spec = {"parallelism": row.pods, "completions": row.pods, "template": template}
        labels, annotations = {QUEUE_LABEL: queue} if queue else {}, {RUN_ANNOTATION: str(row.run)}
        named = {"name": row.name, "namespace": namespace}
        if row.limit and queue:
            labels[LIMIT_LABEL] = str(row.limit)
        elif row.limit:
            spec["activeDeadlineSeconds"] = row.limit
        if row.user:
            annotations[USER_ANNOTATION] = row.user
        if row.topology:
            of_pods["annotations"] = {_REQUIRED_TOPOLOGY: row.topology}
        if row.claim:
            self._require("ResourceClaimTemplate", namespace, row.claim, f"{place}, column claim")
            pod["resourceClaims"] = [{"name": "devices", "resourceClaimTemplateName": row.claim}]
        if isinstance(row.priority, int):
            pod["priority"] = row.priority
        elif queue and ("WorkloadPriorityClass", "", row.priority) in self._known:
            labels[PRIORITY_CLASS_LABEL] = row.priority
        elif row.priority:
            self._require("PriorityClass", "", row.priority, f"{place}, column priority")
            pod["priorityClassName"] = row.priority
        if row.pods > 1 and not queue:
            of_pods["labels"] = {POD_GROUP_LABEL: row.name}
            yield {"kind": "PodGroup", "metadata": named, "spec": {"minMember": row.pods}}
        created = {"creationTimestamp": timestamp(row.submitted)}
        metadata = named | created | {"labels": labels, "annotations": annotations}
        yield {"kind": "Job", "metadata": metadata, "spec": spec}

    def _require(self, kind: str, namespace: str, name: str, place: str) -> None:
        if (kind, namespace, name) not in self._known:
            advice = nearest(name, (each[2] for each in self._known if each[0] == kind))
            raise InvalidInput(f"{place}: there is no {kind} {quoted(name)}{advice}")
