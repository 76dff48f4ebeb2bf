"""Shows why pods wait."""

from collections import defaultdict
from collections.abc import Mapping

from moorage.cli.terminal import Styled, Text, paragraph
from moorage.wording import PREEMPTION, count, reasons_in, some

_GROUPS_SHOWN = 10


def show_message(message: str, indent: int, label: Text = "") -> None:
    filters, _, preemption = message.partition(PREEMPTION)
    paragraph(filters, indent, label=label)
    if preemption:
        paragraph(f"preemption: {preemption}", indent, style="faint")


def show_pending(messages: Mapping[str, str], *, every_reason: bool = False) -> None:
    """Groups pods whose nodes refused them for the same reasons, however many nodes gave each."""
    by_reasons: defaultdict[frozenset[str], list[str]] = defaultdict(list)
    for pod, message in messages.items():
        by_reasons[frozenset(reasons_in(message))].append(pod)
    groups = sorted(by_reasons.values(), key=len, reverse=True)

    indent = len(f"{len(groups[0]):,}") + 4
    shown = len(groups) if every_reason else _GROUPS_SHOWN
    for pods in groups[:shown]:
        label = Styled(f"{len(pods):>{indent - 2},}", "attention")
        paragraph(some(pods), indent, label=label, style="strong")
        message = messages[pods[0]]
        alike = all(messages[pod] == message for pod in pods)
        show_message(message if alike else f"For example, {message}", indent)
    if rest := groups[shown:]:
        others = f"{count(sum(map(len, rest)), 'more pod')}, for {count(len(rest), 'other reason')}"
        paragraph(others, indent, style="faint")
