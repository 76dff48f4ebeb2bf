"""What a pod's containers ask for together, and the classes of resource name."""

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
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container in spec.init_containers:
        for resource, text in quantities(container).items():
            held = running.get(resource, 0) + milli(text)
            peak[resource] = max(peak.get(resource, 0), held)
            if container.restart_policy == "Always":
                running[resource] = held
    for container in spec.containers:
        for resource, text in quantities(container).items():
            running[resource] = running.get(resource, 0) + milli(text)
            peak[resource] = max(peak.get(resource, 0), running[resource])
    return peak
