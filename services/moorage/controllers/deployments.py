"""Deployments: they size their ReplicaSets as their strategy allows. A pod on a node is ready."""

from collections.abc import Iterator
from dataclasses import dataclass

from moorage.controllers.actions import Action, Delete, Ref, create
from moorage.controllers.names import numbered_prefix
from moorage.controllers.progress import Progress
from moorage.controllers.replicas import Pods, new_pods, removable, surplus
from moorage.controllers.state import ControllerState, OwnedPods
from moorage.controllers.templates import replica_set_of
from moorage.objects.controllers import Deployment, ReplicaSet, scaled


@dataclass(slots=True)
class _Old:
    """The pods of an earlier template. They have no ReplicaSet if a dump has left it out."""

    replica_set: ReplicaSet | None
    pods: Pods
    size: int
    ready: int


class _Family:
    """A Deployment's ReplicaSets and pods, by whether they have its present template."""

    def __init__(self, deployment: Deployment, ref: Ref, state: ControllerState) -> None:
        below, meta = sorted(state.replica_sets.get(ref, ())), deployment.metadata
        stored = {r: rs for r in below if isinstance(rs := state.controllers.get(r), ReplicaSet)}
        in_use = [r for r in stored if stored[r].spec.replicas or state.group(r).active]
        # A dump that was taken in the middle of a rollout stays as it is until the spec changes.
        is_as_dumped = meta.resource_version and not meta.generation
        dumped = [r for r in in_use if is_as_dumped and stored[r].metadata.resource_version]
        kept = list(stored) if deployment.spec.paused else dumped
        self.is_frozen = deployment.spec.paused or bool(kept)

        # Templates that differ only in what is not kept look alike. Prefer a real cluster's
        # ReplicaSet to one that was made while its dump was still arriving.
        chosen = max(
            kept or [r for r in stored if state.revisions[r] == state.revisions[ref]],
            key=lambda r: (
                state.revisions[r] == state.revisions[ref],
                bool(stored[r].spec.replicas),
                bool(stored[r].metadata.resource_version),
                stored[r].metadata.creation_timestamp,
            ),
            default=None,
        )
        self.current = stored[chosen] if chosen else None
        self.is_behind = bool(chosen) and state.revisions[chosen or ref] != state.revisions[ref]
        others = [r for r in stored if r != chosen and r not in kept]
        # Left alone, one that was scaled to 0 here would stay behind at each change of template.
        self.unwanted = [
            r
            for r in others
            if (self.is_frozen if r in in_use else not stored[r].metadata.resource_version)
        ]
        self.groups = [state.group(r) for r in below]
        self._own = [state.group(r) for r in below if r == chosen or r not in stored]
        self.size = sum(len(group.active) - len(group.outdated) for group in self._own)
        """The pods of the present template that exist."""

        earlier = [r for r in in_use if r != chosen]
        earlier.sort(key=lambda r: (stored[r].metadata.creation_timestamp, r))
        self.old = [_old(None, group, group.outdated) for group in self._own if group.outdated]
        self.old += [_old(stored[r], state.group(r), state.group(r).active) for r in earlier]

    @property
    def ready(self) -> int:
        """How many pods of the present template have a node."""
        unready = (key not in group.outdated for group in self._own for key in group.unready)
        return self.size - sum(unready)

    def pods(self) -> Pods:
        """The active pods of the present template."""
        return {k: p for g in self._own for k, p in g.active.items() if k not in g.outdated}


def _old(replica_set: ReplicaSet | None, group: OwnedPods, pods: Pods) -> _Old:
    size = replica_set.spec.replicas if replica_set else len(pods)
    return _Old(
        replica_set, pods, size, min(len(pods) - sum(k in pods for k in group.unready), size)
    )


def plan_deployment(deployment: Deployment, ref: Ref, state: ControllerState) -> Iterator[Action]:
    family, replicas = _Family(deployment, ref, state), deployment.spec.replicas
    state.set_rolling(ref, bool(family.old) and not family.is_frozen)
    if family.unwanted:
        # Their pods go with them, and the rest is planned once they have.
        yield from (Delete(*each) for each in family.unwanted)
    elif family.is_frozen:
        yield from _keep_total(deployment, family, state)
    elif only := _scaled_first(deployment, family):
        yield create(scaled(only, replicas), deployment)
    elif family.current or family.old or family.size != replicas:
        yield from _roll(deployment, family, state)


def _keep_total(
    deployment: Deployment, family: _Family, state: ControllerState
) -> Iterator[Action]:
    if family.current is None:
        return
    missing = deployment.spec.replicas - sum(len(group.active) for group in family.groups)
    if missing < 0:
        prefix = numbered_prefix(family.current)
        pods = {key: pod for group in family.groups for key, pod in group.active.items()}
        yield from surplus(removable(pods, prefix, deployment), -missing, prefix, family.groups)
    yield from new_pods(family.current, deployment, missing, state)


def _scaled_first(deployment: Deployment, family: _Family) -> ReplicaSet | None:
    """If replicas and template change together, Kubernetes first scales the old pods."""
    if family.current or len(family.old) != 1 or deployment.spec.strategy.type == "Recreate":
        return None
    (old,) = family.old
    return old.replica_set if old.size != deployment.spec.replicas else None


def _roll(deployment: Deployment, family: _Family, state: ControllerState) -> Iterator[Action]:
    """Removals come first, so that a pod which may not be made holds none of them up."""
    current = family.current or replica_set_of(deployment)
    if family.current is None and ("ReplicaSet", current.key) in state.controllers:
        # The name is taken by a ReplicaSet that was edited by hand.
        yield Delete("ReplicaSet", current.key)
        return
    size, prefix = _resize(deployment, family), numbered_prefix(current)
    actions: list[Action] = []
    if size != current.spec.replicas if family.current else family.old or size > family.size:
        actions.append(create(scaled(current, size), deployment))
    for old in family.old:
        actions += _shrink(old, deployment, family)
    if family.size > size:
        pods = removable(family.pods(), prefix, deployment)
        actions += surplus(pods, family.size - size, prefix, family.groups)
    lacking = [(old.replica_set, old.size - len(old.pods)) for old in family.old]
    yield from actions
    for owner, missing in [(current, size - family.size), *lacking]:
        if owner:
            yield from new_pods(owner, deployment, missing, state)


def _resize(deployment: Deployment, family: _Family) -> int:
    """Lowers the sizes of the old ReplicaSets as far as it may, and returns that of the new one."""
    replicas, strategy, olds = deployment.spec.replicas, deployment.spec.strategy, family.old
    if not olds:
        return replicas
    if strategy.type == "Recreate":
        for old in olds:
            old.size = 0
        return 0
    surge, unavailable = strategy.limits(replicas)
    size = family.current.spec.replicas if family.current else family.size
    size = min(max(size, replicas + surge - sum(old.size for old in olds)), replicas)
    spare = sum(old.size for old in olds) + min(family.ready, size) - (replicas - unavailable)
    for only_unready in (True, False):
        for old in olds:
            cut = max(min(spare, old.size - old.ready if only_unready else old.size), 0)
            old.size, spare = old.size - cut, spare - cut
    return size


def _shrink(old: _Old, deployment: Deployment, family: _Family) -> Iterator[Action]:
    owner = old.replica_set
    if owner and not old.size:
        yield Delete(owner.kind, owner.key)
        return
    if owner and owner.spec.replicas != old.size:
        yield create(scaled(owner, old.size), deployment)
    prefix = numbered_prefix(owner or deployment)
    yield from surplus(old.pods, len(old.pods) - old.size, prefix, family.groups)


def deployment_progress(deployment: Deployment, ref: Ref, state: ControllerState) -> Progress:
    family, held_by = _Family(deployment, ref, state), ""
    old, ready = sum(len(each.pods) for each in family.old), family.ready
    if deployment.spec.paused:
        held_by = "it is paused"
    elif family.is_frozen and (family.is_behind or ready == family.size):
        held_by = "the dump was taken while it was under way"
    if family.is_behind:
        old, ready = old + family.size, 0
    return Progress(deployment.spec.replicas, ready, old, held_by)
