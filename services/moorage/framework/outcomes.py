"""What a cycle decides for a pod, and how a placement is made and taken back."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from moorage.cluster.residents import Resident
from moorage.cluster.state import Cluster
from moorage.framework.diagnosis import Veto
from moorage.framework.profiles import Pipeline, Stage
from moorage.objects.meta import Object
from moorage.objects.shape import PodInfo

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Placement:
    pod: PodInfo
    node: str
    order: int
    pipeline: Pipeline
    victims: Sequence[Resident] = ()
    objects: Sequence[tuple[Object | None, Object]] = ()
    """Objects that change with it, each before and after."""
    waits_for: Sequence[Stage] = ()
    """If there are any, the pod is only reserved until these stages have let it go."""
    in_the_way: Sequence[Resident] = ()
    """On a real cluster: the victims, also of earlier pods, that must go before it is bound."""

    def store(self, cluster: Cluster, objects: Sequence[Object]) -> None:
        for obj in objects:
            self.objects = [*self.objects, (cluster.find(obj.kind, obj.key), obj)]
            cluster.put_object(obj)

    def undo(self, cluster: Cluster) -> None:
        self.unreserve()
        cluster.remove_pod(self.pod.key)
        for before, after in reversed(self.objects):
            if before is None:
                cluster.delete_object(after.kind, after.key)
            else:
                cluster.put_object(before)
        for victim in self.victims:
            cluster.put_pod(victim.pod, victim.node, victim.order)

    def unreserve(self) -> None:
        for stage in reversed(self.pipeline.unreservers):
            try:
                stage.call(self.pod, self.node)
            except Exception:
                log.exception("plugin %s failed to unreserve %r", stage.name, self.pod.key)


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a shape of pod got no node."""

    message: str
    rejected_by: frozenset[str] = frozenset()
    veto: Veto | None = None
    is_error: bool = False
    """A plugin broke, so no change to the cluster is awaited: the pod only backs off."""
    had_node: bool = False
    """Giving a node back wakes other pods, so such pods could wake one another without end."""

    @classmethod
    def by(cls, stage: Stage, reason: str) -> "Failure":
        """For a pod that had a node, and was turned away after all."""
        message = f'rejected by {stage.point} plugin "{stage.name}": {reason}'
        return cls(message, frozenset([stage.name]), had_node=True)


def own_error(error: Exception) -> str:
    """The message for a pod that met a bug outside any plugin."""
    return f"an error in Moorage itself: {type(error).__name__}: {error}"


@dataclass(slots=True)
class Rejection:
    pod: PodInfo
    failure: Failure
    changes_seen: int = 0
    """How many of the cluster's recorded changes came before it."""


@dataclass
class Plan:
    """The outcomes for the first pods of a batch. The rest return to the queue untried."""

    outcomes: list[Placement | Rejection] = field(default_factory=list)
    listed: int = 0
    """How many nodes the shortlists held."""
    over_all_nodes: int = 0
    """How many pods the shortlists could not answer for."""
    preemption_attempts: int = 0

    def cut(self, length: int, cluster: Cluster) -> None:
        """Takes back every outcome from this position on."""
        while len(self.outcomes) > length:
            outcome = self.outcomes.pop()
            if isinstance(outcome, Placement):
                outcome.undo(cluster)
