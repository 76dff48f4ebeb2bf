"""Stores that earlier releases wrote. tests/support/stored_format.py makes them."""

import json

import pytest

from moorage.objects.decode import encode, load
from moorage.objects.kinds import KINDS
from moorage.objects.shape import encode_shape
from moorage.store import keys, records
from moorage.store.bind_requests import BIND_REQUEST_KIND, decode_bind_request
from moorage.store.configuration import CONFIG_KIND, decode_config
from moorage.store.mirror import MIRROR_KIND, decode_mirror
from tests.support import gangs as g
from tests.support import manifests as m
from tests.support.cluster import until
from tests.support.maintenance import findings, status_with
from tests.support.mirror import pods_of, scripted_bridge, victims_of
from tests.support.stored_format import FOLDER, commands_in, keeps, opened

ALL = "queue serving", "coordinator leading", "worker serving"
RECORDS = {keys.BINDINGS: records.decode_binding, keys.HISTORIES: records.decode_history}
OWN_KINDS = {
    CONFIG_KIND: decode_config,
    BIND_REQUEST_KIND: decode_bind_request,
    MIRROR_KIND: decode_mirror,
}


def stores(name):
    return pytest.mark.parametrize(
        "path", sorted(FOLDER.glob(f"*-{name}.jsonl")), ids=lambda p: p.stem
    )


def rewritten(table, text):
    """What this release makes of a stored value, beside what was stored."""
    kind = table.removeprefix("objects:")
    if table == keys.MANIFESTS:
        yield encode(load("Pod", text.encode())), text
    elif table == keys.RECORDS:
        record = records.decode_record(text)
        yield records.encode(record), text
        yield encode_shape(record.info().shape), bytes(record.shape)
    elif table == keys.LOG:
        yield records.encode(records.decode_changes(text)), text
    elif table in RECORDS:
        yield records.encode(RECORDS[table](text)), text
    elif kind != table and isinstance(json.loads(text), list):
        manifest = bytes(records.decode_stored(text).manifest)
        if kind in KINDS:
            yield encode(load(kind, manifest)), manifest
        else:
            yield records.encode(OWN_KINDS[kind](manifest)), manifest


def test_the_present_format_has_its_stores():
    assert len(list(FOLDER.glob(f"format-{keys.FORMAT}-*.jsonl"))) == 3


@stores("*")
def test_no_stored_field_is_lost_or_changed(path):
    pairs = [pair for _, table, *rest in commands_in(path) for pair in rewritten(table, rest[-1])]
    assert pairs
    assert [old for new, old in pairs if not keeps(json.loads(new), json.loads(old))] == []


@stores("own")
async def test_a_store_opens_whole_and_schedules_on(redis, path):
    commands = commands_in(path)
    stored = {
        table: {c[2]: c[3] for c in commands if c[1] == table}
        for table in (keys.RECORDS, keys.BINDINGS)
    }
    async with opened(redis, commands) as cluster:
        await until(lambda: cluster.leading.service.leader.state.tombstones == {})

        async def without_backoff():
            return "backoff" not in await cluster.queue_sizes()

        await until(without_backoff)
        placements = await cluster.placements()
        names = {key.removeprefix("default/"): key for key in stored[keys.RECORDS]}
        assert placements.keys() == {name for name in names if not name.startswith("deleted")}
        for name, node in placements.items():
            if name.startswith("was-"):
                assert node, name
            else:
                bound = stored[keys.BINDINGS].get(names[name])
                assert node == (bound and json.loads(bound)[0]), name
        await status_with(cluster, *ALL)
        assert await findings(cluster) == set()

        room = m.node("room", 2000, extra={"example.com/some-unknown": 1})
        placed = await cluster.schedule(m.node("more-room", 1001), room)
        assert placed["some-no-node"] == "room"
        assert placed["some-too-large-0"] and placed["some-too-large-1"]


@stores("mirror")
async def test_the_next_bridge_is_handed_what_a_mirror_had_decided(redis, path):
    # As if its term had run out.
    commands = [command for command in commands_in(path) if command[2] != "expiry"]
    async with opened(redis, commands) as cluster, scripted_bridge(cluster) as bridge:
        await bridge.begin()
        bind_requests = await bridge.bind_requests()
        assert [(pods_of(each), victims_of(each)) for each in bind_requests if each.victims] == [
            ({"urgent": "n"}, {"victim"})
        ]
        await status_with(cluster, *ALL)
        assert await findings(cluster) == set()
        await bridge.delete("Pod", "victim")
        for bind_request in bind_requests:
            await bridge.report(bind_request)
        assert await cluster.placements() == {"urgent": "n", "small": "n0"}


@stores("gangs")
async def test_gangs_keep_their_nodes_their_quota_and_their_places_in_line(redis, path):
    commands = commands_in(path)
    uids = {json.loads(c[3])[1] for c in commands if c[1] == keys.RECORDS}
    nodes = {c[2]: json.loads(c[3])[0] for c in commands if c[1] == keys.BINDINGS}
    async with opened(redis, commands) as cluster:
        placements = await cluster.placements()
        assert {f"default/{name}": node for name, node in placements.items() if node} == nodes
        assert {pod["metadata"]["uid"] for pod in (await cluster.pods()).values()} == uids
        assert [await g.reserved(cluster, name) for name in ("owner", "guest")] == [8, 8]
        await status_with(cluster, *ALL)
        assert await findings(cluster) == set()
        await cluster.delete("Job", "kept")
        running = {"db": 2, "free": 2, "group": 2, "lone": 1, "evicted": 2}
        assert await g.bound(cluster) == running
        await cluster.apply(*g.nodes(3, prefix="late"))
        assert await g.bound(cluster) == running | {"large": 3}
