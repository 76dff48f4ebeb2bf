"""Shows how full nodes are."""

from statistics import median

from moorage.cli.terminal import Styled, Text, table
from moorage.client import NodeUsage
from moorage.wording import amount, share

_BAR_WIDTH = 20
_FIRST = ("cpu", "memory")


def show_fullness(nodes: list[NodeUsage]) -> None:
    """Shows the use of CPU, memory, pods, and any other resource or driver's devices in use."""
    nodes = [
        NodeUsage(n.name, n.allocatable | n.devices, n.requested | n.devices_in_use) for n in nodes
    ]
    requested = {name for node in nodes for name, value in node.requested.items() if value}
    several = len(nodes) > 1
    rows = []
    for resource in [*_FIRST, *sorted(requested - {*_FIRST, "pods"}), "pods"]:
        uses = [(n.requested.get(resource, 0), n.allocatable.get(resource, 0)) for n in nodes]
        used, room = sum(used for used, _ in uses), sum(room for _, room in uses)
        shares = [share(used, room) for used, room in uses if room] or [0]
        row: list[Text] = [resource, f"{amount(resource, used)} of {amount(resource, room)}"]
        row.append(_bar(share(used, room)))
        if several:
            row += [f"{median(shares):.0%}", f"{max(shares):.0%}"]
        rows.append(row)
    header = ["RESOURCE", "REQUESTED", "", *(["MEDIAN", "FULLEST"] if several else [])]
    table(header, rows, right=(1, 3, 4), indent=2)


def _bar(part: float) -> Styled:
    filled = round(min(part, 1) * _BAR_WIDTH)
    style = "bad" if part > 1 else "attention" if part >= 0.9 else "good"
    return Styled(f"{'█' * filled}{'░' * (_BAR_WIDTH - filled)} {part:4.0%}", style)
