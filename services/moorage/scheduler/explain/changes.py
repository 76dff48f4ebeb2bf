"""The changes that could remove an obstacle, and how each is made in a trial."""

from collections import Counter
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorage.framework.obstacles import Code
from moorage.objects.rules import NodeAffinity, NodeSelector, NodeSelectorRequirement, Toleration
from moorage.objects.shape import PodShape
from moorage.plugins.node_unschedulable import CORDON
from moorage.scheduler.explain.survey import Cause

_MEBIBYTE = 1 << 20
_CONDITION_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")
"""They say that a node is unwell, so tolerating one is no fix."""


class Action(StrEnum):
    """The kinds of change. `rule` is that of the obstacle, unless a comment says otherwise."""

    LOWER_REQUEST = "LowerRequest"
    TOLERATE = "Tolerate"
    REMOVE_NODE_NAME = "RemoveNodeName"
    REMOVE_NODE_SELECTOR = "RemoveNodeSelector"
    REMOVE_NODE_AFFINITY = "RemoveNodeAffinity"
    REMOVE_HOST_PORT = "RemoveHostPort"
    PREFER_TERM = "PreferTerm"
    RAISE_MAX_SKEW = "RaiseMaxSkew"
    SCHEDULE_ANYWAY = "ScheduleAnyway"
    SHRINK_GANG = "ShrinkGang"
    UNCORDON = "Uncordon"  # the name of the node
    MOVE_PODS = "MovePods"  # their keys


class Change(NamedTuple):
    """A change to the pod, to its gang or to the cluster."""

    action: Action
    rule: Any = None
    old: int = 0
    new: int = 0

    @property
    def size(self) -> float:
        """Orders fixes that have equally many changes. An amount counts by its share."""
        if self.old:
            return abs(self.new - self.old) / max(self.new, self.old)
        return 0.5 + (0.1 * len(self.rule) if self.action is Action.MOVE_PODS else 0)


_REMOVALS = {
    Code.NODE_NAME: Action.REMOVE_NODE_NAME,
    Code.NODE_SELECTOR: Action.REMOVE_NODE_SELECTOR,
    Code.NODE_AFFINITY: Action.REMOVE_NODE_AFFINITY,
    Code.HOST_PORT: Action.REMOVE_HOST_PORT,
    Code.POD_AFFINITY: Action.PREFER_TERM,
    Code.POD_ANTI_AFFINITY: Action.PREFER_TERM,
    Code.NO_TOPOLOGY_LABEL: Action.SCHEDULE_ANYWAY,
}


def change_for(
    cause: Cause, node: str, is_gang: bool, least_requests: Counter[str]
) -> Change | None:
    """The least that would remove one cause. Only a trial shows whether it does."""
    code, rule = cause.code, cause.rule
    if code is Code.CORDONED or (code is Code.TAINT and rule.key == CORDON.key):
        return Change(Action.UNCORDON, node)
    if code is Code.TAINT:
        return None if rule.key.startswith(_CONDITION_TAINTS) else Change(Action.TOLERATE, rule)
    if code is Code.INSUFFICIENT:
        # Smaller pods of a gang also leave more room for one another.
        amount = max(cause.found, cause.wanted // 2 if is_gang else 0)
        amount -= amount % step_of(rule)
        if amount <= 0 or (amount := max(amount, least_requests[rule])) >= cause.wanted:
            return None
        return Change(Action.LOWER_REQUEST, rule, cause.wanted, amount)
    if code is Code.SKEW:
        return Change(Action.RAISE_MAX_SKEW, rule, cause.wanted, cause.found)
    if code is Code.OTHERS_ANTI_AFFINITY and cause.found == len(cause.pods):
        return Change(Action.MOVE_PODS, cause.pods)
    return Change(_REMOVALS[code], rule) if code in _REMOVALS else None


def step_of(resource: str) -> int:
    """The least difference in a request that is worth writing down."""
    is_bytes = resource.endswith(("memory", "storage")) or resource.startswith("hugepages-")
    return _MEBIBYTE if is_bytes else 1


def changed(pod: PodShape, change: Change) -> PodShape:
    """The pod is returned as it is if the change is not to a rule that it has."""
    action, rule, old, new = change
    match action:
        case Action.LOWER_REQUEST if pod.requests.get(rule) == old:
            return replace(pod, requests=pod.requests | {rule: new})
        case Action.TOLERATE:
            toleration = Toleration(key=rule.key, value=rule.value, effect=rule.effect)
            return replace(pod, tolerations=(*pod.tolerations, toleration))
        case Action.REMOVE_NODE_NAME:
            return replace(pod, node_name="")
        case Action.REMOVE_NODE_SELECTOR:
            return replace(pod, node_selector=dict(_without(pod.node_selector.items(), rule)))
        case Action.REMOVE_NODE_AFFINITY if pod.node_affinity:
            return replace(pod, node_affinity=_without_requirement(pod.node_affinity, rule))
        case Action.REMOVE_HOST_PORT:
            return replace(pod, host_ports=_without(pod.host_ports, rule))
        case Action.PREFER_TERM:
            return replace(pod, terms=_without(pod.terms, rule))
        case Action.RAISE_MAX_SKEW:
            wider = (replace(c, max_skew=new) if c == rule else c for c in pod.constraints)
            return replace(pod, constraints=tuple(wider))
        case Action.SCHEDULE_ANYWAY:
            softer = (replace(c, hard=False) if c == rule else c for c in pod.constraints)
            return replace(pod, constraints=tuple(softer))
    return pod


def _without(values: Any, unwanted: object) -> tuple[Any, ...]:
    return tuple(each for each in values if each != unwanted)


def _without_requirement(affinity: NodeAffinity, unwanted: NodeSelectorRequirement) -> NodeAffinity:
    terms = []
    for term in affinity.required.node_selector_terms if affinity.required else ():
        left = replace(term, match_expressions=_without(term.match_expressions, unwanted))
        if left != term and not (left.match_expressions or left.match_fields):
            # An empty term would match no node, so the whole requirement has to go.
            return replace(affinity, required=None)
        terms.append(left)
    required = NodeSelector(node_selector_terms=tuple(terms)) if affinity.required else None
    return replace(affinity, required=required)
