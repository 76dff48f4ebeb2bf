"""What has become of a simulation's Workloads."""

from typing import Any

import msgspec

from moorage.cli.simulation.steps import SimulationPlan
from moorage.cli.terminal import heading, say_rest, table
from moorage.cli.views.quota import workload_columns
from moorage.client import Client
from moorage.objects.kueue import LocalQueue, Workload


def final_workloads(client: Client, plan: SimulationPlan) -> list[Workload]:
    """The Workloads that still exist: the given ones in input order, then those made for pods."""
    objects = [each.decoded for step in plan.steps for each in step.objects]
    given = dict.fromkeys(obj.key for obj in objects if isinstance(obj, Workload))
    # Without a LocalQueue, the pods' messages say all that there is to say.
    if not (given or any(isinstance(obj, LocalQueue) for obj in objects)):
        return []
    listed = msgspec.convert(client.list_objects("Workload").objects, list[Workload])
    stored = {workload.key: workload for workload in listed}
    return [stored[key] for key in given | dict.fromkeys(sorted(stored)) if key in stored]


def workload_data(workload: Workload) -> dict[str, Any]:
    admission = workload.admission
    assignments = admission.pod_set_assignments if admission else ()
    return {
        "namespace": workload.metadata.namespace,
        "name": workload.metadata.name,
        "admitted": admission is not None,
        "clusterQueue": admission.cluster_queue if admission else None,
        "flavors": {assignment.name: assignment.flavors for assignment in assignments},
    }


def show_workloads(workloads: list[Workload], limit: int | None) -> None:
    if not workloads:
        return
    admitted = sum(workload.admission is not None for workload in workloads)
    heading("Workloads", f"{admitted:,} of {len(workloads):,} admitted")
    rows = [[each.key, *workload_columns(each).values()] for each in workloads[:limit]]
    table(["WORKLOAD", *workload_columns(workloads[0])], rows, indent=2)
    say_rest(len(workloads) - len(rows), "workload")
