import pytest

from tests.support.harness import Harness
from tests.support.manifests import node, pod
from tests.support.volumes import bound, refusals, user

NODES = [node(f"n{number}") for number in range(6)]
ONCE = bound("x", "ReadWriteOncePod")
IN_USE = "ReadWriteOncePod access mode already in-use by another pod"


def gce(name, read_only=False):
    return {"gcePersistentDisk": {"pdName": name, "readOnly": read_only}}


def ebs(read_only):
    return {"awsElasticBlockStore": {"volumeID": "vol-1", "readOnly": read_only}}


def iscsi(read_only):
    target = {"targetPortal": "10.0.0.1", "iqn": "iqn.2001-04.com.example:disk", "lun": 0}
    return {"iscsi": target | {"readOnly": read_only}}


def rbd(*monitors, **fields):
    return {"rbd": {"monitors": list(monitors), "image": "disk"} | fields}


DISKS = {
    "two writers": (gce("d"), gce("d"), True),
    "a reader joins a writer": (gce("d"), gce("d", True), True),
    "a writer joins a reader": (iscsi(True), iscsi(False), True),
    "two readers": (gce("d", True), gce("d", True), False),
    "other disks": (gce("d"), gce("e"), False),
    "two readers of an EBS disk": (ebs(True), ebs(True), True),
    "a monitor in common": (rbd("a", "b"), rbd("b", "c", pool="rbd"), True),
    "no monitor in common": (rbd("a"), rbd("b"), False),
    "other pools": (rbd("a"), rbd("a", pool="other"), False),
}


@pytest.mark.parametrize(("held", "wanted", "clashes"), DISKS.values(), ids=DISKS)
def test_an_inline_disk_is_shared_on_a_node_only_by_readers(held, wanted, clashes):
    harness = Harness([*NODES, pod("holder", node="n1", volumes=[{"name": "d"} | held])])
    expected = {"n1": "node(s) had no available disk"} if clashes else {}
    assert refusals(harness, pod("p", volumes=[{"name": "d"} | wanted])) == expected


def test_a_once_pod_claim_goes_to_one_pod_of_a_batch_and_then_to_the_next():
    harness = Harness(NODES + ONCE, workers=3)
    first, second = harness.place([user("p", "x"), user("q", "x")])
    assert first in harness.cluster.nodes.rows
    assert IN_USE in second
    harness.delete("Pod", "default/p")
    assert harness.place([user("q", "x")]) == [first]


def test_preemption_evicts_the_holder_of_a_once_pod_claim_and_nobody_else():
    others = [pod(f"other-{number}", node=f"n{number}") for number in range(6)]
    harness = Harness([*NODES, *ONCE, *others, user("holder", "x", node="n4")])
    [placement] = harness.schedule([user("p", "x", priority=1)])
    assert placement.node == "n4"
    assert [victim.pod.key for victim in placement.victims] == ["default/holder"]


def test_preemption_cannot_free_a_claim_that_is_held_on_two_nodes():
    harness = Harness([*NODES, *ONCE, user("one", "x", node="n1"), user("two", "x", node="n2")])
    [message] = harness.place([user("p", "x", priority=1)])
    assert IN_USE in message.partition("preemption:")[2]
