"""The link to Redis, and the library of functions through which everything is changed."""

import hashlib
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any

import hiredis
import redis
import redis.asyncio
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import NoBackoff
from redis.retry import Retry

from moorage.store import keys
from moorage.store.errors import LostLease, StoreError, StoreFull, UnusableStore

_PREFIX = re.compile(r"[A-Za-z0-9._-]{1,64}")
_TIMEOUTS: dict[str, Any] = {"socket_connect_timeout": 3, "socket_timeout": 15, "protocol": 2}


class Connection:
    """Never repeats a command: whoever made a write decides what its lost reply means."""

    def __init__(self, url: str, prefix: str) -> None:
        if not _PREFIX.fullmatch(prefix):
            raise UnusableStore(f"the prefix {prefix!r} must be letters, digits, '.', '_' or '-'")
        self.prefix = f"{{{prefix}}}:"
        try:
            self.client: Any = redis.asyncio.Redis.from_url(
                url,
                retry=AsyncRetry(NoBackoff(), 0),
                max_connections=10_000,
                **_TIMEOUTS,
            )
            self.blocking: Any = redis.Redis.from_url(url, retry=Retry(NoBackoff(), 0), **_TIMEOUTS)
            """For other threads than the event loop's."""
        except ValueError as error:
            raise UnusableStore(f"not a Redis URL: {error}") from None

    async def open(self) -> None:
        """Sets the store up, unless it is already."""
        meta = self.prefix + keys.META
        with translated_errors():
            stored_format = int(await self.client.hget(meta, "format") or keys.FORMAT)
            if stored_format > keys.FORMAT:
                raise UnusableStore(
                    f"the store has format {stored_format}, but this release reads only up to "
                    f"{keys.FORMAT}; run a newer release"
                )
            name, source = _library()
            if not await self.client.function_list(name):
                await self.client.function_load(source, replace=True)
            if not await self.client.hexists(meta, "epoch"):
                fields = {"format": keys.FORMAT, "revision": 0, "epoch": secrets.token_hex(8)}
                async with self.client.pipeline() as pipeline:
                    for field, value in fields.items():
                        pipeline.hsetnx(meta, field, value)
                    await pipeline.execute()

    async def close(self) -> None:
        await self.client.aclose()
        self.blocking.close()

    async def call(self, function: str, *arguments: Any) -> Any:
        command = self._command(function, arguments)
        with translated_errors():
            try:
                return (await self.send(command))[0]
            except redis.ResponseError as error:
                if not _was_wiped(error):
                    raise
            await self.open()
            return (await self.send(command))[0]

    def call_blocking(self, function: str, *arguments: Any) -> Any:
        command = self._command(function, arguments)
        with translated_errors():
            try:
                return self.blocking.execute_command(*command)
            except redis.ResponseError as error:
                if not _was_wiped(error):
                    raise
            self.blocking.function_load(_library()[1], replace=True)
            return self.blocking.execute_command(*command)

    async def send(self, *commands: tuple[Any, ...]) -> list[Any]:
        """One round trip, with the replies as Redis gives them. Raises redis-py's errors.

        `execute_command` and pipelines look at each argument in Python, which doubles the cost.
        """
        pool = self.client.connection_pool
        link = await pool.get_connection()
        try:
            await link.send_packed_command([hiredis.pack_command(each) for each in commands])
            return [await link.read_response() for _ in commands]
        except redis.ResponseError:
            if len(commands) > 1:
                # The other replies must not be left for the link's next user.
                await link.disconnect()
            raise
        finally:
            await pool.release(link)

    def _command(self, function: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return "FCALL", f"{_library()[0]}_{function}", 1, self.prefix, *arguments


def drop_cluster(url: str, prefix: str) -> None:
    """Deletes all keys of one cluster."""
    connection = Connection(url, prefix)
    with translated_errors(), connection.blocking as client:
        for key in client.scan_iter(match=f"{connection.prefix}*", count=1000):
            client.unlink(key)


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except redis.OutOfMemoryError:
        raise StoreFull("Redis is full; delete objects or raise its maxmemory") from None
    except redis.AuthenticationError as error:
        raise UnusableStore(f"Redis refused the credentials: {error}") from None
    except redis.RedisError as error:
        if "NOLEASE" in str(error):
            raise LostLease("another coordinator leads") from None
        if "unknown command" in str(error):
            raise UnusableStore("Redis 7.0 or later, or Valkey, is needed") from None
        raise StoreError(f"Redis: {error}") from None


def _was_wiped(error: redis.ResponseError) -> bool:
    return "NOSTORE" in str(error) or "Function not found" in str(error)


@cache
def _library() -> tuple[str, str]:
    """Named after its source, so that two releases can use one Redis during an upgrade."""
    parts = ("common", "read", "write", "take", "presence")
    source = "\n".join((files(__package__) / "lua" / f"{part}.lua").read_text() for part in parts)
    name = f"moorage_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    return name, f"#!lua name={name}\n{source.replace('LIBRARY', name)}"
