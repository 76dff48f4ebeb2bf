"""What a pod's containers ask for together, and the classes of resource name."""

from collections import Counter
from collections.abc import Callable

from moorage.objects.pod import Container, PodSpec
from moorage.objects.quantity import milli


def is_huge_pages(resource: str) -> bool:
    return resource.startswith("hugepages-")


def is_extended(resource: str) -> bool:
    """Whether a resource comes from outside Kubernetes, as nvidia.com/gpu does."""
    return "/" in resource and "kubernetes.io/" not in resource


def amounts(quantities: dict[str, str]) -> dict[str, int]:
    """Each quantity in thousandths, so that different spellings compare equal."""
    return {resource: milli(text) for resource, text in quantities.items()}


def peak_of_containers(
    spec: PodSpec, quantities: Callable[[Container], dict[str, str]]
) -> dict[str, int]:
    """The most, in thousandths, that the containers hold at any moment of the pod's life."""
    running: Counter[str] = Counter()
    moments = []
    for container in spec.init_containers:
        moment = running.copy()
        moment.update(amounts(quantities(container)))
        moments.append(moment)
        if container.restart_policy == "Always":
            running = moment.copy()
    for container in spec.containers:
        running.update(amounts(quantities(container)))
    moments.append(running)
    return {resource: max(m[resource] for m in moments) for held in moments for resource in held}
