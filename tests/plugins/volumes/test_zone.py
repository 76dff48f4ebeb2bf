import pytest

from tests.support.harness import Harness
from tests.support.manifests import ZONE, claim, node
from tests.support.volumes import bound, refusals, storage_class, user

OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"

LABELS = {
    "same zone": ({ZONE: "a"}, {ZONE: "a"}, True),
    "other zone": ({ZONE: "a"}, {ZONE: "b"}, False),
    "one of several": ({ZONE: "a__b"}, {ZONE: "b"}, True),
    "a broken list is skipped": ({ZONE: "a____c"}, {ZONE: "b"}, True),
    "node without any such label": ({ZONE: "a"}, {}, True),
    "node with only a region": ({ZONE: "a"}, {REGION: "east"}, False),
    "other region": ({ZONE: "a", REGION: "west"}, {ZONE: "a", REGION: "east"}, False),
    "old label on the volume": ({OLD_ZONE: "a"}, {ZONE: "a"}, True),
    "old label on the node": ({ZONE: "a"}, {OLD_ZONE: "a"}, False),
    "the node's old label comes first": ({OLD_ZONE: "a"}, {OLD_ZONE: "b", ZONE: "a"}, False),
}


@pytest.mark.parametrize(("of_volume", "of_node", "fits"), LABELS.values(), ids=LABELS)
def test_a_node_must_be_where_the_labels_of_a_volume_say(of_volume, of_node, fits):
    harness = Harness([node("n", labels=of_node), *bound("x", labels=of_volume)])
    expected = {} if fits else {"n": "node(s) had no available volume zone"}
    assert refusals(harness, user("p", "x")) == expected


NO_VOLUME = {
    "deleted": (bound("x")[0], 'persistentvolume "pv-x" not found'),
    "no class": (claim("x"), "PersistentVolumeClaim had no pv name and storageClass name"),
    "unknown class": (
        claim("x", storageClassName="fast"),
        'storageclass.storage.k8s.io "fast" not found',
    ),
    "immediate class": (claim("x", storageClassName="now"), "PersistentVolume had no name"),
}


@pytest.mark.parametrize(("wanted", "reason"), NO_VOLUME.values(), ids=NO_VOLUME)
def test_a_claim_whose_zone_cannot_be_known_turns_the_pod_away(wanted, reason):
    plugins = {"multiPoint": {"disabled": [{"name": "VolumeBinding"}]}}
    config = {"profiles": [{"schedulerName": "default-scheduler", "plugins": plugins}]}
    harness = Harness([node("n"), storage_class("now", waits=False), wanted], config=config)
    assert refusals(harness, user("p", "x")) == {"n": reason}
