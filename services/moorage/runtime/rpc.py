"""gRPC as the services use it among themselves."""

import functools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import grpc
from grpc import StatusCode

from moorage.access.certificates import Certificates, name_options
from moorage.access.credentials import Credentials
from moorage.access.settings import AccessError
from moorage.access.tokens import Bearer
from moorage.client.connection import CHANNEL_OPTIONS
from moorage.objects.errors import InvalidInput
from moorage.store.errors import StoreError, StoreFull

log = logging.getLogger(__name__)

Reply = TypeVar("Reply")

service_credentials: ContextVar[Credentials] = ContextVar("service_credentials")
"""Set for each service as it starts. One event loop may run several."""

MAX_MESSAGE_BYTES = 256 * 2**20
"""The limit on a message between services. Takes and offers are bounded to stay well below it."""

_CHANNEL_OPTIONS = tuple(
    (
        dict(CHANNEL_OPTIONS)
        | {"grpc.max_receive_message_length": MAX_MESSAGE_BYTES, "grpc.enable_retries": 0}
    ).items()
)


class Refused(Exception):
    """Ends a call with a status."""

    def __init__(self, code: StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code


@contextmanager
def _as_refusals() -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise Refused(StatusCode.INVALID_ARGUMENT, str(error)) from None
    except StoreFull as error:
        raise Refused(StatusCode.RESOURCE_EXHAUSTED, str(error)) from None
    except StoreError as error:
        raise Refused(StatusCode.UNAVAILABLE, str(error)) from None
    except grpc.aio.AioRpcError as error:
        if error.code() is StatusCode.UNAUTHENTICATED:
            # Passed on as it is, this would blame the caller's own token.
            problem = f"the services' credentials do not match: {error.details()}"
            raise Refused(StatusCode.INTERNAL, problem) from None
        raise Refused(error.code(), error.details() or "") from None


@asynccontextmanager
async def answering(context: Any) -> AsyncIterator[None]:
    """Ends the call with the status that an error inside stands for."""
    try:
        with _as_refusals():
            yield
    except Refused as refusal:
        # Details travel in a header, which a client drops if it is over 8 KiB.
        await context.abort(refusal.code, str(refusal)[:2000])
        raise


def handler(
    method: Callable[[Any, Any], Awaitable[Reply]],
) -> Callable[[Any, Any, Any], Awaitable[Reply]]:
    """Makes a method that takes only the request a gRPC handler, whose errors become statuses."""

    @functools.wraps(method)
    async def handle(self: Any, request: Any, context: Any) -> Reply:
        async with answering(context):
            return await method(self, request)

    return handle


class _Link(NamedTuple):
    channel: grpc.aio.Channel
    certificates: Certificates | None
    stubs: dict[object, Any]


class Channels:
    """One channel for each address that is in use. Its calls carry the services' credentials."""

    def __init__(self, credentials: Credentials | None = None) -> None:
        """The credentials default to those of the service that this runs in."""
        self._credentials = credentials or service_credentials.get()
        self._open: dict[str, _Link] = {}
        self._superseded: dict[str, grpc.aio.Channel] = {}

    def stub(self, address: str, kind: Callable[[Any], Any]) -> Any:
        """Returns a stub. Ask for each call, since a channel is replaced with the certificates."""
        rotating = self._credentials.certificates
        certificates = rotating.current() if rotating else None
        link = self._open.get(address)
        if link is None or link.certificates is not certificates:
            if link:
                # Calls may be under way on it. It closes when it is dropped.
                self._superseded[address] = link.channel
            link = self._open[address] = _Link(self._dial(address, certificates), certificates, {})
        if kind not in link.stubs:
            link.stubs[kind] = kind(self._with_token(address, link.channel))
        return link.stubs[kind]

    async def keep_only(self, addresses: set[str]) -> None:
        """Closing a channel cancels the calls that are under way on it."""
        gone = self._open.keys() - addresses
        channels = [self._open.pop(address).channel for address in gone]
        channels += [self._superseded.pop(address) for address in gone & self._superseded.keys()]
        for channel in channels:
            await channel.close()

    def _dial(self, address: str, certificates: Certificates | None) -> grpc.aio.Channel:
        if certificates and (tls := self._credentials.tls):
            options = _CHANNEL_OPTIONS + name_options(tls)
            return grpc.aio.secure_channel(address, certificates.for_channel(), options)
        return grpc.aio.insecure_channel(address, _CHANNEL_OPTIONS)

    def _with_token(self, address: str, channel: grpc.aio.Channel) -> object:
        if (tokens := self._credentials.tokens) is None:
            return channel
        try:
            self._credentials.check_calling(address)
        except AccessError as error:
            log.error("calling without a token: %s", error)
            return channel
        return Bearer(channel, lambda: tokens.current().own)
