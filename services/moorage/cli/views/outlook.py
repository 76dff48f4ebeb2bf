"""Shows why a pod or a gang waits: the smallest fixes, the nearest nodes and the rules."""

from moorage.cli.terminal import Styled, heading, paragraph, say, table
from moorage.client import Fix, Outlook
from moorage.wording import count, some

_RULES_SHOWN = 10
_WIDEST_MARGIN = 30


def show_outlook(outlook: Outlook, *, wide: bool) -> None:
    """Shows the fixes, nodes and rules for a pod or gang that no node takes."""
    if victims := outlook.quota_victims:
        say()
        paragraph(
            f"What follows is after preempting {some(victims)} for its quota. "
            "A fix that asks for less may spare some of those.",
            0,
            style="attention",
        )
    show_fixes(outlook)
    show_nodes(outlook, "Nearest nodes")
    if not outlook.rules:
        return
    heading("In the way", "how many nodes fail each rule, and how many fail only that one")
    shown = outlook.rules if wide else outlook.rules[:_RULES_SHOWN]
    rows = [[f"{each.nodes:,}", f"{each.only:,}", each.plugin, each.text] for each in shown]
    table(["NODES", "ONLY", "PLUGIN", "RULE"], rows, right=(0, 1), indent=2)
    if rest := len(outlook.rules) - len(shown):
        paragraph(f"{count(rest, 'more rule')}; -o wide lists more.", 2, style="faint")


def show_fixes(outlook: Outlook) -> None:
    heading("Smallest fixes", "each has been tried" if outlook.fixes else "none was found")
    for number, fix in enumerate(outlook.fixes, 1):
        paragraph(fix_text(fix), 5, label=Styled(f"  {number}.", "good"))
    if outlook.cut_short:
        paragraph("The search was cut short, so there may be others.", 2, style="faint")


def fix_text(fix: Fix) -> str:
    changes = ", and ".join(change.text for change in fix.changes)
    by = f", by preempting {some(fix.victims)}" if fix.victims else ""
    return f"{changes[:1].upper()}{changes[1:]}: it then goes to {some(fix.nodes)}{by}."


def show_nodes(outlook: Outlook, title: str) -> None:
    if not outlook.nearest:
        return
    beside = outlook.fitting if not outlook.nodes else 0
    where = f" of {outlook.domain}" if outlook.domain else ""
    heading(title + where, f"for the next pod, with {beside:,} in place" if beside else "")
    margin = min(max(len(node.name) for node in outlook.nearest) + 4, _WIDEST_MARGIN)
    for node in outlook.nearest:
        label = Styled(f"  {node.name}", "strong")
        if len(label.text) + 2 > margin:
            paragraph(node.name, 2, style="strong")
            label = Styled("")
        for text in [cause.text for cause in node.causes] or ["passes every filter"]:
            paragraph(text, margin, label=label)
            label = Styled("")
