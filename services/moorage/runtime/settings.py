"""What a service is told when it starts. Everything else it learns from the store."""

from dataclasses import dataclass, field
from typing import Literal

from moorage.access.settings import Access

Role = Literal["queue", "worker", "coordinator"]

ANY_LOOPBACK_PORT = "127.0.0.1:0"


@dataclass(frozen=True)
class Settings:
    redis: str = field(repr=False)
    """A URL, which may hold a password."""
    prefix: str = "moorage"
    """Names the cluster's keys, so that several clusters can share one Redis."""
    listen: str = ANY_LOOPBACK_PORT
    advertise: str | None = None
    """The host at which other services reach this one, if not the one it listens on."""
    metrics_listen: str = ANY_LOOPBACK_PORT
    log_level: str = "info"
    access: Access = field(default_factory=Access)

    plugin_cpu: bool = False
    """Whether the built-in plugins' CPU time is measured too, which slows them."""

    # The queue service's alone.
    jaeger_url: str | None = None
    """Where people reach Jaeger's pages, for links to traces."""

    # The coordinator's alone.
    seed: int = 0
    max_batch: int = 1024
    trace_rate: float = 0.1
    """The share of cycles that are sampled."""
    slow_cycle: float = 1.0
    """A cycle that takes more seconds than this is traced even if it was not sampled."""
    stepped: bool = False
    """Has no timers, and lets a client pause it and settle it, so that runs repeat."""
