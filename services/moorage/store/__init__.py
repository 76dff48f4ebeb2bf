"""Redis: the objects, the queues and the change log."""

import sys

# redis-py loads OpenTelemetry's metrics SDK if it can, for a feature that is not used here. That
# would be a noticeable part of each start, so it is hidden for as long as the import takes.
if "opentelemetry" not in sys.modules:
    sys.modules["opentelemetry"] = None  # type: ignore[assignment]
    try:
        import redis.asyncio  # noqa: F401
    finally:
        del sys.modules["opentelemetry"]
