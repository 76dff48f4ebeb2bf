import pytest
from msgspec.structs import replace

from moorage.objects.admission import admit, update_pod
from moorage.objects.decode import decode
from moorage.objects.errors import InvalidObject
from moorage.objects.selectors import parse_selector, selector_of
from tests.support import manifests as m

PRIORITIES = {
    "high": m.decoded(m.priority_class("high", 100, preemptionPolicy="Never")),
    "usual": m.decoded(m.priority_class("usual", 5, globalDefault=True)),
}
SANDBOX = m.manifest(
    "RuntimeClass",
    "sandbox",
    handler="runsc",
    overhead={"podFixed": {"cpu": "250m"}},
    scheduling={"nodeSelector": {"sandbox": "yes"}, "tolerations": [m.toleration("sandbox")]},
)
RUNTIMES = {"sandbox": m.decoded(SANDBOX)}
GATED = {"schedulingGates": [{"name": "wait"}]}
KEYED = {
    "labels": {"hash": "1", "team": "a"},
    "affinity": m.pod_affinity({}, matchLabelKeys=["hash", "absent"], mismatchLabelKeys=["team"]),
    "topologySpreadConstraints": [m.spread({"app": "web"}, matchLabelKeys=["hash"])],
}


def admitted(document):
    return admit(decode(document, pytest.fail), PRIORITIES, RUNTIMES)


def updated(old, document):
    return update_pod(old, decode(document, pytest.fail), PRIORITIES, RUNTIMES)


def running(pod):
    return replace(
        pod,
        metadata=replace(pod.metadata, uid="u", creation_timestamp="2025-01-01T00:00:00Z"),
        spec=replace(pod.spec, node_name="n"),
        status=replace(pod.status, phase="Running"),
    )


@pytest.mark.parametrize(
    ("spec", "priority", "policy"),
    [
        ({}, 5, "PreemptLowerPriority"),
        ({"priorityClassName": "high"}, 100, "Never"),
        ({"priorityClassName": "system-node-critical"}, 2_000_001_000, "PreemptLowerPriority"),
        ({"priorityClassName": "not-dumped", "priority": 0}, 0, "PreemptLowerPriority"),
    ],
)
def test_priority_comes_from_the_pod_or_its_class(spec, priority, policy):
    pod = admitted(m.pod("p", **spec))
    assert (pod.spec.priority, pod.spec.preemption_policy) == (priority, policy)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"priorityClassName": "hihg"}, 'no PriorityClass "hihg"; did you mean "high"'),
        ({"runtimeClassName": "kata"}, 'no RuntimeClass "kata"'),
        ({"runtimeClassName": "sandbox", "nodeSelector": {"sandbox": "no"}}, "conflicts"),
        ({"runtimeClassName": "sandbox", "overhead": {"cpu": "1"}}, "spec.overhead: differs"),
    ],
)
def test_a_pod_at_odds_with_the_classes_is_refused(spec, message):
    with pytest.raises(InvalidObject, match=message):
        admitted(m.pod("p", **spec))


def test_a_runtime_class_adds_its_overhead_and_rules():
    spec = admitted(m.pod("p", runtimeClassName="sandbox")).spec
    assert (spec.overhead, spec.node_selector) == ({"cpu": "250m"}, {"sandbox": "yes"})
    assert "sandbox" in [toleration.key for toleration in spec.tolerations]


def test_a_dumped_pod_needs_no_runtime_class():
    assert admitted(m.dumped(m.pod("p", runtimeClassName="kata"))).spec.overhead == {}


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ([], ["not-ready", "unreachable"]),
        ([m.toleration("node.kubernetes.io/not-ready")], ["unreachable"]),
        ([m.toleration(effect="NoSchedule")], ["not-ready", "unreachable"]),
        ([m.toleration()], []),
    ],
)
def test_default_tolerations_are_added_unless_covered(given, added):
    tolerations = admitted(m.pod("p", tolerations=given)).spec.tolerations[len(given) :]
    assert [
        toleration.key.removeprefix("node.kubernetes.io/") for toleration in tolerations
    ] == added


def test_label_keys_are_merged_into_selectors_once():
    pod = admitted(m.pod("p", **KEYED))
    (term,), (constraint,) = (
        pod.spec.affinity.pod_affinity.terms,
        pod.spec.topology_spread_constraints,
    )
    assert selector_of(term.label_selector) == parse_selector("hash=1,team!=a")
    assert selector_of(constraint.label_selector) == parse_selector("app=web,hash=1")
    assert admit(pod, PRIORITIES, RUNTIMES) == pod


def test_a_dumped_pod_keeps_the_label_values_that_it_was_created_with():
    pod = admitted(m.dumped(m.pod("p", **KEYED)))
    relabelled = replace(pod, metadata=replace(pod.metadata, labels={"hash": "2"}))
    assert admit(relabelled, {}, {}).spec == pod.spec


@pytest.mark.parametrize(
    "fields", [{}, KEYED, {"priorityClassName": "high"}, {"runtimeClassName": "sandbox"}]
)
def test_applying_a_manifest_again_changes_nothing_even_without_its_classes(fields):
    document = m.pod("p", "1", **fields)
    old = running(admitted(document))
    assert updated(old, document) == old
    assert update_pod(old, decode(document, pytest.fail), {}, {}) == old


def test_relabelling_keeps_the_merged_selectors():
    old = admitted(m.pod("p", **KEYED))
    new = updated(old, m.pod("p", **KEYED | {"labels": {"hash": "2"}}))
    assert (new.metadata.labels, new.spec) == ({"hash": "2"}, old.spec)


def narrowed(*keys):
    return {"affinity": m.node_affinity(*(m.expression(key, "Exists") for key in keys))}


ALLOWED = {
    "an image": ({}, {"containers": [m.container(image="other")]}),
    "a resize": ({"cpu": "1"}, {"cpu": "2", "memory": "1Gi"}),
    "an added toleration": ({}, {"tolerations": [m.toleration("a")]}),
    "a removed gate": (GATED, {}),
    "a node selector while gated": (GATED, {"nodeSelector": {"a": "b"}}),
    "a narrower affinity while gated": (GATED | narrowed("a"), narrowed("a", "b")),
    "a binding": ({}, {"node": "n"}),
    "a status": ({}, {"phase": "Succeeded"}),
}
REFUSED = {
    "spec.nodeName": ({"node": "a"}, {"node": "b"}),
    "spec.nodeSelector": ({}, {"nodeSelector": {"a": "b"}}),
    "spec.tolerations": ({"tolerations": [m.toleration("a")]}, {}),
    "spec.schedulingGates": ({}, GATED),
    "spec.priorityClassName": ({}, {"priorityClassName": "high"}),
    "spec.schedulerName": ({}, {"schedulerName": "batch"}),
    "spec.volumes": ({}, {"volumes": [m.claim_volume("data")]}),
    "spec.containers": ({}, {"containers": [m.container("renamed")]}),
    "spec.containers[0].resources": ({}, {"extra": {m.GPU: 1}}),
    "spec.affinity.podAffinity": (GATED, {"affinity": m.pod_affinity({})}),
    "spec.affinity.nodeAffinity": ({}, narrowed("a")),
    f"spec.affinity.nodeAffinity.{m.REQUIRED}": (GATED | narrowed("a"), narrowed("b")),
}


@pytest.mark.parametrize(("before", "after"), ALLOWED.values(), ids=ALLOWED)
def test_a_change_that_kubernetes_allows_is_made(before, after):
    old = admitted(m.pod("p", **before))
    assert updated(old, m.pod("p", **after)) == admitted(m.pod("p", **after)) != old


@pytest.mark.parametrize("field", REFUSED)
def test_any_other_change_is_refused_by_field(field):
    before, after = REFUSED[field]
    with pytest.raises(InvalidObject, match="delete the pod and create it again") as refusal:
        updated(admitted(m.pod("p", **before)), m.pod("p", **after))
    assert refusal.value.field == field


def test_a_finished_pod_stays_finished():
    assert updated(admitted(m.pod("p", phase="Failed")), m.pod("p", phase="Running")).finished
