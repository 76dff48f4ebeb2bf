import json

import pytest
import yaml

from moorage.objects.decode import decode, encode, load
from moorage.objects.errors import InvalidObject
from moorage.objects.rules import PREFERRED, REQUIRED
from tests.support import manifests as m
from tests.support import quota
from tests.support.programs import require_shared

DUMPED_POD = """
apiVersion: v1
kind: Pod
metadata:
  name: web-7d9f8c-x7k2p
  generateName: web-7d9f8c-
  resourceVersion: "4711"
  creationTimestamp: 2025-03-01T13:00:00+01:00
  labels: {app: web, released: 2025-03-01}
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: '{"env": "hunter2"}'
    team: checkout
  managedFields: [{manager: kubelet}]
  ownerReferences:
  - {apiVersion: apps/v1, kind: ReplicaSet, name: web-7d9f8c, uid: u, controller: true}
spec:
  affinity: null
  containers:
  - name: web
    image: web:1
    env: [{name: PASSWORD, value: hunter2}]
    ports: [{name: http, containerPort: 80}]
    resources: {requests: {cpu: 0.5}, limits: {cpu: 2, memory: 1Gi}}
  volumes:
  - {name: token, projected: {sources: []}}
  - {name: data, persistentVolumeClaim: {claimName: data}}
status:
  phase: Running
  podIP: 10.0.0.1
  conditions: [{type: Ready, status: "True", lastProbeTime: null}]
  containerStatuses: [{name: web, ready: true, allocatedResources: {cpu: 250m}}]
"""


def read(document):
    return decode(document, pytest.fail)


def with_resources(**resources):
    return m.pod("p", containers=[m.container(resources=resources)])


def with_ports(*ports, **spec):
    return m.pod("p", containers=[m.container(ports=list(ports))], **spec)


def with_expression(*expression):
    return m.pod("p", affinity=m.node_affinity(m.expression(*expression)))


def with_spread(*constraints):
    return m.pod("p", topologySpreadConstraints=list(constraints))


def test_a_dumped_pod_keeps_what_scheduling_needs_and_nothing_secret():
    pod = read(yaml.safe_load(DUMPED_POD))
    assert (pod.key, pod.owner) == ("default/web-7d9f8c-x7k2p", "ReplicaSet/web-7d9f8c")
    assert pod.metadata.creation_timestamp == "2025-03-01T12:00:00Z"
    assert pod.metadata.labels["released"] == "2025-03-01"
    assert pod.metadata.annotations == {"team": "checkout"}
    assert pod.spec.scheduler_name == "default-scheduler"
    assert pod.spec.containers[0].resources.requests == {"cpu": "0.5", "memory": "1Gi"}
    assert [volume.name for volume in pod.spec.volumes] == ["data"]
    assert pod.status.container_statuses[0].allocated_resources == {"cpu": "250m"}
    assert b"hunter2" not in encode(pod)


def test_long_annotations_are_kept_only_if_they_bear_on_scheduling():
    pod = read(m.pod("p", annotations=dict.fromkeys(["notes", "moorage.io/x"], "x" * 1025)))
    assert list(pod.metadata.annotations) == ["moorage.io/x"]


def test_host_network_exposes_every_port():
    (port,) = read(with_ports({"containerPort": 53}, hostNetwork=True)).spec.containers[0].ports
    assert (port.host_port, port.protocol) == (53, "TCP")


def test_pod_level_requests_come_from_the_containers_or_else_the_limits():
    document = m.pod(
        "p",
        "100m",
        initContainers=[m.container("side", "200m", restartPolicy="Always"), m.container("i", "1")],
        resources={"limits": {"cpu": "4", "memory": "1Gi"}},
    )
    assert read(document).spec.resources.requests == {"cpu": "1200m", "memory": "1Gi"}


def test_a_node_has_no_namespace_and_can_allocate_its_capacity():
    node = read(m.manifest("Node", "n", namespace="x", status={"capacity": {"cpu": 4}}))
    assert (node.key, node.status.allocatable) == ("n", {"cpu": "4"})


def test_a_namespace_is_labelled_with_its_name():
    assert read(m.manifest("Namespace", "a")).metadata.labels == {
        "kubernetes.io/metadata.name": "a"
    }


def test_a_claim_without_a_class_differs_from_one_that_asks_for_none():
    assert read(m.claim("c")).class_name is None
    assert read(m.claim("c", storageClassName="")).class_name == ""


ACCEPTED = {
    "zero requests": m.pod("p", "0", "0"),
    "only generateName": m.pod("p") | {"metadata": {"generateName": "p-"}},
    "one port for two protocols": with_ports(
        *({"containerPort": 53, "hostPort": 53, "protocol": p} for p in ("TCP", "UDP"))
    ),
    "a word compared as a number": with_expression("cores", "Gt", "many"),
    "a term without expressions": m.pod("p", affinity=m.node_affinity()),
    "hard and soft spreading on one key": with_spread(m.spread({}), m.spread({}, hard=False)),
    "a toleration of everything": m.pod("p", tolerations=[m.toleration()]),
    "an empty label": m.pod("p", labels={"example.com/a": ""}),
    "huge pages": m.pod("p", "1", extra={"hugepages-2Mi": "4Mi"}),
}
TERM = f"spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms[0].matchExpressions[0]"
RESOURCES = "spec.containers[0].resources"
REFUSED = {
    "no name": (m.pod(""), "metadata.name"),
    "a name in capitals": (m.pod("Web"), "metadata.name"),
    "a namespace with a dot": (m.pod("p", namespace="a.b"), "metadata.namespace"),
    "a label that is a number": (m.pod("p", labels={"v": 1}), "metadata.labels.v"),
    "a label key with a space": (m.pod("p", labels={"a b": "c"}), "metadata.labels"),
    "a long label": (m.pod("p", labels={"a": "b" * 64}), "metadata.labels.a"),
    "no containers": (m.pod("p", containers=[]), "spec.containers"),
    "containers as a map": (m.pod("p", containers={"name": "a"}), "spec.containers"),
    "a negative request": (m.pod("p", "-1"), f"{RESOURCES}.requests.cpu"),
    "a request over its limit": (
        with_resources(requests={"cpu": 2}, limits={"cpu": 1}),
        f"{RESOURCES}.requests.cpu",
    ),
    "a bare resource name": (with_resources(limits={"gpu": 1}), f"{RESOURCES}.limits.gpu"),
    "half a GPU": (m.pod("p", extra={m.GPU: 0.5}), f"{RESOURCES}.limits.{m.GPU}"),
    "a GPU without a limit": (with_resources(requests={m.GPU: 1}), f"{RESOURCES}.limits.{m.GPU}"),
    "a pod smaller than its containers": (
        m.pod("p", "2", resources={"requests": {"cpu": 1}}),
        "spec.resources.requests.cpu",
    ),
    "a port out of range": (
        with_ports({"containerPort": 1, "hostPort": 65536}),
        "spec.containers[0].ports[0].hostPort",
    ),
    "a port used twice": (
        with_ports({"containerPort": 1, "hostPort": 80}, {"containerPort": 2, "hostPort": 80}),
        "spec.containers[0].ports[1].hostPort",
    ),
    "an unknown operator": (with_expression("a", "in", "b"), f"{TERM}.operator"),
    "In without values": (with_expression("a", "In"), f"{TERM}.values"),
    "Exists with values": (with_expression("a", "Exists", "b"), f"{TERM}.values"),
    "Gt with two values": (with_expression("a", "Gt", "1", "2"), f"{TERM}.values"),
    "a value that no label can have": (with_expression("a", "In", "b c"), f"{TERM}.values[0]"),
    "a weight over 100": (
        m.pod("p", affinity=m.pod_affinity({}, weight=101)),
        f"spec.affinity.podAffinity.{PREFERRED}[0].weight",
    ),
    "no topology key": (
        with_spread(m.spread({}, "")),
        "spec.topologySpreadConstraints[0].topologyKey",
    ),
    "no skew": (with_spread(m.spread({}, max_skew=0)), "spec.topologySpreadConstraints[0].maxSkew"),
    "soft minDomains": (
        with_spread(m.spread({}, hard=False, minDomains=2)),
        "spec.topologySpreadConstraints[0].minDomains",
    ),
    "a repeated constraint": (
        with_spread(m.spread({}), m.spread({"a": "b"})),
        "spec.topologySpreadConstraints[1]",
    ),
    "a toleration without key": (
        m.pod("p", tolerations=[{"value": "a"}]),
        "spec.tolerations[0].operator",
    ),
    "a gated pod with a node": (
        m.pod("p", node="n", schedulingGates=[{"name": "g"}]),
        "spec.nodeName",
    ),
    "a taint without effect": (m.node("n", taints=[{"key": "a"}]), "spec.taints[0].effect"),
    "a repeated taint": (m.node("n", taints=[m.taint("a"), m.taint("a", "b")]), "spec.taints[1]"),
    "a system priority": (m.priority_class("mine", 2_000_000_000), "value"),
    "a claim of no size": (m.claim("c", "0"), "spec.resources.requests.storage"),
    "a budget with both bounds": (
        m.manifest("PodDisruptionBudget", "b", spec={"minAvailable": 1, "maxUnavailable": "5%"}),
        "spec",
    ),
    "a selector that misses its template": (
        m.controller("Deployment", "d", selector={"matchLabels": {"app": "other"}}),
        "spec.template.metadata.labels",
    ),
    "a bad template": (
        m.controller("DaemonSet", "d", "lots"),
        "spec.template.spec.containers[0].resources.requests.cpu",
    ),
}


@pytest.mark.parametrize("document", ACCEPTED.values(), ids=ACCEPTED)
def test_what_the_api_server_accepts_is_accepted_and_reads_back(document):
    obj = read(document)
    assert read(json.loads(encode(obj))) == load(obj.kind, encode(obj)) == obj


@pytest.mark.parametrize(("document", "field"), REFUSED.values(), ids=REFUSED)
def test_what_the_api_server_refuses_is_refused_by_field(document, field):
    with pytest.raises(InvalidObject) as refusal:
        read(document)
    assert refusal.value.field == field


def test_an_error_names_the_object_the_field_and_the_way_out():
    with pytest.raises(InvalidObject) as refusal:
        read(m.pod("web", memory="2GB"))
    assert str(refusal.value) == (
        f'Pod default/web: {RESOURCES}.requests.memory: "2GB" is not a quantity; write 2G or 2Gi'
    )


def test_an_error_holds_no_control_characters_from_the_input():
    with pytest.raises(InvalidObject) as refusal:
        read(m.pod("a\x1b[2J\nb"))
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize(
    ("document", "meant"),
    [
        (m.pod("p", nodeselector={"a": "b"}), "nodeSelector"),
        (with_resources(request={"cpu": 1}), "requests"),
        (with_ports({"containerport": 1}), "containerPort"),
    ],
)
def test_an_unknown_field_is_refused_with_the_nearest_name(document, meant):
    with pytest.raises(InvalidObject, match=f'unknown field; did you mean "{meant}"'):
        read(document)


def test_an_unknown_field_from_a_real_cluster_is_only_a_warning():
    warnings = []
    decode(m.dumped(with_resources(zzz=1)), warnings.append)
    assert warnings == [f"Pod default/p: {RESOURCES}.zzz (ignored): unknown field"]


@pytest.mark.parametrize("kind", ["List", "PodList"])
def test_a_list_is_refused_with_the_way_out(kind):
    with pytest.raises(InvalidObject, match="kind: is a list; give its items"):
        decode({"apiVersion": "v1", "kind": kind, "items": []}, print)


def test_equal_objects_are_equal_bytes():
    plain = m.pod("p", labels={"a": "1", "b": "2"})
    wordy = m.pod("p", labels={"b": "2", "a": "1"}, tolerations=[], affinity=None) | {"status": {}}
    wordy["spec"]["containers"][0]["resources"] = {"limits": {}}
    assert encode(read(plain)) == encode(read(wordy))


def test_every_manifest_that_a_real_api_server_took_is_accepted():
    files = sorted(require_shared("conformance/scheduler").glob("*/*.json"))
    documents = [
        document
        for file in files
        for step in json.loads(file.read_text())["steps"]
        for document in step.get("apply", [])
    ]
    assert documents
    for document in documents:
        assert read(document).kind == document["kind"]


def test_the_time_of_an_admission_keeps_its_fraction():
    time = "2025-03-01T12:00:00.853711Z"
    reserved = {"type": "QuotaReserved", "status": "True", "lastTransitionTime": time}
    workload = read(quota.workload("w", "q", status={"conditions": [reserved]}))
    assert workload.status.conditions[0].last_transition_time == time
