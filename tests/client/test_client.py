"""Both clients against a real cluster."""

import inspect
from itertools import islice

import pytest

from moorage.client import (
    AsyncClient,
    Bound,
    Client,
    Deleted,
    Evicted,
    Finished,
    InvalidRequest,
    NotFound,
    Queued,
    Reference,
)
from tests.support.manifests import controller, node, pod


@pytest.fixture(autouse=True)
def emptied(server):
    yield
    with Client(server) as client:
        for kind in ("Deployment", "ReplicaSet", "Pod", "Node"):
            stored = [each["metadata"] for each in client.list_objects(kind).objects]
            client.delete(Reference(kind, m["name"], m.get("namespace", "")) for m in stored)


@pytest.fixture
def client(connect, server):
    return connect(server)


def test_both_clients_take_the_same_arguments():
    def parameters(client):
        methods = inspect.getmembers(client, inspect.isfunction)
        return {n: inspect.signature(m).parameters for n, m in methods if not n.startswith("_")}

    assert parameters(Client) == parameters(AsyncClient)


def test_waiting_follows_a_rollout_to_its_end_or_to_where_it_hangs(client):
    def release(cpu, timeout):
        strategy = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
        web = controller("Deployment", "web", cpu, replicas=3, strategy=strategy)
        return client.wait(client.apply([node("n1"), web]), timeout=timeout)

    old, new = release("1", 60), release("500m", 60)
    assert old.keys().isdisjoint(new)
    assert [type(state) for state in new.values()] == [Bound] * 3
    assert client.stuck_controllers() == []
    assert len(release("9", 0)) == 4
    (stuck,) = client.stuck_controllers()
    assert (stuck.controller.name, stuck.reason) == ("web", "RolloutHangs")


def test_a_pod_is_placed_read_finished_and_deleted(client):
    applied = client.apply([node("n1"), pod("web", "1")])
    web = Reference("Pod", "web")

    assert client.wait(applied) == {"default/web": Bound("n1")}
    assert client.get(web)["metadata"]["uid"] == applied.objects[1].uid
    assert client.usage()[0].requested["cpu"] == 1000
    assert client.explain(pod("next", "4")).nodes[0].reasons == ["Insufficient cpu"]
    again = client.apply([pod("web", "1")]).objects[0]
    assert (again.action, again.state) == ("unchanged", Bound("n1"))
    client.finish("web")
    assert client.delete([web, Reference("Pod", "other")]) == [True, False]
    states = [event.state for event in islice(client.watch(revision=applied.revision), 4)]
    assert [s for s in states if s != Queued()][:3] == [Bound("n1"), Finished(), Deleted()]
    with pytest.raises(NotFound):
        client.get(web)


def test_a_wait_that_times_out_gives_the_reason(client):
    applied = client.apply([node("n1"), pod("huge", "64")])
    next(e for e in client.watch(revision=applied.revision) if e.state != Queued())

    state = client.wait(client.apply([pod("huge", "64")]), timeout=0.1)["default/huge"]

    assert "1 Insufficient cpu" in state.message
    assert client.progress("huge").rejected_by == ["NodeResourcesFit"]
    assert {queue.name: queue.size for queue in client.queues()}["unschedulable"] == 1


def test_a_wait_covers_a_controllers_pods_and_no_others(client):
    client.apply([node("n1"), pod("web-stranger", "64")])
    states = client.wait(client.apply([controller("Deployment", "web", replicas=3)]))
    assert list(states.values()) == [Bound("n1")] * 3


def test_a_watcher_hears_who_was_evicted_and_for_whom(client):
    client.apply([node("n1"), pod("low", "4", node="n1", labels={"app": "batch"})])
    revision = client.list_objects("Pod").revision
    client.apply([pod("urgent", "4", priority=10)])

    event = next(client.watch(revision=revision, selector="app=batch"))

    assert (event.name, event.state) == ("low", Evicted("n1", "default/urgent", replaced=False))


def test_more_objects_than_a_call_takes_are_applied_listed_and_deleted(client):
    names = sorted(f"n{i}" for i in range(1100))
    assert [each.name for each in client.apply(map(node, names)).objects] == names
    assert [n["metadata"]["name"] for n in client.list_objects("Node").objects] == names
    assert client.delete(Reference("Node", name) for name in names) == [True] * 1100


def test_a_refused_call_names_the_field_and_stores_nothing(client):
    with pytest.raises(InvalidRequest, match=r"Pod default/web: spec.containers\[0\]"):
        client.apply([node("n1"), pod("web", "lots")])
    assert client.list_objects("Node").objects == []


@pytest.mark.parametrize("manifest", [pod("web"), '{"kind": "Pod"}'], ids=["a dict", "text"])
def test_one_manifest_in_place_of_a_list_is_explained(connect, server, manifest):
    with pytest.raises(TypeError, match="a list of manifests"):
        connect(server).apply(manifest)
