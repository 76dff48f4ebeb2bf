"""Upgrades a cluster of the first release, whose users go on with that release's own programs.

    python -m tests.upgrade

takes the release from this repository's history. The release's services write a store, and today's
replace them: all at once, one at a time as docs/upgrading.md says, and beneath a bridge.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from tests.support.processes import PATIENCE_SECONDS, wait_until
from tests.support.redis import redis_url
from tests.support.stored_format import keeps

RELEASE = "6ce0837"
CHECKOUT = Path(__file__).parents[2]
ROLES = "queue", "worker", "coordinator"


class Tree:
    """Runs the programs of one tree of the source."""

    def __init__(self, root):
        path = os.pathsep.join(map(str, (root / "services", root)))
        self.options = {"cwd": root, "env": os.environ | {"PYTHONPATH": path}, "text": True}

    def run(self, *arguments):
        command = [sys.executable, "-P", *map(str, arguments)]
        return subprocess.run(
            command, capture_output=True, timeout=4 * PATIENCE_SECONDS, **self.options
        )

    def output(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, f"{arguments} failed:\n{done.stdout}{done.stderr}"
        return done.stdout


class Service:
    def __init__(self, tree, role, redis, log):
        command = [sys.executable, "-P", "-m", "moorage", role, "--redis", redis]
        command += "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"
        with log.open("w") as file:
            self._process = subprocess.Popen(command, stdout=file, stderr=file, **tree.options)
        self._log = log

    @property
    def address(self):
        def announced():
            assert self._process.poll() is None, self._log.read_text()
            return re.search(r"serves at (\S+),", self._log.read_text())

        return wait_until(announced, "a service listens")[1]

    def stop(self):
        self._process.terminate()
        self._process.wait()
        assert "Traceback" not in self._log.read_text(), self._log.read_text()


class Cluster:
    """One service of each role, at first the release's."""

    def __init__(self, release, stack):
        self._release, self._today, self._stack = release, Tree(CHECKOUT), stack
        self._redis = stack.enter_context(redis_url())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._logs = (folder / f"{number}.log" for number in count())
        self._services = self._start(release)
        self._await_status()

    def user(self, step):
        """Runs a step of old_user.py on the release's code, and returns what it found."""
        script, server = Path(__file__).with_name("old_user.py"), self._services["queue"].address
        return json.loads(self._release.output(script, step, server))

    def replace_at_once(self):
        for role in reversed(ROLES):
            self._services[role].stop()
        self._services = self._start(self._today)
        self._await_status()

    def replace_one_by_one(self):
        old, self._services = self._services, self._start(self._today)
        assert all(service.address for service in self._services.values())
        for role in ("worker", "queue", "coordinator"):
            old[role].stop()
        self._await_status()

    def check(self):
        self._today.output("-m", "moorage", "check", "--server", self._services["queue"].address)

    def _start(self, tree):
        services = {role: Service(tree, role, self._redis, next(self._logs)) for role in ROLES}
        for service in services.values():
            self._stack.callback(service.stop)
        return services

    def _await_status(self):
        command = "-m", "moorage", "status", "-o", "json", "-s", self._services["queue"].address

        def all_work():
            status = json.loads(self._release.run(*command).stdout or "{}")
            states = sorted(service["state"] for service in status.get("services", ()))
            return states == ["leading", "serving", "serving"]

        wait_until(all_work, "all services work")


def upgrade(cluster, replace):
    cluster.user("fill")
    before = cluster.user("look")
    replace()
    after = cluster.user("look")
    assert after.keys() == before.keys(), f"lost or new: {after.keys() ^ before.keys()}"
    changed = {
        name: (old, after[name]) for name, old in before.items() if not keeps(after[name], old)
    }
    assert not changed, json.dumps(changed, indent=1)
    cluster.check()
    used = cluster.user("go_on")
    cluster.check()
    return f"{len(before)} objects and answers are as they were, and {used} calls and commands work"


def at_once(cluster):
    return upgrade(cluster, cluster.replace_at_once)


def one_by_one(cluster):
    return upgrade(cluster, cluster.replace_one_by_one)


def beneath_a_bridge(cluster):
    cluster.user("bridge_begins")
    cluster.replace_one_by_one()
    bound = cluster.user("bridge_goes_on")
    cluster.check()
    return f"it keeps its term, and binds {bound} pods"


def main():
    checks = {check.__name__: check for check in (at_once, one_by_one, beneath_a_bridge)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=checks)
    only = parser.parse_args().only
    archive = subprocess.run(["git", "archive", RELEASE], cwd=CHECKOUT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"This needs a clone whose history has commit {RELEASE}.")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        release = Tree(Path(folder))
        found = release.output("-c", "import moorage; print(moorage.__file__)")
        assert found.startswith(folder), f"the release would run the code of {found}"
        for name in [only] if only else checks:
            with ExitStack() as stack:
                result = checks[name](Cluster(release, stack))
            print(f"{name.replace('_', ' ').capitalize()}: {result}.", flush=True)


if __name__ == "__main__":
    main()
