"""How both clients connect, and when they try again."""

import time
from types import ModuleType
from typing import Any

import grpc

from moorage.access.certificates import check_client, name_options, read_certificates
from moorage.access.credentials import check_clear_text
from moorage.access.settings import TLS, AccessError
from moorage.access.tokens import Bearer, check_token
from moorage.backoff import Backoff
from moorage.client.errors import AccessDenied, Unavailable, translate
from moorage.client.failover import FailoverChannel

DEFAULT_SERVER = "127.0.0.1:7070"
DEFAULT_TIMEOUT = 30.0

CHANNEL_OPTIONS = (
    # An explanation holds a verdict for every node.
    ("grpc.max_receive_message_length", 256 << 20),
    # By default gRPC waits up to two minutes before it reconnects.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # `http_proxy` is set for the web, and would send even loopback calls there.
    ("grpc.enable_http_proxy", 0),
    # Notices a peer that is paused, or a link that has gone silent.
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
    # Despite its name, the time that connecting may take.
    ("grpc.min_reconnect_backoff_ms", 3000),
)

_LONGEST_DELAY = 0.5


def connect(
    api: ModuleType, server: str, token: str | None, tls: TLS | None, insecure: bool
) -> tuple[Any, Any]:
    """Returns a channel of `grpc` or `grpc.aio`, and the object to make its stubs from.

    `server` is one address, or several with commas between them.
    """
    addresses = [address.strip() for address in server.split(",")]
    try:
        if token:
            check_token(token)
        if tls:
            credentials = read_certificates(tls).for_channel()
            check_client(tls)
            options = CHANNEL_OPTIONS + name_options(tls)
            channels = [api.secure_channel(each, credentials, options) for each in addresses]
        else:
            for address in addresses if token else ():
                check_clear_text(address, insecure)
            channels = [api.insecure_channel(each, CHANNEL_OPTIONS) for each in addresses]
    except AccessError as error:
        raise AccessDenied(str(error)) from None
    channel = FailoverChannel(channels) if len(channels) > 1 else channels[0]
    return channel, Bearer(channel, lambda: token) if token else channel


class Deadline:
    """A moment on the monotonic clock, or never."""

    def __init__(self, seconds: float | None) -> None:
        self._end = None if seconds is None else time.monotonic() + seconds

    def remaining(self) -> float | None:
        return None if self._end is None else max(0.0, self._end - time.monotonic())

    def falls_within(self, seconds: float) -> bool:
        return self._end is not None and self._end - time.monotonic() <= seconds


class Retries:
    """Spaces the attempts at a call, for as long as the server is unavailable and time is left."""

    def __init__(self, server: str, seconds: float | None) -> None:
        self.deadline = Deadline(seconds)
        self._server = server
        self._backoff = Backoff(longest=_LONGEST_DELAY)

    def delay_after(self, error: grpc.RpcError) -> float:
        """How long to pause before the next attempt. Raises if there is to be none."""
        delay, problem = self._backoff.next_pause(), translate(error, self._server)
        # The last attempt needs time to fail by itself, which says more than a missed deadline.
        if not isinstance(problem, Unavailable) or self.deadline.falls_within(2 * delay):
            raise problem from None
        return delay
