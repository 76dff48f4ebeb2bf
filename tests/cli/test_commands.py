"""The commands that talk to a cluster, against one that they share."""

import json
import re
import signal

import pytest
import yaml

from moorage.client import Client, Reference
from moorage.local.cluster import LocalCluster
from tests.support.manifests import claim, claim_volume, controller, node, pod, taint

CONFIG = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


@pytest.fixture(scope="module")
def server():
    with LocalCluster(workers=1) as cluster:
        yield cluster.wait_ready().server


@pytest.fixture
def client(server, shell):
    shell.env["MOORAGE_SERVER"] = server
    with Client(server) as client:
        client.apply([node("n1"), node("n2", taints=[taint("dedicated")])])
        yield client
        for kind in ("Deployment", "ReplicaSet", "Pod", "Node", "PersistentVolumeClaim"):
            stored = [each["metadata"] for each in client.list_objects(kind).objects]
            client.delete(Reference(kind, m["name"], m.get("namespace", "")) for m in stored)


def bind(client, *pods):
    client.wait(client.apply(pods))


def park(client, manifest):
    revision = client.apply([manifest]).revision
    next(event for event in client.watch(revision=revision) if hasattr(event.state, "message"))


def test_apply_waits_for_pods_and_for_controllers_pods(shell, client):
    file = shell.write("a.json", controller("Deployment", "web", "1", replicas=2), pod("db", "1"))

    first = shell.run("apply", "-f", file, "--wait").stdout

    assert "deployment/web created\npod/db created\n" in first
    assert re.findall(r"default/(web|db)\S* +n1", first) == ["db", "web", "web"]
    assert shell.run("apply", "-f", file).stdout == "deployment/web unchanged\npod/db unchanged\n"


def test_a_wait_that_times_out_prints_the_reasons_and_fails(shell, client):
    park(client, pod("huge", "64"))
    file = shell.write("a.json", pod("huge", "64"))

    result = shell.run("apply", "-f", file, "--wait", "--timeout", "0.2", status=1)

    assert "1 Insufficient cpu" in result.stdout
    assert "1 of 1 pod had no node after 0.2 s" in result.stderr


LAST_OBJECTS = {
    "a bad quantity": pod("last", "lots"),
    "an unknown class": pod("last", priorityClassName="none"),
    "a forbidden update": pod("last", "1", nodeSelector={"a": "b"}),
}


@pytest.mark.parametrize("last", LAST_OBJECTS.values(), ids=LAST_OBJECTS)
def test_input_that_needs_several_calls_is_refused_whole(shell, client, last):
    if "nodeSelector" in last["spec"]:
        client.apply([pod("last", "1")])
    file = shell.write("many.json", *(pod(f"p{i}", namespace="many") for i in range(1001)), last)

    assert "many.json, Pod default/last: spec" in shell.run("apply", "-f", file, status=2).stderr
    assert client.list_objects("Pod", namespace="many").objects == []


def test_apply_warns_of_claims_that_neither_input_nor_cluster_has(shell, client):
    file = shell.write("a.json", pod("db", volumes=[claim_volume("data")]))
    assert "kubectl get persistentvolumeclaims" in shell.run("apply", "-f", file).stderr
    client.apply([claim("data")])
    assert shell.run("apply", "-f", file).stderr == ""


@pytest.mark.parametrize("field", ["priorityClassName", "runtimeClassName"])
def test_a_controller_that_lacks_its_class_is_stored_but_fails_the_wait(shell, client, field):
    file = shell.write("a.json", controller("Deployment", "web", pod_spec={field: "none"}))
    place = f"a.json, Deployment default/web: spec.template.spec.{field}: there is no"

    result = shell.run("apply", "-f", file, "--wait", status=1)

    assert result.stdout == "deployment/web created\n"
    assert f"warning: {place}" in result.stderr
    assert "no pods could be made for Deployment default/web" in result.stderr
    assert place in shell.run("explain", "-f", file, status=2).stderr


def test_a_controller_that_lacks_its_class_does_not_stop_a_large_input(shell, client):
    idle = controller("Deployment", "web", replicas=0, pod_spec={"priorityClassName": "none"})
    file = shell.write("a.json", idle, *(claim(f"c{i}") for i in range(1000)))
    assert "makes no new pods" in shell.run("apply", "-f", file, "--wait").stderr


def test_get_follows_kubectl(shell, client):
    bind(client, pod("a", "1", labels={"app": "web"}), pod("b"), pod("c", namespace="team"))

    everything = shell.json("get", "pods", "-A")
    assert everything["kind"] == "List"
    assert [p["spec"]["nodeName"] for p in everything["items"]] == ["n1"] * 3
    assert shell.words("get", "po", "-l", "app=web")[1:] == [["a", "Bound", "n1", "0"]]
    single = yaml.safe_load(shell.run("get", "pod/c", "-n", "team", "-o", "yaml").stdout)
    assert single == everything["items"][2]
    assert shell.words("get", "nodes", "-o", "wide")[1][:4] == ["n1", "Schedulable", "1/4", "(25%)"]
    assert "missing" in shell.run("get", "pod", "missing", status=1).stderr


def test_what_get_prints_can_be_applied_again(shell, client):
    bind(client, pod("a", "1"))
    dump = shell.run("get", "nodes,pods", "-A", "-o", "yaml").stdout
    before = client.usage()
    client.delete([Reference("Pod", "a"), Reference("Node", "n1")])

    assert shell.run("apply", "-f", "-", stdin=dump).stdout.count(" created\n") == 2
    assert client.usage() == before


def test_describe_and_queues_say_what_a_pod_waits_for(shell, client):
    park(client, pod("huge", "64"))

    described = shell.run("describe", "pod", "huge").stdout
    assert re.search(r"Queue: +unschedulable, position 1", described)
    assert re.search(r"Rejected by: .*NodeResourcesFit", described)
    assert re.search(r"Recent moves.* active .* unschedulable ", described, re.DOTALL)
    rows = shell.words("queues")
    assert ["unschedulable", "1"] in [row[:2] for row in rows]
    assert rows[-1][:2] == ["1", "default/huge"]
    assert shell.json("queues", "default/huge")["pods"][0]["wakesOn"]


def test_describe_shows_a_node_with_its_pods(shell, client):
    bind(client, pod("a", "1"))
    rows = shell.words("describe", "node", "n1")
    assert ["default/a", "0", "cpu=1"] in rows
    assert ["cpu", "1", "of", "4"] in [row[:4] for row in rows]


def test_explain_shows_scores_refusals_and_victims_and_changes_nothing(shell, client):
    bind(client, pod("low", "3"))

    stored = shell.run("explain", "pods/low").stdout
    assert stored.startswith("default/low would go to n1\n")
    assert "TaintToleration: node(s) had untolerated taint" in stored
    file = shell.write("a.json", pod("urgent", "3", priority=10))
    preempting = shell.run("explain", "-f", file).stdout
    assert preempting.startswith("default/urgent would go to n1, by preempting\n  default/low\n")
    assert [p["metadata"]["name"] for p in client.list_objects("Pod").objects] == ["low"]


def test_explain_judges_a_stored_controller_by_its_template(shell, client):
    client.apply([controller("Deployment", "web", "1", replicas=0)])
    for words in (["deployment.apps/web"], ["deploy", "web"]):
        assert shell.run("explain", *words).stdout.startswith("default/web would go to n1\n")


def test_delete_takes_names_labels_and_files(shell, client):
    bind(client, pod("a"), pod("b", labels={"app": "web"}), pod("c"), pod("d"))

    assert shell.run("delete", "pod", "a").stdout == "pod/a deleted\n"
    assert shell.run("delete", "pods", "-l", "app=web").stdout == "pod/b deleted\n"
    file = shell.write("a.json", pod("a"), pod("c"))
    assert "not found: pod/a" in shell.run("delete", "-f", file, status=1).stderr
    assert [p["metadata"]["name"] for p in client.list_objects("Pod").objects] == ["d"]


def test_a_finished_pod_gives_up_its_room(shell, client):
    bind(client, pod("first", "4"))
    second = client.apply([pod("second", "4")])

    shell.run("finish", "first")

    assert client.wait(second)["default/second"].node == "n1"
    assert shell.words("get", "pod", "first")[1][:2] == ["first", "Succeeded"]


def test_no_pod_is_finished_if_one_is_missing(shell, client):
    bind(client, pod("a"))
    assert "default/typo does not exist" in shell.run("finish", "a", "typo", status=1).stderr
    assert shell.words("get", "pod", "a")[1][:2] == ["a", "Bound"]


def test_watch_prints_each_event_until_ctrl_c(shell, client):
    process = shell.start("watch", "-o", "json")
    assert "Watching" in process.stderr.readline()

    bind(client, pod("low", "4"))
    bind(client, pod("urgent", "4", priority=10))

    events = [json.loads(process.stdout.readline()) for _ in range(5)]
    assert [e["event"] for e in events if e["name"] == "low"] == ["Queued", "Bound", "Evicted"]
    assert [e["preemptor"] for e in events if e["event"] == "Evicted"] == ["default/urgent"]
    process.send_signal(signal.SIGINT)
    assert (process.wait(), process.stderr.read()) == (130, "")


def test_a_closed_pipe_is_not_reported(shell, client):
    process = shell.start("get", "nodes")
    process.stdout.close()
    assert process.stderr.read() == ""


def test_up_serves_with_its_configuration_until_sigterm(shell):
    config = shell.write("c.json", CONFIG | {"profiles": [{"schedulerName": "batch"}]})
    process = shell.start("up", "--listen", "127.0.0.1:0", "--workers", "1", "--config", config)
    server = re.search(r"ready at (\S+),", process.stdout.readline())[1]

    file = shell.write("a.json", node("n1"), pod("job", schedulerName="batch"))
    assert "default/job   n1" in shell.run("apply", "-f", file, "--wait", "-s", server).stdout
    assert shell.json("get", "config", "-s", server)["items"][0]["profiles"]

    process.terminate()
    assert process.wait() == 0
