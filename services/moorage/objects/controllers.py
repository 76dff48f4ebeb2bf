"""Objects that stand for pods."""

from typing import Annotated, Any, TypeVar, cast

from msgspec import field
from msgspec.structs import replace

from moorage.objects.meta import LabelSelector, Model, Object, ObjectMeta
from moorage.objects.pod import PodSpec
from moorage.objects.scalars import Count, Labels, Timestamp, integer, one_of
from moorage.objects.storage import PersistentVolumeClaimTemplate
from moorage.objects.strategies import (
    DaemonSetUpdateStrategy,
    DeploymentStrategy,
    StatefulSetUpdateStrategy,
)

# Kubernetes supports this many pods in a whole cluster.
MAX_REPLICAS = 150_000

Replicas = Annotated[int, integer(0, MAX_REPLICAS)]
Scalable = TypeVar("Scalable", bound=Object)


class PodTemplate(Model, frozen=True, kw_only=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: PodSpec = PodSpec()


class Replicated(Model, frozen=True, kw_only=True):
    # None if the manifest leaves it out, and so keeps the count of an object that exists.
    given_replicas: Replicas | None = field(default=None, name="replicas")

    @property
    def replicas(self) -> int:
        return 1 if self.given_replicas is None else self.given_replicas


def scaled(obj: Scalable, replicas: int) -> Scalable:
    """An object whose spec is `Replicated`, with other replicas."""
    return replace(obj, spec=replace(cast(Any, obj).spec, given_replicas=replicas))


class DeploymentSpec(Replicated, frozen=True, kw_only=True):
    selector: LabelSelector | None = None
    template: PodTemplate = PodTemplate()
    strategy: DeploymentStrategy = DeploymentStrategy()
    paused: bool = False


class Deployment(Object, frozen=True, kw_only=True):
    spec: DeploymentSpec = DeploymentSpec()


class ReplicaSetSpec(Replicated, frozen=True, kw_only=True):
    selector: LabelSelector | None = None
    template: PodTemplate = PodTemplate()


class ReplicaSet(Object, frozen=True, kw_only=True):
    spec: ReplicaSetSpec = ReplicaSetSpec()


class ReplicationControllerSpec(Replicated, frozen=True, kw_only=True):
    selector: Labels = field(default_factory=dict)
    template: PodTemplate = PodTemplate()


class ReplicationController(Object, frozen=True, kw_only=True):
    spec: ReplicationControllerSpec = ReplicationControllerSpec()


class StatefulSetOrdinals(Model, frozen=True, kw_only=True):
    start: Count = 0


class StatefulSetSpec(Replicated, frozen=True, kw_only=True):
    selector: LabelSelector | None = None
    template: PodTemplate = PodTemplate()
    volume_claim_templates: tuple[PersistentVolumeClaimTemplate, ...] = ()
    ordinals: StatefulSetOrdinals | None = None
    update_strategy: StatefulSetUpdateStrategy = StatefulSetUpdateStrategy()
    pod_management_policy: Annotated[str, one_of("OrderedReady", "Parallel")] = ""


class StatefulSetStatus(Model, frozen=True, kw_only=True):
    # The template of the pods below the partition. Kubernetes keeps it in a ControllerRevision.
    current_template: PodTemplate | None = None


class StatefulSet(Object, frozen=True, kw_only=True):
    spec: StatefulSetSpec = StatefulSetSpec()
    status: StatefulSetStatus = StatefulSetStatus()


class DaemonSetSpec(Model, frozen=True, kw_only=True):
    selector: LabelSelector | None = None
    template: PodTemplate = PodTemplate()
    update_strategy: DaemonSetUpdateStrategy = DaemonSetUpdateStrategy()


class DaemonSet(Object, frozen=True, kw_only=True):
    spec: DaemonSetSpec = DaemonSetSpec()


class ExitCodesRequirement(Model, frozen=True, kw_only=True):
    container_name: str = ""
    operator: Annotated[str, one_of("In", "NotIn")]
    values: tuple[int, ...] = ()


class PodConditionPattern(Model, frozen=True, kw_only=True):
    type: str
    status: str = ""


class PodFailurePolicyRule(Model, frozen=True, kw_only=True):
    action: Annotated[str, one_of("FailJob", "FailIndex", "Ignore", "Count")]
    on_exit_codes: ExitCodesRequirement | None = None
    on_pod_conditions: tuple[PodConditionPattern, ...] = ()


class PodFailurePolicy(Model, frozen=True, kw_only=True):
    rules: tuple[PodFailurePolicyRule, ...] = ()


class JobSpec(Model, frozen=True, kw_only=True):
    given_parallelism: Replicas | None = field(default=None, name="parallelism")
    # None lets the pods run until one of them succeeds.
    completions: Count | None = None
    completion_mode: Annotated[str, one_of("NonIndexed", "Indexed")] = ""
    backoff_limit: Count | None = None
    backoff_limit_per_index: Count | None = None
    max_failed_indexes: Count | None = None
    active_deadline_seconds: int | None = None
    pod_replacement_policy: Annotated[str, one_of("TerminatingOrFailed", "Failed")] = ""
    pod_failure_policy: PodFailurePolicy | None = None
    suspend: bool = False
    template: PodTemplate = PodTemplate()

    @property
    def parallelism(self) -> int:
        return 1 if self.given_parallelism is None else self.given_parallelism

    @property
    def replaces_only_ended_pods(self) -> bool:
        """Whether a Terminating pod gets no replacement yet. A podFailurePolicy implies that."""
        return self.pod_replacement_policy == "Failed" or self.pod_failure_policy is not None


class JobCondition(Model, frozen=True, kw_only=True):
    type: str = ""
    status: str = ""
    last_transition_time: Timestamp = ""


class JobStatus(Model, frozen=True, kw_only=True):
    succeeded: Count = 0
    failed: Count = 0
    completed_indexes: str = ""
    failed_indexes: str = ""
    start_time: Timestamp = ""
    completion_time: Timestamp = ""
    conditions: tuple[JobCondition, ...] = ()


class Job(Object, frozen=True, kw_only=True):
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()

    @property
    def finished(self) -> bool:
        """Whether its status says that it will start no more pods."""
        endings = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
        return any(c.type in endings and c.status == "True" for c in self.status.conditions)


Controller = Deployment | ReplicaSet | ReplicationController | StatefulSet | DaemonSet | Job
