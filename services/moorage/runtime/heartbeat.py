"""Tells the store that this service is alive, and learns which others are."""

import asyncio
import contextlib
import logging
import threading
import time

from moorage.store import presence
from moorage.store.connection import Connection
from moorage.store.errors import StoreError
from moorage.store.presence import Service

log = logging.getLogger(__name__)

_PERIOD = 0.5
_STALL = 30.0


class Heartbeat:
    """Runs on its own thread, since a large batch can hold the event loop for longer than a
    service's lifetime. It falls silent if the loop stalls for good, so that others take over.
    """

    def __init__(self, connection: Connection, service: Service) -> None:
        self.service = service
        self.alive: list[Service] = []
        self.changed = asyncio.Event()
        """Set when `alive` has changed."""
        self.lease = ""
        """A lease to keep renewing. It is cleared when it turns out to be lost."""
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        self._loop_seen = time.monotonic()
        self._nudge = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def beat_now(self) -> None:
        self._nudge.set()

    async def stop(self) -> None:
        self._stopping = True
        self.beat_now()
        await asyncio.to_thread(self._thread.join, 2.0)

    def _run(self) -> None:
        was_reached = True
        while not self._stopping:
            self._nudge.clear()
            if time.monotonic() - self._loop_seen < _STALL:
                try:
                    self._beat(presence.LIFETIME)
                    was_reached = True
                except StoreError as error:
                    if was_reached:
                        log.warning("cannot reach the store: %s", error)
                    was_reached = False
            self._loop.call_soon_threadsafe(self._note_loop)
            self._nudge.wait(0 if self._stopping else _PERIOD)
        with contextlib.suppress(StoreError):
            self._beat(0)

    def _beat(self, lifetime: float) -> None:
        lease = self.lease
        if lease and not presence.renew(self._connection, lease, self.service.address, lifetime):
            self._loop.call_soon_threadsafe(self._note_lost, lease)
        alive = presence.beat(self._connection, self.service, lifetime)
        self._loop.call_soon_threadsafe(self._note_alive, alive)

    def _note_loop(self) -> None:
        self._loop_seen = time.monotonic()

    def _note_lost(self, lease: str) -> None:
        if self.lease == lease:
            self.lease = ""

    def _note_alive(self, alive: list[Service]) -> None:
        if alive != self.alive:
            self.alive = alive
            self.changed.set()
