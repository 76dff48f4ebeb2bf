"""A user of the first release: `old_user.py STEP SERVER` prints that step's result as JSON.

Every import here is of the release's code, `tests.support` included.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc
import msgspec

from moorage.client import Bound, Client, Deleted, Finished, InvalidRequest, NotFound, Reference
from moorage.objects.kinds import KINDS
from moorage.v1 import mirror_pb2, scheduler_pb2
from moorage.v1.mirror_pb2_grpc import MirrorStub
from moorage.v1.scheduler_pb2_grpc import SchedulerStub
from tests.support import churn
from tests.support import gangs as g
from tests.support import manifests as m
from tests.support.mirror import as_served
from tests.support.processes import PATIENCE_SECONDS, wait_until

STEP, SERVER = sys.argv[1:]
client, channel = Client(SERVER, timeout=PATIENCE_SECONDS), grpc.insecure_channel(SERVER)
bridge, TERM = MirrorStub(channel), mirror_pb2.Term(id="first")
checked = []


def expect(what, found, wanted=True):
    assert found == wanted, f"{what}: {found!r} instead of {wanted!r}"
    checked.append(what)


def command(*arguments):
    return [sys.executable, "-P", "-m", "moorage", *arguments, "--server", SERVER]


def moorage(*arguments, says, status=0):
    done = subprocess.run(command(*arguments), capture_output=True, text=True)
    assert says in done.stdout + done.stderr, f"{arguments}:\n{done.stdout}{done.stderr}"
    expect(" ".join(arguments), done.returncode, status)
    return done.stdout


def raises(error, call, *arguments):
    try:
        call(*arguments)
    except error:
        return True
    return False


def settle():
    def is_quiet():
        SchedulerStub(channel).Sync(scheduler_pb2.SyncRequest(), timeout=PATIENCE_SECONDS)
        busy = ("active", "backoff", "inflight", "reserved")
        return not any(queue.size for queue in client.queues() if queue.name in busy)

    wait_until(is_quiet, "every pod has been tried")


def nodes_of(prefix):
    pods = client.list_objects("Pod").objects
    return [p["spec"].get("nodeName") for p in pods if p["metadata"]["name"].startswith(prefix)]


def fill():
    """Stores most kinds, with pods that run, wait for room, wait for quota and have finished."""
    client.apply([churn.configuration("some"), *churn.lasting_objects(300)])
    client.apply(churn.objects_of_round("some", 300))
    client.apply([g.flavor(), *g.queue(8), g.job("first", 2), m.pod("done", "10m")])
    wait_until(lambda: sum(map(bool, nodes_of("first"))) == 2, "the first job runs")
    client.apply([g.job("second", 2)])
    wait_until(lambda: all(nodes_of("done") + nodes_of("some-gang")), "pods are bound")
    client.finish("done")


def look():
    """Everything that the client can read, but for the words of messages and the order of keys."""
    settle()
    found = {}
    for kind in KINDS:
        for each in client.list_objects(kind).objects:
            meta, status = each["metadata"], each.get("status", {})
            for condition in status.get("conditions", ()) if kind in ("Pod", "Workload") else ():
                condition.pop("message", None)
            found[f"{kind} {meta.get('namespace', '')}/{meta['name']}"] = each
    found |= {f"usage of {each.name}": each for each in client.usage()}
    found |= {f"quota of {each.kind} {each.name}": each for each in client.quota_tree()}
    found["waiting pods"] = sum(each.size for each in client.queues())
    return msgspec.to_builtins(found)


def go_on():
    _use_the_client()
    with tempfile.TemporaryDirectory() as folder:
        _use_the_commands(Path(folder))
    return len(checked)


def _use_the_client():
    waiting, job = Reference("Pod", "some-no-node"), Reference("Job", "second")
    expect("explain", client.explain(waiting).node, None)
    expect("progress", "NodeResourcesFit" in client.progress(waiting.name).rejected_by)
    expect("explain_workload", client.explain_workload(job).state, "Waiting")

    room = client.apply([m.node("room", 2000, extra={"example.com/some-unknown": 1})])
    events = client.watch(revision=room.revision, timeout=PATIENCE_SECONDS)
    placed = next(e for e in events if e.name == waiting.name and isinstance(e.state, Bound))
    expect("watch", placed.state.node, "room")

    expect("delete", client.delete([Reference("Job", "first")]), [True])
    wait_until(lambda: sum(map(bool, nodes_of("second"))) == 2, "the second job runs")

    before = client.list_objects("Pod", namespace="some", selector="app=some").objects
    again = [each for each in churn.objects_of_round("some", 300) if each["kind"] != "Workload"]
    changed = {each.kind for each in client.apply(again).objects if each.action != "unchanged"}
    # These gain the annotation with the hash of their containers' settings.
    expect("apply again", changed, {"Deployment", "StatefulSet", "DaemonSet"})
    settle()
    after = client.list_objects("Pod", namespace="some", selector="app=some").objects
    expect("its controllers keep their pods", bool(before) and after == before)

    applied = client.apply([m.controller("Deployment", "web", "10m", replicas=3), m.pod("p")])
    states = client.wait(applied, timeout=PATIENCE_SECONDS)
    expect("wait", [type(state) for state in states.values()], [Bound] * 4)
    revision = client.list_objects("Pod").revision
    client.finish("p")
    expect("get", client.get(Reference("Pod", "p"))["status"]["phase"], "Succeeded")
    client.delete([Reference("Pod", "p")])
    events = (e for e in client.watch(revision=revision, timeout=PATIENCE_SECONDS) if e.name == "p")
    expect("finish", [next(events).state, next(events).state], [Finished(), Deleted()])
    expect("NotFound", raises(NotFound, client.get, Reference("Pod", "p")))
    expect("InvalidRequest", raises(InvalidRequest, client.apply, [m.pod("bad", "lots")]))


def _use_the_commands(folder):
    file, large = folder / "pod.json", folder / "large.json"
    file.write_text(json.dumps(m.pod("typed", "10m")))
    large.write_text(json.dumps(m.pod("large", 9000)))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    watch = subprocess.Popen(command("watch", "-A"), **pipes)
    try:
        assert watch.stdout.readline().startswith("Watching")
        moorage("apply", "-f", str(file), "--wait", says="typed")
        moorage("get", "pods", "-o", "wide", says="typed")
        moorage("get", "nodes", says="room")
        moorage("get", "deployments", "-A", "-o", "yaml", says="name: web")
        moorage("describe", "pod", "typed", says="typed")
        moorage("describe", "node", "room", says="some-no-node")
        moorage("explain", "-f", str(file), says="NodeResourcesFit")
        moorage("explain", "-f", str(large), "-o", "json", says="Insufficient cpu")
        moorage("quota", says="some")
        moorage("queues", says="some-gated")
        moorage("status", says="leading")
        moorage("check", "-o", "json", says="store")
        exported = json.loads(moorage("export", says="typed"))["items"]
        names = {(each["kind"], each.get("metadata", {}).get("name")) for each in exported}
        expect("export", {("Node", "room"), ("Job", "second"), ("Pod", "typed")} <= names)
        moorage("finish", "typed", says="typed")
        moorage("delete", "-f", str(file), says="typed")
        moorage("get", "pod", "typed", says="typed", status=1)
        expect("watch", any("typed" in line for line in watch.stdout))
    finally:
        watch.terminate()
        watch.wait()


def _put(*manifests):
    texts = [json.dumps(as_served(manifest)).encode() for manifest in manifests]
    assert not bridge.Put(mirror_pb2.PutRequest(term=TERM, manifests=texts)).problems


def _lead(term):
    request = mirror_pb2.LeadRequest(
        term=term, cluster="c", kinds=["Node", "Pod"], schedulers=["moorage"]
    )
    return bridge.Lead(request).leads


def _handovers():
    for response in bridge.Follow(TERM, timeout=PATIENCE_SECONDS):
        yield from response.handovers


def bridge_begins():
    """Leaves a placement that the bridge has been handed, and has not reported."""
    assert _lead(TERM)
    _put(m.node("n"), m.pod("before", 1))
    bridge.Open(TERM)
    next(_handovers())


def bridge_goes_on():
    rival = mirror_pb2.Term(id="second")
    assert bridge.Lead(mirror_pb2.LeadRequest(term=TERM, renew=True)).leads
    assert not _lead(rival)
    _put(m.pod("after", 1))
    for handover in _handovers():
        bound = [each.pod.uid for each in handover.assignments]
        ending = mirror_pb2.Ending(handover=handover.id, bound=bound)
        bridge.Report(mirror_pb2.ReportRequest(term=TERM, endings=[ending]))
        if nodes_of("") == ["n", "n"]:
            break
    bridge.Resign(TERM)
    wait_until(lambda: _lead(rival), "another bridge leads")
    return len(nodes_of(""))


if __name__ == "__main__":
    steps = fill, look, go_on, bridge_begins, bridge_goes_on
    print(json.dumps({step.__name__: step for step in steps}[STEP]()))
