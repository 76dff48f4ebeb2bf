"""Real processes on loopback, with a link that can fail between any two of them."""

import asyncio
import contextlib
import json
import os
import signal
import sys
from collections import defaultdict
from functools import partial

from moorage.store import presence
from moorage.store.connection import Connection, _library
from moorage.store.errors import StoreError
from tests.chaos.links import Link
from tests.support.programs import ROOT

ROLES = {"queue": 2, "coordinator": 2, "worker": 3}
PATIENCE = 90

# A service listens on one host, and advertises the other, where its link has the same port.
_SERVICES, _LINKS = "127.0.0.2", "127.0.0.3"
_FENCE = "if lease ~= '' and lease ~= leading then"


async def until(condition, what):
    deadline = asyncio.get_running_loop().time() + PATIENCE
    while not (result := await condition()):
        assert asyncio.get_running_loop().time() < deadline, f"gave up waiting until {what}"
        await asyncio.sleep(0.02)
    return result


class Process:
    def __init__(self, nursery, name, role, settings=None):
        self.name, self.role, self.settings = name, role, settings
        self.pid = None
        self.is_meant_to_run = False
        self.events = defaultdict(asyncio.Queue)
        self.to_redis = self.inbound = None
        self._nursery = nursery

    @property
    def address(self):
        return f"{_LINKS}:{self.inbound.port}"

    async def start(self):
        self.is_meant_to_run = True
        request = json.dumps([self.name, self.role, self.settings])
        self._nursery.stdin.write(request.encode() + b"\n")
        self.pid = await self._next("started")
        if self.role != "redis":
            await self._next("ready")

    def signal(self, number):
        self.is_meant_to_run = number not in (signal.SIGKILL, signal.SIGTERM)
        os.kill(self.pid, number)

    async def ended(self):
        return await self._next("ended")

    async def _next(self, event):
        async with asyncio.timeout(PATIENCE):
            return await self.events[event].get()


class Rig:
    def __init__(self, folder, nursery):
        self.folder = folder
        self.store = Connection(f"unix://{folder}/redis.sock", "moorage")
        self.redis = Process(nursery, "redis", "redis")
        self.services = [
            Process(nursery, f"{role}-{number}", role)
            for role, count in ROLES.items()
            for number in range(count)
        ]
        self._nursery = nursery

    def of_role(self, role):
        return [service for service in self.services if service.role == role]

    async def coordinators(self):
        """The leader, and the standby."""
        address = await until(partial(presence.leader, self.store), "a coordinator leads")
        return sorted(self.of_role("coordinator"), key=lambda each: each.address != address)

    async def start(self):
        await self.start_redis()
        to_redis = partial(asyncio.open_unix_connection, self.folder / "redis.sock")
        for service in self.services:
            service.to_redis = await Link(to_redis).open(_LINKS)
            service.inbound = await Link(partial(_dial, service)).open(_LINKS)
            service.settings = {
                "redis": f"redis://{_LINKS}:{service.to_redis.port}",
                "listen": f"{_SERVICES}:{service.inbound.port}",
                "advertise": _LINKS,
            }
        await asyncio.gather(*(service.start() for service in self.services))

    async def start_redis(self):
        async def answers():
            with contextlib.suppress(StoreError):
                return await presence.leader(self.store) or True

        await self.redis.start()
        await until(answers, "Redis answers")

    async def remove_fence(self):
        """Replaces the store's functions by ones that take a write under any lease."""
        source = _library()[1]
        assert source.count(_FENCE) == 1
        await self.store.client.function_load(source.replace(_FENCE, "if false then"), replace=True)

    async def supervise(self):
        """Raises if a process ends that nobody has stopped."""
        by_name = {process.name: process for process in (self.redis, *self.services)}
        async for line in self._nursery.stdout:
            name, event, value = json.loads(line)
            process = by_name[name]
            assert not (event == "ended" and process.is_meant_to_run), f"{name} ended by itself"
            process.events[event].put_nowait(value)
        raise AssertionError("the nursery ended")

    def check_logs(self):
        for service in self.services:
            log = (self.folder / f"{service.name}.log").read_text()
            assert "Traceback" not in log, f"{service.name}: {log[log.find('Traceback') :][:4000]}"


@contextlib.asynccontextmanager
async def new_rig(folder):
    nursery = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tests.chaos.nursery", folder),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        cwd=ROOT,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "SPT_NOENV": "1"},
        start_new_session=True,
    )
    rig = Rig(folder, nursery)
    try:
        yield rig
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(nursery.pid, signal.SIGKILL)
        await nursery.wait()
        for service in rig.services:
            for link in filter(None, (service.to_redis, service.inbound)):
                link.close()
        await rig.store.close()


def _dial(service):
    return asyncio.open_connection(_SERVICES, service.inbound.port)
