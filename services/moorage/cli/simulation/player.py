"""Plays steps against a stepped cluster, and watches their outcomes."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, Self

import grpc
from google.protobuf.message import Message

from moorage.cli.inputs.checks import Checked, blame
from moorage.cli.inputs.manifests import label
from moorage.cli.simulation.outcomes import OutcomeTracker
from moorage.cli.simulation.steps import SimulationStep
from moorage.client import ClientError, InvalidRequest
from moorage.client.connection import CHANNEL_OPTIONS, Retries
from moorage.client.operations import Call, split_calls
from moorage.client.synchronous import follow, send
from moorage.client.watching import Cursor
from moorage.local.cluster import Addresses
from moorage.v1 import internal_pb2 as internal
from moorage.v1 import scheduler_pb2 as api
from moorage.v1.internal_pb2_grpc import CoordinatorStub
from moorage.v1.scheduler_pb2_grpc import SchedulerStub

# Small calls first, so that scheduling starts while the rest is still being stored.
_FIRST_CALLS = (64, 128, 256)
_CALL_SIZE = 512
_WATCH_RETRY_SECONDS = 30.0


@dataclass(frozen=True)
class Played:
    pods: int
    """The pods that the step added without a node."""
    bound: int
    """The pods bound during the step, those of earlier steps included."""
    seconds: float


class Player:
    """Applies a simulation's steps to a cluster.

    Calls have no time limit, since a step may be large. `abort` ends them.
    """

    def __init__(self, addresses: Addresses) -> None:
        self.tracker = OutcomeTracker()
        self.warnings: list[str] = []
        self.sent = 0
        self._server = addresses.server
        self._channels = [
            grpc.insecure_channel(address, CHANNEL_OPTIONS)
            for address in (addresses.server, addresses.coordinator)
        ]
        self._scheduler = SchedulerStub(self._channels[0])
        self._coordinator = CoordinatorStub(self._channels[1])
        self._heard = threading.Condition()
        self._revision = -1
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        # Connected and watching before any step's clock starts.
        self._call(self._coordinator, "Sync", api.SyncRequest())
        threading.Thread(target=self._watch, daemon=True).start()
        self._hear_until(0)
        return self

    def __exit__(self, *exception: object) -> None:
        self.abort(ClientError("the simulation has ended"))

    def abort(self, failure: Exception) -> None:
        """Makes the present call and all later ones raise the failure. Any thread may call it."""
        with self._heard:
            self._failure = self._failure or failure
            self._heard.notify_all()
        for channel in self._channels:
            channel.close()

    def play(self, step: SimulationStep) -> Played:
        """Applies the step, and lets the cluster settle."""
        return self._timed(step, pause=not step.order_suffices, conclude=self._settle)

    def load(self, step: SimulationStep) -> Played:
        """Applies the step, and lets no pod be tried."""
        return self._timed(step, pause=True, conclude=self._sync)

    def refresh_messages(self) -> None:
        """Tries the parked pods once more, if the cluster has changed since their messages."""
        if self.tracker.has_stale_messages():
            self._hear_until(self._settle(retry_all=True))

    def _timed(self, step: SimulationStep, pause: bool, conclude: Callable[[], int]) -> Played:
        arrivals, bindings = self.tracker.arrivals, self.tracker.bindings
        self.tracker.note_change()
        start = time.perf_counter()
        self._call(self._coordinator, "Pause", internal.PauseRequest(try_arrivals=not pause))
        self._apply(step.objects)
        self._delete(step)
        self._hear_until(conclude())
        seconds = time.perf_counter() - start
        return Played(self.tracker.arrivals - arrivals, self.tracker.bindings - bindings, seconds)

    def _apply(self, objects: list[Checked]) -> None:
        sizes = chain(_FIRST_CALLS, repeat(_CALL_SIZE))
        for texts in split_calls((each.text for each in objects), sizes):
            try:
                response = self._call(self._scheduler, "Apply", api.ApplyRequest(manifests=texts))
            except InvalidRequest as error:
                raise blame(error, objects) from None
            self.warnings += response.warnings
            self.sent += len(texts)

    def _delete(self, step: SimulationStep) -> None:
        for start in range(0, len(step.deletions), _CALL_SIZE):
            doomed = step.deletions[start : start + _CALL_SIZE]
            request = api.DeleteRequest(
                objects=[api.Reference(kind=k, namespace=ns, name=n) for k, ns, n in doomed]
            )
            found = self._call(self._scheduler, "Delete", request).found
            self.warnings += [
                f"{step.source}: {label(*identity)} does not exist"
                for identity, existed in zip(doomed, found, strict=True)
                if not existed
            ]
            self.sent += len(doomed)

    def _settle(self, retry_all: bool = False) -> int:
        request = internal.SettleRequest(retry_all=retry_all)
        return int(self._call(self._coordinator, "Settle", request).revision)

    def _sync(self) -> int:
        self._call(self._coordinator, "Sync", api.SyncRequest())
        request = api.ListRequest(kind="Pod", page_size=1)
        return int(self._call(self._scheduler, "List", request).revision)

    def _call(self, stub: object, method: str, request: Message) -> Any:
        try:
            return send(stub, Call(method, request), Retries(self._server, None))
        # A closed channel raises ValueError.
        except (ClientError, ValueError) as error:
            raise self._failure or error from None

    def _watch(self) -> None:
        cursor = Cursor(self._server, _WATCH_RETRY_SECONDS, api.WatchRequest(), None)
        try:
            for response in follow(self._scheduler, cursor):
                with self._heard:
                    self.tracker.record(response)
                    self._revision = response.revision
                    self._heard.notify_all()
        except Exception as failure:
            self.abort(failure)

    def _hear_until(self, revision: int) -> None:
        with self._heard:
            self._heard.wait_for(lambda: self._failure or self._revision >= revision)
        if self._failure:
            raise self._failure
