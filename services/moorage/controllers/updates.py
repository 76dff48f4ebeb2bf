"""What a controller keeps when a manifest is applied over it, and what it refuses."""

from typing import Any, TypeVar

from msgspec.structs import replace

from moorage.controllers.templates import revision_of
from moorage.objects.controllers import (
    Controller,
    DaemonSet,
    Deployment,
    Job,
    ReplicaSet,
    Replicated,
    StatefulSet,
    StatefulSetStatus,
)
from moorage.objects.errors import InvalidObject
from moorage.objects.operators import Operator
from moorage.objects.resources import amounts
from moorage.objects.settings_hash import SETTINGS_HASH

GIVEN_REVISION = "moorage.io/given-revision"
"""An annotation with the template's revision before it first changed here.

A real cluster's pods name their revision in a way that Moorage cannot work out, so they are
taken to have this one.
"""

NEW_RUN = "moorage.io/new-run"
"""An annotation on a Job for which the ended pods of a dump no longer count."""

_KEPT_STRATEGY = "moorage.io/kept-strategy"
_RESTARTED = "kubectl.kubernetes.io/restartedAt"
_HELM_RELEASE, _HELM_HOOK = "meta.helm.sh/release-name", "helm.sh/hook"

Owner = TypeVar("Owner", bound=Controller | Operator)


def applied_over(old: Owner, new: Owner) -> Owner:
    """The controller to store. One from a real cluster says all about its size and strategy.

    Raises InvalidObject for a change that Kubernetes does not allow.
    """
    _require_same_identity(old, new)
    result: Any = new
    if not new.metadata.resource_version:
        result = _with_size(old, result)
        if isinstance(old, Job):
            result = _with_progress(old, result)
        elif isinstance(old, Deployment | StatefulSet | DaemonSet):
            result = _with_strategy(old, result)
    if isinstance(old, Deployment | StatefulSet | DaemonSet):
        result = _with_history(old, _with_restarts(old, result))
    generation = old.metadata.generation + (old.spec != result.spec)
    updated: Owner = replace(result, metadata=replace(result.metadata, generation=generation))
    return updated


def _require_same_identity(old: Any, new: Any) -> None:
    advice = "cannot be changed; delete the {} first, or give this one another name"
    has_selector = isinstance(old, Deployment | ReplicaSet | StatefulSet | DaemonSet)
    if has_selector and old.spec.selector != new.spec.selector:
        raise InvalidObject(old.subject, "spec.selector", advice.format(old.kind))
    if isinstance(old, StatefulSet) and _claims(old) != _claims(new):
        raise InvalidObject(old.subject, "spec.volumeClaimTemplates", advice.format(old.kind))


def _claims(owner: StatefulSet) -> list[object]:
    return [
        (t.metadata.name, t.spec.storage_class_name, amounts(t.spec.resources.requests))
        for t in owner.spec.volume_claim_templates
    ]


def _with_size(old: Any, new: Any) -> Any:
    """Keeps replicas that the manifest leaves out, since an autoscaler may have set them."""
    if isinstance(old.spec, Replicated) and new.spec.given_replicas in (None, old.spec.replicas):
        return replace(new, spec=replace(new.spec, given_replicas=old.spec.given_replicas))
    if isinstance(old, Job) and new.spec.given_parallelism in (None, old.spec.parallelism):
        return replace(new, spec=replace(new.spec, given_parallelism=old.spec.given_parallelism))
    return new


def _with_progress(old: Job, new: Job) -> Job:
    """Keeps a Job's status, unless it is a new run: a Helm hook, or a changed template."""
    is_hook = _HELM_HOOK in new.metadata.annotations and old.metadata.resource_version
    is_new_run = is_hook or revision_of(old) != revision_of(new)
    if is_new_run or NEW_RUN in old.metadata.annotations:
        new = annotated(new, NEW_RUN, "true")
    return new if is_new_run or new.status != Job().status else replace(new, status=old.status)


def _with_strategy(old: Any, new: Any) -> Any:
    """Keeps a strategy that the manifest leaves out and someone else set, as kubectl does."""
    field = "strategy" if isinstance(old, Deployment) else "update_strategy"
    notes = old.metadata.annotations
    is_foreign = old.metadata.resource_version and _HELM_RELEASE not in notes
    had, has = getattr(old.spec, field), getattr(new.spec, field)
    if has != type(has)() or had == has or not (is_foreign or _KEPT_STRATEGY in notes):
        return new
    return annotated(replace(new, spec=replace(new.spec, **{field: had})), _KEPT_STRATEGY, "true")


def _with_restarts(old: Any, new: Any) -> Any:
    """Marks the template if only settings have changed, and keeps the marks of earlier restarts."""
    template, earlier = new.spec.template, old.spec.template.metadata.annotations
    for key in (_RESTARTED, SETTINGS_HASH):
        if key in earlier and key not in template.metadata.annotations:
            template = annotated(template, key, earlier[key])
    before, now = (each.metadata.annotations.get(SETTINGS_HASH) for each in (old, new))
    if before and now and before != now:
        template = annotated(template, SETTINGS_HASH, now)
    return replace(new, spec=replace(new.spec, template=template))


def _with_history(old: Deployment | StatefulSet | DaemonSet, new: Any) -> Any:
    """Notes what a rollout needs of earlier templates, so that it outlasts a restart."""
    has_changed = revision_of(old) != revision_of(new)
    if first := old.metadata.annotations.get(
        GIVEN_REVISION, revision_of(old) if has_changed else ""
    ):
        new = annotated(new, GIVEN_REVISION, first)
    if isinstance(old, StatefulSet) and new.spec.update_strategy.rolling_update.partition:
        earlier = old.status.current_template or (old.spec.template if has_changed else None)
        new = replace(new, status=StatefulSetStatus(current_template=earlier)) if earlier else new
    return new


def annotated(obj: Any, key: str, value: str) -> Any:
    annotations = obj.metadata.annotations | {key: value}
    return replace(obj, metadata=replace(obj.metadata, annotations=annotations))
