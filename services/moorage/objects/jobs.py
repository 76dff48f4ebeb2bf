"""What differs between the kinds of job: which pods each has, and how it is suspended."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorage.objects.controllers import Job, PodTemplate
from moorage.objects.kueue import Workload
from moorage.objects.meta import Object, ObjectMeta
from moorage.objects.operators import (
    JobSet,
    LeaderWorkerSet,
    Operator,
    PyTorchJob,
    RayJob,
    Runtime,
    TrainJob,
)
from moorage.objects.pod import DEFAULT_SCHEDULER, Container, PodSpec, ResourceRequirements
from moorage.objects.training import job_set_of, runtime_of

Find = Callable[[str, str], Object | None]
"""Looks an object up by its kind and key."""
Path = tuple[str | int, ...]

SUBMITTER = "submitter"
_JOB_SET, _LWS = "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/"
_KUBEFLOW, _RAY = "training.kubeflow.org/", "ray.io/"
_EXCLUSIVE_JOBS = f"alpha.{_JOB_SET}exclusive-topology"
_RAY_SUBMITTER = ResourceRequirements(requests={"cpu": "500m", "memory": "200Mi"})
_RAY_AUTOSCALER = ResourceRequirements(requests={"cpu": "500m", "memory": "512Mi"})


class Part(NamedTuple):
    """Those of a job's pods that can stand in for one another."""

    name: str
    """A JobSet has one for each Job, as `replicatedJob/index`."""
    pods: int
    """How many run at once."""
    template: PodTemplate
    path: Path = ()
    """To the template in the manifest, if it is there."""
    labels: Mapping[str, str] = {}
    """Those that the operator adds."""
    completions: int | None = None
    exclusive: tuple[str, str] | None = None
    """A label and a topology key: the pods with one value of that label have a domain alone."""

    @property
    def scheduler(self) -> str:
        return self.template.spec.scheduler_name or DEFAULT_SCHEDULER

    def wanted(self, succeeded: int) -> int:
        left = (self.pods if self.completions is None else self.completions) - succeeded
        return max(min(self.pods, left), 0)


class Place(NamedTuple):
    """Where an operator's pod belongs. A TrainJob's pods belong to the JobSet of its name."""

    kind: str
    name: str
    part: str
    group: str = ""
    """Each replica of a LeaderWorkerSet is a gang of its own."""

    @property
    def gang_name(self) -> str:
        return f"{self.name}/{self.group}" if self.group else self.name


def pod_set_of(part: str) -> str:
    """The name under which a part's pods are charged."""
    return re.sub("[^a-z0-9]+", "-", part.partition("/")[0].lower())[:63].strip("-")


def _job_parts(job: Job, group: str, find: Find) -> Iterator[Part]:
    yield Part("", job.spec.parallelism, job.spec.template, ("spec", "template"))


def _job_set_parts(job: JobSet, group: str, find: Find) -> Iterator[Part]:
    meta, done = job.metadata, {s.name: s.succeeded for s in job.status.replicated_jobs_status}
    for at, each in enumerate(job.spec.replicated_jobs):
        spec, annotations = (
            each.template.spec,
            meta.annotations | each.template.metadata.annotations,
        )
        path = "spec", "replicatedJobs", at, "template", "spec", "template"
        # With the node selector strategy, an administrator has given each Job its nodes.
        is_by_selector = f"alpha.{_JOB_SET}node-selector" in annotations
        topology = None if is_by_selector else annotations.get(_EXCLUSIVE_JOBS)
        exclusive = (f"{_JOB_SET}job-key", topology) if topology else None
        for index in range(each.replicas if done.get(each.name, 0) < each.replicas else 0):
            labels = {
                f"{_JOB_SET}jobset-name": meta.name,
                f"{_JOB_SET}replicatedjob-name": each.name,
                f"{_JOB_SET}job-index": str(index),
                f"{_JOB_SET}job-key": _sha1(f"{job.key}-{each.name}-{index}"),
            }
            name = f"{each.name}/{index}"
            yield Part(
                name, spec.parallelism, spec.template, path, labels, spec.completions, exclusive
            )


def _train_job_parts(job: TrainJob, group: str, find: Find) -> Iterator[Part]:
    """Where Kubeflow Trainer runs, it has made the JobSet, even for a job that is suspended."""
    made, runtime = find("JobSet", job.key), find(*runtime_of(job))
    if made is None and isinstance(runtime, Runtime):
        made = job_set_of(job, runtime)
    if isinstance(made, JobSet):
        yield from _job_set_parts(made, group, find)


def _pytorch_parts(job: PyTorchJob, group: str, find: Find) -> Iterator[Part]:
    specs = job.spec.pytorch_replica_specs
    for role, each in (("Master", specs.master), ("Worker", specs.worker)):
        name, path = role.lower(), ("spec", "pytorchReplicaSpecs", role, "template")
        labels = {f"{_KUBEFLOW}job-name": job.metadata.name, f"{_KUBEFLOW}replica-type": name}
        if each:
            yield Part(name, each.replicas, each.template, path, labels)


def _ray_parts(job: RayJob, group: str, find: Find) -> Iterator[Part]:
    def labels(name: str) -> dict[str, str]:
        return {f"{_RAY}cluster": f"{job.metadata.name}-ray", f"{_RAY}group": name}

    if (cluster := job.spec.ray_cluster_spec) is None:
        return
    head, mode, root = cluster.head_group_spec.template, job.spec.submission_mode, "rayClusterSpec"
    submitter = Container(name="ray-job-submitter", resources=_RAY_SUBMITTER)
    sidecars = [submitter] * (mode == "SidecarMode")
    if cluster.enable_in_tree_autoscaling:
        resources = cluster.autoscaler_options.resources or _RAY_AUTOSCALER
        sidecars.append(Container(name="autoscaler", resources=resources))
    whole = replace(head, spec=replace(head.spec, containers=(*head.spec.containers, *sidecars)))
    path: Path = "spec", root, "headGroupSpec", "template"
    yield Part("headgroup", 1, whole, path, labels("headgroup"))
    for at, each in enumerate(cluster.worker_group_specs):
        most = each.replicas if each.max_replicas is None else each.max_replicas
        pods = 0 if each.suspend else max(min(each.replicas, most), each.min_replicas)
        name, path = each.group_name, ("spec", root, "workerGroupSpecs", at, "template")
        yield Part(name, pods * each.num_of_hosts, each.template, path, labels(name))
    if mode == "K8sJobMode":
        given = job.spec.submitter_pod_template
        template = given or PodTemplate(spec=PodSpec(containers=(submitter,)))
        path = ("spec", "submitterPodTemplate") if given else ()
        yield Part(SUBMITTER, 1, template, path, labels(SUBMITTER))


def _leader_worker_parts(job: LeaderWorkerSet, group: str, find: Find) -> Iterator[Part]:
    given, key = job.spec.leader_worker_template, f"{_LWS}group-key"
    labels = {f"{_LWS}name": job.metadata.name, f"{_LWS}group-index": group}
    labels[key] = _sha1(f"{job.key}-{group}")
    topology = job.metadata.annotations.get(f"{_LWS}exclusive-topology")
    exclusive, leader = (key, topology) if topology else None, {f"{_LWS}worker-index": "0"}
    template = given.leader_template or given.worker_template
    yield Part("leader", 1, template, labels=labels | leader, exclusive=exclusive)
    yield Part("worker", given.size - 1, given.worker_template, labels=labels, exclusive=exclusive)


def _workload_parts(workload: Workload, group: str, find: Find) -> Iterator[Part]:
    done = {each.name: each.count for each in workload.status.reclaimable_pods}
    assigned = workload.admission.pod_set_assignments if workload.admission else ()
    counts = {each.name: each.count for each in assigned if each.count is not None}
    for each in workload.spec.pod_sets:
        count = counts.get(each.name, each.count)
        yield Part(each.name, count - done.get(each.name, 0), each.template)


class JobKind(NamedTuple):
    parts: Callable[[Any, str, Find], Iterable[Part]]
    suspend: tuple[str, ...] = ()
    """The path to the field that suspends it, if it has one."""
    is_suspended: Callable[[Any], bool] = lambda job: job.spec.suspend
    deadlines: Callable[[Any], list[int | None]] = lambda job: [job.spec.active_deadline_seconds]
    """In seconds. They run from when it is resumed."""


JOB_KINDS = {
    "Job": JobKind(_job_parts, ("spec", "suspend")),
    "JobSet": JobKind(
        _job_set_parts,
        ("spec", "suspend"),
        deadlines=lambda job: [
            each.template.spec.active_deadline_seconds for each in job.spec.replicated_jobs
        ],
    ),
    "TrainJob": JobKind(_train_job_parts, ("spec", "suspend")),
    "RayJob": JobKind(_ray_parts, ("spec", "suspend")),
    "PyTorchJob": JobKind(
        _pytorch_parts,
        ("spec", "runPolicy", "suspend"),
        lambda job: job.spec.run_policy.suspend,
        lambda job: [job.spec.run_policy.active_deadline_seconds],
    ),
    "LeaderWorkerSet": JobKind(_leader_worker_parts, (), lambda _: False),
    # Beneath Kueue, its Workload stands for a job of any kind.
    "Workload": JobKind(_workload_parts, (), lambda _: False),
}
OPERATOR_KINDS = tuple(kind for kind in JOB_KINDS if kind not in ("Job", "Workload"))
GANG_KINDS = (*JOB_KINDS, "PodGroup", "NativePodGroup")
SUSPENDABLE_KINDS = tuple(kind for kind, row in JOB_KINDS.items() if row.suspend)


def parts_of(job: Object, find: Find, group: str = "") -> list[Part]:
    return [part for part in JOB_KINDS[job.kind].parts(job, group, find) if part.pods > 0]


def groups_of(job: Operator) -> Iterable[str]:
    return map(str, range(job.spec.replicas)) if isinstance(job, LeaderWorkerSet) else [""]


def gang_kind(kind: str) -> str:
    return "JobSet" if kind == "TrainJob" else kind


def job_at(kind: str, key: str, find: Find) -> Object | None:
    """The object of this kind and key, or for a TrainJob's JobSet, the TrainJob."""
    found = find(kind, key)
    owner = found and found.metadata.controller
    if kind == "JobSet" and (found is None or (owner and owner.kind == "TrainJob")):
        return find("TrainJob", key) or found
    return found


def place_of(meta: ObjectMeta) -> Place | None:
    """Reads the labels that the operators put on their pods, and on what lies in between."""
    labels = meta.labels
    if name := labels.get(f"{_JOB_SET}jobset-name"):
        job, index = labels.get(f"{_JOB_SET}replicatedjob-name"), labels.get(f"{_JOB_SET}job-index")
        return Place("JobSet", name, f"{job}/{index or 0}")
    if name := labels.get(f"{_LWS}name"):
        part = "leader" if labels.get(f"{_LWS}worker-index") == "0" else "worker"
        return Place("LeaderWorkerSet", name, part, labels.get(f"{_LWS}group-index", "0"))
    if name := labels.get(f"{_RAY}cluster"):
        # KubeRay names a RayJob's cluster after it, and its older releases add a word.
        name = name.rpartition("-")[0].removesuffix("-raycluster")
        return Place("RayJob", name, labels.get(f"{_RAY}group", "")) if name else None
    if (owner := meta.controller) and owner.kind == "PyTorchJob":
        return Place(owner.kind, owner.name, labels.get(f"{_KUBEFLOW}replica-type", ""))
    return Place(owner.kind, owner.name, SUBMITTER) if owner and owner.kind == "RayJob" else None


def _sha1(text: str) -> str:
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
