"""Says what room a gang lacks."""

from collections.abc import Mapping, Sequence

import numpy as np

from moorage.cluster.arrays import Ints
from moorage.cluster.node_set import NodeSet
from moorage.cluster.state import Cluster
from moorage.framework.gang import Applicant, GangPlan, Miss
from moorage.objects.quantity import format_amount

_INSUFFICIENT = "Insufficient "


def shortfall(plan: GangPlan, applicants: Sequence[Applicant], least: int, cluster: Cluster) -> str:
    """Such as "6 of 8 pods fit; 70 GPUs are free, but only 6 nodes have 8", for an undone plan."""
    miss = plan.misses[0]
    if least <= 1:
        return miss.failure.message
    summary = f"{plan.fitted} of {least} pods fit"
    if scarcity := _scarcity(miss, applicants, least, cluster):
        summary += f"; {scarcity}"
    return f"{summary}. For the next pod, {miss.failure.message}"


def lack_of(wanted: Mapping[str, int], cluster: Cluster) -> str:
    """Empty if all nodes together have that much free."""
    for resource, asked in wanted.items():
        if (free := sum(_free(cluster, resource).tolist())) < asked:
            return f"only {_are_free(resource, free)}, of {format_amount(resource, asked)}"
    return ""


def _scarcity(miss: Miss, applicants: Sequence[Applicant], least: int, cluster: Cluster) -> str:
    """Of the resource that most nodes lack, on the nodes that no earlier filter ruled out."""
    refusals = [
        refusal
        for _, refusal in (miss.diagnosis.refusals if miss.diagnosis else ())
        if refusal.reason.startswith(_INSUFFICIENT)
    ]
    if not refusals:
        return ""
    commonest = max(refusals, key=lambda refusal: int(np.count_nonzero(refusal.nodes)))
    resource = commonest.reason.removeprefix(_INSUFFICIENT)
    free = _free(cluster, resource)[np.logical_or.reduce([each.nodes for each in refusals])]
    total, each = sum(free.tolist()), miss.shape.requests.get(resource, 0)
    needed = sum(sorted(a.judged_as.requests.get(resource, 0) for a in applicants)[:least])
    if total < needed:
        return f"{_are_free(resource, total)}, and they need {format_amount(resource, needed)}"
    nodes = int(np.count_nonzero(free >= each))
    have = {0: "no node has", 1: "only 1 node has"}.get(nodes, f"only {nodes} nodes have")
    return f"{_are_free(resource, total)}, but {have} {format_amount(resource, each)}"


def _free(cluster: Cluster, resource: str) -> Ints:
    table, line = cluster.resources, cluster.resources.line(resource)
    free: Ints = np.maximum(table.allocatable[line] - table.requested[line], 0)
    return NodeSet(cluster).take(free)


def _are_free(resource: str, amount: int) -> str:
    text = format_amount(resource, amount)
    unit = "CPU" if resource == "cpu" else "GPU" if resource.endswith("/gpu") else ""
    if not unit:
        return f"{text} of {resource} is free"
    return f"1 {unit} is free" if text == "1" else f"{text} {unit}s are free"
