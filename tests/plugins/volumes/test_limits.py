import pytest

from tests.support.harness import Harness
from tests.support.manifests import HOSTNAME, claim, node, pod
from tests.support.volumes import (
    DRIVER,
    attachment,
    bound,
    csi_node,
    refusals,
    storage_class,
    user,
    volume,
)

FULL = {"n": "node(s) exceed max volume count"}
STORAGE = [
    *(document for name in "wxyz" for document in bound(name)),
    *bound("alias", csi={"driver": DRIVER, "volumeHandle": "pv-x"}),
    *bound("foreign", driver="other.example.com"),
    storage_class("new"),
    claim("open", storageClassName="new"),
]


def holder(name, *claims, **fields):
    return user(name, *claims, node="n", **fields)


# The node has a limit of two.
COUNTS = {
    "the last place": ([holder("a", "x")], ["y"], True),
    "one too many": ([holder("a", "x")], ["y", "z"], False),
    "a volume of two pods counts once": ([holder("a", "x"), holder("b", "x")], ["y"], True),
    "a volume of two claims counts once": ([holder("a", "x", "alias")], ["y"], True),
    "a volume that is there needs no place": ([holder("a", "x", "y")], ["x"], True),
    "even on an overfilled node": ([holder("a", "x", "y", "z")], ["x"], True),
    "another driver's are not counted": ([holder("a", "x", "foreign")], ["y"], True),
    "another driver has no limit": ([holder("a", "x", "y")], ["foreign"], True),
    "an unbound claim needs a place": ([holder("a", "x", "y")], ["open"], False),
    "an unbound claim holds a place": ([holder("a", "x", "open")], ["y"], False),
    "a missing claim holds none": ([holder("a", "x", "gone")], ["y"], True),
    "an attachment holds a place": ([holder("a", "x"), attachment("n", "pv-z")], ["y"], False),
    "but no second one": ([holder("a", "x"), attachment("n", "pv-x")], ["y"], True),
}


@pytest.mark.parametrize(("present", "wanted", "fits"), COUNTS.values(), ids=COUNTS)
def test_a_node_takes_no_more_volumes_than_its_limit(present, wanted, fits):
    harness = Harness([node("n"), node("unlimited"), csi_node("n", 2), *STORAGE, *present])
    assert refusals(harness, user("p", *wanted)) == ({} if fits else FULL)


def test_in_tree_disks_count_for_the_driver_that_replaced_them():
    def inline(name, disk, **fields):
        return pod(name, volumes=[{"name": "d", "awsElasticBlockStore": disk}], **fields)

    storage = [
        *bound("same", driver=None, awsElasticBlockStore={"volumeID": "aws://a/vol-1"}),
        storage_class("old", "kubernetes.io/aws-ebs"),
        claim("open", storageClassName="old"),
        csi_node("n", 1, "ebs.csi.aws.com"),
    ]
    harness = Harness([node("n"), *storage, inline("a", {"volumeID": "vol-1"}, node="n")])
    assert refusals(harness, user("p", "same")) == {}
    assert refusals(harness, user("p", "open")) == FULL
    assert refusals(harness, inline("p", {"volumeID": "vol-2"})) == FULL


def test_a_claim_that_arrives_after_its_pod_is_counted():
    harness = Harness([node("n"), csi_node("n", 1), *STORAGE, holder("a", "late")])
    assert refusals(harness, user("p", "x")) == {}
    harness.apply(bound("late"))
    assert refusals(harness, user("p", "x")) == FULL


def test_a_claim_that_an_earlier_pod_binds_counts_for_the_driver_of_its_volume():
    nodes = [node(f"n{number}") for number in range(4)]
    limits = [csi_node(f"n{number}", int(number == 0)) for number in range(4)]
    shared = volume("v", driver="other.example.com", storageClassName="new")
    harness = Harness([*nodes, *limits, *STORAGE, shared])
    placed = harness.place([user(f"p{number}", "open", cpu="3") for number in range(4)])
    assert placed[0] == "n0"
    assert sorted(placed) == ["n0", "n1", "n2", "n3"]


# The node has a limit of two, and pods are reprieved in the order given.
VICTIMS = {
    "the later pod": ([holder("a", "x"), holder("b", "y")], ["z"], ["b"]),
    "all users of a volume": (
        [holder("a", "x"), holder("b", "y"), holder("c", "y"), holder("d")],
        ["z"],
        ["b", "c"],
    ),
    "not the user of a wanted volume": ([holder("a", "x"), holder("b", "y")], ["y", "z"], ["a"]),
    "not one whose volume stays attached": (
        [holder("a", "x"), holder("b", "y"), attachment("n", "pv-y")],
        ["z"],
        ["a"],
    ),
    "not one who shares with a higher pod": (
        [holder("a", "x"), holder("b", "y"), holder("high", "y", priority=9)],
        ["z"],
        ["a"],
    ),
}


@pytest.mark.parametrize(("present", "wanted", "victims"), VICTIMS.values(), ids=VICTIMS)
def test_preemption_evicts_only_pods_whose_going_frees_a_place(present, wanted, victims):
    harness = Harness([node("n"), csi_node("n", 2), *STORAGE, *present])
    [placement] = harness.schedule([user("p", *wanted, priority=1)])
    assert [victim.pod.key for victim in placement.victims] == [f"default/{v}" for v in victims]


def test_binding_a_claim_frees_a_place_on_another_node_that_already_runs_one_of_its_users():
    shared = volume("v", driver="other.example.com", storageClassName="new")
    nodes = [node("n", "64"), node("small", "2"), node("chosen", "2"), csi_node("n", 1)]
    harness = Harness([*nodes, *STORAGE, shared, holder("a", "open")], workers=1)
    binder = user("binder", "open", cpu="2", nodeSelector={HOSTNAME: "chosen"})
    assert harness.place([binder, user("p", "x", cpu="1")]) == ["chosen", "n"]
