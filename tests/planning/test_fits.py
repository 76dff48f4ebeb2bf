import pytest

from moorage.client import Client
from moorage.local.cluster import LocalCluster
from tests.planning.clusters import apart, app, nodes, running
from tests.support import gangs
from tests.support import manifests as m
from tests.support.planner import blockers, waiting

pytestmark = pytest.mark.xdist_group("planning")

SURGES = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
MAKES_ROOM = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
FULL = [*nodes(2), app("web", 2, 4, strategy=SURGES)]
WEB = ["Deployment/web"]
PORT = {"containers": [m.container(ports=[{"containerPort": 80, "hostPort": 80}])]}
ONLY_PODS = [*nodes(1), m.dumped(m.pod("web-7d9-x", 1, node="n1", owner="ReplicaSet/web-7d9"))]
NEW = [app("web", 1)]
BARE_NODE = m.manifest("Node", "n1", labels={"pool": "new"})
ONE_POD = nodes(1) + running("db", "n1")
EVICTS = m.taint("gone", effect="NoExecute")
POD_SET = {"name": "main", "count": 2, "template": {"spec": {"containers": [m.container(cpu=4)]}}}


def autoscaler(least, most):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most}
    return m.manifest("HorizontalPodAutoscaler", "web", spec=spec)


def ailing(condition, status):
    node = m.node("n1")
    node["status"]["conditions"] = [{"type": condition, "status": status}]
    return node


def tolerant():
    return nodes(1) + running("db", "n1", tolerations=[m.toleration("gone")])


CASES = {
    "there is room": (nodes(2), [app("web", 8)], [], []),
    "there is not": (nodes(2), [app("web", 9)], ["web"], []),
    "it names Moorage": (nodes(2), [app("web", 8, schedulerName="moorage")], [], []),
    "what waited before does not count": ([*nodes(1), m.pod("huge", 9)], [app("web", 4)], [], []),
    "a surge has no room": (FULL, [app("web", 2, 3, strategy=SURGES)], ["web"], WEB),
    "an old pod goes first": (FULL, [app("web", 2, 3, strategy=MAKES_ROOM)], [], []),
    "a pod is in its successor's way": (
        [*nodes(2), app("web", 2, **apart("web"))],
        [app("web", 2, 2, **apart("web"))],
        ["web"],
        WEB,
    ),
    "a victim finds no node": (
        nodes(1) + running("batch", "n1", cpu=4),
        [app("web", 1, priority=9)],
        ["batch"],
        [],
    ),
    "a bare victim is lost": (
        [*nodes(1), m.pod("debug", 4, node="n1")],
        [app("web", 1, priority=9)],
        ["debug"],
        [],
    ),
    "a named node is full": (nodes(2), [m.pod("web", 5, node="n1")], ["web"], []),
    "or has the port taken": (
        nodes(1) + running("proxy", "n1", **PORT),
        [app("web", 1, nodeName="n1", **PORT)],
        ["web"],
        [],
    ),
    "or lacks a label": (nodes(1), [m.pod("web", node="n1", nodeSelector={"a": "b"})], ["web"], []),
    "or evicts": (
        nodes(1, taints=[m.taint("gone", effect="NoExecute")]),
        [m.pod("web", node="n1")],
        ["web"],
        [],
    ),
    "or is not ready": ([ailing("Ready", "False")], [m.pod("web", node="n1")], ["web"], []),
    "or will do": (nodes(1, taints=[m.taint("own")]), [m.pod("web", node="n1", **PORT)], [], []),
    "a Deployment's pods are given without it": (ONLY_PODS, [app("web", 1, 9)], ["web"], WEB),
    "a StatefulSet's": (
        nodes(1) + running("db", "n1", kind="StatefulSet")[:1],
        [app("db", 1, 9, kind="StatefulSet")],
        ["db"],
        [],
    ),
    "a DaemonSet's": (
        nodes(1) + running("logs", "n1", kind="DaemonSet")[:1],
        [m.controller("DaemonSet", "logs", 9)],
        ["logs"],
        [],
    ),
    "a Job's last run": (
        [*nodes(1), m.dumped(m.pod("etl-x", node="n1", owner="Job/etl", phase="Succeeded"))],
        [m.controller("Job", "etl", 9)],
        ["etl"],
        [],
    ),
    "a claim is over its ResourceQuota": (
        [*nodes(1), m.manifest("ResourceQuota", "team", spec={"hard": {"requests.storage": "1"}})],
        [m.claim("data")],
        [],
        ["PersistentVolumeClaim/data"],
    ),
    "a Workload without pods lacks quota": (
        [*nodes(2), gangs.flavor(), *gangs.queue(4)],
        [m.manifest("Workload", "train", spec={"queueName": "q", "podSets": [POD_SET]})],
        [],
        ["Workload/train"],
    ),
    "a node is not ready, and lacks its taint": ([ailing("Ready", "False")], NEW, ["web"], []),
    "or is short of disk": ([ailing("DiskPressure", "True")], NEW, ["web"], []),
    "and is relabelled": ([ailing("Ready", "False")], [BARE_NODE, *NEW], ["web"], []),
    "or is well": ([ailing("Ready", "True")], NEW, [], []),
    "a new taint evicts": (ONE_POD, nodes(1, taints=[EVICTS]), ["db"], []),
    "so does a node that is no longer ready": (ONE_POD, [ailing("Ready", "False")], ["db"], []),
    "the evicted pod has another node": (
        [*ONE_POD, m.node("n2")],
        nodes(1, taints=[EVICTS]),
        [],
        [],
    ),
    "it tolerates the taint": (tolerant(), nodes(1, taints=[EVICTS]), [], []),
    "a taint that only repels": (ONE_POD, nodes(1, taints=[m.taint("own")]), [], []),
    "a class is missing": (nodes(1), [app("web", 1, priorityClassName="gone")], [], WEB),
    "a ResourceQuota is used up": (
        [*nodes(2), m.manifest("ResourceQuota", "team", spec={"hard": {"pods": "2"}})],
        [app("web", 3)],
        [],
        WEB,
    ),
    "a gang lacks quota": (
        [*nodes(2), gangs.flavor(), *gangs.queue(4)],
        [gangs.job("train", 2)],
        ["train", "train"],
        [],
    ),
}


@pytest.mark.parametrize(("cluster", "release", "pending", "stuck"), CASES.values(), ids=CASES)
def test_a_release_fits_only_if_it_rolls_out(planner, cluster, release, pending, stuck):
    answer = planner.ask("fits", cluster, "--release", release)

    assert (waiting(answer), blockers(answer)) == (pending, stuck)
    assert answer["answer"] == ("no" if pending or stuck else "yes")


def test_an_unchanged_template_rolls_only_with_restart(planner):
    question = "fits", FULL, "--release", FULL[-1:]

    assert planner.ask(*question)["answer"] == "yes"
    assert blockers(planner.ask(*question, "--restart")) == WEB


def test_a_change_of_only_a_probe_is_rolled_out(planner):
    probed = m.container(cpu=4, readinessProbe={"tcpSocket": {"port": 80}})
    release = app("web", 2, 4, strategy=SURGES)
    release["spec"]["template"]["spec"]["containers"] = [probed]

    assert blockers(planner.ask("fits", FULL, "--release", [release])) == WEB


def test_evictions_that_are_not_played_are_named(planner):
    rule = m.manifest("DeviceTaintRule", "faulty", spec={"deviceSelector": {}, "taint": EVICTS})

    answer = planner.ask("fits", ONE_POD, "--release", [ailing("Ready", "Unknown"), rule])
    before = planner.ask("fits", [*ONE_POD[1:], ailing("Ready", "False")], "--release", [rule])

    assert answer["answer"] == "unknown"
    assert blockers(answer) == ["Node/n1", "DeviceTaintRule/faulty"]
    assert "Node n1: is not ready" in before["warnings"][0]


def test_pods_that_wait_only_for_an_autoscalers_maximum_count(planner):
    release = [app("web", 2), autoscaler(2, 6)]
    question = "fits", [*nodes(1), m.pod("huge", 9), *release], "--release", release

    assert planner.ask(*question)["answer"] == "yes"
    assert waiting(planner.ask(*question, "--autoscale", "max")) == ["web", "web"]


def test_an_autoscaler_of_a_controller_that_is_not_given_is_unknown(planner):
    answer = planner.ask("fits", ONLY_PODS, "--release", [autoscaler(90, 99)])

    assert (answer["answer"], blockers(answer)) == ("unknown", ["HorizontalPodAutoscaler/web"])


def test_it_warns_of_controllers_that_fit_because_they_make_no_pod(planner):
    release = [
        m.controller("DaemonSet", "logs", 1),
        m.controller("DaemonSet", "gpu", 9, pod_spec={"nodeSelector": {"gpu": "yes"}}),
        m.controller("Job", "etl", 9, suspend=True),
    ]

    assert planner.ask("fits", nodes(1), "--release", release)["warnings"] == [
        "DaemonSet default/gpu: matches no node, so no pod of it was tried",
        "Job default/etl: is suspended, so no pod of it was tried",
    ]


def test_a_copied_revision_mark_does_not_make_a_job_replace_its_pods_for_ever(planner):
    job = m.controller("Job", "etl", 1)
    job["metadata"]["annotations"] = {"moorage.io/given-revision": "moorage.other"}

    assert planner.ask("fits", nodes(1), "--release", [job])["answer"] == "yes"


def test_a_controller_that_was_refused_before_gets_one_warning(planner):
    quota = m.manifest("ResourceQuota", "team", spec={"hard": {"pods": "1"}})

    done = planner.run("fits", [*nodes(1), quota, app("web", 2)], "--release", [m.claim("data")])

    assert (done.returncode, done.stderr.count("exceeded")) == (0, 1)
    assert "warning: Deployment default/web: even before the change" in done.stderr


def test_an_unknown_kind_is_never_a_yes_unless_it_is_waved_through(planner):
    unknown = {"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus", "spec": {}}
    question = "fits", nodes(1), "--release", [unknown | {"metadata": {"name": "main"}}]

    answer = planner.ask(*question)

    assert (answer["answer"], blockers(answer)) == ("unknown", ["Prometheus/main"])
    assert planner.ask(*question, "--ignore-kind", "Prometheus")["answer"] == "yes"


def test_a_refused_update_names_its_file(planner):
    release = planner.write([m.controller("Deployment", "web", 1, labels={"app": "other"})])

    refusal = planner.refusal("fits", FULL, "--release", release)

    assert f"{release}, Deployment default/web: spec.selector" in refusal


def test_a_running_moorage_is_read_and_not_changed(planner):
    with (
        LocalCluster(workers=1) as cluster,
        Client(server := cluster.wait_ready().server) as client,
    ):
        client.wait(client.apply([*nodes(2), m.pod("db", 4)]))

        answer = planner.ask("fits", "--server", server, "--release", [app("web", 5)])

        assert (waiting(answer), len(client.list_objects("Pod").objects)) == (["web"], 1)
        assert "not both" in planner.refusal("shrink", nodes(1), "--server", server)


def test_the_answer_is_unknown_for_pods_of_a_scheduler_without_a_profile(planner):
    answer = planner.ask("fits", nodes(2), "--release", [app("web", 2, schedulerName="other")])
    assert answer["answer"] == "unknown"
    assert [each["kind"] for each in answer["blockers"]] == ["Pod"]


def test_it_says_which_pending_pods_of_a_dump_it_has_placed_first(planner):
    cluster = [*nodes(2), m.dumped(m.pod("fits", 1)), m.dumped(m.pod("huge", 9))]
    (warning,) = planner.ask("fits", cluster, "--release", NEW)["warnings"]
    assert warning == "Pending pods that fit were placed before the change: default/fits"
