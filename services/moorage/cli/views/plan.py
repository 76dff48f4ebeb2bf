"""The answer of `moorage plan`, as JSON or for people."""

from collections.abc import Sequence
from typing import Any

from moorage.cli.terminal import (
    ROWS_SHOWN,
    Styled,
    Text,
    heading,
    paragraph,
    print_json,
    say,
    say_rest,
    table,
)
from moorage.cli.views.reasons import show_pending
from moorage.planning.answer import Answer, Blocker, Outcome
from moorage.wording import count, some

_STYLES = {"yes": "good", "no": "bad", "unknown": "attention"}


def print_answer(answer: Answer, waited: list[str], warnings: list[str], output: str) -> None:
    """`waited` has the pods that had no node before the change."""
    if output == "json":
        print_json(_answer_data(answer) | {"waitedBefore": waited, "warnings": warnings})
        return
    outcome, limit = answer.outcome, None if output == "wide" else ROWS_SHOWN
    verdict = Styled(answer.verdict.capitalize(), _STYLES[answer.verdict])
    if answer.unknown:
        say(verdict, f": by what is known, {answer.summary}.")
        _show_blockers("Not counted", answer.unknown, limit)
    else:
        say(verdict, f": {answer.summary}.")
    _show_purchase(answer)
    if answer.remove:
        saving = f", which cost {_money(answer.price)} an hour" if answer.price else ""
        heading("Remove", count(len(answer.remove), "node") + saving)
        paragraph(some(answer.remove, limit or len(answer.remove)), 2)
    if answer.order and len(answer.order) > 1:
        heading("Order", count(len(answer.order), "step"))
        steps = [[str(number), ", ".join(nodes)] for number, nodes in enumerate(answer.order, 1)]
        _show_rows([], steps, limit)
    if answer.cases:
        _show_cases(answer.cases, limit)
    _show_blockers("Blocked by", outcome.blockers, limit)
    if outcome.pending:
        heading("Without a node", count(len(outcome.pending), "pod"))
        show_pending(outcome.pending, every_reason=limit is None)
    if outcome.preempted:
        heading("Preempted", count(len(outcome.preempted), "pod"))
        paragraph(some(outcome.preempted, limit or len(outcome.preempted)), 2)
    if outcome.moves and outcome.holds:
        heading("Moves", count(len(outcome.moves), "pod"))
        _show_rows(
            ["POD", "FROM", "TO"], [[m.pod, m.source, m.target] for m in outcome.moves], limit
        )
    if answer.kept:
        heading("Must stay", count(len(answer.kept), "node"))
        _show_rows([], list(answer.kept.items()), limit)
    if waited and not answer.counts_waiting_pods:
        say()
        paragraph(f"Waited before, and so do not count: {some(waited)}.", 0, style="faint")


def _answer_data(answer: Answer) -> dict[str, Any]:
    cases = answer.cases and [
        {"name": name, "answer": "yes" if case.holds else "no", "pending": sorted(case.pending)}
        for name, case in answer.cases.items()
    ]
    optional = {
        "order": answer.order,
        "cases": cases,
        "add": answer.add,
        "remove": answer.remove,
        "price": answer.price,
        "lowerBound": answer.lower_bound,
        "kept": answer.kept,
    }
    outcome = answer.outcome
    return {
        "answer": answer.verdict,
        "summary": answer.summary,
        "pending": sorted(outcome.pending),
        "reasons": outcome.pending,
        "blockers": [_blocker_data(each) for each in (*answer.unknown, *outcome.blockers)],
        **{name: value for name, value in optional.items() if value is not None},
        "moves": [
            {"pod": m.pod, "from": m.source, "replacement": m.replacement, "to": m.target or None}
            for m in outcome.moves
        ],
        "preempted": outcome.preempted,
    }


def _blocker_data(blocker: Blocker) -> dict[str, str]:
    namespace, _, name = blocker.key.rpartition("/")
    return {"kind": blocker.kind, "namespace": namespace, "name": name, "reason": blocker.reason}


def _show_purchase(answer: Answer) -> None:
    if not answer.add or answer.price is None or answer.lower_bound is None:
        return
    heading("Add", f"{_money(answer.price)} an hour")
    table(["TYPE", "NODES"], [[k, f"{n:,}"] for k, n in answer.add.items()], right=[1], indent=2)
    bound = f"Lower bound: {_money(answer.lower_bound)} an hour"
    if answer.lower_bound < answer.price:
        paragraph(f"{bound}. The search stopped there, so a cheaper set may exist.", 2)
    else:
        paragraph(f"{bound}. Every cheaper set was tried or ruled out.", 2)


def _show_cases(cases: dict[str, Outcome], limit: int | None) -> None:
    heading("Cases", f"{len(cases):,}")
    rows: list[list[Text]] = [
        [
            name,
            Styled("yes", "good") if case.holds else Styled("no", "bad"),
            f"{sum(bool(move.target) for move in case.moves):,} replaced",
            f"{len(case.pending):,} without a node" if case.pending else "",
        ]
        for name, case in sorted(cases.items(), key=lambda item: item[1].holds)
    ]
    _show_rows([], rows, limit)


def _show_blockers(title: str, blockers: list[Blocker], limit: int | None) -> None:
    if blockers:
        heading(title, count(len(blockers), "object"))
    for blocker in blockers[:limit]:
        paragraph(f"{blocker.kind} {blocker.key}", 2, style="strong")
        paragraph(blocker.reason, 4)
    say_rest(len(blockers) - len(blockers[:limit]))


def _show_rows(header: list[str], rows: Sequence[Sequence[Text]], limit: int | None) -> None:
    table(header, rows[:limit], indent=2)
    say_rest(len(rows) - len(rows[:limit]))


def _money(amount: float) -> str:
    """With two decimals, or up to four if the prices have them."""
    text = f"{amount:,.4f}"
    return text[:-2] + text[-2:].rstrip("0")
