"""Tells the store that this service is alive, and learns which others are."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Coroutine

from moorage.store import presence
from moorage.store.connection import Connection
from moorage.store.errors import StoreError, UnusableStore
from moorage.store.presence import Registration

log = logging.getLogger(__name__)

_PERIOD = 0.5
_STALL = 30.0


class Heartbeat:
    """Renews a service's registration, and a coordinator's lease, twice a second.

    It runs on its own thread, since a large batch can hold the event loop for longer than either
    lasts. It falls silent if the loop stalls for good, so that others take over.
    """

    def __init__(self, connection: Connection, service: Registration) -> None:
        self.service = service
        self.alive: list[Registration] = []
        self.changed = asyncio.Event()
        """Set when `alive` has changed."""
        self.lease = ""
        """A lease to keep renewing. It is cleared when it turns out to be lost."""
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        self._loop_seen = time.monotonic()
        self._nudge = threading.Event()
        self._stopping = False
        self._service: asyncio.Task[None] | None = None
        self._refusal: UnusableStore | None = None
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def beat_now(self) -> None:
        self._nudge.set()

    async def while_usable(self, work: Coroutine[None, None, None]) -> None:
        """Runs a service, but raises UnusableStore once the store is no longer fit for it."""
        self._service = asyncio.current_task()
        try:
            await work
        except asyncio.CancelledError:
            if self._refusal:
                raise self._refusal from None
            raise

    async def stop(self) -> None:
        self._stopping = True
        self.beat_now()
        await asyncio.to_thread(self._thread.join, 2.0)

    def _run(self) -> None:
        problem: StoreError | None = None
        while not self._stopping:
            self._nudge.clear()
            if time.monotonic() - self._loop_seen < _STALL:
                try:
                    self._follow_master()
                    self._beat(presence.LIFETIME)
                    if problem:
                        log.info("the store answers again")
                    problem = None
                except StoreError as error:
                    if isinstance(error, UnusableStore):
                        self._on_loop(self._note_refusal, error)
                    elif not problem:
                        log.warning("cannot reach the store: %s", error)
                    problem = error
                    self._cut_links()
            self._on_loop(self._note_loop)
            self._nudge.wait(0 if self._stopping else _PERIOD)
        with contextlib.suppress(StoreError):
            self._beat(0)

    def _follow_master(self) -> None:
        if self._connection.master_has_moved():
            log.warning("Sentinel names a new master")
            self._cut_links()

    def _cut_links(self) -> None:
        if not self._stopping:
            asyncio.run_coroutine_threadsafe(self._connection.cut_links(), self._loop)

    def _beat(self, lifetime: float) -> None:
        lease = self.lease
        if lease and not presence.renew(self._connection, lease, self.service.address, lifetime):
            self._on_loop(self._note_lost, lease)
        alive = presence.beat(self._connection, self.service, lifetime)
        self._on_loop(self._note_alive, alive)

    def _on_loop(self, callback: Callable[..., object], *arguments: object) -> None:
        # A silent Redis can hold this thread until the service has stopped and its loop is closed.
        if not self._stopping:
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _note_loop(self) -> None:
        self._loop_seen = time.monotonic()

    def _note_refusal(self, refusal: UnusableStore) -> None:
        self._refusal = refusal
        if self._service:
            self._service.cancel()

    def _note_lost(self, lease: str) -> None:
        if self.lease == lease:
            self.lease = ""

    def _note_alive(self, alive: list[Registration]) -> None:
        if alive != self.alive:
            self.alive = alive
            self.changed.set()
