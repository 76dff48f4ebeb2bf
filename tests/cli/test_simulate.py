import json
import signal

import psutil
import pytest

from tests.support.manifests import controller, manifest, node, pod, priority_class, taint
from tests.support.processes import is_running, wait_until

CONFIG = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def pinned(name, cpu, to, **fields):
    return pod(name, cpu, nodeSelector={"kubernetes.io/hostname": to}, **fields)


def story(shell):
    """A preemption, a pod that a later node admits, one that never fits, and a lost node."""
    return [
        shell.write(
            "1.json",
            pinned("late", "1", "n3"),
            pod("huge", "64"),
            pod("gated", schedulingGates=[{"name": "wait"}]),
            pinned("low", "3", "n1"),
            pod("running", "1", node="n2"),
            pod("unwanted", "1"),
            node("n1"),
            node("n2"),
        ),
        shell.write(
            "2.json",
            pinned("urgent", "3", "n1", priorityClassName="high"),
            priority_class("high", 100),
            node("n3"),
        ),
        "delete:" + shell.write("3.json", node("n2"), pod("unwanted")),
    ]


def test_a_controller_whose_class_no_step_gives_is_named(shell):
    first = shell.write(
        "1.json",
        node("n1"),
        controller("Deployment", "early", pod_spec={"priorityClassName": "high"}),
        controller("Deployment", "typo", pod_spec={"priorityClassName": "hihg"}),
    )
    second = shell.write("2.json", priority_class("high", 100))

    errors = shell.run("simulate", first, second, "--workers", "1").stderr

    (warning,) = [line for line in errors.splitlines() if line.startswith("warning: ")]
    assert "1.json, Deployment default/typo: spec.template.spec.priorityClassName" in warning


def test_it_warns_where_the_node_controllers_of_a_real_cluster_would_act(shell):
    ailing, evicts = node("ailing"), [taint("gone", effect="NoExecute")]
    ailing["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    tolerant = pod("tolerant", node="tolerated", tolerations=[{"operator": "Exists"}])
    first = [ailing, node("later"), node("given", taints=evicts), pod("stays", node="given")]
    first += [node("tolerated", taints=evicts), tolerant]
    steps = shell.write("1.json", *first), shell.write("2.json", node("later", taints=evicts))

    conditions, taints = shell.json("simulate", *steps, "--workers", "1")["warnings"]

    assert conditions.startswith("Node ailing: status.conditions: a real cluster would add taints")
    assert taints.startswith("Node given, later: spec.taints: a NoExecute taint evicts no pod")


def test_the_json_gives_the_outcome_of_each_pod_and_step(shell):
    result = shell.json("simulate", *story(shell), "--metrics", "metrics.txt")

    assert [(p["name"], p["node"], p["victims"]) for p in result["pods"]] == [
        ("late", "n3", []),
        ("huge", None, []),
        ("gated", None, []),
        ("urgent", "n1", ["default/low"]),
    ]
    messages = [p["message"] for p in result["pods"]]
    assert messages[0] is None
    assert messages[1].startswith("0/2 nodes are available: 2 Insufficient cpu")
    assert "gate" in messages[2]
    assert result["lost"] == [{"namespace": "default", "name": "running", "node": "n2"}]
    assert result["workloads"] == []
    assert [(s["pods"], s["bound"]) for s in result["steps"]] == [(5, 2), (1, 2), (0, 0)]
    assert "scheduler_schedule_attempts_total" in (shell.folder / "metrics.txt").read_text()


def test_the_json_and_the_exit_status_tell_all_that_speaks_against_a_release(shell):
    def web(cpu):
        return controller("Deployment", "web", cpu, namespace=None, replicas=2)

    static = pod("etcd", node="n2", annotations={"kubernetes.io/config.mirror": "1"})
    first = shell.write("1.json", node("n1"), node("n2"), static, controller("DaemonSet", "agent"))
    (shell.folder / "release" / "sub").mkdir(parents=True)
    shell.write(
        "release/sub/all.json",
        web("2"),
        controller("Job", "migrate", namespace="full"),
        manifest("ResourceQuota", "none", namespace="full", spec={"hard": {"pods": 0}}),
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}},
        {"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus", "metadata": {"name": "p"}},
    )
    steps = first, "delete:" + shell.write("2.json", node("n2")), shell.write("3.json", web("1.5"))
    flags = "-n", "team", "-R", "--fail-on", "lost,pending", "--fail-on", "unknown", "-o", "json"

    done = shell.run("simulate", *steps, "release", *flags, "--workers", "1", status=3)

    result = json.loads(done.stdout)
    assert done.stderr.splitlines()[-1] == "failed on: pending (1), unknown (1)"
    assert [(p["namespace"], p["owner"], p["node"]) for p in result["pods"]] == [
        ("default", "DaemonSet/agent", "n1"),
        *[("team", "Deployment/web", "n1")] * 2,
        ("team", "Deployment/web", None),
    ]
    assert [(each["name"], each["reason"]) for each in result["stuck"]] == [
        ("web", "RolloutHangs"),
        ("migrate", "FailedCreate"),
    ]
    assert (result["lost"], result["skipped"]) == ([], {"Secret": 1})
    assert [each["kind"] for each in result["unknown"]] == ["Prometheus"]
    assert result["warnings"][0].startswith("Prometheus team/p is not modelled")
    assert [(n["name"], n["requested"]["cpu"]) for n in result["nodes"]] == [("n1", 3000)]


def test_the_summary_tells_what_became_of_the_pods_and_the_nodes(shell):
    lines = [
        " ".join(words) for words in shell.words("simulate", *story(shell), "--fail-on", "unknown")
    ]

    assert "default/urgent n1 default/low" in lines
    assert "1 lost: default/running" in lines
    assert "Pending: 2 pods" in lines
    assert any(line.startswith("cpu 4 of 8") and "50%" in line for line in lines)
    assert lines[-1].startswith("2 of 4 pods bound")


def test_many_pods_from_standard_input_are_placed_in_the_order_given(shell):
    nodes = shell.write("nodes.json", *(node(f"n{i}", pods=100) for i in range(12)))
    names = [f"p{i}" for i in reversed(range(1300))]
    pods = json.dumps([pod(name) for name in names])

    result = json.loads(shell.run("simulate", nodes, "-", "-o", "json", stdin=pods).stdout)

    assert [p["name"] for p in result["pods"]] == names
    assert [p["node"] is not None for p in result["pods"]] == [True] * 1200 + [False] * 100


def test_explain_judges_each_pod_alone_and_binds_none(shell):
    file = shell.write(
        "all.json",
        node("n1"),
        node("n2", taints=[taint("dedicated")]),
        pod("low", "1", node="n1"),
        pod("first", "3"),
        controller("Deployment", "web", "3"),
        pod("urgent", "4", priority=10),
    )

    pods = {p["name"].split("-")[0]: p for p in shell.json("simulate", file, "--explain")["pods"]}

    assert {name: p["node"] for name, p in pods.items()} == {
        "first": "n1",
        "web": "n1",
        "urgent": None,
    }
    feasible, refused = pods["first"]["nodes"]
    assert feasible["total"] == sum(feasible["scores"].values()) > 0
    assert (refused["feasible"], refused["plugin"]) == (False, "TaintToleration")
    assert pods["urgent"]["preemption"] == {"node": "n1", "victims": ["default/low"]}
    assert pods["urgent"]["victims"] == []


BAD = {
    "a quantity": (pod("web", memory="2GB"), "bad.json, Pod default/web: spec.containers[0]"),
    "a class": (pod("web", priorityClassName="x"), "bad.json, Pod default/web: spec.priorityClass"),
    "a setting": (CONFIG | {"profils": []}, "bad.json, KubeSchedulerConfiguration: profils"),
}


@pytest.mark.parametrize(("bad", "message"), BAD.values(), ids=BAD)
def test_bad_input_exits_2_and_names_file_object_and_field(shell, bad, message):
    result = shell.run("simulate", shell.write("bad.json", bad), "-o", "json", status=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_ctrl_c_ends_quietly_and_leaves_no_process(shell):
    process = shell.start("simulate", "-")
    launcher = psutil.Process(process.pid)
    wait_until(lambda: len(launcher.children(recursive=True)) >= 5, "the services run")
    children = launcher.children(recursive=True)

    process.send_signal(signal.SIGINT)

    assert process.wait() == 130
    assert "Traceback" not in process.stderr.read()
    wait_until(lambda: not any(is_running(child.pid) for child in children), "they are gone")
