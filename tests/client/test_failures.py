"""Failures at chosen moments, which only a scripted server can arrange."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from moorage.client import Bound, Deleted, RevisionExpired, Unavailable
from moorage.v1 import scheduler_pb2 as api
from moorage.v1.scheduler_pb2_grpc import SchedulerServicer, add_SchedulerServicer_to_server
from tests.support.manifests import pod
from tests.support.processes import free_port

UNAVAILABLE, OUT_OF_RANGE = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.OUT_OF_RANGE


class Scripted(SchedulerServicer):
    """Answers each call with the next of `replies`: a response, a status, or a stream of them."""

    def __init__(self):
        self.replies = []
        self.requests = []

    def Apply(self, request, context):
        self.requests.append(request)
        return self._answer(self.replies.pop(0), context)

    List = Apply

    def Watch(self, request, context):
        self.requests.append(request)
        return (self._answer(reply, context) for reply in self.replies.pop(0))

    def _answer(self, reply, context):
        return context.abort(reply, "scripted") if isinstance(reply, grpc.StatusCode) else reply


@pytest.fixture
def script():
    script = Scripted()
    server = grpc.server(ThreadPoolExecutor(2))
    add_SchedulerServicer_to_server(script, server)
    script.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield script
    server.stop(None).wait()


def bound(revision, name):
    event = api.PodEvent(namespace="default", name=name, uid=name, bound=api.Bound(node="n1"))
    return api.WatchResponse(revision=revision, events=[event])


def test_a_call_is_repeated_while_the_server_is_unavailable_or_stopping(connect, script):
    script.replies = [UNAVAILABLE, grpc.StatusCode.CANCELLED, api.ApplyResponse(revision=7)]
    assert connect(script.address).apply([pod("web")]).revision == 7


def test_retries_end_with_the_time_out(connect):
    server = f"127.0.0.1:{free_port()}"
    with pytest.raises(Unavailable, match=server):
        connect(server, timeout=0.3).usage()


def test_a_broken_watch_resumes_where_it_was(connect, script):
    script.replies = [[bound(5, "a"), UNAVAILABLE], [UNAVAILABLE], [bound(9, "b")], [OUT_OF_RANGE]]
    names = []

    with pytest.raises(RevisionExpired):
        for event in connect(script.address).watch(revision=3):
            names.append(event.name)

    assert names == ["a", "b"]
    assert [request.revision for request in script.requests] == [3, 5, 5, 9]


def test_a_wait_outlives_its_revision_by_listing(connect, script):
    results = [
        api.Applied(kind="Pod", namespace="default", name=n, uid=n, action=api.Applied.CREATED)
        for n in ("early", "gone", "late")
    ]
    stored = [pod("early", uid="early", node="n2"), pod("late", uid="late")]
    script.replies = [
        api.ApplyResponse(results=results, revision=1),
        [OUT_OF_RANGE],
        api.ListResponse(manifests=map(json.dumps, stored), revision=50),
        [bound(51, "late")],
    ]
    client = connect(script.address)

    assert client.wait(client.apply([pod("early"), pod("gone"), pod("late")])) == {
        "default/early": Bound("n2"),
        "default/gone": Deleted(),
        "default/late": Bound("n1"),
    }
    assert script.requests[-1].revision == 50
