"""Redis servers and Sentinels that a test may configure, kill and start again."""

import contextlib
import os
import subprocess

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.processes import free_port, wait_until
from tests.support.programs import require_program


class OwnRedis:
    def __init__(self, folder, *lines, program="redis-server"):
        """`lines` go in its configuration file."""
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.admin = redis.Redis("127.0.0.1", self.port, retry=Retry(NoBackoff(), 0), protocol=2)
        self.process = None
        self._folder = folder / str(self.port)
        self._folder.mkdir()
        self._command = [require_program(program), self._folder / "redis.conf"]
        own = [f"port {self.port}", "bind 127.0.0.1", "logfile log"]
        self._command[1].write_text("\n".join([*own, *lines, ""]))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.admin.close()

    def start(self):
        environment = os.environ | {"LC_ALL": "C"}
        self.process = subprocess.Popen(self._command, cwd=self._folder, env=environment)
        wait_until(self._answers, "Redis answers")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, (self._folder / "log").read_text()
        with contextlib.suppress(redis.ConnectionError):
            return self.admin.ping()
