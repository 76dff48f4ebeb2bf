"""The link to Redis, and the library of functions through which everything is changed."""

import asyncio
import contextlib
import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import hiredis
import redis
import redis.asyncio

from moorage.store import keys
from moorage.store.clients import clients_for
from moorage.store.errors import LostLease, StoreError, StoreFull, UnusableStore

STAND_IN_KEY = "moorage-stand-in"
"""Only Moorage's own stand-in has this key, which excuses it from reporting all of INFO."""

_PREFIX = re.compile(r"[A-Za-z0-9._-]{1,64}")
_NO_MASTER = redis.sentinel.MasterNotFoundError, redis.asyncio.sentinel.MasterNotFoundError
_ANY_LIBRARY = "moorage_" + "[0-9a-f]" * 12


class Connection:
    """The link to one cluster's keys in Redis.

    It never repeats a command: whoever made a write decides what its lost reply means.
    """

    def __init__(self, url: str, prefix: str) -> None:
        if not _PREFIX.fullmatch(prefix):
            raise UnusableStore(f"the prefix {prefix!r} must be letters, digits, '.', '_' or '-'")
        self.prefix = f"{{{prefix}}}:"
        clients = clients_for(url)
        self.client: Any = clients.on_the_loop
        self.blocking: Any = clients.blocking
        """For other threads than the event loop's."""
        self._sentinels = getattr(self.client.connection_pool, "sentinel_manager", None)
        self._master: tuple[str, int] | None = None

    async def open(self) -> None:
        """Refuses a Redis or a store that cannot be used, and otherwise sets it up if need be."""
        name, source = _library()
        with awaiting_redis():
            require_format(await self.client.hget(self.prefix + keys.META, "format"))
            loaded = {each[1].decode() for each in await self.client.function_list(_ANY_LIBRARY)}
            if name not in loaded:
                await self.client.function_load(source, replace=True)
                # A release that still runs loads its own again.
                for other in loaded:
                    with contextlib.suppress(redis.ResponseError):
                        await self.client.function_delete(other)
        await self.call("open")

    async def close(self) -> None:
        await self.client.aclose()
        self.blocking.close()
        if self._sentinels:
            await self._sentinels.aclose()

    async def cut_links(self) -> None:
        """Fails the calls that are under way. Later ones look for Redis anew."""
        self.blocking.connection_pool.disconnect(inuse_connections=False)
        with contextlib.suppress(redis.RedisError):
            await self.client.connection_pool.disconnect()

    def master_has_moved(self) -> bool:
        """Asks the Sentinels, blocking, whether they have named another master since last time.

        A master that has been replaced goes on taking writes, which are lost.
        """
        before = self._master
        if self._sentinels:
            with contextlib.suppress(redis.RedisError):
                self._master = self.blocking.connection_pool.get_master_address()
        return before not in (None, self._master)

    async def local_host(self) -> str | None:
        """Returns this machine's address on the way to Redis, or None for a Unix socket."""
        pool = self.client.connection_pool
        with awaiting_redis():
            # Only a link that is open knows which master the Sentinels name.
            link = await pool.get_connection()
            await pool.release(link)
        if not isinstance(link, redis.asyncio.Connection):
            return None
        try:
            _, probe = await asyncio.open_connection(link.host, link.port)
        except OSError as error:
            raise StoreError(f"Redis: {error}") from None
        with contextlib.closing(probe):
            return str(probe.get_extra_info("sockname")[0])

    async def call(self, function: str, *arguments: Any) -> Any:
        command = self._command(function, arguments)
        with awaiting_redis():
            try:
                return (await self.send(command))[0]
            except redis.ResponseError as error:
                if not _lacks_library(error):
                    raise
            await self.client.function_load(_library()[1], replace=True)
            return (await self.send(command))[0]

    def call_blocking(self, function: str, *arguments: Any) -> Any:
        command = self._command(function, arguments)
        with _translated_errors():
            try:
                return self.blocking.execute_command(*command)
            except redis.ResponseError as error:
                if not _lacks_library(error):
                    raise
            self.blocking.function_load(_library()[1], replace=True)
            return self.blocking.execute_command(*command)

    async def read_log(
        self, after: int, count: int, seconds: float
    ) -> tuple[list[Any], Sequence[Any]]:
        """Revisions with their payloads, then the store's format, epoch and latest revision."""
        block = ("BLOCK", int(seconds * 1000)) if seconds else ()
        with awaiting_redis():
            streams, meta = await self.send(
                ("XREAD", "COUNT", count, *block, "STREAMS", self.prefix + keys.LOG, f"{after}-0"),
                ("HMGET", self.prefix + keys.META, "format", "epoch", "revision"),
            )
        items = (item for _, items in streams or () for item in items)
        return [(int(number.partition(b"-")[0]), payload) for number, (_, payload) in items], meta

    async def scan(
        self, table: str, cursor: int, count: int, namespace: str = ""
    ) -> tuple[int, dict[str, bytes]]:
        """A page of a hash, and the next cursor, which is 0 at the end. A field may come twice."""
        # A valid namespace has none of a pattern's special characters.
        match = f"{namespace}/*" if namespace else None
        with awaiting_redis():
            cursor, page = await self.client.hscan(self.prefix + table, cursor, match, count)
        return cursor, {field.decode(): value for field, value in page.items()}

    async def values(self, table: str, fields: Collection[str]) -> list[bytes | None]:
        """Some fields of one hash. It costs Redis half of what the function `read` does."""
        with awaiting_redis():
            found: list[bytes | None] = (await self.send(("HMGET", self.prefix + table, *fields)))[
                0
            ]
        return found

    async def size(self, table: str) -> int:
        """How many fields a hash has."""
        with awaiting_redis():
            return int(await self.client.hlen(self.prefix + table))

    async def send(self, *commands: tuple[Any, ...]) -> list[Any]:
        """Makes one round trip, and returns the raw replies. Call it inside `awaiting_redis`.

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
    with _translated_errors(), connection.blocking as client:
        if found := list(client.scan_iter(match=f"{connection.prefix}*", count=1000)):
            client.unlink(*found)


def require_format(stored: bytes | None) -> None:
    if stored and int(stored) > keys.FORMAT:
        raise UnusableStore(
            f"the store has format {int(stored)}, but this release reads only up to "
            f"{keys.FORMAT}; run a newer release"
        )


@contextlib.contextmanager
def awaiting_redis() -> Iterator[None]:
    """Goes around every call to Redis on the event loop, and raises its errors as StoreError.

    It also restores a cancellation that redis-py has lost. That library sends under
    `asyncio.wait_for`, which before Python 3.12 can swallow one.
    """
    task = asyncio.current_task()
    assert task is not None
    cancellations = task.cancelling()
    try:
        with _translated_errors():
            yield
    finally:
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError


@contextlib.contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except redis.OutOfMemoryError:
        raise StoreFull("Redis is full; delete objects or raise its maxmemory") from None
    except redis.AuthenticationError as error:
        raise UnusableStore(f"Redis refused the credentials: {error}") from None
    except _NO_MASTER as error:
        # Its text has each Sentinel's client in full, and then what went wrong with it.
        causes = re.findall(r"> - (.*?)(?=, <|$)", str(error))
        problem = "Redis: no Sentinel answers with a live master of that name"
        raise StoreError("; ".join([problem, *causes])) from None
    except redis.RedisError as error:
        code, _, text = str(error).partition(" ")
        if code == "NOLEASE":
            raise LostLease(text) from None
        if code == "UNUSABLE":
            raise UnusableStore(text) from None
        if code == "NEWFORMAT":
            require_format(text.encode())
        if "unknown command" in str(error):
            raise UnusableStore("Redis 7.0 or later, or Valkey, is needed") from None
        if "CERTIFICATE_VERIFY_FAILED" in text:
            raise UnusableStore(f"Redis's certificate is not trusted: {error}") from None
        raise StoreError(f"Redis: {error}") from None


def _lacks_library(error: redis.ResponseError) -> bool:
    return "Function not found" in str(error)


@cache
def _library() -> tuple[str, str]:
    """Named after its source, so that two releases can use one Redis during an upgrade."""
    parts = ("common", "epoch", "read", "look", "write", "take", "presence")
    source = "\n".join((files(__package__) / "lua" / f"{part}.lua").read_text() for part in parts)
    source = f"local FORMAT, STAND_IN_KEY = {keys.FORMAT}, '{STAND_IN_KEY}'\n{source}"
    name = f"moorage_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    return name, f"#!lua name={name}\n{source.replace('LIBRARY', name)}"
