"""Explains the pods that a simulation has left pending, against the cluster as it ended."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice, zip_longest

from moorage.cli.simulation.outcomes import Outcome
from moorage.cli.terminal import paragraph, say
from moorage.cli.views.explanation import show_explanations
from moorage.client import Client, Explanation, Reference
from moorage.wording import count

MOST_EXPLAINED = 100
_SHOWN = 5


def explain_pending(client: Client, pods: Sequence[Outcome]) -> list[Explanation]:
    """Explains a pod of each message in turn, so that many replicas hide no other pod."""
    by_message: defaultdict[str | None, list[Outcome]] = defaultdict(list)
    for pod in pods:
        if not pod.node:
            by_message[pod.message].append(pod)
    in_turn = filter(None, chain.from_iterable(zip_longest(*by_message.values())))
    chosen = islice(in_turn, MOST_EXPLAINED)
    return [client.explain(Reference("Pod", pod.name, pod.namespace)) for pod in chosen]


def show_why(explanations: list[Explanation], pending: int, *, wide: bool) -> None:
    """Of the pods that have the same outlook, it shows the first."""
    distinct: list[Explanation] = []
    for each in explanations:
        if all(each.outlook != other.outlook for other in distinct):
            distinct.append(each)
    shown = distinct if wide else distinct[:_SHOWN]
    if not shown:
        return
    say()
    show_explanations(shown, wide=False)
    if hidden := len(distinct) - len(shown):
        say()
        paragraph(f"{count(hidden, 'more explanation')}; -o wide shows all.", 0, style="faint")
    if pending > len(explanations):
        looked = f"Only {len(explanations):,} of the {pending:,} pending pods were looked at."
        paragraph(looked, 0, style="faint")
