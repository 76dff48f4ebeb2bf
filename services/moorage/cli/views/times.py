"""Ages, expected starts and held room, as the commands show them."""

import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from moorage.cli.targets import Stored
from moorage.cli.terminal import NONE, Columns, field, warn
from moorage.client import Client, ClientError, ExpectedStart, InvalidRequest, Reference
from moorage.objects.held_room import HeldRoom
from moorage.objects.run_times import RunHistory
from moorage.wording import count, some

_RUNS_SHOWN = 4


def span(seconds: int) -> str:
    """A duration in its two largest units, such as 5h12m."""
    minutes, rest = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d{hours % 24}h"
    return f"{hours}h{minutes}m" if hours else f"{minutes}m{rest}s" if minutes else f"{rest}s"


def relative(moment: datetime) -> str:
    seconds = round((moment - datetime.now(UTC)).total_seconds())
    return (
        "now" if not seconds else f"in {span(seconds)}" if seconds > 0 else f"{span(-seconds)} ago"
    )


def age(timestamp: str) -> str:
    if not timestamp:
        return "<unknown>"
    return span(
        max(int((datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()), 0)
    )


def expected_starts(client: Client, waiting: Sequence[Reference]) -> dict[Reference, ExpectedStart]:
    """Asks when these will start. A failure only warns, since the rest of an answer stands."""
    try:
        return dict(zip(waiting, client.expected_starts(waiting), strict=True))
    except ClientError as error:
        warn(f"cannot estimate starts: {error}")
        return {}


def starts_when(start: ExpectedStart) -> str:
    return "unknown" if start.time is None else relative(max(start.time, datetime.now(UTC)))


def show_start(start: ExpectedStart) -> None:
    if start.time is None:
        field("Starts", f"unknown, since {start.why_unknown}")
        field("No limit", *[some(start.waits_for)] * bool(start.waits_for))
        return
    field("Starts", f"{starts_when(start)}, at {start.time:%Y-%m-%dT%H:%M:%SZ}", style="strong")
    field("Waits for", *[f"the end of {some(start.waits_for)}"] * bool(start.waits_for))
    field("Assuming", start.assumption, style="faint")


def held_rooms(client: Client) -> list[HeldRoom]:
    # An earlier release has no such kind.
    with contextlib.suppress(InvalidRequest):
        return msgspec.convert(client.list_objects("HeldRoom").objects, list[HeldRoom])
    return []


def show_held_nodes(nodes: Sequence[str]) -> None:
    if nodes:
        field("Holds room", f"on {count(len(nodes), 'node')}, as it comes free: {some(nodes)}")


def nodes_held_for(pod: str, holds: Sequence[HeldRoom]) -> list[str]:
    return [node.name for each in holds if each.spec.unit == pod for node in each.spec.nodes]


def holds_on(node: str, holds: Sequence[HeldRoom]) -> list[str]:
    lines = []
    for hold in holds:
        for held in (each for each in hold.spec.nodes if each.name == node):
            amounts = [f"{resource}={text}" for resource, text in sorted(held.requests.items())]
            until = f", free {_free_when(hold)}" if hold.spec.expected_start else ""
            what = ", ".join(amounts + ["all devices"] * held.devices)
            lines.append(f"{what} for {hold.holder}{until}")
    return lines


def hold_columns(stored: Stored) -> Columns:
    hold = msgspec.convert(stored, HeldRoom)
    return {
        "FOR": hold.holder,
        "PRIORITY": str(hold.spec.priority),
        "NODES": some([node.name for node in hold.spec.nodes]),
        "WAITED": age(hold.spec.waiting_since),
        "FREE": _free_when(hold) if hold.spec.expected_start else "unknown",
    }


def history_columns(stored: Stored) -> Columns:
    spec = msgspec.convert(stored, RunHistory).spec
    runs = [f"{span(run.seconds)} of {span(run.limit)}" for run in spec.runs[::-1][:_RUNS_SHOWN]]
    return {
        "USER": spec.user or NONE,
        "LAST END": f"{age(spec.updated)} ago",
        "LATEST RUNS, OF THEIR LIMITS": ", ".join(runs),
    }


def _free_when(hold: HeldRoom) -> str:
    """When the room is free at the latest. Work may end before its limit."""
    left = datetime.fromisoformat(hold.spec.expected_start) - datetime.now(UTC)
    seconds = round(left.total_seconds())
    return f"within {span(seconds)}" if seconds > 0 else "at any moment"
