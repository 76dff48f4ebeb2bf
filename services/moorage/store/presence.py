"""How services find one another, and how one coordinator and one bridge are elected to lead."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from moorage.store import keys
from moorage.store.connection import Connection, awaiting_redis

LIFETIME = 3.0
"""Seconds without a heartbeat after which a service is gone, and a lease may be taken over."""

PROTOCOL = 2
"""The version of the calls between the services. A leader uses only services that have its own."""
_ONLY_RENEW = "-"


class Election(NamedTuple):
    """Where the store keeps the lease for which the replicas of one role compete."""

    field: str
    """The field of `keys.META` that names the latest lease, even once that has expired."""
    key: str
    """The key that names the leader, and expires unless the lease is renewed."""


COORDINATORS = Election("lease", keys.LEADER)
BRIDGES = Election("bridge_lease", keys.LEADING_BRIDGE)


class Registration(Struct, frozen=True, order=True):
    role: str
    id: str
    address: str
    metrics: str
    protocol: int = 1


def beat(
    connection: Connection, service: Registration, lifetime: float = LIFETIME
) -> list[Registration]:
    """Sends a heartbeat, blocking, and returns the live services. A lifetime of 0 signs off."""
    own = msgspec.json.encode(service)
    alive = connection.call_blocking("beat", own, service.address, lifetime or -1)
    return sorted(msgspec.json.decode(description, type=Registration) for description in alive)


async def acquire(
    connection: Connection,
    lease: str,
    previous: str,
    holder: str,
    epoch: str,
    election: Election = COORDINATORS,
    lifetime: float = LIFETIME,
) -> bool:
    """Takes the lead, or keeps it, and returns whether `lease` now leads.

    It succeeds only in that epoch, and only if nobody leads but this lease or the `previous` one,
    which it voids. A lifetime of 0 lets another take over at once.
    """
    milliseconds = int(lifetime * 1000)
    return bool(
        await connection.call("lead", *election, lease, previous, holder, milliseconds, epoch)
    )


def renew(connection: Connection, lease: str, address: str, lifetime: float = LIFETIME) -> bool:
    """Renews a coordinator's lease, blocking. Unlike `acquire`, it never takes a lost one back."""
    arguments = *COORDINATORS, lease, _ONLY_RENEW, address, int(lifetime * 1000)
    return bool(connection.call_blocking("lead", *arguments))


async def leader(connection: Connection, election: Election = COORDINATORS) -> str | None:
    """Returns the holder of a lease that has not expired. A coordinator goes by its address."""
    with awaiting_redis():
        holder = await connection.client.get(connection.prefix + election.key)
    return holder.decode() if holder else None
