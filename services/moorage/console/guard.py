"""Who may ask the console, and what a browser may do with its pages."""

import ssl
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from moorage.access.addresses import is_loopback_host, split_address
from moorage.access.certificates import Certificates, server_context
from moorage.access.credentials import Credentials

_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
"""The hash of no text. The chart library adds an empty style element, and then rules to it."""

HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def host_check(allowed: Iterable[str]) -> Middleware:
    """Refuses other names than its own, which a stranger's page could point at this address."""
    names = {"localhost", *(name.lower().strip("[]") for name in allowed)}

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = _host_in(request.headers.get(hdrs.HOST, ""))
        own = request.get_extra_info("sockname") or [""]
        if not (host and (host in names or host == own[0] or is_loopback_host(host))):
            raise web.HTTPForbidden(
                text="The console does not go by this name. Start it with --allow-host NAME.\n"
            )
        return await handler(request)

    return check


def token_check(credentials: Credentials) -> Middleware:
    """Any token may read. The page itself holds nothing of the cluster, and asks for one."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if credentials.tokens:
            scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
            if scheme.lower() != "bearer" or not credentials.tokens.current().right_of(token):
                problem = "The token is not in the auth file." if token else "A token is needed."
                raise web.HTTPUnauthorized(text=problem, headers={hdrs.WWW_AUTHENTICATE: "Bearer"})
        return await handler(request)

    return check


def tls_context(credentials: Credentials, mutual: bool) -> ssl.SSLContext | None:
    """Each handshake uses the latest good certificates, as the gRPC servers' do."""
    tls, certificates = credentials.tls, credentials.certificates
    if not (tls and certificates):
        return None

    @lru_cache(maxsize=1)
    def context_for(_: Certificates) -> ssl.SSLContext:
        return server_context(tls, mutual)

    def choose(link: ssl.SSLObject, *_: object) -> None:
        link.context = context_for(certificates.current())

    first = context_for(certificates.current())
    first.sni_callback = choose
    return first


def _host_in(header: str) -> str:
    with suppress(ValueError):
        header, _ = split_address(header)
    return header.lower().strip("[]")
