"""Starting and stopping the supervisor's child processes."""

import ctypes
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from setproctitle import setproctitle

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGIO)
GRACE_SECONDS = 10.0
POLL_SECONDS = 0.002

_PR_SET_PDEATHSIG = 1


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Defers stop signals until what is being created has been registered for cleanup."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def describe_exit(code: int) -> str:
    if code < 0:
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"


class Children:
    """The processes that the supervisor has forked, each with its role."""

    def __init__(self) -> None:
        self._roles: dict[int, str] = {}

    def fork(self, role: str, main: Callable[[], int]) -> int:
        supervisor = os.getpid()
        with uninterrupted():
            if pid := os.fork():
                self._roles[pid] = role
                return pid
            status = 1
            try:
                _detach(supervisor)
                setproctitle(f"moorage {role}")
                status = main()
            except BaseException:
                traceback.print_exc()
            finally:
                # Tearing down an interpreter that has Numba loaded takes a good part of a second.
                os._exit(status)

    def reap(self, *, block: bool) -> tuple[str, int] | None:
        """The role and exit code of a child that has ended."""
        pid, status = os.waitpid(-1, 0 if block else os.WNOHANG)
        return (self._roles.pop(pid), os.waitstatus_to_exitcode(status)) if pid else None

    def stop(self, *roles: str, grace: float) -> None:
        running = [pid for pid, role in self._roles.items() if role in roles and _runs(pid)]
        if grace:
            for pid in running:
                os.kill(pid, signal.SIGTERM)
            deadline = time.monotonic() + grace
            while (running := list(filter(_runs, running))) and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
        for pid in running:
            os.kill(pid, signal.SIGKILL)
        for pid in running:
            os.waitpid(pid, 0)


def _runs(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] == 0
    except ChildProcessError:
        return False


def _detach(supervisor: int) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    # For when the supervisor and the launcher are killed together, and nobody is left to tidy up.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != supervisor:
        os._exit(1)
