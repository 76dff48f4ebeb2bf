"""What Redis says of itself, and how much the store holds."""

from typing import Any, NamedTuple

import msgspec
import redis

from moorage.store import keys
from moorage.store.connection import STAND_IN_KEY, Connection, awaiting_redis
from moorage.store.errors import UnusableStore
from moorage.store.keys import PodQueue
from moorage.store.presence import Registration


class Contents(NamedTuple):
    nodes: int
    pods: int
    queues: dict[PodQueue, int]


class Health(NamedTuple):
    version: str
    used_bytes: int
    """As it counts against the limit."""
    max_bytes: int
    durability: str
    replicas: int


async def contents(connection: Connection) -> Contents:
    with awaiting_redis():
        nodes, pods, *sizes = await connection.send(
            *(("HLEN", connection.prefix + keys.table_of(kind)) for kind in ("Node", "Pod")),
            *(("ZCARD", connection.prefix + queue.key) for queue in PodQueue),
        )
    return Contents(nodes, pods, dict(zip(PodQueue, sizes, strict=True)))


async def services(connection: Connection) -> list[Registration]:
    """As of now, where a heartbeat's list may be half a second old."""
    with awaiting_redis():
        alive = await connection.client.zrange(f"{connection.prefix}services", 0, -1)
    return sorted(msgspec.json.decode(description, type=Registration) for description in alive)


async def health(connection: Connection) -> Health | None:
    """None for the stand-in, whose INFO has no memory figures, if it has INFO at all."""
    with awaiting_redis():
        try:
            info = await connection.client.info()
        except redis.ResponseError:
            info = {}
        if "used_memory" not in info:
            if await connection.client.exists(STAND_IN_KEY):
                return None
            raise UnusableStore("Redis does not report its memory in INFO")
        return Health(
            str(info.get("valkey_version") or info["redis_version"]),
            info["used_memory"] - info.get("mem_not_counted_for_evict", 0),
            info.get("maxmemory", 0),
            await _durability(connection.client),
            info.get("connected_slaves", 0),
        )


async def _durability(client: Any) -> str:
    try:
        settings = await client.config_get("appendonly", "appendfsync", "save")
    except redis.ResponseError:
        return "unknown"
    if settings.get("appendonly") == "yes":
        return str(settings["appendfsync"])
    return "snapshots" if settings.get("save") else "none"
