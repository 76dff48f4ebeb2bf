"""What a running service is given."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Protocol

import grpc
from prometheus_client import CollectorRegistry

from moorage.runtime.heartbeat import Heartbeat
from moorage.runtime.settings import Settings
from moorage.store.connection import Connection


@dataclass
class Host:
    settings: Settings
    store: Connection
    server: grpc.aio.Server
    heartbeat: Heartbeat
    metrics: CollectorRegistry
    cleanup: AsyncExitStack
    """Unwound once the service has stopped and has left the cluster."""


class Runnable(Protocol):
    serves: tuple[str, ...]
    """The full names of the gRPC services that it has added to the host's server."""

    async def run(self) -> None:
        """Runs until it is cancelled."""


MakeService = Callable[[Host], Runnable]
