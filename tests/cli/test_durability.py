import itertools
import re
import tempfile
import threading

import psutil
import pytest

from moorage.client import Bound, Client, Unavailable
from tests.support import manifests as m
from tests.support.processes import is_running, wait_until
from tests.support.programs import require_program


@pytest.fixture
def temp_root():
    """For the folder that a killed cluster leaves behind."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        yield root


def up(shell):
    process = shell.start("up", "--listen", "127.0.0.1:0", "--workers", "1", "--data-dir", "data")
    return process, re.search(r"ready at (\S+),", process.stdout.readline())[1]


def test_up_with_a_data_folder_loses_nothing_when_every_process_is_killed(shell, temp_root):
    require_program("redis-server")
    shell.env["TMPDIR"] = temp_root
    process, server = up(shell)
    acknowledged, bound = {}, {}

    def apply_until_it_fails(client):
        try:
            for number in itertools.count():
                [pod] = client.apply([m.pod(f"p{number}")]).objects
                acknowledged[pod.name] = pod.uid
        except Unavailable:
            return

    with Client(server) as watcher, Client(server, timeout=5) as writer:
        start = watcher.apply([m.node(f"n{number}", pods=10_000) for number in range(5)]).revision
        applying = threading.Thread(target=apply_until_it_fails, args=[writer])
        applying.start()
        for event in watcher.watch(revision=start):
            if isinstance(event.state, Bound):
                bound[event.name] = event.state.node
            if len(bound) == 30:
                break
        family = psutil.Process(process.pid).children(recursive=True)
        # Stopped first, so that none of them can tidy up after another.
        for step in (psutil.Process.suspend, psutil.Process.kill):
            for member in family[::-1]:
                step(member)
        process.kill()
        wait_until(lambda: not any(is_running(member.pid) for member in family), "all are gone")
        _, server = up(shell)
        applying.join()

    with Client(server) as client:
        stored = {pod["metadata"]["name"]: pod for pod in client.list_objects("Pod").objects}
    assert {name: stored[name]["metadata"]["uid"] for name in acknowledged} == acknowledged
    assert {name: stored[name]["spec"]["nodeName"] for name in bound} == bound
