"""Takes batches from the queues, and looks into them."""

from typing import NamedTuple

from moorage.store.connection import Connection, translated_errors
from moorage.store.keys import Queue
from moorage.store.log import Position


class Taken(NamedTuple):
    position: Position
    pods: bytes
    histories: bytes
    """JSON arrays, in queue order."""
    sequence: int
    now: float
    ready: int
    backing_off: int
    flushed: int
    taken_early: int


class Place(NamedTuple):
    queue: Queue
    position: int
    score: float


async def take(connection: Connection, lease: str, number: int, limit: int, flush: bool) -> Taken:
    reply = await connection.call("take", lease, number, limit, int(flush))
    epoch, revision, pods, histories, sequence, now, *counts = reply
    return Taken(Position(epoch.decode(), revision), pods, histories, sequence, float(now), *counts)


async def heads(connection: Connection, limit: int) -> dict[Queue, tuple[int, dict[str, float]]]:
    """Each queue's size, and its first tickets with their scores, at one moment."""
    with translated_errors():
        async with connection.client.pipeline() as pipeline:
            for queue in Queue:
                pipeline.zcard(connection.prefix + queue.key)
                pipeline.zrange(
                    connection.prefix + queue.key, 0, max(limit - 1, 0), withscores=True
                )
            replies = await pipeline.execute()
    return {
        queue: (size, {ticket.decode(): score for ticket, score in first[:limit]})
        for queue, size, first in zip(Queue, replies[::2], replies[1::2], strict=True)
    }


async def first_tickets(connection: Connection, queue: Queue, count: int) -> list[str]:
    with translated_errors():
        tickets = await connection.client.zrange(connection.prefix + queue.key, 0, count - 1)
    return [ticket.decode() for ticket in tickets]


async def place_of(connection: Connection, ticket: str) -> Place | None:
    with translated_errors():
        async with connection.client.pipeline() as pipeline:
            for queue in Queue:
                pipeline.zrank(connection.prefix + queue.key, ticket)
                pipeline.zscore(connection.prefix + queue.key, ticket)
            replies = await pipeline.execute()
    for queue, rank, score in zip(Queue, replies[::2], replies[1::2], strict=True):
        if rank is not None:
            return Place(queue, rank + 1, score)
    return None


def sizes(connection: Connection) -> dict[Queue, int]:
    """Blocks, for use outside the event loop."""
    with translated_errors(), connection.blocking.pipeline() as pipeline:
        for queue in Queue:
            pipeline.zcard(connection.prefix + queue.key)
        return dict(zip(Queue, pipeline.execute(), strict=True))
