"""Small stores with every kind of record, as a release wrote them.

    python -m tests.support.stored_format

writes those of the present format. Once a format has been released, its files are never remade:
raise keys.FORMAT, run this, and keep the old files beside the new.
"""

import asyncio
import json
import secrets
from contextlib import asynccontextmanager
from pathlib import Path

from moorage.objects.gangs import PRIORITY_CLASS_LABEL
from moorage.objects.kinds import KINDS
from moorage.runtime.process import preload
from moorage.runtime.settings import Settings
from moorage.store import keys, queues, records
from moorage.store.keys import PodQueue
from moorage.store.reading import read_pods
from moorage.store.transaction import Transaction
from tests.support import churn, gangs, quota, volumes
from tests.support import manifests as m
from tests.support.cluster import WholeCluster
from tests.support.mirror import scripted_bridge
from tests.support.redis import redis_url

FOLDER = Path(__file__).parents[1] / "maintenance" / "stores"

_LOG_ENTRIES = 4


def commands_in(path):
    """Each line is a Redis command, whose key lacks the prefix."""
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def keeps(new, old):
    """Fields may have been added since."""
    if isinstance(old, dict):
        return all(name in new and keeps(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) >= len(old) and (
            all(map(keeps, new, old)) or sorted(map(str, new)) == sorted(map(str, old))
        )
    return new == old


@asynccontextmanager
async def opened(url, commands=()):
    """A cluster whose services start on a store that these commands have made."""
    preload()
    cluster = WholeCluster(Settings(url, f"test-{secrets.token_hex(6)}"))
    store = cluster.store
    with cluster.observing():
        try:
            for verb, key, *rest in commands:
                await store.send((verb, store.prefix + key, *rest))
            for role in ("queue", "worker", "coordinator"):
                await cluster.start(role)
            await cluster.reconnect()
            await cluster.settled()
            yield cluster
        finally:
            await cluster.close()


async def _commands(store):
    client = store.client
    for key in sorted(await client.keys(f"{store.prefix}*")):
        name, kind = key.decode().removeprefix(store.prefix), await client.type(key)
        if kind == b"hash":
            for field, value in sorted((await client.hgetall(key)).items()):
                yield "HSET", name, field.decode(), value.decode()
        elif kind == b"zset" and name != "services":
            for member, score in await client.zrange(key, 0, -1, withscores=True):
                yield "ZADD", name, score, member.decode()
        elif kind == b"stream":
            for number, fields in (await client.xrange(key))[-_LOG_ENTRIES:]:
                yield "XADD", name, number.decode(), "changes", fields[b"changes"].decode()


async def _own_cluster(cluster):
    small = {"cpu": "10m"}
    await cluster.schedule(
        churn.configuration("some"),
        *churn.lasting_objects(0),
        *churn.objects_of_round("some", 0),
        m.manifest("RuntimeClass", "sandbox", handler="sandbox", overhead={"podFixed": small}),
        m.manifest("WorkloadPriorityClass", "urgent", value=10),
        quota.cohort("some"),
        volumes.capacity("some", "some", {"some": "some"}, "1Mi"),
        volumes.attachment("some", "pv-some"),
        m.controller("ReplicationController", "old", "10m"),
        m.controller("ReplicaSet", "deleted", "10m"),
        m.pod("finished", runtimeClassName="sandbox"),
    )
    await cluster.client.finish("finished")
    await cluster.stop(cluster.leading)

    # What is left of a leader that died in the middle of its work.
    store, caught = (
        cluster.store,
        (PodQueue.BACKOFF, PodQueue.ERRORED, PodQueue.HELD, PodQueue.RESERVED),
    )
    await cluster.apply(*(m.pod(f"was-{queue}") for queue in (*caught, "inflight", "active")))
    await cluster.delete("ReplicaSet", "deleted")
    reading = await read_pods(store, [f"default/was-{queue}" for queue in caught])
    transaction = Transaction()
    for queue, pod in zip(caught, reading.pods.values(), strict=True):
        transaction.take_from(PodQueue.ACTIVE, pod.record.ticket)
        transaction.enqueue(queue, pod.record.ticket, 0)
    binding = records.Binding("n0", 0, reading.now, reserved=True)
    transaction.set(keys.BINDINGS, "default/was-reserved", records.encode(binding))
    await transaction.write(store)
    await queues.take(store, "", 10**9, 1)
    await cluster.apply(m.service("touched", {"app": "some"}))


async def _copy_of_a_cluster(cluster):
    async with scripted_bridge(cluster) as bridge:
        await bridge.begin(m.node("n", 4), m.pod("victim", 4, node="n"))
        await bridge.put(m.pod("urgent", 4, priority=10), *gangs.nodes(1, 1), m.pod("small", 1))
        assert await bridge.bind_requests()


async def _gangs_and_quota(cluster):
    """Running, finished in part, evicted and waiting gangs of every kind, on a full cluster."""
    policy = {"cohortName": "c", "preemption": {"reclaimWithinCohort": "Any"}}
    queues = [*gangs.queue(8, "owner", **policy), *gangs.queue(8, "guest", **policy)]
    high = m.manifest("WorkloadPriorityClass", "high", value=10)
    kept = gangs.queued(gangs.job("kept", 2), "guest", **{PRIORITY_CLASS_LABEL: "high"})
    database = m.controller("StatefulSet", "db", "0", replicas=2)
    database = gangs.queued(database, "owner", **{PRIORITY_CLASS_LABEL: "high"})
    await cluster.schedule(gangs.flavor(), *queues, high, *gangs.nodes(6), kept, database)
    await cluster.schedule(*gangs.pod_group("free", 2), gangs.job("evicted", 2, queue="guest"))
    await cluster.schedule(
        *(gangs.group_pod(f"group-{i}", "group", 2, queue="owner") for i in "01")
    )
    await gangs.finish(cluster, "group-0")
    await cluster.schedule(
        gangs.queued(m.pod("lone", 4), "owner"),
        *gangs.pod_group("large", 3),
        *gangs.pod_group("incomplete", 2, pods=1),
    )


async def _remake():
    tables = set()
    stores = {"own": _own_cluster, "mirror": _copy_of_a_cluster, "gangs": _gangs_and_quota}
    for name, fill in stores.items():
        with redis_url() as url:
            async with opened(url) as cluster:
                await fill(cluster)
                commands = [command async for command in _commands(cluster.store)]
        tables |= {command[1] for command in commands}
        lines = "".join(f"{json.dumps(command)}\n" for command in commands)
        (FOLDER / f"format-{keys.FORMAT}-{name}.jsonl").write_text(lines, "utf-8")
    missing = {*map(keys.table_of, KINDS), *(queue.key for queue in PodQueue)} - tables
    assert not missing, f"no store has {missing}"


if __name__ == "__main__":
    asyncio.run(_remake())
