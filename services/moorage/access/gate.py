"""Checks the token of every call before a handler sees it, or its request is read."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import grpc
from grpc import StatusCode

from moorage.access.files import Rotating
from moorage.access.tokens import HEADER, Right, Tokens

log = logging.getLogger(__name__)

_READING = {
    "moorage.v1.Scheduler": (
        *("Get", "List", "Watch", "Sync", "Explain"),
        *("ListUsage", "ListQueues", "GetProgress"),
    ),
    "moorage.v1.Quota": ("GetTree", "ExplainWorkload"),
    "moorage.v1.Maintenance": ("GetStatus", "Check", "Export"),
    "grpc.reflection.v1alpha.ServerReflection": ("ServerReflectionInfo",),
}
_WRITING = {"moorage.v1.Scheduler": ("Apply", "Delete", "Finish")}

PUBLIC = {
    f"/{service}/{method}": right
    for right, services in ((Right.READ, _READING), (Right.WRITE, _WRITING))
    for service, methods in services.items()
    for method in methods
}
"""What clients may call on a queue service. Everything else takes a service token."""

_OPEN = ("/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch")
_LOG_EVERY_SECONDS = 10.0


class Gate(grpc.aio.ServerInterceptor):
    def __init__(self, tokens: Rotating[Tokens], public: Mapping[str, Right]) -> None:
        self._tokens = tokens
        self._public = public
        self._logged_at: dict[str, float] = {}

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], call: Any
    ) -> Any:
        if call.method in _OPEN:
            return await continuation(call)
        needed = self._public.get(call.method, Right.SERVICE)
        scheme, _, token = dict(call.invocation_metadata).get(HEADER, "").partition(" ")
        held = self._tokens.current().right_of(token) if scheme.lower() == "bearer" else None
        if held is not None and held >= needed:
            return await continuation(call)

        # Between services, PERMISSION_DENIED means a lost lease.
        code = StatusCode.UNAUTHENTICATED
        if not scheme:
            reason = "a token is needed, and none was sent"
        elif held is None:
            reason = "the token is not in the auth file of the service that was called"
        elif needed is Right.SERVICE:
            reason = "only Moorage's services may make this call"
        else:
            code, reason = StatusCode.PERMISSION_DENIED, "the token is read-only"

        async def refuse(_: object, context: Any) -> None:
            self._log(call.method, context.peer(), reason)
            await context.abort(code, reason)

        return grpc.stream_stream_rpc_method_handler(refuse)

    def _log(self, method: str, peer: str, reason: str) -> None:
        """Seldom, so that a caller who keeps trying cannot fill the log."""
        now = time.monotonic()
        if now - self._logged_at.get(reason, -_LOG_EVERY_SECONDS) >= _LOG_EVERY_SECONDS:
            self._logged_at[reason] = now
            log.warning("refused %.100r from %s: %s", method, peer, reason)
