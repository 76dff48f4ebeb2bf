"""Requests for devices, and what has been allocated for them."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Struct, field
from msgspec.structs import replace

from moorage.objects.devices import DeviceId, DeviceSelector, DeviceTaint
from moorage.objects.errors import InvalidObject
from moorage.objects.meta import Model, Object
from moorage.objects.rules import NodeSelector
from moorage.objects.scalars import Name, OptionalLabelKey, Quantity, ShortName, integer, one_of

MOST_DEVICES, MOST_CONSUMERS = 32, 256
"""The most devices and consumers that one ResourceClaim can have."""
DEVICES_ANNOTATION = "moorage.io/devices"
"""Shown on a pod that Moorage has given devices. One that arrives on a node with it holds them."""


class DeviceToleration(Model, frozen=True, kw_only=True):
    key: OptionalLabelKey = ""
    operator: Annotated[str, one_of("Equal", "Exists")] = ""
    value: str = ""
    effect: Annotated[str, one_of("NoSchedule", "NoExecute", "None")] = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: DeviceTaint) -> bool:
        is_meant = self.effect in ("", taint.effect) and self.key in ("", taint.key)
        return is_meant and (self.operator == "Exists" or self.value == taint.value)


class CapacityRequirements(Model, frozen=True, kw_only=True):
    requests: dict[str, Quantity] = field(default_factory=dict)


class DeviceDemand(Model, frozen=True, kw_only=True):
    """What an exact request and a choice of `firstAvailable` have in common."""

    device_class_name: Name
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: Annotated[str, one_of("ExactCount", "All")] = "ExactCount"
    count: Annotated[int, integer(1, 2**63 - 1)] = 1
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: CapacityRequirements = CapacityRequirements()


class ExactDeviceRequest(DeviceDemand, frozen=True, kw_only=True):
    admin_access: bool = False


class DeviceSubRequest(DeviceDemand, frozen=True, kw_only=True):
    name: ShortName


class DeviceRequest(Model, frozen=True, kw_only=True):
    name: ShortName
    exactly: ExactDeviceRequest | None = None
    first_available: tuple[DeviceSubRequest, ...] = ()

    @property
    def choices(self) -> dict[str, DeviceDemand]:
        """In the order of preference, and by the names that an allocation gives them."""
        if self.exactly:
            return {self.name: self.exactly}
        return {f"{self.name}/{each.name}": each for each in self.first_available}


class DeviceConstraint(Model, frozen=True, kw_only=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""

    def binds(self, choice: str) -> bool:
        names = self.requests
        return not names or choice in names or choice.partition("/")[0] in names


class DeviceClaim(Model, frozen=True, kw_only=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()


class ResourceClaimSpec(Model, frozen=True, kw_only=True):
    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(Model, frozen=True, kw_only=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    share_id: str = field(default="", name="shareID")
    consumed_capacity: dict[str, Quantity] = field(default_factory=dict)

    @property
    def id(self) -> DeviceId:
        return self.driver, self.pool, self.device


class AllocatedDevices(Model, frozen=True, kw_only=True):
    results: tuple[AllocatedDevice, ...] = ()


class AllocationResult(Model, frozen=True, kw_only=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None


class ClaimConsumer(Model, frozen=True, kw_only=True):
    api_group: str = ""
    resource: str
    name: str
    uid: str = ""

    @property
    def is_pod(self) -> bool:
        return (self.api_group, self.resource) == ("", "pods")


class DeviceCondition(Model, frozen=True, kw_only=True):
    type: str = ""
    status: str = ""


class AllocatedDeviceStatus(Model, frozen=True, kw_only=True):
    driver: str
    pool: str
    device: str
    conditions: tuple[DeviceCondition, ...] = ()


class ResourceClaimStatus(Model, frozen=True, kw_only=True):
    allocation: AllocationResult | None = None
    reserved_for: tuple[ClaimConsumer, ...] = ()
    devices: tuple[AllocatedDeviceStatus, ...] = ()


class ResourceClaim(Object, frozen=True, kw_only=True):
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()

    @property
    def results(self) -> tuple[AllocatedDevice, ...]:
        return self.status.allocation.devices.results if self.status.allocation else ()

    def deallocated(self) -> "ResourceClaim":
        return ResourceClaim(metadata=self.metadata, spec=self.spec)

    def consumer_keys(self) -> list[str]:
        """The keys of the pods that it is reserved for, with "" for any other consumer."""
        namespace = self.metadata.namespace
        return [f"{namespace}/{c.name}" if c.is_pod else "" for c in self.status.reserved_for]


class ResourceClaimTemplateSpec(Model, frozen=True, kw_only=True):
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(Object, frozen=True, kw_only=True):
    spec: ResourceClaimTemplateSpec = ResourceClaimTemplateSpec()


class ClaimAllocation(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The devices of one of a pod's claims. The pod holds them for as long as it holds its node."""

    entry: str
    """Its name in `spec.resourceClaims`. Empty for the devices that meet extended resources."""
    result: AllocationResult
    claim: str = ""
    """The key of the ResourceClaim, if there is such an object."""
    claim_uid: str = ""


def listed(allocations: Iterable[ClaimAllocation]) -> list[dict[str, str]]:
    """Each device with the fields that the API shows."""
    return [
        {
            "claim": each.entry,
            "request": d.request,
            "driver": d.driver,
            "pool": d.pool,
            "device": d.device,
        }
        for each in allocations
        for d in each.result.devices.results
    ]


def require_same_spec(old: ResourceClaimTemplate, new: ResourceClaimTemplate) -> None:
    """Raises InvalidObject if a template's spec has changed, which Kubernetes does not allow."""
    if new.spec != old.spec:
        raise InvalidObject(old.subject, "spec", "cannot be changed; delete it and create it again")


def keep_allocation(old: ResourceClaim, new: ResourceClaim) -> ResourceClaim:
    """The claim to store when `new` is applied over `old`. Raises InvalidObject.

    A manifest that is applied again does not undo an allocation. What comes from a real cluster is
    the whole truth, and is left alone.
    """
    if new.metadata.resource_version or new.status.allocation or not old.status.allocation:
        return new
    if new.spec != old.spec:
        problem = "cannot be changed while it is allocated; delete it and create it again"
        raise InvalidObject(old.subject, "spec", problem)
    return replace(new, status=old.status)
