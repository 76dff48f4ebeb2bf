"""Puts an outlook into the API's message, with the text that goes with its data."""

from moorage.scheduler.explain.changes import Action, Change
from moorage.scheduler.explain.outlook import Outlook
from moorage.scheduler.explain.survey import Cause, Rule
from moorage.scheduler.explain.wording import say_cause, say_change, say_rule, subject_of
from moorage.v1 import scheduler_pb2 as pb


def outlook_message(outlook: Outlook) -> pb.Outlook:
    return pb.Outlook(
        gang=outlook.gang,
        workload=outlook.workload,
        flavors=outlook.flavors,
        needed=outlook.needed,
        fitting=outlook.fitting,
        domain=outlook.domain,
        nodes=outlook.nodes,
        victims=outlook.victims,
        quota_victims=outlook.quota_victims,
        held_back=outlook.held_back,
        message=outlook.message,
        rules=map(_rule, outlook.rules),
        nearest=[pb.NearNode(name=n.name, causes=map(_cause, n.causes)) for n in outlook.nearest],
        fixes=[
            pb.Fix(changes=map(_change, fix.changes), nodes=fix.nodes, victims=fix.victims)
            for fix in outlook.fixes
        ],
        cut_short=outlook.is_cut_short,
        sample=outlook.sample,
    )


def _rule(rule: Rule) -> pb.FailedRule:
    return pb.FailedRule(
        plugin=rule.plugin,
        code=rule.code,
        subject=subject_of(rule.rule),
        nodes=rule.nodes,
        only=rule.only,
        text=say_rule(rule),
    )


def _cause(cause: Cause) -> pb.Cause:
    return pb.Cause(
        plugin=cause.plugin,
        code=cause.code,
        subject=subject_of(cause.rule),
        wanted=cause.wanted,
        found=cause.found,
        pods=cause.pods,
        text=say_cause(cause),
    )


def _change(change: Change) -> pb.Change:
    action, rule, old, new = change
    subject = ",".join(rule) if action is Action.MOVE_PODS else subject_of(rule)
    return pb.Change(action=action, subject=subject, old=old, new=new, text=say_change(change))
