"""Which evicted pods are made again when their controller is not stored, and as what."""

import pytest
from msgspec.structs import replace

from moorage.controllers import remake
from moorage.objects.decode import decode
from tests.support import manifests as m


def test_a_remade_pod_is_new_unbound_and_needs_no_classes():
    spec = {"priorityClassName": "high", "priority": 7, "runtimeClassName": "nvidia"}
    document = m.pod("web-1a-x", "1", node="n", uid="u", owner="ReplicaSet/web-1a", **spec)
    old = m.decoded(m.dumped(document) | {"status": {"phase": "Running"}})
    new = m.decoded(remake(old))
    assert new.metadata.name.startswith("web-1a-")
    assert new.metadata.name != old.metadata.name
    assert (new.metadata.uid, new.status.phase, new.owner) == ("", "", old.owner)
    assert new.spec == replace(old.spec, node_name="")


def test_a_remade_stateful_pod_keeps_its_name():
    assert remake(m.decoded(m.pod("db-0", owner="StatefulSet/db")))["metadata"]["name"] == "db-0"


NOT_REMADE = {
    "uncontrolled": {},
    "a DaemonSet's": {"owner": "DaemonSet/agent"},
    "mirror": {"owner": "Node/n", "annotations": {"kubernetes.io/config.mirror": "x"}},
    "finished": {"owner": "Job/j", "phase": "Succeeded"},
}


@pytest.mark.parametrize("fields", NOT_REMADE.values(), ids=NOT_REMADE)
def test_some_pods_are_not_remade(fields):
    assert remake(decode(m.pod("p", node="n", **fields), print)) is None
