"""Each node's verdict and each plugin's score for one pod, with nothing changed."""

from dataclasses import dataclass, field

import numpy as np

from moorage.cluster.journal import Journal
from moorage.cluster.node_set import NodeSet
from moorage.framework.cycle_state import CycleState
from moorage.framework.diagnosis import PreemptionCandidate
from moorage.framework.plugin import Explained, Unschedulable
from moorage.framework.post_filter import post_filter, unknown_profile
from moorage.framework.profiles import PluginError, Profiles
from moorage.framework.ranking import best_node
from moorage.framework.stopwatch import untimed
from moorage.objects.resource_claims import ClaimAllocation
from moorage.objects.shape import PodInfo

_MOST_DETAILED = 500
"""Of the nodes that one refusal covers, since the details of each may take a search."""


@dataclass(slots=True)
class NodeResult:
    name: str
    plugin: str = ""
    """The first plugin that refused the node. Empty if it is feasible."""
    reasons: list[str] = field(default_factory=list)
    scores: dict[str, int] = field(default_factory=dict)


@dataclass
class PodExplanation:
    node: str = ""
    message: str = ""
    preemption: PreemptionCandidate | None = None
    verdicts: list[NodeResult] = field(default_factory=list)
    devices: tuple[ClaimAllocation, ...] = ()


def explain(pod: PodInfo, profiles: Profiles, *, is_stored: bool = False) -> PodExplanation:
    """A stored pod that is on a node is judged as if it were not."""
    journal = Journal(profiles.cluster)
    savepoint = journal.savepoint()
    try:
        if is_stored:
            journal.remove_pod(pod.key)
        return explain_or_raise(pod, profiles)
    except (PluginError, Unschedulable) as error:
        return PodExplanation(message=str(error))
    finally:
        journal.rollback(savepoint)


def explain_or_raise(pod: PodInfo, profiles: Profiles) -> PodExplanation:
    cluster, times = profiles.cluster, untimed()
    pipeline = profiles.pipeline(pod.shape.profile)
    if pipeline is None:
        return PodExplanation(message=unknown_profile(pod.shape, profiles).message)
    cycle_state, nodes = CycleState(pod.shape, pipeline, cluster, times), NodeSet(cluster)
    diagnosis = cycle_state.diagnose(nodes, times)

    verdicts = {row: NodeResult(name) for name, row in sorted(cluster.nodes.rows.items())}
    for plugin, refusal in diagnosis.refusals:
        for at, row in enumerate(np.flatnonzero(refusal.nodes).tolist()):
            verdicts[row].plugin = plugin
            verdicts[row].reasons.append(refusal.reason)
            if isinstance(refusal, Explained) and at < _MOST_DETAILED:
                verdicts[row].reasons += refusal.details(row)
    explanation = PodExplanation(verdicts=list(verdicts.values()))

    feasible = np.flatnonzero(diagnosis.feasible)
    if not len(feasible):
        failure, explanation.preemption = post_filter(
            pod, cycle_state, diagnosis, times, always_says=True
        )
        explanation.message = failure.message
        return explanation
    totals = np.zeros(nodes.size, np.int64)
    for plugin, scores in cycle_state.scores(nodes, diagnosis.feasible, times):
        totals += scores
        for row, score in zip(feasible.tolist(), scores[feasible].tolist(), strict=True):
            verdicts[row].scores[plugin] = score
    explanation.node = best_node(nodes, diagnosis.feasible, totals)
    explanation.devices = cycle_state.allocate_devices(pod, explanation.node, times)
    return explanation
