"""The services of one cluster and their Redis, as processes on this machine."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from moorage.access.settings import Access
from moorage.local.launcher import Launcher
from moorage.local.plan import LaunchPlan, LocalClusterError
from moorage.runtime.settings import ANY_LOOPBACK_PORT, Role, Settings
from moorage.telemetry.destination import wants_traces

if TYPE_CHECKING:
    from moorage.client import Client

__all__ = ["Addresses", "LocalCluster", "LocalClusterError"]

_SCRAPE_SECONDS = 30.0
_RETRY_SECONDS = 0.01


class Addresses(NamedTuple):
    server: str
    """The public API."""
    coordinator: str
    metrics: list[tuple[str, str]]
    """Each service's role, and the URL of its metrics."""
    jaeger: str | None = None
    console: str | None = None


class LocalCluster:
    """Runs a cluster's services and their Redis as child processes.

    Entering only spawns them, so the caller can read its input while they start. No process or
    temporary file outlasts the caller, even if it is killed. Libraries are imported where they are
    first needed, so that the time they take overlaps with the start.
    """

    def __init__(
        self,
        workers: int = 2,
        redis: str | None = None,
        data_dir: Path | str | None = None,
        listen: str = ANY_LOOPBACK_PORT,
        seed: int = 0,
        stepped: bool = False,
        max_batch: int = Settings.max_batch,
        log_level: str = "warning",
        trace_rate: float = Settings.trace_rate,
        jaeger: bool = False,
        access: Access | None = None,
        slow_cycle: float = Settings.slow_cycle,
        plugin_cpu: bool = False,
        console: str | None = None,
        allowed_hosts: Sequence[str] = (),
    ) -> None:
        """`console` is the address at which to serve one."""
        if redis and data_dir:
            raise LocalClusterError("a data folder is for a private Redis; give one or the other")
        self.access = access or Access()
        common: dict[str, Any] = {
            "log_level": log_level,
            "trace_rate": trace_rate,
            "plugin_cpu": plugin_cpu,
            "access": self.access,
        }
        coordinator = {
            "seed": seed,
            "stepped": stepped,
            "max_batch": max_batch,
            "slow_cycle": slow_cycle,
        }
        services: list[tuple[Role, dict[str, Any]]] = [
            ("coordinator", common | coordinator),
            ("queue", common | {"listen": listen}),
        ]
        services += [("worker", common)] * workers
        page = {"listen": console, "allowed_hosts": allowed_hosts, "seed": seed}
        borrowed = bool(redis) and stepped
        keeps_state = bool(data_dir or redis) and not borrowed
        self._workers = workers
        self._plan = LaunchPlan(
            services=services,
            redis=redis,
            data_dir=str(Path(data_dir).absolute()) if data_dir else None,
            prefix=f"moorage-{os.urandom(8).hex()}" if borrowed else LaunchPlan.prefix,
            drop_keys=borrowed,
            jaeger=jaeger,
            console=page | {"log_level": log_level, "access": self.access} if console else None,
            graceful=keeps_state or (wants_traces() and not jaeger),
        )
        self._addresses: Addresses | None = None

    def __enter__(self) -> Self:
        self._launcher = Launcher(self._plan)
        return self

    def __exit__(self, *_: object) -> None:
        self._launcher.stop()

    @property
    def pids(self) -> dict[str, list[int]]:
        """The process IDs by role, with "redis" and "supervisor". Complete once it is ready."""
        return dict(self._launcher.pids)

    @property
    def redis_url(self) -> str:
        """The URL with which other services can join. It is known once the cluster is ready."""
        return self._plan.redis or self._address_of("redis")

    def wait_ready(self) -> Addresses:
        """Returns when every worker serves its shard."""
        if self._addresses is None:
            self._addresses = self._await_workers()
        return self._addresses

    def client(self) -> "Client":
        """Returns a client that uses the services' own credentials."""
        from moorage.client import Client

        server = self.wait_ready().server
        # The queue service is on this machine, whichever address it listens on.
        return Client(server, insecure=True, **self._credentials())

    def wait(self) -> NoReturn:
        """Blocks until a service or Redis ends, and raises LocalClusterError with the cause."""
        while True:
            self._launcher.listen()

    def scrape(self) -> str:
        """All services' metrics as they stand, in Prometheus's text format."""
        from urllib.request import ProxyHandler, build_opener

        from moorage.local.exposition import merge

        direct = build_opener(ProxyHandler({}))
        seen: Counter[str] = Counter()
        expositions = {}
        for role, url in self.wait_ready().metrics:
            seen[role] += 1
            try:
                with direct.open(url, timeout=_SCRAPE_SECONDS) as reply:
                    expositions[f"{role}-{seen[role]}"] = reply.read().decode()
            except OSError as error:
                raise LocalClusterError(f"cannot read the {role}'s metrics: {error}") from None
        return merge(expositions)

    def _await_workers(self) -> Addresses:
        import grpc

        from moorage.access.tokens import header_for
        from moorage.client.connection import connect
        from moorage.v1.internal_pb2 import AwaitWorkersRequest
        from moorage.v1.internal_pb2_grpc import CoordinatorStub

        addresses = self._await_listening()
        credentials = self._credentials()
        metadata = [header_for(credentials["token"])] if credentials["token"] else []
        channel, _ = connect(grpc, addresses.coordinator, None, credentials["tls"], False)
        with channel:
            while True:
                call = CoordinatorStub(channel).AwaitWorkers.future(
                    AwaitWorkersRequest(count=self._workers), metadata=metadata
                )
                while not call.done():
                    self._launcher.listen(_RETRY_SECONDS)
                if call.code() is grpc.StatusCode.OK:
                    return addresses
                # A coordinator is unavailable until it leads, or when it has just died.
                if call.code() is not grpc.StatusCode.UNAVAILABLE:
                    raise LocalClusterError(f"the workers did not join: {call.details()}")
                self._launcher.listen(_RETRY_SECONDS)

    def _credentials(self) -> dict[str, Any]:
        from moorage.access.credentials import Credentials

        own = Credentials(self.access)
        return {"tls": own.tls, "token": own.tokens and own.tokens.current().own}

    def _await_listening(self) -> Addresses:
        counts = Counter(role for role, _ in self._plan.services)
        ready = {role: self._launcher.wait_for(role, count) for role, count in counts.items()}
        # The supervisor's last pid may follow that service's own report.
        while len(self._launcher.pids["worker"]) < self._workers:
            self._launcher.listen()
        return Addresses(
            server=ready["queue"][0]["address"],
            coordinator=ready["coordinator"][0]["address"],
            metrics=[(role, one["metrics"]) for role, each in ready.items() for one in each],
            jaeger=self._address_of("jaeger") if self._plan.jaeger else None,
            console=self._address_of("console") if self._plan.console else None,
        )

    def _address_of(self, role: str) -> str:
        return self._launcher.wait_for(role)[0]["address"]
