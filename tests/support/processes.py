"""Waiting for conditions, and what the processes of a test need: ports, and signs of life."""

import socket
import time

import psutil

PATIENCE_SECONDS = 120

# Below those that the system gives out for port 0, which any other test could get at any moment.
_PORTS = range(20_000, 32_768)
_claims = []


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
    return result


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port():
    """A port on which nothing listens, and which no other test gets while this process lives."""
    for port in _PORTS:
        # The UDP port of the same number is the lock between processes.
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return port
    raise OSError(f"no port in {_PORTS} is free")
