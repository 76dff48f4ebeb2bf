"""Kubernetes' own PodGroup. The API server of the tests is older, so its answers are given here."""

import json
from contextlib import nullcontext

from moorage.bridge.errors import Declined
from moorage.bridge.reader import Reader
from moorage.bridge.trimming import trim

ROOT = "/apis/scheduling.k8s.io/v1alpha2"
SPEC = {"schedulingPolicy": {"gang": {"minCount": 2}}, "disruptionMode": "PodGroup"}
GROUP = {"metadata": {"name": "g", "namespace": "default", "resourceVersion": "7"}, "spec": SPEC}
ANSWERS = {
    ROOT: {"resources": [{"name": "podgroups"}, {"name": "workloads"}]},
    f"{ROOT}/podgroups": {"metadata": {"resourceVersion": "7"}, "items": [GROUP]},
}


class NewerCluster:
    """A connection, and its latest response."""

    answered = nullcontext

    async def send(self, method, path, query):
        if path not in ANSWERS:
            raise Declined("not found", 404)
        self._body = json.dumps(ANSWERS[path])
        return self

    async def read(self):
        return self._body


async def test_a_bridge_reads_native_pod_groups_in_the_version_that_is_served():
    reader = Reader(NewerCluster())
    [resource] = [each for each in await reader.served() if each.kind.startswith("Native")]
    [group], _ = await reader.list_all(resource, trim)
    assert resource.kind == "NativePodGroup"
    assert json.loads(group.manifest)["spec"] == SPEC | {"disruptionMode": {"all": {}}}
