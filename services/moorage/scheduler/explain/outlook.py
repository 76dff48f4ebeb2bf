"""Whether a pod or its gang would be placed now, and if not, why not and what would place it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from msgspec import Raw

from moorage.framework.profiles import PluginError
from moorage.objects.gangs import Membership
from moorage.objects.kueue import ResourceFlavor
from moorage.objects.shape import PodInfo, encode_shape
from moorage.scheduler.explain.fixes import Fix, smallest_fixes, starting_nodes
from moorage.scheduler.explain.subjects import (
    HeldBack,
    Variant,
    imagined_gang,
    variants_of,
    workload_in_queue,
)
from moorage.scheduler.explain.survey import NearNode, Rule
from moorage.scheduler.explain.trials import Trials, victims_of
from moorage.scheduler.gangs import Gang
from moorage.scheduler.passes import with_passes
from moorage.scheduler.place import Placer
from moorage.scheduler.search import NoRoom
from moorage.scheduler.state import SchedulerState
from moorage.scheduler.unit import lone_pod
from moorage.store.keys import PodQueue
from moorage.store.records import PodRecord

MOST_NEAREST = 1000
MOST_IMAGINED = 1000
"""Of the pods of a gang that is not stored."""
_MOST_RULES = 50


@dataclass
class Outlook:
    gang: str = ""
    """Such as "Job default/train". Empty for a pod that is judged alone."""
    workload: str = ""
    """The key of the gang's stored Workload."""
    flavors: Sequence[str] = ()
    needed: int = 1
    """How many pods must get nodes together."""
    fitting: int = 0
    """How many of them get one. If that is too few, `rules` and `nearest` are for the next."""
    domain: str = ""
    """For a gang that must stay in one rack, or the like: the roomiest, which the rest is about."""
    nodes: list[str] = field(default_factory=list)
    """Where it would go. Empty if it would wait."""
    victims: list[str] = field(default_factory=list)
    quota_victims: list[str] = field(default_factory=list)
    """If it would wait for room: those that it would preempt for quota, which count as gone."""
    held_back: str = ""
    """What keeps it waiting whatever the nodes, which are then not looked at."""
    message: str = ""
    """The scheduler's own words for why the nodes have no room."""
    rules: list[Rule] = field(default_factory=list)
    nearest: list[NearNode] = field(default_factory=list)
    fixes: list[Fix] = field(default_factory=list)
    is_cut_short: bool = False
    """Whether the search for fixes ran out of work."""
    sample: int = 0
    """If its profile scores only some of the nodes that pass: how many."""


def outlook_of(
    state: SchedulerState,
    subject: PodInfo | Gang,
    *,
    now: float | None = None,
    is_stored: bool = False,
    joins: Membership | None = None,
    nearest: int = 5,
    node: str = "",
) -> Outlook:
    """`subjects.waiting_gang` finds a gang. A stored pod is judged as if it were on no node.

    `joins` is the queue of a pod that is not stored, with the size of its gang. `node` is listed in
    place of the nearest ones. Without `now`, a time limit lets it into no held room.
    """
    savepoint, order, in_hand = state.journal.savepoint(), state.next_order, state.in_hand
    placer, outlook = Placer(state), Outlook()
    try:
        if isinstance(subject, Gang):
            outlook.gang, outlook.needed = subject.subject, max(subject.demand.together, 1)
            workload = workload_in_queue(subject, state)
            outlook.workload = workload.key if workload else ""
            variants = variants_of(subject, workload, placer, now)
        elif joins and joins.queue and state.admits:
            outlook.gang, outlook.needed = f"{joins.kind} {subject.key}", max(joins.size, 1)
            if joins.size > MOST_IMAGINED:
                limit = f"a gang of over {MOST_IMAGINED:,} pods is only judged once it is stored"
                raise HeldBack(limit)
            variants = variants_of(*imagined_gang(state, subject, joins), placer, now)
        else:
            if is_stored:
                state.journal.remove_pod(subject.key)
            variants = [_alone(subject, is_stored)]
        variants = [v._replace(unit=with_passes(v.unit, state, now)) for v in variants]
        limit_nearest = min(nearest, MOST_NEAREST)
        found = [_judge(each, placer, outlook, limit_nearest, node) for each in variants]
        return min(found, key=lambda o: (not o.fixes, [f.size for f in o.fixes[:1]], -o.fitting))
    except (HeldBack, PluginError) as reason:
        return replace(outlook, held_back=str(reason))
    finally:
        state.journal.rollback(savepoint)
        state.next_order, state.in_hand = order, in_hand


def _alone(pod: PodInfo, is_stored: bool) -> Variant:
    # The key of a pod that is not stored may be that of another, which is on a node.
    key = pod.key if is_stored else f"{pod.key} (new)"
    record = PodRecord(key, pod.uid, "", 0.0, Raw(encode_shape(pod.shape)))
    return Variant(lone_pod(record, PodQueue.ACTIVE))


def _judge(variant: Variant, placer: Placer, known: Outlook, nearest: int, node: str) -> Outlook:
    state, unit, savepoint = placer.state, variant.unit, placer.state.journal.savepoint()
    outlook = replace(known, flavors=variant.flavors, needed=unit.minimum)
    outlook.sample = _sample(unit.pods[0].shape.profile, state)
    evicted = _evict_for_quota(variant, placer)
    flavors = state.cluster.objects(ResourceFlavor)
    labels = {k: v for name in variant.flavors for k, v in flavors[name].spec.node_labels.items()}
    trials = Trials(placer, unit, labels)
    outcome = trials.place()
    with trials.stuck() as (fitting, outlook.domain, survey):
        starts = []
        if survey and (isinstance(outcome, NoRoom) or len(unit.pods) == 1):
            row = state.cluster.nodes.rows.get(node)
            outlook.rules = survey.rules()[:_MOST_RULES]
            outlook.nearest = survey.nearest(nearest) if row is None else [survey.node(row)]
            starts = starting_nodes(survey) if isinstance(outcome, NoRoom) else []
    if isinstance(outcome, NoRoom):
        outlook.message, outlook.quota_victims = outcome.failure.message, evicted
        outlook.fitting = fitting if fitting < outlook.needed else 0
        fixes = smallest_fixes(trials, starts)
        outlook.fixes = [fix._replace(victims=evicted + fix.victims) for fix in fixes]
        outlook.is_cut_short = trials.is_spent
    else:
        outlook.fitting, outlook.victims = len(outcome), evicted + victims_of(outcome)
        outlook.nodes = sorted({placement.node for placement in outcome})
    placer.rollback(savepoint)
    return outlook


def _evict_for_quota(variant: Variant, placer: Placer) -> list[str]:
    gangs = (placer.state.gang_of(w) for w in variant.evicted if w.has_pods)
    return [key for gang in gangs for key in sorted(gang.members) if placer.evict(key)]


def _sample(profile: str, state: SchedulerState) -> int:
    known, size = state.profiles.config.profiles.get(profile), len(state.cluster.nodes)
    wanted = known.sampling.nodes_to_find(size) if known else size
    return wanted if wanted < size else 0
