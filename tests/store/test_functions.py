"""The store's functions do the same on a real Redis and on the stand-in."""

import asyncio

import pytest

from moorage.objects.decode import decode
from moorage.store import intake, keys, log, presence, queues, records, transaction
from moorage.store.connection import Connection, drop_cluster
from moorage.store.errors import LogGap, LostLease, StoreError, UnusableStore
from moorage.store.keys import PodQueue
from moorage.store.reading import read, read_pods
from moorage.store.transaction import Transaction
from tests.support import manifests as m

LEASE = "lease"


async def apply(store, *manifests):
    return await intake.apply(store, [decode(each, pytest.fail) for each in manifests])


async def acquire(store, lease, address):
    return await presence.acquire(store, lease, "", address, (await log.head(store)).epoch)


@pytest.fixture
async def take(store):
    assert await acquire(store, LEASE, "here:1")
    numbers = iter(range(1, 100))

    async def take(limit):
        taken = await queues.take(store, LEASE, next(numbers), limit)
        return [pod.key.removeprefix("default/") for pod in records.decode_records(taken.pods)]

    return take


async def test_pods_are_taken_by_priority_and_then_in_the_order_given(store, take):
    priorities = {"z": 0, "lowest": -(2**31), "a": 0, "highest": 10**9, "next": 10**9 - 1}
    await apply(store, *(m.pod(name, priority=value) for name, value in priorities.items()))
    assert await take(9) == ["highest", "next", "z", "a", "lowest"]


async def test_a_take_first_returns_the_pods_in_flight_to_their_places(store, take):
    await apply(store, m.pod("a", priority=-3), m.pod("b", priority=-3), m.pod("c", priority=-3))
    assert await take(2) == ["a", "b"]
    await apply(store, m.pod("urgent"))
    assert await take(2) == ["urgent", "a"]
    assert await take(0) == []
    assert await take(9) == ["urgent", "a", "b", "c"]


async def test_a_take_that_arrives_after_a_later_one_is_refused(store, take):
    await take(1)
    await take(1)
    with pytest.raises(StoreError, match="STALE"):
        await queues.take(store, LEASE, 1, 1)


async def test_a_take_names_the_first_pod_left_and_keeps_touches_that_were_not_seen(store, take):
    await apply(store, m.pod("a"), m.pod("b"))
    seen = (await log.head(store)).revision
    await apply(store, m.node("n"))
    taken = await queues.take(store, LEASE, 1, 1, seen, sequence=1000)
    assert (records.read_ticket(taken.beyond)[2], taken.sequence) == ("default/b", 1000)
    guarded = Transaction(since=seen)
    guarded.expect_untouched("Node", "n")
    assert (await guarded.write(store)).conflicts == [0]
    await queues.take(store, LEASE, 2, 1, taken.position.revision)
    assert not await store.client.exists(store.prefix + keys.TOUCHED)


async def test_a_write_with_a_failed_guard_changes_nothing_and_names_each_one(store):
    await apply(store, m.node("a"))
    write = Transaction()
    guards = (
        lambda: write.expect("table", "absent", None),
        lambda: write.expect("table", "absent", b"value"),
        lambda: write.expect_untouched("Node", "b"),
        lambda: write.expect_untouched("Node", "a"),
        lambda: write.take_from(PodQueue.ACTIVE, "ticket"),
    )
    for write.tag, guard in enumerate(guards):
        guard()
    write.set("table", "field", b"value")
    assert await write.write(store) == ((await log.head(store)).revision, [1, 3, 4])
    assert not await store.client.exists(store.prefix + "table")


async def test_a_node_is_untouched_for_a_commit_that_has_seen_its_change(store):
    await apply(store, m.node("a"))
    write = Transaction(since=(await log.head(store)).revision)
    write.expect_untouched("Node", "a")
    assert (await write.write(store)).conflicts == []
    await apply(store, m.pod("p", node="a"))
    assert (await write.write(store)).conflicts == [0]


async def test_calls_with_more_values_than_lua_can_unpack_work(store):
    fields, write = [f"f{n}" for n in range(8200)], Transaction()
    for field in fields:
        write.set(keys.objects("Node"), field, field.encode())
    await write.write(store)
    found = (await read(store, [("Node", field) for field in fields])).objects
    assert found == {("Node", field): field.encode() for field in fields}


async def test_concurrent_applies_of_one_pod_create_it_once(store):
    answers = await asyncio.gather(*(apply(store, m.pod("p")) for _ in range(8)))
    assert sorted(applied.action for [applied], _ in answers) == ["created"] + ["unchanged"] * 7
    assert len({applied.uid for [applied], _ in answers}) == 1


async def test_deleting_everything_leaves_only_the_log_and_its_books(store):
    gated = m.pod("gated", schedulingGates=[{"name": "hold"}])
    given, _ = await apply(store, m.service("s", {}), m.pod("p"), m.pod("q", node="a"), gated)
    references = [(each.kind, each.key) for each in given]
    assert await intake.delete(store, [*references, ("Pod", "default/x")]) == [True] * 4 + [False]
    left = {
        key.decode().removeprefix(store.prefix)
        for key in await store.client.keys(f"{store.prefix}*")
    }
    assert left == {keys.META, keys.LOG, keys.TOUCHED}


async def test_the_log_is_trimmed_and_a_reader_behind_it_is_told(store, monkeypatch):
    monkeypatch.setattr(transaction, "LOG_BYTES", 2000)
    start = await log.head(store)
    for number in range(40):
        await apply(store, m.node(f"n{number}"))
    [last] = await log.entries_after(store, start._replace(revision=start.revision + 39))
    assert (last.revision, last.changes()[0].key) == (start.revision + 40, "n39")
    with pytest.raises(LogGap):
        await log.entries_after(store, start)


async def test_an_emptied_store_sets_itself_up_under_a_new_epoch(url, store):
    await apply(store, m.node("a"))
    before = await log.head(store)
    drop_cluster(url, store.prefix.strip("{}:"))
    await apply(store, m.node("b"))
    assert (await log.head(store)).revision > before.revision + 1
    with pytest.raises(LogGap):
        await log.entries_after(store, before)


async def test_clusters_with_other_prefixes_share_nothing(url, store):
    other = Connection(url, store.prefix.strip("{}:") + "-other")
    await apply(other, m.pod("p"))
    await other.close()
    assert not (await read_pods(store, ["default/p"])).pods


async def test_a_store_of_a_newer_format_is_refused(store):
    await store.client.hset(store.prefix + keys.META, "format", keys.FORMAT + 1)
    with pytest.raises(UnusableStore, match="run a newer release"):
        await store.open()


async def test_a_lease_is_exclusive_and_void_once_another_has_it(store, take):
    assert not await acquire(store, "second", "there:1")
    assert presence.renew(store, LEASE, "here:1", 0)
    assert await acquire(store, "second", "there:1")
    assert await presence.leader(store) == "there:1"
    assert not presence.renew(store, LEASE, "here:1")
    stale = Transaction(LEASE)
    stale.set("table", "field", b"value")
    for call in (stale.write(store), take(1)):
        with pytest.raises(LostLease):
            await call
    assert not await store.client.exists(store.prefix + "table")


async def test_a_service_is_listed_until_it_signs_off(store):
    first, second = (presence.Registration("worker", name, f"{name}:1", "") for name in "ab")
    presence.beat(store, first, 1000)
    assert presence.beat(store, second, 1000) == [first, second]
    assert presence.beat(store, first, 0) == [second]


async def test_a_service_that_restarts_at_its_address_replaces_its_former_self(store):
    former, other, restarted = (
        presence.Registration("worker", name, address, "")
        for name, address in [("a", "here:1"), ("b", "here:10"), ("c", "here:1")]
    )
    presence.beat(store, former, 1000)
    presence.beat(store, other, 1000)
    assert presence.beat(store, restarted, 1000) == [other, restarted]


async def test_a_service_learns_its_own_address_on_the_way_to_redis(store):
    is_tcp = "host" in store.client.connection_pool.connection_kwargs
    assert await store.local_host() == ("127.0.0.1" if is_tcp else None)
