import asyncio
import json
import sys

from moorage.queue import export as exporting
from moorage.queue.export import _Contents
from moorage.store import keys
from tests.support import gangs
from tests.support import manifests as m
from tests.support.maintenance import export, fill, findings, status_with


def by_name(manifests):
    """Workloads that Moorage made lack the defaults that applying them fills in."""
    return {
        (each["kind"], *map(each.get("metadata", {}).get, ("namespace", "name"))): (
            m.decoded(each) if each["kind"] == "Workload" else each
        )
        for each in manifests
    }


async def test_a_restored_cluster_is_the_same_and_goes_on_in_the_same_order(start_cluster):
    first, second = await asyncio.gather(start_cluster(workers=1), start_cluster(workers=1))
    await fill(first)
    saved = await export(first)
    await second.schedule(*saved)

    assert by_name(await export(second)) == by_name(saved)
    assert await second.placements() == await first.placements()
    assert await second.queue_sizes() == await first.queue_sizes()
    assert await gangs.reserved(second, "some") == await gangs.reserved(first, "some") > 0
    assert await findings(second) == set()
    claim = by_name(saved)["PersistentVolumeClaim", "default", "matched"]
    assert claim["spec"]["volumeName"] == "matched"

    await second.schedule(m.node("room-for-two", 250), gangs.queue({"some": "1500m"}, "some")[0])
    placements = await second.placements()
    later = {
        name[:7] for name in placements if name.startswith(("large", "wait")) and placements[name]
    }
    assert later == {"large-3", "large-1", "wait-b-"}


async def test_no_pod_is_made_twice_however_a_restore_is_divided_into_calls(start_cluster):
    first, second = await asyncio.gather(start_cluster(workers=1), start_cluster(workers=1))
    await fill(first)
    saved = await export(first)
    for manifest in saved:
        await second.apply(manifest)
        await second.settled()
    assert by_name(await export(second)) == by_name(saved)


async def test_changes_during_an_export_never_overfill_a_node(cluster, monkeypatch):
    await cluster.schedule(m.node("n", 4), m.pod("old", 4), m.pod("next", 4), m.pod("last", 4))
    rest_after, pod_texts = exporting.log.rest_after, _Contents.pod_texts

    async def after_the_scan(*arguments):
        await cluster.delete("Pod", "old")
        await cluster.settled()
        async for entry in rest_after(*arguments):
            yield entry

    async def after_the_revision(*arguments):
        await cluster.delete("Pod", "next")
        await cluster.settled()
        return await pod_texts(*arguments)

    async def nodes():
        pods = (each for each in await export(cluster) if each["kind"] == "Pod")
        return {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in pods}

    with monkeypatch.context() as patch:
        patch.setattr(exporting.log, "rest_after", after_the_scan)
        assert await nodes() == {"next": "n", "last": None}
    monkeypatch.setattr(_Contents, "pod_texts", after_the_revision)
    assert await nodes() == {"last": None}


async def test_the_commands_back_up_restore_and_check(start_cluster, tmp_path):
    async def run(cluster, *words):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "moorage", *words, "--server", cluster.address),
            stdout=asyncio.subprocess.PIPE,
        )
        return (await process.communicate())[0].decode(), process.returncode

    first, second = await asyncio.gather(start_cluster(workers=1), start_cluster(workers=1))
    await fill(first)
    backup = tmp_path / "backup.json"
    backup.write_text((await run(first, "export"))[0])
    assert (await run(second, "apply", "-f", backup))[1] == 0
    await second.settled()
    assert by_name(await export(second)) == by_name(json.loads(backup.read_text())["items"])

    await first.store.client.hset(first.store.prefix + keys.HISTORIES, "default/stray", "[]")
    await status_with(second, "queue serving", "coordinator leading", "worker serving")
    bad, good, status = await asyncio.gather(
        run(first, "check"), run(second, "check", "-o", "json"), run(second, "status", "-o", "json")
    )
    await first.store.client.hdel(first.store.prefix + keys.HISTORIES, "default/stray")
    assert (bad[1], good[1], status[1]) == (1, 0, 0)
    assert "Pod default/stray: has an entry in histories" in bad[0]
    assert [part["findings"] for part in json.loads(good[0])["parts"]] == [[], [], []]
    assert json.loads(status[0])["store"]["pods"] == len(await first.pods())
