"""Rounds of objects in which every name, label and resource is new, to show what is never freed."""

from moorage.client import Reference
from moorage.objects.gangs import QUEUE_LABEL
from moorage.objects.kinds import KINDS
from tests.support import gangs, quota, volumes
from tests.support import manifests as m

REPLICAS = 10
"""How many plain pods have the same labels."""
WAITING = 4
"""How many pods of a round stay unschedulable."""

_PODS_A_NODE = 200
_POOL = {"pool": "lasting"}


def lasting_objects(pods):
    """What stays for all rounds of that many plain pods, and so keeps its indexes alive."""
    count = pods // _PODS_A_NODE + 2
    return [
        *(m.node(f"n{i}", 64, pods=250, zone=f"z{i % 3}", labels=_POOL) for i in range(count)),
        m.controller("DaemonSet", "lasting", "1m"),
        volumes.reporting_driver(),
        volumes.storage_class("local", volumes.NO_PROVISIONER),
        volumes.volume("spare", storageClassName="local"),
    ]


def objects_of_round(name, pods):
    """In an order in which they can be applied. They come to `pods` plain pods and some others."""
    plain = (
        m.pod(
            f"{name}-{i}",
            "10m",
            namespace=name,
            labels={f"{name}-key": f"{name}-{i // REPLICAS}"},
            containers=[m.container("main", "10m", image=f"{name}:{i // REPLICAS}")],
        )
        for i in range(pods)
    )
    return [*_cluster(name), *_storage(name), *_queues(name), *_special_pods(name), *plain]


def configuration(name):
    profiles = [{"schedulerName": "default-scheduler"}, {"schedulerName": name}]
    kind = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return kind | {"profiles": profiles}


def references(objects):
    """In an order in which they can be deleted."""
    return [
        Reference(each["kind"], each["metadata"]["name"], each["metadata"].get("namespace", ""))
        for each in sorted(objects, key=lambda each: -KINDS[each["kind"]].rank)
    ]


def _cluster(name):
    own = {"labels": {name: name}, "zone": name, "images": {f"{name}:0": 1 << 28}}
    offers = {f"example.com/{name}": 4}
    return [
        m.manifest("Namespace", name, labels={name: name}),
        m.priority_class(name, 1000 + len(name)),
        m.node(name, extra=offers, taints=[m.taint(name, name)], **own),
        volumes.csi_node(name, 4, driver=f"{name}.example.com"),
        m.service(name, {"app": name}, namespace=name),
        m.manifest(
            "PodDisruptionBudget",
            name,
            namespace=name,
            spec={"maxUnavailable": 1, "selector": {"matchLabels": {"app": name}}},
        ),
    ]


def _storage(name):
    selector = {"matchLabels": {name: name}}
    driver = f"{name}.example.com"
    return [
        volumes.storage_class(name),
        m.claim(f"{name}-no-room", storageClassName=name),
        m.claim(f"{name}-no-match", storageClassName="local", selector=selector),
        *volumes.bound(name, driver=driver),
        volumes.user(f"{name}-no-room", f"{name}-no-room"),
        volumes.user(f"{name}-no-match", f"{name}-no-match"),
        volumes.user(f"{name}-mounts", name, **_on_own_node(name)),
    ]


def _queues(name):
    return [
        gangs.flavor(name),
        *gangs.queue({name: 1}, name, cohortName=name),
        gangs.job(name, 2, "10m", queue=name),
        m.pod(f"{name}-queued", "10m", labels={QUEUE_LABEL: name}),
        quota.workload(f"{name}-too-large", name, 1000),
        *gangs.pod_group(f"{name}-gang", 2, "10m"),
        *gangs.pod_group(f"{name}-too-large", 2, 1000),
    ]


def _special_pods(name):
    app, own = {"app": name}, _on_own_node(name)
    spread = {"topologySpreadConstraints": [m.spread(app, hard=False)], "nodeSelector": _POOL}
    apart = m.pod_affinity(app, name, anti=True, namespaceSelector={"matchLabels": {name: name}})
    return [
        m.pod(f"{name}-extended", extra={f"example.com/{name}": 1}, **own),
        m.pod(f"{name}-apart", namespace=name, affinity=apart),
        m.pod(f"{name}-profile", schedulerName=name),
        m.pod(f"{name}-no-profile", schedulerName=f"{name}-unknown"),
        m.pod(f"{name}-no-node", extra={f"example.com/{name}-unknown": 1}, priorityClassName=name),
        m.pod(f"{name}-gated", schedulingGates=[{"name": name}]),
        m.pod(f"{name}-elsewhere", node=f"{name}-unknown"),
        m.controller("Deployment", name, "10m", namespace=name, replicas=3, pod_spec=spread),
        m.controller("StatefulSet", name, "10m", namespace=name, replicas=2, serviceName=name),
        m.controller("DaemonSet", name, "10m", pod_spec=own),
    ]


def _on_own_node(name):
    return {"nodeSelector": {name: name}, "tolerations": [m.toleration(name)]}
