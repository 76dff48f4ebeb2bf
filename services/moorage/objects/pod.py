"""Pods, with only the fields that bear on scheduling."""

from typing import Annotated

from msgspec import field

from moorage.objects.disks import InTreeDisks, ISCSIVolumeSource, RBDVolumeSource
from moorage.objects.meta import Model, Object
from moorage.objects.rules import Affinity, Toleration, TopologySpreadConstraint
from moorage.objects.scalars import (
    Int32,
    LabelKey,
    Labels,
    Name,
    PreemptionPolicy,
    ResourceList,
    ShortName,
    Timestamp,
    integer,
    one_of,
)
from moorage.objects.storage import PersistentVolumeClaimTemplate

DEFAULT_SCHEDULER = "default-scheduler"
FINISHED_PHASES = ("Succeeded", "Failed")
MIRROR_ANNOTATION = "kubernetes.io/config.mirror"


class ResourceRequirements(Model, frozen=True, kw_only=True):
    requests: ResourceList = field(default_factory=dict)
    limits: ResourceList = field(default_factory=dict)


class ContainerPort(Model, frozen=True, kw_only=True):
    container_port: Annotated[int, integer(1, 65535)]
    # 0 when the port is not exposed on the node.
    host_port: Annotated[int, integer(0, 65535)] = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: Annotated[str, one_of("TCP", "UDP", "SCTP")] = ""


class Container(Model, frozen=True, kw_only=True):
    name: ShortName
    image: str = ""
    ports: tuple[ContainerPort, ...] = ()
    resources: ResourceRequirements = ResourceRequirements()
    # "Always" makes an init container a sidecar.
    restart_policy: Annotated[str, one_of("Always", "OnFailure", "Never")] = ""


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
    scheduler_name: str = ""
    priority_class_name: Name = ""
    priority: Int32 | None = None
    preemption_policy: PreemptionPolicy = ""
    runtime_class_name: Name = ""
    scheduling_gates: tuple[PodSchedulingGate, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()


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


class PodStatus(Model, frozen=True, kw_only=True):
    phase: Annotated[str, one_of("Pending", "Running", "Succeeded", "Failed", "Unknown")] = ""
    start_time: Timestamp = ""
    nominated_node_name: str = ""
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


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
