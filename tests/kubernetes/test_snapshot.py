import asyncio
import json
import subprocess
import sys

import pytest
import yaml

from moorage.bridge.errors import ClusterError
from moorage.cli.snapshot import save_snapshot
from moorage.objects.decode import decode, encode
from moorage.objects.settings_hash import SETTINGS_HASH
from tests.support.api_proxy import failure
from tests.support.manifests import container, controller, manifest, node, pod
from tests.support.programs import ROOT

SPACE = "snapshot"
POOL = {"pool": SPACE}
PASSWORD = "kept-in-the-environment"


def moorage(*arguments, status=0):
    command = [sys.executable, "-m", "moorage", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def own(file_text, kind):
    items = json.loads(file_text)["items"]
    return [i for i in items if i["kind"] == kind and i["metadata"].get("namespace") == SPACE]


@pytest.fixture(scope="module")
def cluster(plane):
    def in_pool(name, cpu, **more):
        return pod(name, cpu, namespace=SPACE, nodeSelector=POOL, **more)

    talkative = container(cpu="3", env=[{"name": "PASSWORD", "value": PASSWORD}], args=[PASSWORD])
    objects = [
        node("snapshot-busy", labels=POOL),
        node("snapshot-idle", labels=POOL),
        in_pool("running", None, node="snapshot-busy", containers=[talkative]),
        in_pool("orphan", "1", node="snapshot-gone"),
        in_pool("fits", "3", schedulerName="moorage"),
        in_pool("too-big", "5"),
        in_pool("theirs", "1", schedulerName="other"),
        controller("Deployment", "resting", namespace=SPACE, replicas=0),
    ]
    plane.apply(manifest("Namespace", SPACE))
    # Applied by the client, an object also has a copy of itself in an annotation.
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    plane.kubectl("apply", "--validate=false", "-f", "-", input=listed)
    yield plane
    plane.kubectl("delete", "--force", "--wait=false", "-f", "-", input=listed)


def test_simulate_places_the_waiting_pods_of_a_snapshot(cluster, read_only_kubeconfig, tmp_path):
    file = tmp_path / "cluster.json"
    said = moorage("snapshot", file, "--kubeconfig", read_only_kubeconfig).stderr
    assert "may not list daemonsets" in said
    assert "a profile for: other." in said

    for config in (), ("--config", ROOT / "deploy/kubernetes/base/profiles.yaml"):
        outcome = json.loads(moorage("simulate", file, *config, "-o", "json").stdout)
        pods = {each["name"]: each for each in outcome["pods"] if each["namespace"] == SPACE}
        assert {name: each["node"] for name, each in pods.items()} == {
            "fits": "snapshot-idle",
            "too-big": None,
            "theirs": None,
        }
        assert "2 Insufficient cpu" in pods["too-big"]["message"]


def test_a_snapshot_has_the_controllers_and_no_environment_or_arguments(cluster):
    assert PASSWORD in cluster.kubectl("get", "pod", "running", "-n", SPACE, "-o", "json")
    text = moorage("snapshot", "-", "--kubeconfig", cluster.kubeconfig).stdout
    assert (len(own(text, "Pod")), len(own(text, "Deployment"))) == (5, 1)
    assert PASSWORD not in text
    assert "managedFields" not in text


def test_a_snapshot_that_fails_leaves_the_earlier_file_and_nothing_else(cluster, tmp_path):
    cluster.apply(manifest("Namespace", "moorage"))
    account = {"metadata": {"name": "no-rights"}}
    cluster.request("POST", "/api/v1/namespaces/moorage/serviceaccounts", account)
    file = tmp_path / "cluster.json"
    file.write_text("earlier")
    kubeconfig = cluster.account_kubeconfig("no-rights")
    said = moorage("snapshot", file, "--kubeconfig", kubeconfig, status=1).stderr
    [choice, line] = said.splitlines()
    assert choice == f"Using the context test of {kubeconfig}, at {cluster.url}."
    assert 'cannot list resource "pods"' in line
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(file, "earlier")]


async def test_a_snapshot_outlasts_passing_server_errors_but_not_lasting_ones(
    cluster, proxy, tmp_path, monkeypatch
):
    monkeypatch.setattr("moorage.bridge.reader._RETRY_SECONDS", 0)
    monkeypatch.setattr("moorage.bridge.reader.PAGE_SIZE", 2)
    errors, file = [500, 503, 504], tmp_path / "cluster.json"

    async def fail_a_later_page(request):
        if errors and request.path == "/api/v1/pods" and "continue" in request.query:
            return failure(errors.pop(), "etcd has no leader")
        return None

    proxy.intercept = fail_a_later_page
    await asyncio.to_thread(save_snapshot, str(file), proxy.kubeconfig, None)
    assert not errors and len(own(file.read_text(), "Pod")) == 5

    errors += [500] * 100
    with pytest.raises(ClusterError, match="etcd has no leader"):
        await asyncio.to_thread(save_snapshot, str(file), proxy.kubeconfig, None)


@pytest.mark.parametrize(
    ("name", "problem"), [(".", "is not a regular file"), ("absent/a.json", "No such file")]
)
def test_a_file_that_cannot_be_written_is_refused_before_the_cluster_is_read(
    tmp_path, name, problem
):
    arguments = "snapshot", tmp_path / name, "--kubeconfig", tmp_path / "none"
    assert f"{tmp_path / name}: {problem}" in moorage(*arguments, status=2).stderr


SETTINGS = """
serviceAccountName: web
hostPID: false
securityContext: {runAsNonRoot: true}
initContainers: [{name: first, image: "registry.example:5000/first", tty: false}]
containers:
- name: main
  image: main:1
  args: [a, ""]
  ports: [{name: http, containerPort: 80}]
  env:
  - {name: A, value: ""}
  - {name: B, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  - {name: C, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
  - {name: D, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1024Ki}}}
  livenessProbe: {httpGet: {port: http}, initialDelaySeconds: 0}
  readinessProbe: {grpc: {port: 80}, periodSeconds: 3}
  startupProbe: {exec: {command: [ls]}}
  lifecycle: {preStop: {httpGet: {port: 80}}}
  securityContext: {allowPrivilegeEscalation: false, capabilities: {}}
  volumeMounts: [{name: a, mountPath: /a, readOnly: false}]
volumes:
- {name: a, emptyDir: {sizeLimit: 1024Mi}}
- {name: b}
- {name: c, hostPath: {path: /c}}
- {name: d, secret: {secretName: d}}
- {name: e, projected: {sources: [{serviceAccountToken: {path: token}}]}}
- {name: f, downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}}
"""


def test_the_api_servers_defaults_do_not_change_the_hash_of_a_template(plane):
    def hash_of(document):
        return decode(document, pytest.fail).metadata.annotations[SETTINGS_HASH]

    given = controller("Deployment", "settings", pod_spec=yaml.safe_load(SETTINGS))
    arguments = "create", "--dry-run=server", "-o", "json", "-f", "-"
    stored = json.loads(plane.kubectl(*arguments, input=json.dumps(given)))

    assert hash_of(stored) == hash_of(given) == hash_of(json.loads(encode(decode(given, print))))
    stored["spec"]["template"]["spec"]["containers"][0]["livenessProbe"]["periodSeconds"] = 5
    assert hash_of(stored) != hash_of(given)
