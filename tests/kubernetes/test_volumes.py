import pytest

from moorage.objects.storage import BIND_COMPLETED, SELECTED_NODE
from tests.support import manifests as m
from tests.support import volumes as v
from tests.support.api_proxy import is_binding
from tests.support.gangs import nodes
from tests.support.live import metric, pod

CLAIM = m.claim("data", storageClassName="disks")


def user(name):
    return pod(name, volumes=[m.claim_volume("data")])


def volume_at(node, **spec):
    return v.volume("disk", at=(m.HOSTNAME, node), storageClassName="disks", **spec)


def selected_node(live):
    return live.get(CLAIM)["metadata"].get("annotations", {}).get(SELECTED_NODE)


def provision(live, node):
    """What a provisioner and the volume controller do between them."""
    make_volume(live, node)
    bind_claim(live)


def make_volume(live, node, **spec):
    uid = live.get(CLAIM)["metadata"]["uid"]
    live.create(volume_at(node, claimRef=v.claim_ref("data", uid=uid), **spec))


def bind_claim(live):
    bound = {"metadata": {"annotations": {BIND_COMPLETED: "yes"}}, "spec": {"volumeName": "disk"}}
    live.patch(CLAIM, bound)


@pytest.fixture
def volume_controller(plane):
    plane.start_controllers("persistentvolume-binder")
    yield
    plane.stop("controllers")


async def test_a_claim_is_bound_before_its_pod(proxy, live, volume_controller):
    claims = []

    async def note_the_claim(request):
        if is_binding(request):
            claims.append(live.get(CLAIM))

    proxy.intercept = note_the_claim
    live.create(*nodes(3), v.storage_class("disks", v.NO_PROVISIONER), volume_at("n2"), CLAIM)
    await live.start(proxy.kubeconfig)
    live.create(user("db"))

    assert await live.node_of("db") == "n2"
    (claim,) = claims
    assert claim["spec"]["volumeName"] == "disk"
    assert BIND_COMPLETED in claim["metadata"]["annotations"]


async def test_all_pods_of_a_claim_wait_while_it_is_provisioned(live):
    live.create(*nodes(3), v.storage_class("disks"), CLAIM)
    await live.start()
    live.create(user("db"), user("backup"), pod("later"))
    node = await live.until(lambda: selected_node(live))
    await live.node_of("later")
    assert live.placements() | {"later": None} == {"db": None, "backup": None, "later": None}

    provision(live, node)
    assert (await live.bound(3)).items() >= {"db": node, "backup": node}.items()


async def test_a_provisioner_that_gives_up_has_the_pod_placed_again(live):
    live.create(*nodes(2), v.storage_class("disks"), CLAIM)
    await live.start()
    db = live.create(user("db"))
    first = await live.until(lambda: selected_node(live))

    await live.cordon(first)
    live.patch(CLAIM, {"metadata": {"annotations": {SELECTED_NODE: None}}})
    second = await live.until(lambda: selected_node(live))
    assert second != first
    (event,) = await live.until(lambda: live.events(db, "FailedScheduling"))
    assert "no volume was provisioned for PersistentVolumeClaim default/data" in event["note"]


@pytest.mark.parametrize("is_seen_late", [False, True])
async def test_a_pod_follows_a_volume_that_was_made_elsewhere(proxy, live, is_seen_late):
    live.create(*nodes(2), v.storage_class("disks"), CLAIM)
    bridge = await live.start(proxy.kubeconfig)
    live.create(user("db"))
    (elsewhere,) = {"n0", "n1"} - {await live.until(lambda: selected_node(live))}

    if is_seen_late:
        proxy.muted.add("/api/v1/persistentvolumes")
    provision(live, elsewhere)
    await live.until(lambda: metric(bridge, "pods_total", result="not_bound"))
    proxy.muted.clear()
    proxy.cut_watches()
    assert await live.node_of("db") == elsewhere


async def test_a_volumes_reach_may_be_a_comparison_of_numbers(live):
    racks = {"n0": "1", "n1": "2"}
    racked = (m.node(name, labels={"rack": rack}) for name, rack in racks.items())
    live.create(*racked, v.storage_class("disks"), CLAIM)
    await live.start()
    live.create(user("db"))
    chosen = await live.until(lambda: selected_node(live))

    beyond = m.expression("rack", "Gt" if chosen == "n0" else "Lt", racks[chosen])
    reach = {"required": {"nodeSelectorTerms": [{"matchExpressions": [beyond]}]}}
    make_volume(live, chosen, nodeAffinity=reach)

    # Otherwise the bridge could give the node up merely because it has not seen the volume.
    await live.copied(volume_at(chosen))
    bind_claim(live)
    assert {await live.node_of("db")} == racks.keys() - {chosen}


async def test_past_the_time_limit_the_store_has_the_claim_as_it_really_is(live):
    live.create(*nodes(1), v.storage_class("disks", v.NO_PROVISIONER), volume_at("n0"), CLAIM)
    live.patch(volume_at("n0"), {"status": {"phase": "Available"}}, "/status")
    impatient = {"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 1}}
    await live.cluster.configure(
        profiles=[{"schedulerName": "moorage", "pluginConfig": [impatient]}]
    )
    await live.start()
    db = live.create(user("db"))

    await live.told("db", "gave up after 1 s of waiting for volumes")
    reserved = live.get(volume_at("n0"))
    assert reserved["spec"]["claimRef"]["uid"] == live.get(CLAIM)["metadata"]["uid"]
    assert reserved["metadata"]["annotations"] == {"pv.kubernetes.io/bound-by-controller": "yes"}
    live.remove(db)

    async def is_unbound():
        return "volumeName" not in (await live.stored("PersistentVolumeClaim"))["data"]["spec"]

    await live.until(is_unbound)
