"""The JobSet that Kubeflow Trainer makes of a TrainJob and its runtime."""

from msgspec.structs import replace

from moorage.objects.controllers import PodTemplate
from moorage.objects.operators import (
    JobSet,
    JobSetSpec,
    MlPolicy,
    PodTemplatePatch,
    ReplicatedJob,
    Runtime,
    TrainJob,
)

_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"
"""The name of the container that trains, and of an MPI runtime's workers."""


def runtime_of(job: TrainJob) -> tuple[str, str]:
    """Returns the kind and key of the runtime that a TrainJob names."""
    given = job.spec.runtime_ref
    if given.kind == "TrainingRuntime":
        return given.kind, f"{job.metadata.namespace}/{given.name}"
    return "ClusterTrainingRuntime", given.name


def job_set_of(job: TrainJob, runtime: Runtime) -> JobSet:
    template, policy = runtime.spec.template, runtime.spec.ml_policy
    annotations = template.metadata.annotations
    for patch in job.spec.runtime_patches:
        annotations = annotations | patch.training_runtime_spec.template.metadata.annotations
    jobs = tuple(_replicated_job(each, job, policy) for each in template.spec.replicated_jobs)
    metadata = replace(job.metadata, annotations=annotations)
    return JobSet(metadata=metadata, spec=JobSetSpec(replicated_jobs=jobs))


def _replicated_job(given: ReplicatedJob, job: TrainJob, policy: MlPolicy | None) -> ReplicatedJob:
    trainer, spec, mpi = job.spec.trainer, given.template.spec, policy and policy.mpi
    template, count = spec.template, spec.parallelism
    for patch in job.spec.runtime_patches:
        for each in patch.training_runtime_spec.template.spec.replicated_jobs:
            if each.name == given.name:
                template = _patched(template, each.template.spec.template)
    trains = given.template.metadata.labels.get(_STEP_LABEL) == "trainer"
    if trains and policy:
        count = policy.num_nodes
    if trainer.num_nodes is not None and (given.name == _NODE if mpi else trains):
        count = max(trainer.num_nodes - bool(mpi and mpi.run_launcher_as_node), 1)
    resources = trainer.resources_per_node
    if resources and (trains or (mpi and mpi.run_launcher_as_node and given.name == _NODE)):
        containers = tuple(
            replace(each, resources=resources) if each.name == _NODE else each
            for each in template.spec.containers
        )
        template = replace(template, spec=replace(template.spec, containers=containers))
    spec = replace(spec, template=template, given_parallelism=count, completions=count)
    replicas = 1 if trains else given.replicas
    return replace(given, replicas=replicas, template=replace(given.template, spec=spec))


def _patched(template: PodTemplate, patch: PodTemplatePatch) -> PodTemplate:
    meta, spec = template.metadata, template.spec
    volumes = {volume.name: volume for volume in (*spec.volumes, *patch.spec.volumes)}
    return PodTemplate(
        metadata=replace(
            meta,
            labels=meta.labels | patch.metadata.labels,
            annotations=meta.annotations | patch.metadata.annotations,
        ),
        spec=replace(
            spec,
            node_selector=spec.node_selector | patch.spec.node_selector,
            affinity=patch.spec.affinity or spec.affinity,
            tolerations=patch.spec.tolerations or spec.tolerations,
            volumes=tuple(volumes.values()),
        ),
    )
