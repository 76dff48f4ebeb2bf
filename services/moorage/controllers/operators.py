"""JobSets and the like: the pods of each part, made without the objects that lie in between."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count, islice

from msgspec.structs import replace

from moorage.controllers.actions import Action, Delete, Ref, create
from moorage.controllers.names import name_in, stem
from moorage.controllers.state import ControllerState
from moorage.controllers.templates import REVISION_LABEL, reference_to
from moorage.objects.gangs import QUEUE_LABEL, queue_labels
from moorage.objects.jobs import Part, gang_kind, groups_of, parts_of, pod_set_of
from moorage.objects.meta import LabelSelector, LabelSelectorRequirement, Object, ObjectMeta
from moorage.objects.operators import Operator
from moorage.objects.pod import Pod, PodSpec
from moorage.objects.rules import Affinity, PodAffinity, PodAffinityTerm
from moorage.objects.suspension import is_paused, is_suspended, progress_of


def plan_operator(job: Operator, ref: Ref, state: ControllerState) -> Iterator[Action]:
    if job.finished:
        return
    if outdated := state.group(ref).outdated:
        yield from [Delete("Pod", key) for key in sorted(outdated)]
        return
    active: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    succeeded: Counter[tuple[str, str]] = Counter()
    members = state.job_pods.get((gang_kind(job.kind), job.key), {})
    for key, member in members.items():
        assert member.place is not None
        slot = member.place.group, member.place.part
        succeeded[slot] += member.phase == "Succeeded"
        if not (member.phase or member.terminating):
            active[slot].append(key)
    # In a queue, a job is suspended only for Kueue to resume it.
    is_idle = is_paused(job) if job.metadata.labels.get(QUEUE_LABEL) else is_suspended(job)
    groups = () if is_idle else groups_of(job)
    parts = {(g, part.name): part for g in groups for part in parts_of(job, state.find, g)}
    wanted = {slot: part.wanted(succeeded[slot]) for slot, part in parts.items()}

    surplus = [
        key
        for slot, keys in active.items()
        for key in sorted(keys, key=lambda k: (not members[k].node, len(k), k))[
            wanted.get(slot, 0) :
        ]
        # Pods that a client gave stay until the spec is changed.
        if job.metadata.generation or members[key].revision
    ]
    yield from [Delete("Pod", key) for key in surplus]
    for number, (slot, part) in enumerate(parts.items()):
        prefix = f"{job.metadata.namespace}/{name_stem(job, slot[0], part)}"
        free = (key for index in count() if (key := f"{prefix}{index}") not in state.pods)
        for key in islice(free, max(wanted[slot] - len(active[slot]), 0)):
            pod = part_pod(job, part, name_in(key), {REVISION_LABEL: state.revisions[ref]})
            yield create(pod, job, number)


def name_stem(job: Object, group: str, part: Part) -> str:
    words = (group, pod_set_of(part.name), part.name.partition("/")[2])
    return stem("-".join([job.metadata.name, *filter(None, words)]))


def part_pod(job: Object, part: Part, name: str, labels: dict[str, str]) -> Pod:
    """A pod as the job's operator would make it, with no flavor in it."""
    meta, spec = part.template.metadata, part.template.spec
    if added := progress_of(job).added.get(pod_set_of(part.name)):
        spec = added.taken_from(spec)
    metadata = ObjectMeta(
        name=name,
        namespace=job.metadata.namespace,
        labels={**meta.labels, **part.labels, **queue_labels(job.metadata.labels), **labels},
        annotations=meta.annotations,
        owner_references=(reference_to(job),),
    )
    return Pod(metadata=metadata, spec=_in_own_domain(spec, part))


def _in_own_domain(spec: PodSpec, part: Part) -> PodSpec:
    """Adds the affinity that gives an exclusive group a domain to itself.

    The operators give these terms to one pod, and make the others follow it.
    """
    if part.exclusive is None:
        return spec
    label, topology = part.exclusive
    own = (part.labels[label],)

    def with_term(rules: PodAffinity | None, *tests: tuple[str, tuple[str, ...]]) -> PodAffinity:
        expressions = tuple(
            LabelSelectorRequirement(key=label, operator=operator, values=values)
            for operator, values in tests
        )
        term = PodAffinityTerm(
            label_selector=LabelSelector(match_expressions=expressions), topology_key=topology
        )
        rules = rules or PodAffinity()
        return replace(rules, required=(*rules.required, term))

    given = spec.affinity or Affinity()
    affinity = replace(
        given,
        pod_affinity=with_term(given.pod_affinity, ("In", own)),
        pod_anti_affinity=with_term(given.pod_anti_affinity, ("Exists", ()), ("NotIn", own)),
    )
    return replace(spec, affinity=affinity)
