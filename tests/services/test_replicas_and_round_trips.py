import pytest

from moorage.client import Reference
from moorage.client.errors import InvalidRequest
from tests.support.manifests import node, pod, priority_class


@pytest.mark.parametrize("cpu", ["1", "100"], ids=["bound", "pending"])
async def test_a_pod_that_is_read_and_applied_again_is_unchanged(cluster, cpu):
    await cluster.client.apply([node("n1"), pod("web", cpu)])
    await cluster.settled()
    read = await cluster.client.get(Reference("Pod", "web"))
    del read["metadata"]["uid"]
    (result,) = (await cluster.client.apply([read])).objects
    assert result.action == "unchanged"


async def test_replicas_in_one_call_are_pods_of_their_own(cluster):
    given = [pod("a", "1"), pod("b", "1"), pod("c", "1", labels={"x": "y"}), pod("d", "1")]
    await cluster.client.apply(given)
    stored = [await cluster.client.get(Reference("Pod", name)) for name in "abcd"]
    assert [each["metadata"]["name"] for each in stored] == list("abcd")
    assert [each["metadata"].get("labels") for each in stored] == [None, None, {"x": "y"}, None]
    assert len({each["metadata"]["uid"] for each in stored}) == 4


async def test_a_replica_with_a_bad_name_is_refused(cluster):
    with pytest.raises(InvalidRequest, match=r"metadata\.name"):
        await cluster.client.apply([pod("a", "1"), pod("Not_a_name", "1")])


async def test_a_later_replica_is_admitted_by_the_classes_of_its_own_time(cluster):
    async def priority_of_new(name):
        await cluster.apply(pod(name, "1"))
        return (await cluster.progress(name)).priority

    assert await priority_of_new("before") == 0
    await cluster.apply(priority_class("usual", 7, globalDefault=True))
    assert [await priority_of_new(name) for name in ("first", "second")] == [7, 7]
