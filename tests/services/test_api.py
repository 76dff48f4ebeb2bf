"""The promises in protos/moorage/v1/scheduler.proto, held against running services."""

import asyncio
import json

import grpc
import pytest

from moorage.client import Bound, Finished, InvalidRequest, NotFound, Pending, Reference
from moorage.store import transaction
from moorage.v1 import scheduler_pb2 as pb
from moorage.v1.scheduler_pb2_grpc import SchedulerStub
from tests.support import manifests as m
from tests.support.cluster import until
from tests.support.processes import PATIENCE_SECONDS


@pytest.fixture
async def api(cluster):
    async with grpc.aio.insecure_channel(cluster.address) as channel:
        yield SchedulerStub(channel)


async def events_until(api, revision, is_last, **filters):
    """(revision, pod, kind of event) for each event after a revision."""
    stream = api.Watch(pb.WatchRequest(revision=revision, **filters), timeout=PATIENCE_SECONDS)
    seen = []
    async for response in stream:
        seen += [(response.revision, e.name, e.WhichOneof("event")) for e in response.events]
        if seen and is_last(seen):
            break
    stream.cancel()
    return seen


async def test_applying_again_changes_nothing_and_shows_each_outcome(cluster):
    objects = m.node("a"), m.pod("p", 1), m.pod("large", 9), m.controller("Job", "job")
    first = await cluster.apply(*objects)
    await cluster.settled()
    second, third = await cluster.apply(*objects), await cluster.apply(*objects)
    assert {each.action for each in first.objects} == {"created"}
    assert {each.action for each in second.objects} == {"unchanged"}
    assert [each.uid for each in first.objects] == [each.uid for each in second.objects]
    assert second.revision == third.revision
    assert second.objects[1].state == Bound("a")
    assert isinstance(second.objects[2].state, Pending)


async def test_an_apply_with_one_bad_update_stores_nothing(cluster):
    await cluster.schedule(m.pod("p"))
    with pytest.raises(InvalidRequest, match=r"Pod default/p: spec\.schedulerName"):
        await cluster.apply(m.node("a"), m.pod("q"), m.pod("p", schedulerName="other"))
    assert await cluster.placements() == {"p": None}


async def test_a_watch_from_an_applys_revision_misses_no_outcome(cluster):
    await cluster.apply(m.node("a", pods=1000))

    async def apply_and_wait(number):
        # Two callers apply each pod, so that one of them finds it stored and perhaps bound.
        await asyncio.sleep(number / 1000)
        applied = await cluster.apply(m.pod(f"p{number // 2}"))
        return list((await cluster.client.wait(applied, timeout=PATIENCE_SECONDS)).values())

    assert await asyncio.gather(*map(apply_and_wait, range(100))) == [[Bound("a")]] * 100


async def test_a_watch_resumes_from_any_revision_with_no_gap_or_repeat(cluster, api):
    await cluster.apply(m.node("a"))
    live = asyncio.create_task(events_until(api, 0, lambda seen: len(seen) == 90))
    for number in range(30):
        await cluster.schedule(m.pod(f"p{number}"))
        await cluster.delete("Pod", f"p{number}")
    whole = await live
    kinds = "queued", "bound", "deleted"
    assert [event[1:] for event in whole] == [(f"p{n}", k) for n in range(30) for k in kinds]
    for revision, *_ in whole[0], whole[40], whole[80]:
        rest = await events_until(api, revision, lambda seen: seen[-1] == whole[-1])
        assert [event[1:] for event in rest] == [e[1:] for e in whole if e[0] > revision]


async def test_a_watch_sees_only_its_namespace_and_labels(cluster, api):
    web = {"app": "web"}
    pods = m.pod("a", labels=web), m.pod("b", namespace="x"), m.pod("c", namespace="x", labels=web)
    await cluster.apply(*pods)
    seen = await events_until(api, 0, bool, namespace="x", label_selector="app=web")
    assert {pod for _, pod, _ in seen} == {"c"}


@pytest.mark.parametrize("revision", [0, 2**63], ids=["trimmed", "in the future"])
async def test_a_watch_from_a_revision_that_is_not_kept_is_out_of_range(
    cluster, api, monkeypatch, revision
):
    monkeypatch.setattr(transaction, "LOG_BYTES", 2000)
    for number in range(30):
        await cluster.schedule(m.node(f"n{number}"))
    with pytest.raises(grpc.aio.AioRpcError) as refusal:
        await events_until(api, revision, bool)
    assert refusal.value.code() is grpc.StatusCode.OUT_OF_RANGE


async def test_a_watcher_that_leaves_is_forgotten(cluster, api):
    await cluster.apply(m.pod("p"))
    await events_until(api, 0, bool)
    await until(lambda: cluster.services("queue")[0].service._tail.watchers == 0)


async def test_pages_hold_every_pod_that_exists_throughout(cluster, api):
    names = {f"p{n}" for n in range(700)}
    await cluster.apply(*(m.pod(name, labels={"kept": ""}) for name in names))
    request, found, pages = (
        pb.ListRequest(kind="Pod", page_size=50, label_selector="kept"),
        set(),
        0,
    )
    while True:
        page = await api.List(request)
        found |= {json.loads(text)["metadata"]["name"] for text in page.manifests}
        pages += 1
        if not page.next_page_token:
            break
        request.page_token = page.next_page_token
        await cluster.apply(*(m.pod(f"other-{pages}-{n}") for n in range(25)))
    assert found == names
    assert pages > 10


async def test_a_page_token_that_was_made_up_is_refused(api):
    with pytest.raises(grpc.aio.AioRpcError, match="page_token: not one that this call returned"):
        await api.List(pb.ListRequest(kind="Pod", page_token="-1"))


async def test_a_finished_pod_stays_listed_and_frees_its_room(cluster):
    await cluster.schedule(m.node("a"), m.pod("p", 4), m.pod("q", 4))
    await cluster.client.finish("p", failed=True)
    await cluster.client.finish("p")
    assert await cluster.placements() == {"p": "a", "q": "a"}
    assert (await cluster.client.get(Reference("Pod", "p")))["status"]["phase"] == "Failed"
    assert (await cluster.apply(m.pod("p", 4))).objects[0].state == Finished()
    with pytest.raises(NotFound):
        await cluster.client.finish("nobody")


async def test_the_queues_list_their_heads_with_the_positions_that_pods_report(cluster):
    await cluster.schedule(m.node("a"), *(m.pod(f"p{n}", 9) for n in range(5)))
    queue = next(q for q in await cluster.client.queues(limit=3) if q.name == "unschedulable")
    assert queue.size == 5
    assert queue.pods == [await cluster.progress(f"p{n}") for n in range(3)]
