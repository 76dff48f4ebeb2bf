"""Reads what a gang asks for from its pods, and from its Job or PodGroup."""

from moorage.controllers.jobs import pods_at_work
from moorage.coordinator.gangs.roster import Demand, Gang
from moorage.coordinator.view import View
from moorage.objects.controllers import Job
from moorage.objects.gangs import (
    GROUP_SIZE_ANNOTATION,
    PRIORITY_CLASS_LABEL,
    QUEUE_LABEL,
    Membership,
    PodGroup,
    unsupported_in,
)
from moorage.objects.kueue import WorkloadPriorityClass


def demand_of(gang: Gang, view: View) -> Demand:
    live = [record for record in gang.members.values() if not record.finished]
    stated = {record.gang: None for record in live or gang.members.values() if record.gang}
    first = next(iter(stated), Membership(gang.kind, ""))
    queue, priority_class = first.queue, first.priority_class
    problem = next((each.problem for each in stated if each.problem), "")
    if len({each.queue for each in stated}) > 1:
        problem = f"its pods differ in {QUEUE_LABEL}"
    elif len({each.size for each in stated}) > 1:
        problem = problem or f"its pods differ in {GROUP_SIZE_ANNOTATION}"

    declared, is_over = first.size or len(live), not live
    succeeded = sum(record.finished == "Succeeded" for record in gang.members.values())
    owner = view.cluster.find(gang.kind, gang.key)
    if isinstance(owner, Job):
        labels = owner.metadata.labels
        queue = labels.get(QUEUE_LABEL) or queue
        priority_class = labels.get(PRIORITY_CLASS_LABEL) or priority_class
        problem = problem or (unsupported_in(owner.metadata) if view.admits else "")
        if view.mirror:
            # The status is written some time after a pod has succeeded.
            declared = pods_at_work(owner, max(owner.status.succeeded, succeeded), len(live))
        else:
            declared = view.controllers.pods_wanted(owner)
        succeeded = 0
        is_over = owner.finished or not (live or declared)
    elif isinstance(owner, PodGroup):
        declared = max(owner.spec.min_member, 1)
    elif gang.kind == "PodGroup":
        problem = "it does not exist"
    elif (gang.kind, gang.key) in view.tombstones:
        problem = "it has been deleted"

    queue = queue if view.admits else ""
    classes = view.cluster.objects(WorkloadPriorityClass)
    if queue and priority_class and priority_class not in classes:
        problem = problem or f"WorkloadPriorityClass {priority_class} does not exist"
    together = max(declared - succeeded, 0)
    size = max(together, min(declared, len(live)))
    return Demand(queue, priority_class, together, size, problem, is_over)


def why_not_ready(gang: Gang) -> str:
    """What keeps it from being tried at all, if anything does."""
    demand = gang.demand
    if demand.problem or gang.is_complete:
        return demand.problem
    # A Job's missing pods are about to be made.
    if gang.kind == "Job" and not any(record.is_gated for record in gang.members.values()):
        return ""
    return f"fewer than the {demand.size} pods that it needs exist and are free of gates"
