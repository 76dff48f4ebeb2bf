"""What scheduling does not need never reaches Redis."""

import asyncio
import json
import re

import pytest
import redis

from moorage.cli.changes import apply_files
from moorage.cli.inputs.checks import check_manifests
from moorage.cli.inputs.manifests import read_manifests
from moorage.client import Client, InvalidRequest
from moorage.objects.errors import InvalidInput
from moorage.queue import api
from tests.support.manifests import manifest, node

MARK = "hush"
COPIES = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "kapp.k14s.io/original",
    "objectset.rio.cattle.io/applied",
    "banzaicloud.com/last-applied",
)
NOTES = {key: f"{MARK} {key}" for key in COPIES} | {"long": f"{MARK}-long".ljust(1025)}
META = {"labels": {"app": "kept-label"}, "annotations": NOTES | {"short": "kept-note"}}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
CONTAINER = {
    "name": "main",
    "image": "kept-image",
    "command": [f"{MARK}-command"],
    "args": [f"{MARK}-args"],
    "env": [{"name": f"{MARK}-name", "value": f"{MARK}-env"}],
    "envFrom": [{"secretRef": {"name": f"{MARK}-from"}}],
    "livenessProbe": {"httpGet": {"port": 80, "httpHeaders": [{"name": "a", "value": MARK}]}},
    "lifecycle": {"preStop": {"exec": {"command": [f"{MARK}-hook"]}}},
}
SPEC = {
    "containers": [CONTAINER],
    "initContainers": [CONTAINER | {"name": "first"}],
    "imagePullSecrets": [{"name": f"{MARK}-pull"}],
    "volumes": [
        {"name": "keys", "secret": {"secretName": f"{MARK}-volume"}},
        {"name": "csi", "csi": {"driver": "d", "volumeAttributes": {"key": f"{MARK}-csi"}}},
        {"name": "own", "ephemeral": {"volumeClaimTemplate": {"metadata": META, "spec": CLAIM}}},
    ],
}
TEMPLATE = {"template": {"metadata": META, "spec": SPEC}}
SELECTING = TEMPLATE | {"selector": {"matchLabels": META["labels"]}}
CLAIMS = {"volumeClaimTemplates": [{"metadata": META | {"name": "data"}, "spec": CLAIM}]}
SPECS = {
    "Pod": SPEC,
    "Deployment": SELECTING,
    "ReplicaSet": SELECTING,
    "DaemonSet": SELECTING,
    "StatefulSet": SELECTING | CLAIMS,
    "ReplicationController": TEMPLATE,
    "Job": TEMPLATE,
    "Workload": {"queueName": "q", "podSets": [TEMPLATE | {"name": "main", "count": 1}]},
}
SCHEDULED = [
    node("n1"),
    manifest("StorageClass", "fast", provisioner="d", parameters={"key": f"{MARK}-class"}),
    *(manifest(kind, kind.lower(), spec=spec, **META) for kind, spec in SPECS.items()),
]
PRIVATE = [
    {"apiVersion": "v1", "kind": kind, "metadata": {"name": "private"}, "data": {"key": MARK}}
    for kind in ("Secret", "ConfigMap")
]


def marks_in(text):
    return set(re.findall(rf"{MARK}[\w ./-]{{0,60}}", text))


def everything_in(url, prefix):
    with redis.from_url(url) as client:
        readers = {
            b"string": client.get,
            b"hash": client.hgetall,
            b"set": client.smembers,
            b"list": lambda key: client.lrange(key, 0, -1),
            b"zset": lambda key: client.zrange(key, 0, -1),
            b"stream": client.xrange,
            b"none": lambda _: None,
        }
        return repr({key: readers[client.type(key)](key) for key in client.scan_iter(f"{prefix}*")})


async def test_redis_holds_no_command_env_secret_or_copy_of_a_manifest(cluster):
    for private in PRIVATE:
        with pytest.raises(InvalidRequest, match="no bearing on scheduling"):
            await cluster.apply(private)
    assert len(await cluster.schedule(*SCHEDULED)) == 7
    stored = everything_in(cluster.settings.redis, cluster.store.prefix)
    assert all(kept in stored for kept in ("kept-label", "kept-note", "kept-image"))
    assert marks_in(stored) == set()


async def test_the_command_line_does_not_even_send_them(cluster, tmp_path, monkeypatch):
    received, items_of = [], api.items_of

    def noting(manifests, *others):
        received.extend(manifests)
        return items_of(manifests, *others)

    monkeypatch.setattr(api, "items_of", noting)
    dump = tmp_path / "dump.json"
    dump.write_text(json.dumps({"kind": "List", "items": SCHEDULED + PRIVATE}))
    with Client(cluster.address) as client:
        await asyncio.to_thread(apply_files, client, [str(dump)], None, trace=False)
    assert sorted(json.loads(text)["kind"] for text in received) == sorted(
        each["kind"] for each in SCHEDULED
    )
    assert marks_in(repr(received)) == set()


@pytest.mark.parametrize(
    "text",
    [
        f'kind: Secret\napiVersion: v1\nstringData:\n  key: "{MARK}\n',
        f"kind: Secret\napiVersion: v1\nstringData:\n  key: {MARK}: {MARK}\n",
        f'{{"kind": "Secret", "apiVersion": "v1", "stringData": {{"key": "{MARK}" {MARK}}}}}',
        f"{MARK}-a-token-file-given-by-mistake\n",
        json.dumps(manifest("Pod", "web", spec={"containers": CONTAINER})),
        json.dumps(manifest("Pod", "web", spec={"containers": [[CONTAINER]]})),
    ],
    ids=["open quote", "stray colon", "stray word", "no object", "a map", "a list"],
)
def test_a_file_that_cannot_be_read_is_not_quoted(tmp_path, text):
    (file := tmp_path / "broken.yaml").write_text(text)
    with pytest.raises(InvalidInput) as refusal:
        check_manifests(read_manifests([str(file)]))
    assert MARK not in str(refusal.value).replace(str(tmp_path), "")
