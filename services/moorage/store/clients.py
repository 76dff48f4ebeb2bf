"""redis-py's clients for a URL, which names either Redis itself or its Sentinels."""

from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import redis
import redis.asyncio
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import NoBackoff
from redis.retry import Retry

from moorage.store.errors import UnusableStore

_SENTINEL_SCHEMES = ("redis+sentinel", "rediss+sentinel")
_SENTINEL_PORT = 26379

_COMMON: dict[str, Any] = {"socket_connect_timeout": 2, "protocol": 2}
# A busy event loop would run into a short limit, so the heartbeat's thread finds a silent Redis.
_ON_THE_LOOP: dict[str, Any] = {"socket_timeout": 15, "max_connections": 10_000}
_ON_A_THREAD: dict[str, Any] = {"socket_timeout": 3}
# A heartbeat must get past silent Sentinels within its lifetime.
_SENTINEL_SECONDS_ON_THE_LOOP, _SENTINEL_SECONDS_ON_A_THREAD = 2.0, 0.5


class Clients(NamedTuple):
    on_the_loop: Any
    blocking: Any


def clients_for(url: str) -> Clients:
    """They connect on first use, and never repeat a command."""
    asynchronous: dict[str, Any] = _COMMON | _ON_THE_LOOP | {"retry": AsyncRetry(NoBackoff(), 0)}
    blocking: dict[str, Any] = _COMMON | _ON_A_THREAD | {"retry": Retry(NoBackoff(), 0)}
    try:
        if urlsplit(url).scheme in _SENTINEL_SCHEMES:
            return Clients(
                _by_sentinels(
                    redis.asyncio.Sentinel, url, asynchronous, _SENTINEL_SECONDS_ON_THE_LOOP
                ),
                _by_sentinels(redis.Sentinel, url, blocking, _SENTINEL_SECONDS_ON_A_THREAD),
            )
        return Clients(
            redis.asyncio.Redis.from_url(url, **asynchronous), redis.Redis.from_url(url, **blocking)
        )
    except (ValueError, TypeError):
        # The error's own text may quote the password.
        raise UnusableStore(
            "not a Redis URL; write redis://HOST:PORT, rediss://HOST:PORT, unix://PATH or "
            "redis+sentinel://HOST:PORT,HOST:PORT/NAME"
        ) from None


def _by_sentinels(sentinel: Any, url: str, settings: dict[str, Any], seconds: float) -> Any:
    parts = urlsplit(url)
    user, at, hosts = parts.netloc.rpartition("@")
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    name = unquote(parts.path.removeprefix("/"))
    if not (name and all(address.hostname for address in addresses)):
        raise ValueError
    given: dict[str, Any] = dict(parse_url(f"redis://{user}{at}?{parts.query}"))
    if parts.scheme.startswith("rediss"):
        given["ssl"] = True
    own = {key: value for key, value in given.items() if key.startswith("ssl")}
    own["username"] = given.pop("sentinel_username", None)
    own["password"] = given.pop("sentinel_password", None)
    own["socket_connect_timeout"] = own["socket_timeout"] = seconds
    sentinels = [(address.hostname, address.port or _SENTINEL_PORT) for address in addresses]
    manager = sentinel(sentinels, sentinel_kwargs=_COMMON | own)
    return manager.master_for(name, **settings | given)
