"""gRPC as the services use it among themselves."""

import functools
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import grpc
from grpc import StatusCode

from moorage.objects.errors import InvalidInput
from moorage.store.errors import StoreError, StoreFull

Reply = TypeVar("Reply")

_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
)


class Refused(Exception):
    """Ends a call with a status."""

    def __init__(self, code: StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code


@contextmanager
def as_refusals() -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise Refused(StatusCode.INVALID_ARGUMENT, str(error)) from None
    except StoreFull as error:
        raise Refused(StatusCode.RESOURCE_EXHAUSTED, str(error)) from None
    except StoreError as error:
        raise Refused(StatusCode.UNAVAILABLE, str(error)) from None
    except grpc.aio.AioRpcError as error:
        raise Refused(error.code(), error.details() or "") from None


def handler(
    method: Callable[[Any, Any], Awaitable[Reply]],
) -> Callable[[Any, Any, Any], Awaitable[Reply]]:
    """Makes a method that takes only the request a gRPC handler, whose errors become statuses."""

    @functools.wraps(method)
    async def handle(self: Any, request: Any, context: Any) -> Reply:
        try:
            with as_refusals():
                return await method(self, request)
        except Refused as refusal:
            await abort(context, refusal)
            raise

    return handle


async def abort(context: Any, refusal: Refused) -> None:
    # Details travel in a header, which a client drops if it is over 8 KiB.
    await context.abort(refusal.code, str(refusal)[:2000])


class Channels:
    """One channel for each address that is in use."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[grpc.aio.Channel, Any]] = {}

    def stub(self, address: str, kind: Callable[[grpc.aio.Channel], Any]) -> Any:
        if address not in self._open:
            channel = grpc.aio.insecure_channel(address, _CHANNEL_OPTIONS)
            self._open[address] = channel, kind(channel)
        return self._open[address][1]

    async def keep_only(self, addresses: set[str]) -> None:
        """Closing a channel cancels the calls that are under way on it."""
        for channel in [self._open.pop(gone)[0] for gone in self._open.keys() - addresses]:
            await channel.close()
