"""Pods, with only the fields that bear on scheduling."""

from typing import Annotated, Any

from msgspec import field

from moorage.objects.disks import InTreeDisks, ISCSIVolumeSource, RBDVolumeSource
from moorage.objects.meta import Model, Object
from moorage.objects.rules import Affinity, Toleration, TopologySpreadConstraint
from moorage.objects.scalars import (
    Int32,
    LabelKey,
    Labels,
    Name,
    PositiveCount,
    PreemptionPolicy,
    Quantity,
    ResourceList,
    ShortName,
    Timestamp,
    integer,
    mismatch,
    one_of,
    read_text,
)
from moorage.objects.storage import PersistentVolumeClaimTemplate

DEFAULT_SCHEDULER = "default-scheduler"
OWN_SCHEDULER = "moorage"
"""The name that pods give Moorage where it runs beside kube-scheduler."""
FINISHED_PHASES = ("Succeeded", "Failed")
MIRROR_ANNOTATION = "kubernetes.io/config.mirror"

_RESTART_ALL = "RestartAllContainers"


class ResourceRequirements(Model, frozen=True, kw_only=True):
    requests: ResourceList = field(default_factory=dict)
    limits: ResourceList = field(default_factory=dict)


class ContainerPort(Model, frozen=True, kw_only=True):
    container_port: Annotated[int, integer(1, 65535)]
    # 0 when the port is not exposed on the node.
    host_port: Annotated[int, integer(0, 65535)] = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: Annotated[str, one_of("TCP", "UDP", "SCTP")] = ""


class ContainerRestartRule(Model, frozen=True, kw_only=True):
    action: str


class VolumeMount(Model, frozen=True, kw_only=True):
    bind_mount_options: tuple[str, ...]


def _entries(data: object) -> list[dict[str, Any]]:
    if not (isinstance(data, list) and all(isinstance(each, dict) for each in data)):
        raise mismatch(data, "a list of maps")
    return data


def _read_restart_rules(data: object) -> tuple[ContainerRestartRule, ...]:
    restarts_all = any(rule.get("action") == _RESTART_ALL for rule in _entries(data))
    return (ContainerRestartRule(action=_RESTART_ALL),) if restarts_all else ()


def _read_mounts(data: object) -> tuple[VolumeMount, ...]:
    given = (mount.get("bindMountOptions") for mount in _entries(data))
    return tuple(
        VolumeMount(bind_mount_options=tuple(map(read_text, options)))
        for options in given
        if options and isinstance(options, list)
    )


class Container(Model, frozen=True, kw_only=True):
    name: ShortName
    image: str = ""
    ports: tuple[ContainerPort, ...] = ()
    resources: ResourceRequirements = ResourceRequirements()
    # "Always" makes an init container a sidecar.
    restart_policy: Annotated[str, one_of("Always", "OnFailure", "Never")] = ""
    # Of these two, only what needs a feature of the node is kept.
    restart_policy_rules: Annotated[tuple[ContainerRestartRule, ...], _read_restart_rules] = ()
    volume_mounts: Annotated[tuple[VolumeMount, ...], _read_mounts] = ()


class PersistentVolumeClaimVolumeSource(Model, frozen=True, kw_only=True):
    claim_name: str
    read_only: bool = False


class EphemeralVolumeSource(Model, frozen=True, kw_only=True):
    volume_claim_template: PersistentVolumeClaimTemplate


class CSIVolumeSource(Model, frozen=True, kw_only=True):
    driver: str


class ImageVolumeSource(Model, frozen=True, kw_only=True):
    reference: str = ""


class Volume(InTreeDisks, frozen=True, kw_only=True):
    """A volume that can limit where a pod runs. Others, such as ConfigMaps, are not kept."""

    name: ShortName
    persistent_volume_claim: PersistentVolumeClaimVolumeSource | None = None
    ephemeral: EphemeralVolumeSource | None = None
    csi: CSIVolumeSource | None = None
    image: ImageVolumeSource | None = None
    iscsi: ISCSIVolumeSource | None = None
    rbd: RBDVolumeSource | None = None


class PodSchedulingGate(Model, frozen=True, kw_only=True):
    name: LabelKey


class PodResourceClaim(Model, frozen=True, kw_only=True):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSchedulingGroup(Model, frozen=True, kw_only=True):
    pod_group_name: Name


class WorkloadReference(Model, frozen=True, kw_only=True):
    name: Name
    pod_group: ShortName
    pod_group_replica_key: ShortName = ""


class PodSpec(Model, frozen=True, kw_only=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements | None = None
    overhead: ResourceList = field(default_factory=dict)
    volumes: tuple[Volume, ...] = ()
    node_name: Name = ""
    node_selector: Labels = field(default_factory=dict)
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    host_network: bool = False
    # Kept only beside hostNetwork, as the two together need a feature of the node.
    host_users: bool = True
    scheduler_name: str = ""
    priority_class_name: Name = ""
    priority: Int32 | None = None
    preemption_policy: PreemptionPolicy = ""
    runtime_class_name: Name = ""
    scheduling_gates: tuple[PodSchedulingGate, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    scheduling_group: PodSchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None
    active_deadline_seconds: PositiveCount | None = None


class PodCondition(Model, frozen=True, kw_only=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: Timestamp = ""


class ContainerStatus(Model, frozen=True, kw_only=True):
    """What a container really holds, which differs from its spec during a resize."""

    name: str = ""
    allocated_resources: ResourceList = field(default_factory=dict)
    resources: ResourceRequirements | None = None


class MappedResource(Model, frozen=True, kw_only=True):
    name: LabelKey
    quantity: Quantity = "0"


class OverheadResource(Model, frozen=True, kw_only=True):
    name: LabelKey
    per_pod: Quantity = "0"
    per_container: Quantity = "0"


class NodeAllocatableResourceClaimStatus(Model, frozen=True, kw_only=True):
    """What a claim's devices take of the node's ordinary resources, such as CPU."""

    containers: tuple[str, ...] = ()
    mapping: tuple[MappedResource, ...] = ()
    overhead: tuple[OverheadResource, ...] = ()


class PodResourceClaimStatus(Model, frozen=True, kw_only=True):
    """The claim that a cluster has made from a template. Without a name, none is needed."""

    name: str
    resource_claim_name: str = ""


class ExtendedResourceClaimStatus(Model, frozen=True, kw_only=True):
    resource_claim_name: str = ""


class PodStatus(Model, frozen=True, kw_only=True):
    phase: Annotated[str, one_of("Pending", "Running", "Succeeded", "Failed", "Unknown")] = ""
    start_time: Timestamp = ""
    nominated_node_name: str = ""
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    # What the whole pod really holds, which differs from its spec during a resize.
    allocated_resources: ResourceList = field(default_factory=dict)
    resources: ResourceRequirements | None = None
    node_allocatable_resource_claim_statuses: tuple[NodeAllocatableResourceClaimStatus, ...] = ()
    resource_claim_statuses: tuple[PodResourceClaimStatus, ...] = ()
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None


class Pod(Object, frozen=True, kw_only=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        """A finished pod holds nothing on its node."""
        return self.status.phase in FINISHED_PHASES

    @property
    def owner(self) -> str:
        """`Kind/name` of the pod's controller, or "" without one."""
        controller = self.metadata.controller
        return f"{controller.kind}/{controller.name}" if controller else ""
