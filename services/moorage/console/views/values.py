"""What the views have in common."""

from collections.abc import Mapping
from typing import Any

from moorage.objects.scalars import seconds_of
from moorage.wording import amount, share

Data = dict[str, Any]


class NotFound(Exception):
    """What a link names does not exist, or no longer does."""


def use(resource: str, used: int, total: int) -> Data:
    return {
        "resource": resource,
        "used": amount(resource, used),
        "total": amount(resource, total),
        "share": share(used, total),
    }


def amounts(requests: Mapping[str, int]) -> list[str]:
    return [
        f"{amount(name, requests[name])}\N{NO-BREAK SPACE}{name}"
        for name in sorted(requests, key=by_interest)
    ]


def by_interest(resource: str) -> tuple[int, str]:
    """Sorts GPUs and other extended resources first, since they are what is scarce."""
    usual = {"cpu": 1, "memory": 2, "pods": 4}
    return usual.get(resource, 0 if "." in resource else 3), resource


def seconds_or_zero(timestamp: str) -> int:
    return seconds_of(timestamp) if timestamp else 0


def trace_url(jaeger_url: str | None, trace_id: str) -> str:
    return f"{jaeger_url.rstrip('/')}/trace/{trace_id}" if jaeger_url and trace_id else ""
