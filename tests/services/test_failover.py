"""A real Sentinel replaces the master by a replica that has missed the last writes."""

from contextlib import aclosing, suppress

import pytest
from redis import ConnectionError

from moorage.client import RevisionExpired
from moorage.store import log
from tests.support import manifests as m
from tests.support.cluster import running_cluster, until
from tests.support.own_redis import OwnRedis
from tests.support.processes import free_port, wait_until

REDIS = 'save ""', "repl-diskless-sync-delay 0", "user moorage on >p@ss ~* +@all"


@pytest.fixture
def servers(tmp_path):
    with (
        OwnRedis(tmp_path, *REDIS) as master,
        OwnRedis(tmp_path, *REDIS, f"replicaof 127.0.0.1 {master.port}") as replica,
    ):
        wait_until(lambda: replica.admin.info()["master_link_status"] == "up", "it is in step")
        watching = f"sentinel monitor main 127.0.0.1 {master.port} 1"
        # Sentinel gives up on a replica that is slow to answer, by default for six minutes.
        lines = watching, "sentinel failover-timeout main 20000", "user watcher on >w +@all"
        with OwnRedis(tmp_path, *lines, program="redis-sentinel") as sentinel:
            wait_until(
                lambda: any(each["runid"] for each in sentinel.admin.sentinel_slaves("main")),
                "Sentinel knows the replica",
            )
            yield master, replica, sentinel


@pytest.mark.parametrize("master_dies", [True, False], ids=["after a crash", "on request"])
async def test_a_failover_may_lose_the_last_writes_but_overfills_no_node(servers, master_dies):
    master, replica, sentinel = servers
    sentinels = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"
    url = f"redis+sentinel://moorage:p%40ss@{sentinels}/main"
    async with running_cluster(f"{url}?sentinel_username=watcher&sentinel_password=w") as cluster:
        assert await cluster.schedule(m.node("a", 4), m.pod("old", 4)) == {"old": "a"}
        written = master.admin.info()["master_repl_offset"]
        await until(lambda: replica.admin.info()["master_repl_offset"] >= written)
        replica.admin.config_set("masterauth", "wrong")
        master.admin.client_kill_filter(_type="replica")

        # The leader's copy now has room on a node that the replica knows to be full.
        await cluster.delete("Pod", "old")
        assert await cluster.schedule(m.pod("lost", 1)) == {"lost": "a"}
        before = await log.head(cluster.store)
        if master_dies:
            master.kill()
            sentinel.admin.sentinel_set("main", "down-after-milliseconds", 500)
        else:
            sentinel.admin.execute_command("SENTINEL", "FAILOVER", "main")

        def have_moved():
            # Sentinel drops the clients of the replica that it promotes.
            with suppress(ConnectionError):
                epoch = replica.admin.hget(f"{cluster.store.prefix}meta", "epoch").decode()
                return epoch != before.epoch and replica.admin.get(f"{cluster.store.prefix}leader")

        async def queue_has_moved():
            # Each service finds out at its own heartbeat, and until then writes to the old master.
            if cluster.services("queue")[0].host.store._master[1] != replica.port:
                return False
            return (await cluster.client.list_objects("Node")).revision > before.revision

        await until(have_moved, "a coordinator leads on the new master")
        await until(queue_has_moved, "the queue service reads from the new master")
        sentinel.admin.sentinel_set("main", "down-after-milliseconds", 30_000)
        await cluster.store.cut_links()
        assert await cluster.schedule(m.pod("new", 1)) == {"old": "a", "new": None}
        with pytest.raises(RevisionExpired):
            async with aclosing(cluster.client.watch(revision=before.revision)) as events:
                await anext(events)
        await cluster.delete("Pod", "old")
        assert await cluster.placements() == {"new": "a"}
