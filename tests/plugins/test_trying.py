"""What helps a plugin's author: trying it alone, tracebacks, and the refusal of an empty one."""

import pytest

from moorage.client import InvalidRequest, read_manifests
from moorage.extend import NodePlugin, Plugin, free, try_plugin
from moorage.objects.errors import InvalidInput
from tests.support import manifests as m
from tests.support.harness import Harness
from tests.support.plugins import installed
from tests.support.programs import ROOT


class Headroom(Plugin):
    reason = "too full"

    def filter(self, pod, nodes):
        return free(nodes, "cpu") > pod.requests["cpu"]

    def score(self, pod, nodes, feasible):
        return free(nodes, "cpu") // 1000


class Careless(NodePlugin):
    def filter_node(self, pod, node):
        return node.metadata.labels["disk"]


def test_a_plugin_alone_gives_each_nodes_score_or_reason():
    objects = [m.node("a", 8, unschedulable=True), m.node("b", 8), m.pod("old", 7, node="b")]
    assert try_plugin(Headroom, m.pod("new", 2), objects) == {"a": 8, "b": "too full"}


def test_a_plugins_own_error_is_raised_in_a_trial():
    with pytest.raises(KeyError, match="disk"):
        try_plugin(Careless, m.pod("p"), [m.node("a")])


def test_a_traceback_is_logged_once_by_each_that_runs_the_plugin(caplog):
    with installed() as install:
        harness = Harness([m.node("a")], config={"profiles": [install(Careless)]}, workers=1)
        harness.place([m.pod(f"p{n}", n + 1) for n in range(4)])
    assert 1 <= caplog.text.count('node.metadata.labels["disk"]') <= 2


def test_a_plugin_with_a_misspelt_method_is_refused():
    class Misspelt(Plugin):
        def filter_node(self, pod, node):
            return "never asked"

    with pytest.raises(InvalidInput, match="Misspelt has no extension point"):
        try_plugin(Misspelt, m.pod("p"), [m.node("a")])


def test_the_client_reads_manifests_in_order_and_names_a_bad_file(tmp_path):
    objects = read_manifests(ROOT / "examples/pods.yaml", ROOT / "examples/nodes.yaml")
    kinds = [each["kind"] for each in objects]
    assert kinds.index("Node") < kinds.index("Pod")
    (tmp_path / "bad.yaml").write_text("apiVersion: v1\nkind: Pod\nmetadata: {name: Bad}\n")
    with pytest.raises(InvalidRequest, match=r"bad\.yaml.*metadata\.name"):
        read_manifests(tmp_path)
