"""What the comparison with kube-scheduler rests on: its check of outcomes, and its programs."""

import pytest

from benchmarks.generated import node, pod
from benchmarks.rig import require_programs
from benchmarks.versus.moorage_side import WrongOutcome, check
from benchmarks.versus.workloads import Workload


def workload(millicores=600, mebibytes=1024, hopeless=()):
    """A node of one core and 4 GiB, of which a running pod holds 400m and 3 GiB."""
    running = pod("old", 400, 3072)
    running["spec"]["nodeName"] = "a"
    new = pod("new", millicores, mebibytes)
    return Workload([node("a", 1), running], [new], frozenset(hopeless))


def outcome(node="a", victims=()):
    return [{"name": "new", "node": node, "victims": victims}]


@pytest.mark.parametrize(
    ("size", "resource"), [({"millicores": 601}, "cpu"), ({"mebibytes": 1025}, "memory")]
)
def test_a_node_may_be_full_but_not_overfilled(size, resource):
    check(workload(), outcome())
    check(workload(**size), outcome(victims=["default/old"]))
    with pytest.raises(WrongOutcome, match=f"a has too little {resource}"):
        check(workload(**size), outcome())


def test_just_the_pods_that_can_be_placed_must_be():
    check(workload(hopeless=["new"]), outcome(None))
    with pytest.raises(WrongOutcome, match="new got no node"):
        check(workload(), outcome(None))
    with pytest.raises(WrongOutcome, match="new got a"):
        check(workload(hopeless=["new"]), outcome())


def test_a_missing_program_is_named_with_the_way_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match=r"needs etcd, kube-scheduler\. Run `make tools`"):
        require_programs("etcd", "kube-scheduler")
