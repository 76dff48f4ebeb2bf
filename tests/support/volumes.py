"""Builders of storage manifests. Extra keyword arguments become fields of the spec."""

from moorage.objects.storage import BIND_COMPLETED
from tests.support.manifests import claim, claim_volume, expression, manifest, pod

DRIVER = "disk.example.com"
NO_PROVISIONER = "kubernetes.io/no-provisioner"


def storage_class(name, provisioner=DRIVER, *, waits=True, **fields):
    mode = "WaitForFirstConsumer" if waits else "Immediate"
    return manifest("StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, **fields)


def topologies(key, *values):
    return [{"matchLabelExpressions": [{"key": key, "values": list(values)}]}]


def volume(name, size="1Gi", *, at=None, labels=None, phase=None, driver=DRIVER, **spec):
    """`at` is a label's key and then the values that a node may have."""
    base = {"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"]}
    if driver:
        base["csi"] = {"driver": driver, "volumeHandle": name}
    if at:
        terms = [{"matchExpressions": [expression(at[0], "In", *at[1:])]}]
        base["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
    status = {"phase": phase} if phase else None
    return manifest("PersistentVolume", name, labels=labels, spec=base | spec, status=status)


def claim_ref(name, **fields):
    return {"namespace": "default", "name": name} | fields


def bound(name, mode="ReadWriteOnce", **of_volume):
    """A claim, and the volume `pv-NAME` to which it is bound."""
    wanted = claim(name, volumeName=f"pv-{name}", accessModes=[mode])
    return [
        with_metadata(wanted, annotations={BIND_COMPLETED: "yes"}),
        volume(f"pv-{name}", claimRef=claim_ref(name), accessModes=[mode], **of_volume),
    ]


def with_metadata(document, **fields):
    return document | {"metadata": document["metadata"] | fields}


def user(name, *claims, **fields):
    """A pod that mounts the claims."""
    return pod(name, volumes=[claim_volume(one) for one in claims], **fields)


def csi_node(name, count, driver=DRIVER):
    drivers = [{"name": driver, "nodeID": name, "allocatable": {"count": count}}]
    return manifest("CSINode", name, spec={"drivers": drivers})


def attachment(node, volume_name):
    source = {"persistentVolumeName": volume_name}
    spec = {"attacher": DRIVER, "nodeName": node, "source": source}
    return manifest("VolumeAttachment", f"{node}-{volume_name}", spec=spec)


def reporting_driver():
    return manifest("CSIDriver", DRIVER, spec={"storageCapacity": True})


def capacity(name, class_name, labels, size, **fields):
    topology = None if labels is None else {"matchLabels": labels}
    fields |= {"storageClassName": class_name, "nodeTopology": topology, "capacity": size}
    return manifest("CSIStorageCapacity", name, **fields)


def refusals(harness, document):
    """The reasons of each node that refuses the pod."""
    verdicts = harness.explain(document).verdicts
    return {verdict.name: "; ".join(verdict.reasons) for verdict in verdicts if verdict.plugin}
