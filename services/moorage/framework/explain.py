"""Each node's verdict and each plugin's score for one pod, with nothing changed."""

from dataclasses import dataclass, field

import numpy as np

from moorage.cluster.node_set import NodeSet
from moorage.framework.diagnosis import Preemption
from moorage.framework.judge import Judge
from moorage.framework.post_filter import post_filter, unknown_profile
from moorage.framework.profiles import PluginError, Profiles
from moorage.framework.ranking import best_position
from moorage.framework.stopwatch import untimed
from moorage.objects.shape import PodInfo


@dataclass(slots=True)
class Verdict:
    name: str
    plugin: str = ""
    """The first plugin that refused the node. Empty if it is feasible."""
    reasons: list[str] = field(default_factory=list)
    scores: dict[str, int] = field(default_factory=dict)


@dataclass
class Explanation:
    node: str = ""
    message: str = ""
    preemption: Preemption | None = None
    verdicts: list[Verdict] = field(default_factory=list)


def explain(pod: PodInfo, profiles: Profiles, *, is_stored: bool = False) -> Explanation:
    """A stored pod that is on a node is judged as if it were not."""
    cluster = profiles.cluster
    recorded, cluster.changes = cluster.changes, None
    resident = cluster.remove_pod(pod.key) if is_stored else None
    try:
        return _explain(pod, profiles)
    except PluginError as error:
        return Explanation(message=str(error))
    finally:
        if resident:
            cluster.put_pod(resident.pod, resident.node, resident.order)
        cluster.changes = recorded


def _explain(pod: PodInfo, profiles: Profiles) -> Explanation:
    cluster, times = profiles.cluster, untimed()
    pipeline = profiles.pipeline(pod.shape.profile)
    if pipeline is None:
        return Explanation(message=unknown_profile(pod.shape, profiles).message)
    judge, nodes = Judge(pod.shape, pipeline, cluster, times), NodeSet(cluster)
    diagnosis = judge.diagnose(nodes, times)

    verdicts = {row: Verdict(name) for name, row in sorted(cluster.nodes.rows.items())}
    for plugin, refusal in diagnosis.refusals:
        for row in np.flatnonzero(refusal.nodes).tolist():
            verdicts[row].plugin = plugin
            verdicts[row].reasons.append(refusal.reason)
    explanation = Explanation(verdicts=list(verdicts.values()))

    feasible = np.flatnonzero(diagnosis.feasible)
    if not len(feasible):
        failure, explanation.preemption = post_filter(pod, judge, diagnosis, times)
        explanation.message = failure.message
        return explanation
    totals = np.zeros(nodes.size, np.int64)
    for plugin, scores in judge.scores(nodes, diagnosis.feasible, times):
        totals += scores
        for row, score in zip(feasible.tolist(), scores[feasible].tolist(), strict=True):
            verdicts[row].scores[plugin] = score
    explanation.node = cluster.nodes.names[best_position(nodes, diagnosis.feasible, totals)]
    return explanation
