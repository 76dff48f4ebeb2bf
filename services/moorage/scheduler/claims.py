"""The claims that give up their devices with a decision."""

from collections.abc import Iterator

from moorage.cluster.journal import Journal
from moorage.cluster.state import Cluster
from moorage.framework.profiles import Profiles
from moorage.objects.resource_claims import ResourceClaim
from moorage.objects.shape import PodInfo
from moorage.scheduler.unit import Unit


def left_by(victim: PodInfo, cluster: Cluster, journal: Journal) -> Iterator[ResourceClaim]:
    """The allocated claims whose last consumers have just been evicted."""
    for key in cluster.devices.reserved_for(victim.key):
        claim = cluster.objects(ResourceClaim)[key]
        if claim.status.allocation and all(map(journal.last_removed, claim.consumer_keys())):
            yield claim


def allocators_of(unit: Unit, profiles: Profiles) -> set[str]:
    """The names of the plugins that give the unit's pods their devices."""
    pipelines = map(profiles.usable, {pod.shape.profile for pod in unit.pods})
    return {stage.name for pipeline in pipelines if pipeline for stage in pipeline.allocators}


def stranded(unit: Unit, cluster: Cluster) -> list[ResourceClaim]:
    """The claims that tie a unit which fits nowhere to some nodes, and that nobody else uses."""
    own = {pod.record.key for pod in unit.pods}
    keys = {use.claim: None for pod in unit.pods for use in pod.shape.resource_claims}
    return [
        claim
        for claim in filter(None, map(cluster.objects(ResourceClaim).get, keys))
        if claim.status.allocation and claim.status.allocation.node_selector
        if own.issuperset(claim.consumer_keys()) and not cluster.devices.users_of(claim)
    ]
