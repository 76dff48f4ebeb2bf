import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

from moorage.local.cluster import LocalCluster, LocalClusterError
from tests.support.processes import free_port, is_running, wait_until
from tests.support.redis import redis_url

LAUNCH = """
import json, sys
from moorage.local.cluster import LocalCluster

with LocalCluster(**json.loads(sys.argv[1])) as cluster:
    if sys.argv[2] == "ready":
        cluster.wait_ready()
    print(json.dumps(cluster.pids), flush=True)
    cluster.wait()
"""


def all_of(pids):
    return [pid for each in pids.values() for pid in each]


def launch(until="ready", **options):
    command = [sys.executable, "-c", LAUNCH, json.dumps(options), until]
    launcher = subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0)
    with launcher.stdout:
        return launcher, json.loads(launcher.stdout.readline())


def kill(launcher, pids):
    os.killpg(launcher.pid, signal.SIGKILL)
    launcher.wait()
    wait_until(lambda: not any(map(is_running, pids)), "the cluster's processes are gone")


def test_each_service_is_a_named_process_and_nothing_outlasts_the_cluster(temp_root):
    with LocalCluster(workers=3) as cluster:
        roles = [role for role, _ in cluster.wait_ready().metrics]
        assert sorted(roles) == ["coordinator", "queue", "worker", "worker", "worker"]
        titles = [" ".join(psutil.Process(pid).cmdline()).strip() for pid in cluster.pids["worker"]]
        assert titles == ["moorage worker"] * 3
        names = [family.name for family in text_string_to_metric_families(cluster.scrape())]
        assert names.count("scheduler_pending_pods") == 1
    assert len(set(all_of(cluster.pids))) == 7
    assert not any(map(is_running, all_of(cluster.pids)))
    assert not list(temp_root.iterdir())


@pytest.mark.parametrize("role", ["worker", "redis", "supervisor"])
def test_a_process_that_dies_is_named_and_the_rest_stop(role, temp_root):
    with LocalCluster(workers=1) as cluster:
        cluster.wait_ready()
        os.kill(cluster.pids[role][0], signal.SIGKILL)
        with pytest.raises(LocalClusterError, match=f"the {role} process was"):
            cluster.wait()
    wait_until(lambda: not any(map(is_running, all_of(cluster.pids))), "all have stopped")
    assert not list(temp_root.iterdir())


def test_killing_the_launcher_leaves_nothing(temp_root):
    launcher, pids = launch()
    kill(launcher, all_of(pids))
    assert not list(temp_root.iterdir())


def test_killing_the_launcher_during_the_start_leaves_nothing(temp_root):
    launcher, pids = launch(until="spawned")
    supervisor = psutil.Process(*pids["supervisor"])
    children = wait_until(supervisor.children, "Redis is being started")
    kill(launcher, [process.pid for process in (supervisor, *children)])
    assert not list(temp_root.iterdir())


def test_a_stepped_cluster_removes_its_own_keys_from_a_given_redis_even_when_killed():
    with redis_url() as url, redis.from_url(url) as client:
        client.set("{moorage}:other", "kept")
        launcher, pids = launch(redis=url, stepped=True, workers=1)
        assert client.dbsize() > 1
        kill(launcher, all_of(pids))
        assert client.keys() == [b"{moorage}:other"]


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        with LocalCluster(listen=listen) as cluster, pytest.raises(LocalClusterError, match=listen):
            cluster.wait_ready()


def test_an_unreachable_redis_is_named():
    address = f"127.0.0.1:{free_port()}"
    cluster = LocalCluster(redis=f"redis://{address}", stepped=True)
    with cluster, pytest.raises(LocalClusterError, match=address):
        cluster.wait_ready()
