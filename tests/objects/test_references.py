import pytest

from moorage.objects.references import missing_references
from tests.support import manifests as m

BY_TEAM = m.pod_affinity({}, namespaceSelector={"matchLabels": {"team": "a"}})
CASES = {
    "claims": (
        m.pod("p", volumes=[m.claim_volume("data")]),
        m.claim("data"),
        "persistentvolumeclaims,persistentvolumes,storageclasses,csinodes",
    ),
    "classes": (
        m.claim("data", storageClassName="fast"),
        m.manifest("StorageClass", "fast", provisioner="example.com/disk"),
        "storageclasses",
    ),
    "controllers": (
        m.pod("p", owner="ReplicaSet/web"),
        m.controller("ReplicaSet", "web"),
        "replicasets,services",
    ),
    "namespaces": (
        m.controller("Deployment", "web", pod_spec={"affinity": BY_TEAM}),
        m.manifest("Namespace", "a"),
        "namespaces",
    ),
}


@pytest.mark.parametrize(("referrer", "referred", "kinds"), CASES.values(), ids=CASES)
def test_a_missing_kind_gets_one_warning_with_the_command(referrer, referred, kinds):
    (warning,) = missing_references(map(m.decoded, [referrer, referrer]))
    assert warning.endswith(f"kubectl get {kinds} -A -o yaml")
    assert missing_references(map(m.decoded, [referrer, referred])) == []


def test_a_finished_pod_needs_nothing():
    pod = m.pod("p", phase="Succeeded", volumes=[m.claim_volume("data")])
    assert missing_references([m.decoded(pod)]) == []
