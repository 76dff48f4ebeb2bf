"""A real Redis for one local cluster."""

import fcntl
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from moorage.local.plan import LocalClusterError

PROGRAMS = ("redis-server", "valkey-server")
OLDEST_VERSION = 7
"""The first with Redis Functions."""

_LONGEST_TEMP_PATH = 70  # A socket's whole path must fit in 104 bytes.
_LOCK_WAIT_SECONDS = 2.0  # The folder's last cluster may still be stopping.


def find_program() -> str | None:
    for program in filter(None, map(shutil.which, PROGRAMS)):
        banner = subprocess.run([program, "--version"], capture_output=True, check=False).stdout
        if (version := re.search(rb"v=(\d+)", banner)) and int(version[1]) >= OLDEST_VERSION:
            return program
    return None


def make_folder() -> Path:
    """A folder that only this user can enter, which is all that guards the socket in it."""
    fits = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_PATH
    return Path(tempfile.mkdtemp(prefix="moorage-", dir=None if fits else "/tmp"))


class RedisServer:
    """Listens on a socket in `folder`. With a data folder, every write is on disk when answered."""

    def __init__(self, program: str, folder: Path, data_dir: Path | None) -> None:
        self._socket = folder / "redis.sock"
        self._log = folder / "redis.log"
        self._log.touch()
        self.url = f"unix://{quote(str(self._socket))}"
        self._lock = _lock(data_dir) if data_dir else None
        self._command = [
            program,
            *("--port", "0", "--unixsocket", str(self._socket)),
            *("--dir", str(data_dir or folder), "--save", "", "--loglevel", "warning"),
            *(("--appendonly", "yes", "--appendfsync", "always") if data_dir else ()),
        ]

    def serve(self) -> NoReturn:
        log = os.open(self._log, os.O_WRONLY)
        os.dup2(log, 1)
        os.dup2(log, 2)
        if self._lock is not None:
            os.set_inheritable(self._lock, True)
        # Redis refuses to start under a locale that is not installed.
        os.execve(self._command[0], self._command, os.environ | {"LC_ALL": "C"})

    def answers(self) -> bool:
        """Whether Redis answers a PING, which it does not while it loads its data."""
        with socket.socket(socket.AF_UNIX) as connection:
            try:
                connection.connect(str(self._socket))
                connection.sendall(b"PING\r\n")
                return connection.recv(16).startswith(b"+PONG")
            except OSError:
                return False

    def last_words(self) -> str:
        lines = self._log.read_text(errors="replace").strip().splitlines()
        return lines[-1] if lines else ""


def _lock(data_dir: Path) -> int:
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(data_dir / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise LocalClusterError(f"cannot keep data in {data_dir}: {error.strerror}") from None
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)
        else:
            return lock
    raise LocalClusterError(f"{data_dir} is in use by another cluster; stop that one first")
