"""Takes batches from the queues, and looks into them."""

from typing import NamedTuple

from moorage.store.connection import Connection, translated_errors
from moorage.store.keys import Queue
from moorage.store.log import Position

_ALL = [queue.key for queue in Queue]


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
    found = await connection.call("look", "", limit, *_ALL)
    return {
        queue: (size, {first[at].decode(): float(first[at + 1]) for at in range(0, len(first), 2)})
        for queue, (size, _, _, first) in zip(Queue, found, strict=True)
    }


async def first_tickets(connection: Connection, queue: Queue, count: int) -> list[str]:
    with translated_errors():
        tickets = await connection.client.zrange(connection.prefix + queue.key, 0, count - 1)
    return [ticket.decode() for ticket in tickets]


async def place_of(connection: Connection, ticket: str) -> Place | None:
    found = await connection.call("look", ticket, 0, *_ALL)
    for queue, (_, rank, score, _) in zip(Queue, found, strict=True):
        if rank is not None:
            return Place(queue, rank + 1, float(score))
    return None


def sizes(connection: Connection) -> dict[Queue, int]:
    """Blocks, for use outside the event loop."""
    found = connection.call_blocking("look", "", 0, *_ALL)
    return {queue: size for queue, (size, *_) in zip(Queue, found, strict=True)}
