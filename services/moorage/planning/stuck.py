"""Finds the controllers that a change has stopped, since a pod that is not made is not pending."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator

from moorage.controllers import Stuck
from moorage.controllers.jobs import DEFAULT_BACKOFF_LIMIT
from moorage.controllers.templates import ordinals_of
from moorage.objects.controllers import Job, PodFailurePolicyRule, StatefulSet
from moorage.planning.answer import Blocker, Outcome
from moorage.scheduler.state import SchedulerState
from moorage.store.records import PodRecord

_KILLED = (137, 143)
"""The exit codes of a container that SIGKILL or SIGTERM ends."""


class StuckControllers:
    """Tells which controllers a change has stopped. Make it before the change."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._before = set(map(self._identity, state.controllers.stuck()))

    def report(self, outcome: Outcome, unreplaced: Iterable[PodRecord]) -> None:
        """Adds them to the outcome. `unreplaced` has the evicted pods that no new one followed."""
        found = self._state.controllers.stuck()
        refused = {(each.kind, each.key): each for each in found if each.reason == "FailedCreate"}
        blamed = {each: None for each in found if self._identity(each) not in self._before}
        for record in unreplaced if refused else ():
            shape = record.info().shape
            top = self._state.controllers.in_charge_of(shape.namespace, shape.owner)
            if top and (stuck := refused.get((top.kind, top.key))):
                outcome.pending[record.key] = f"{top.subject} cannot make it again."
                blamed[stuck] = None
        for each in blamed:
            if each.reason == "RolloutHeld":
                untried = "so not all of its new pods were tried"
                outcome.warnings.append(f"{each.kind} {each.key}: {each.message}, {untried}")
            else:
                sentence = f"{each.message[:1].upper()}{each.message[1:]}."
                outcome.blockers.append(Blocker(each.kind, each.key, sentence))

    def failing_jobs(self, evicted: Iterable[PodRecord]) -> Iterator[str]:
        """Warns of the Jobs that these evictions end. To a Job, an evicted pod has failed."""
        owners = Counter(
            (pod.key.partition("/")[0], pod.ownership.owner) for pod in evicted if pod.ownership
        )
        for (namespace, owner), number in owners.items():
            kind, _, name = owner.partition("/")
            job = self._state.cluster.find(kind, f"{namespace}/{name}")
            if isinstance(job, Job) and (problem := _why_it_fails(job, number)):
                yield f"{job.subject}: {problem}"

    def out_of_turn(
        self, made: Iterable[PodRecord], unready: Container[str]
    ) -> Iterator[tuple[str, str]]:
        """The pods that a real StatefulSet would not make, because an earlier one is not ready."""
        first_unready: dict[str, int | None] = {}
        for record in made:
            kind, _, name = (record.ownership.owner if record.ownership else "").partition("/")
            key = f"{record.key.partition('/')[0]}/{name}"
            owner = self._state.cluster.find(kind, key) if kind == StatefulSet.__name__ else None
            if not isinstance(owner, StatefulSet) or owner.spec.pod_management_policy == "Parallel":
                continue
            if key not in first_unready:
                ordinals = (each for each in ordinals_of(owner) if f"{key}-{each}" in unready)
                first_unready[key] = next(ordinals, None)
            first = first_unready[key]
            if first is not None and first < int(record.key.rpartition("-")[2]):
                yield record.key, f"Its StatefulSet makes it only once {key}-{first} is ready."

    def _identity(self, stuck: Stuck) -> tuple[object, ...]:
        controller = self._state.cluster.find(stuck.kind, stuck.key)
        return stuck.kind, stuck.key, stuck.reason, controller and controller.metadata.generation


def _why_it_fails(job: Job, evicted: int) -> str:
    """Empty if it goes on. An evicted pod's exit code is not known, so the worse one counts."""
    rules = job.spec.pod_failure_policy.rules if job.spec.pod_failure_policy else ()
    actions = {
        next((rule.action for rule in rules if _matches_eviction(rule, code)), "Count")
        for code in _KILLED
    }
    if fatal := sorted(actions & {"FailJob", "FailIndex"}):
        return f"fails, since an evicted pod meets the {fatal[0]} rule of its podFailurePolicy"
    limit, per_index = job.spec.backoff_limit, job.spec.backoff_limit_per_index
    if limit is None and per_index is None:
        limit = DEFAULT_BACKOFF_LIMIT
    is_over = per_index == 0 or (limit is not None and job.status.failed + evicted > limit)
    if is_over and "Count" in actions:
        return "loses more pods than its backoffLimit allows, and so fails"
    return ""


def _matches_eviction(rule: PodFailurePolicyRule, exit_code: int) -> bool:
    if codes := rule.on_exit_codes:
        return (exit_code in codes.values) == (codes.operator == "In")
    conditions = ((each.type, each.status or "True") for each in rule.on_pod_conditions)
    return ("DisruptionTarget", "True") in conditions
