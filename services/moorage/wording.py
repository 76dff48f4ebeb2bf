"""Words numbers, amounts and reasons alike for the command line, the plans and the console."""

import re
from collections.abc import Sequence

NOT_TRIED = "Not tried yet."
PREEMPTION = " preemption: "
"""In a pod's message, what preemption found comes after this."""

_IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")
_NODE_COUNT = re.compile(r"(?<=[:,] )\d+ |^0/\d+")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], limit: int = 3) -> str:
    """Joins the first few names, and says how many more there are."""
    if len(names) <= limit + 1:
        return ", ".join(names)
    return f"{', '.join(names[:limit])} and {len(names) - limit:,} more"


def amount(resource: str, value: int) -> str:
    """Rounds an amount for reading: CPU in cores, and bytes in the largest unit that fits."""
    if resource == "cpu":
        return f"{value}m" if 0 < value < 1000 else _rounded(value / 1000)
    if resource.startswith(_IN_BYTES):
        for power, unit in ((50, "Pi"), (40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
            if value >> power:
                return _rounded(value / (1 << power)) + unit
    return f"{value:,}"


def share(used: int, total: int) -> float:
    """What is used where nothing is offered counts as all of it."""
    return used / total if total else float(used > 0)


def reasons_in(message: str) -> list[str]:
    """The parts of a pod's message, without the numbers of nodes or what preemption found."""
    filters = _NODE_COUNT.sub("", message.partition(PREEMPTION)[0]).rstrip(".")
    return re.split("[:,] ", filters)


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.1f}".removesuffix(".0")
