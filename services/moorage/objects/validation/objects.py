"""Checks of whole objects, by kind."""

import re
from collections.abc import Callable
from typing import Any

from moorage.objects import controllers, policy, storage
from moorage.objects.errors import InvalidField, InvalidInput
from moorage.objects.meta import Object
from moorage.objects.node import Node
from moorage.objects.pod import Pod
from moorage.objects.quantity import milli
from moorage.objects.scalars import read_short_name
from moorage.objects.selectors import Selector, selector_from_labels, selector_of
from moorage.objects.validation import kueue, pods, rules

_HIGHEST_USER_PRIORITY = 1_000_000_000
_LONGEST_LABEL_VALUE = 63
_INDEX_RANGES = re.compile(r"(?:[0-9]{1,10}(?:-[0-9]{1,10})?(?:,|\Z))*+")


def check_object(obj: Object) -> None:
    """Raises InvalidField for the first problem of a defaulted object."""
    meta = obj.metadata
    if not meta.name and not (meta.generate_name and isinstance(obj, Pod)):
        advice = "; only pods can be named from generateName" if meta.generate_name else ""
        raise InvalidField("metadata.name", f"is required{advice}")
    if len(meta.owner_references) > 1 and sum(o.controller for o in meta.owner_references) > 1:
        raise InvalidField("metadata.ownerReferences", "only one owner can be the controller")
    check = _CHECKS.get(type(obj))
    if check:
        check(obj, bool(meta.resource_version))


def _pod(pod: Pod, dumped: bool) -> None:
    pods.check_pod_spec(pod.spec, "spec", dumped)


def _node(node: Node, dumped: bool) -> None:
    taints = ((taint.key, taint.effect) for taint in node.spec.taints)
    rules.check_distinct(taints, "spec.taints", "key and effect")
    pods.check_whole_amounts(node.status.capacity, "status.capacity")
    pods.check_whole_amounts(node.status.allocatable, "status.allocatable")


def _namespace(namespace: policy.Namespace, dumped: bool) -> None:
    try:
        read_short_name(namespace.metadata.name)
    except InvalidInput as error:
        raise InvalidField("metadata.name", str(error)) from None


def _priority_class(given: policy.PriorityClass, dumped: bool) -> None:
    name = given.metadata.name
    if name in policy.SYSTEM_PRIORITIES:
        if given.value != policy.SYSTEM_PRIORITIES[name]:
            raise InvalidField("value", f"must be {policy.SYSTEM_PRIORITIES[name]} for this class")
    elif name.startswith("system-"):
        raise InvalidField("metadata.name", 'names that start with "system-" are reserved')
    elif given.value > _HIGHEST_USER_PRIORITY:
        raise InvalidField("value", f"must be at most {_HIGHEST_USER_PRIORITY}")


def _runtime_class(given: policy.RuntimeClass, dumped: bool) -> None:
    if given.overhead:
        pods.check_container_quantities(given.overhead.pod_fixed, "overhead.podFixed")
    if given.scheduling:
        rules.check_tolerations(given.scheduling.tolerations, "scheduling.tolerations")


def _budget(budget: policy.PodDisruptionBudget, dumped: bool) -> None:
    if budget.spec.min_available is not None and budget.spec.max_unavailable is not None:
        raise InvalidField("spec", "set minAvailable or maxUnavailable, not both")
    rules.check_label_selector(budget.spec.selector, "spec.selector", dumped)


def _persistent_volume(volume: storage.PersistentVolume, dumped: bool) -> None:
    spec = volume.spec
    pods.check_access_modes(spec.access_modes, "spec.accessModes")
    if not milli(spec.capacity.get("storage", "0")):
        raise InvalidField("spec.capacity.storage", "is required, and above zero")
    if spec.node_affinity:
        rules.check_node_selector(spec.node_affinity.required, "spec.nodeAffinity.required", dumped)


def _claim(claim: storage.PersistentVolumeClaim, dumped: bool) -> None:
    pods.check_claim_spec(claim.spec, "spec", dumped)


def _csi_node(node: storage.CSINode, dumped: bool) -> None:
    rules.check_distinct((driver.name for driver in node.spec.drivers), "spec.drivers", "name")


def _capacity(capacity: storage.CSIStorageCapacity, dumped: bool) -> None:
    rules.check_label_selector(capacity.node_topology, "nodeTopology", dumped)


def _template(template: controllers.PodTemplate, selector: Selector | None, dumped: bool) -> None:
    if selector is None or not selector.requirements:
        raise InvalidField("spec.selector", "is required, and must not be empty")
    if not selector.matches(template.metadata.labels):
        raise InvalidField("spec.template.metadata.labels", "do not match spec.selector")
    pods.check_pod_spec(template.spec, "spec.template.spec", dumped)


def _selecting_controller(
    controller: controllers.Deployment
    | controllers.ReplicaSet
    | controllers.StatefulSet
    | controllers.DaemonSet,
    dumped: bool,
) -> None:
    rules.check_label_selector(controller.spec.selector, "spec.selector", dumped)
    _template(controller.spec.template, selector_of(controller.spec.selector), dumped)


def _replication_controller(controller: controllers.ReplicationController, dumped: bool) -> None:
    _template(controller.spec.template, selector_from_labels(controller.spec.selector), dumped)


def _stateful_set(controller: controllers.StatefulSet, dumped: bool) -> None:
    _selecting_controller(controller, dumped)
    spec = controller.spec
    last = (spec.ordinals.start if spec.ordinals else 0) + spec.replicas - 1
    if spec.replicas and len(f"{controller.metadata.name}-{last}") > _LONGEST_LABEL_VALUE:
        raise InvalidField("metadata.name", "is too long: its pods' names must fit 63 characters")
    for index, claim in enumerate(spec.volume_claim_templates):
        path = f"spec.volumeClaimTemplates[{index}]"
        if not claim.metadata.name:
            raise InvalidField(f"{path}.metadata.name", "is required")
        pods.check_claim_spec(claim.spec, f"{path}.spec", dumped)


def _job(job: controllers.Job, dumped: bool) -> None:
    if len(job.metadata.name) > _LONGEST_LABEL_VALUE and not dumped:
        raise InvalidField("metadata.name", "must be at most 63 characters, as it becomes a label")
    if job.spec.completion_mode == "Indexed" and job.spec.completions is None:
        raise InvalidField("spec.completions", "is required when completionMode is Indexed")
    if not _INDEX_RANGES.fullmatch(job.status.completed_indexes):
        raise InvalidField("status.completedIndexes", 'must be ranges such as "1,3-5"')
    pods.check_pod_spec(job.spec.template.spec, "spec.template.spec", dumped)


_CHECKS: dict[type[Object], Callable[[Any, bool], None]] = {
    Pod: _pod,
    Node: _node,
    policy.Namespace: _namespace,
    policy.PriorityClass: _priority_class,
    policy.RuntimeClass: _runtime_class,
    policy.PodDisruptionBudget: _budget,
    storage.PersistentVolume: _persistent_volume,
    storage.PersistentVolumeClaim: _claim,
    storage.CSINode: _csi_node,
    storage.CSIStorageCapacity: _capacity,
    controllers.Deployment: _selecting_controller,
    controllers.ReplicaSet: _selecting_controller,
    controllers.DaemonSet: _selecting_controller,
    controllers.ReplicationController: _replication_controller,
    controllers.StatefulSet: _stateful_set,
    controllers.Job: _job,
    **kueue.CHECKS,
}
