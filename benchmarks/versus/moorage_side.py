"""Times Moorage's real services on a workload, and checks what they decided."""

from collections import Counter

from benchmarks.generated import Manifest, simulate
from benchmarks.versus.workloads import Workload

_UNITS = {"m": 1, "Mi": 1000 << 20, "Gi": 1000 << 30, "": 1000}


class WrongOutcome(Exception):
    pass


def moorage_rate(workload: Workload) -> float:
    """Pods a second, from the first call until the client has heard the last outcome."""
    result = simulate([workload.cluster, workload.pods], {"percentageOfNodesToScore": 100})
    check(workload, result["pods"])
    return len(workload.pods) / result["steps"][1]["seconds"]


def check(workload: Workload, outcomes: list[Manifest]) -> None:
    """Raises WrongOutcome unless just the pods that can be placed were, and no node is overfilled.

    It adds up the manifests itself, so that it relies on nothing that it checks.
    """
    nodes = {each["name"]: each["node"] for each in outcomes}
    victims = {key.partition("/")[2] for each in outcomes for key in each["victims"]}
    for name in (each["metadata"]["name"] for each in workload.pods):
        if bool(nodes.get(name)) == (name in workload.hopeless):
            raise WrongOutcome(f"{name} got {nodes.get(name) or 'no node'}")
    free: Counter[tuple[str, str]] = Counter()
    for each in (*workload.cluster, *workload.pods):
        name = each["metadata"]["name"]
        if each["kind"] == "Node":
            free.update(_amounts(name, each["status"]["allocatable"]))
        elif each["kind"] == "Pod":
            node, (container,) = each["spec"].get("nodeName"), each["spec"]["containers"]
            if name not in victims and (node := node or nodes[name]):
                free.subtract(_amounts(node, container["resources"]["requests"] | {"pods": "1"}))
    for (node, resource), left in free.items():
        if left < 0:
            raise WrongOutcome(f"{node} has too little {resource} for its pods")


def _amounts(node: str, quantities: dict[str, str]) -> dict[tuple[str, str], int]:
    """In thousandths."""
    return {
        (node, resource): int(text.rstrip("mMGi")) * _UNITS[text.lstrip("0123456789")]
        for resource, text in quantities.items()
    }
