"""Follows changes to objects and pods, and queues the controllers that they concern."""

from moorage.controllers.actions import Action, Ref
from moorage.controllers.autoscalers import Autoscalers
from moorage.controllers.daemons import slot_of_pod
from moorage.controllers.hierarchy import Hierarchy, job_of
from moorage.controllers.job_tally import JobTally
from moorage.controllers.jobs import pods_wanted
from moorage.controllers.names import slot_of
from moorage.controllers.progress import Stuck
from moorage.controllers.quota_usage import QuotaUsage
from moorage.controllers.rules import PLANNERS, ROLLOUTS
from moorage.controllers.state import ControllerState, OwnedPod, OwnedPods
from moorage.controllers.templates import (
    REVISION_LABEL,
    REVISION_PREFIX,
    operator_revision_of,
    pinned_node,
    revision_of,
)
from moorage.controllers.work_queue import WorkQueue
from moorage.objects.autoscaling import HorizontalPodAutoscaler
from moorage.objects.controllers import Controller, Job
from moorage.objects.ephemeral import pod_of
from moorage.objects.jobs import OPERATOR_KINDS, Place, gang_kind, place_of
from moorage.objects.meta import Object
from moorage.objects.node import Node
from moorage.objects.operators import Operator, Runtime
from moorage.objects.pod import FINISHED_PHASES, Pod
from moorage.objects.storage import PersistentVolumeClaim

_ADMITTING_KINDS = ("PriorityClass", "RuntimeClass", "LimitRange", "ResourceQuota")


class Controllers:
    """Works out which pods and ReplicaSets the stored controllers need.

    Give it every change, write what `reconcile` returns, and repeat until that is nothing.
    """

    def __init__(self) -> None:
        self.quota_usage = QuotaUsage()
        """The code that stores the pods fills it. This class only marks what has changed."""
        self._state = ControllerState()
        self._claims_of_pod: dict[str, set[str]] = {}
        self._autoscalers, self._hierarchy = Autoscalers(), Hierarchy(self._state)
        self._work = WorkQueue(self._state, self._hierarchy, self._autoscalers)
        self._first_release_revisions: dict[Ref, str] = {}
        """The first release hashed the priority class too. Pods with that hash are up to date."""

    def put_object(self, obj: Object) -> None:
        if isinstance(obj, Controller | Operator):
            self._put_controller(obj)
        elif isinstance(obj, Runtime):
            self._state.runtimes[obj.kind, obj.key] = obj
            for ref in [ref for ref in self._state.controllers if ref[0] == "TrainJob"]:
                self._work.add(ref)
        elif isinstance(obj, Node):
            self._put_node(obj)
        elif isinstance(obj, Pod):
            self.put_pod(
                obj.key,
                obj.metadata.uid,
                obj.owner,
                obj.spec.node_name,
                obj.status.phase,
                revision=obj.metadata.labels.get(REVISION_LABEL, ""),
                pinned=pinned_node(obj.spec),
                terminating=bool(obj.metadata.deletion_timestamp),
                place=place_of(obj.metadata),
            )
        elif isinstance(obj, HorizontalPodAutoscaler):
            self._work.add(self._autoscalers.put(obj))
        elif isinstance(obj, PersistentVolumeClaim):
            self._put_claim(obj.key, pod_of(obj))
        elif obj.kind in _ADMITTING_KINDS:
            self.retry_set_aside()

    def delete_object(self, kind: str, key: str) -> None:
        """Notes a deletion. A controller's pods and ReplicaSets are remembered until they go."""
        if (kind, key) in self._state.controllers:
            self._delete_controller((kind, key))
        elif kind == "Node":
            if self._state.nodes_by_slot.pop(slot_of(key), None):
                self._recheck(slot_of(key))
        elif kind == "Pod":
            self.delete_pod(key)
        elif kind == "PersistentVolumeClaim":
            self._put_claim(key, None)
        elif kind in _ADMITTING_KINDS:
            self.quota_usage.pop(key.partition("/")[0], None)
            self.retry_set_aside()
        elif kind == HorizontalPodAutoscaler.__name__:
            self._autoscalers.delete(key)
        else:
            self._state.runtimes.pop((kind, key), None)

    def put_pod(
        self,
        key: str,
        uid: str,
        owner: str,
        node: str,
        phase: str,
        *,
        revision: str = "",
        pinned: str = "",
        terminating: bool = False,
        place: Place | None = None,
    ) -> None:
        """Notes a pod. `owner` is "Kind/name" of its controller, or "".

        `revision` is its REVISION_LABEL; with it, a rollout survives a reload. `pinned` is
        `pinned_node` of its spec; without it, a dump's waiting DaemonSet pod is made anew.
        """
        pods = self._state.pods
        before = pods.get(key)
        if self.quota_usage:
            self._note_usage("Pod", key, may_free=bool(phase) or terminating)
        kind, _, name = owner.partition("/")
        if kind not in PLANNERS and not place:
            if before:
                self.delete_pod(key)
            pods[key] = None
            return
        ref = (kind, f"{key.partition('/')[0]}/{name}")
        phase = phase if phase in FINISHED_PHASES else ""
        slot = slot_of_pod(key, name, node or pinned) if kind == "DaemonSet" else ""
        if not revision.startswith(REVISION_PREFIX):
            revision = ""
        elif revision == self._first_release_revisions.get(ref):
            revision = self._state.revisions[ref]
        if before and (before.uid, before.owner, before.place) == (uid, ref, place):
            if (before.phase, before.terminating, before.slot) == (phase, terminating, slot):
                if before.node != node:
                    self._move(key, before, node)
                return
            revision = revision or before.revision
            self._state.groups[ref].remove(key)
            self._changed_member(key, before)
            self._work.add(ref)
        elif before:
            self.delete_pod(key)
        member = pods[key] = OwnedPod(ref, uid, node, phase, terminating, revision, slot, place)
        if place:
            self._state.job_pods.setdefault(job_of(key, place), {})[key] = member
        if ref not in self._state.groups:
            self._state.groups[ref] = OwnedPods(tally=JobTally(ref[1]) if kind == "Job" else None)
            self._hierarchy.relink(ref)
        self._state.groups[ref].add(key, member)
        self._changed_member(key, member)

    def delete_pod(self, key: str) -> None:
        state = self._state
        member = state.pods.pop(key, None)
        if key in state.awaited_names:
            self._work.add(state.awaited_names.pop(key))
        if self.quota_usage:
            self._note_usage("Pod", key, may_free=True)
        if claims := self._claims_of_pod.get(key):
            self._work.garbage |= {
                ("PersistentVolumeClaim", claim): None for claim in sorted(claims)
            }
        if member is None:
            return
        self._work.garbage.pop(("Pod", key), None)
        group = state.groups[member.owner]
        group.remove(key)
        self._changed_member(key, member)
        if member.place:
            del state.job_pods[job := job_of(key, member.place)][key]
            if not state.job_pods[job]:
                del state.job_pods[job]
        if not group.members:
            del state.groups[member.owner]
            self._hierarchy.relink(member.owner)

    def in_charge_of(self, namespace: str, owner: str) -> Controller | Operator | None:
        """What is stored above this "Kind/name", such as a Deployment, or else the owner itself."""
        kind, _, name = owner.partition("/")
        ref, controllers = (kind, f"{namespace}/{name}"), self._state.controllers
        return controllers.get(
            self._hierarchy.deployment_of(ref) or self._hierarchy.top(ref)
        ) or controllers.get(ref)

    def with_pods(self) -> set[Ref]:
        """The owners that pods name and the Deployments above them, whether stored or not."""
        owners = self._state.groups
        return {*owners, *filter(None, map(self._hierarchy.deployment_of, owners))}

    def first_waiting(self, ref: Ref) -> str:
        """The key of a controller's pod that has no node, if any. Outdated ones come last."""
        groups = map(self._state.group, (ref, *self._state.replica_sets.get(ref, ())))
        waiting = ((key in g.outdated, len(key), key) for g in groups for key in g.unready)
        return min(waiting, default=(False, 0, ""))[2]

    def why_refused(self, ref: Ref) -> str:
        """Why a controller's next pod may not be made, or ""."""
        return self._work.refused.get(ref, "")

    def is_doomed(self, pod: str) -> bool:
        """Whether a pod is about to be deleted because its controller has been."""
        return ("Pod", pod) in self._work.garbage

    def pods_wanted(self, job: Job, succeeded: int, active: int) -> int:
        """How many active pods a Job should have now. The counts serve `ExternalControllers`."""
        return 0 if job.finished else pods_wanted(job, self._state.group((job.kind, job.key)))

    def stuck(self) -> list[Stuck]:
        """The controllers that have stopped short. Ask once the cluster has settled."""
        found = [Stuck(*ref, "FailedCreate", why) for ref, why in self._work.refused.items()]
        for ref, controller in self._state.controllers.items():
            if ref[0] in ROLLOUTS and self._hierarchy.top(ref) == ref:
                progress = ROLLOUTS[ref[0]](controller, ref, self._state)
                found += [progress.stuck(*ref)] if progress.old else []
        return sorted(found)

    def set_aside(self, controller: Ref, why: str) -> None:
        """Stops asking for a controller's pods, after one was refused, until something changes.

        That is the controller, one of its pods, what admission reads, or the use of its quota.
        """
        if controller in self._state.controllers:
            self._work.set_aside(controller, why)

    def retry_set_aside(self) -> None:
        self._work.resume(self._work.refused)
        self._work.refused.clear()

    def reconcile(self, limit: int) -> list[Action]:
        """At most `limit` actions, to write in order. Any that is not fed back comes again.

        An action of a controller with a large template counts as several.
        """
        return self._work.take(limit)

    def _put_claim(self, key: str, pod: str | None) -> None:
        """`pod` is the one that it was made for, or "". None deletes it."""
        claims, ref = self._state.claims, ("PersistentVolumeClaim", key)
        before = claims.pop(key, None)
        if before != pod or pod in self._state.pods:
            self._work.garbage.pop(ref, None)
        if before:
            self._claims_of_pod[before].remove(key)
            if not self._claims_of_pod[before]:
                del self._claims_of_pod[before]
        if pod is not None:
            claims[key] = pod
        if pod:
            self._claims_of_pod.setdefault(pod, set()).add(key)
        self._note_usage(*ref, may_free=pod is None)

    def _note_usage(self, kind: str, key: str, may_free: bool) -> None:
        if self.quota_usage.note(kind, key) and may_free:
            prefix = key[: key.index("/") + 1]
            self._work.resume(ref for ref in self._work.refused if ref[1].startswith(prefix))

    def _move(self, key: str, member: OwnedPod, node: str) -> None:
        state = self._state
        state.groups[member.owner].move(key, node)
        if state.rolling and (top := self._hierarchy.top(member.owner)) in state.rolling:
            self._work.resume([top])
            if top in state.unchecked:
                self._uncheck(top, member.slot)

    def _changed_member(self, key: str, member: OwnedPod) -> None:
        if member.owner in self._state.unchecked:
            self._uncheck(member.owner, member.slot)
        self._work.add(member.owner, ("Pod", key))
        if member.place:
            self._work.add(job_of(key, member.place), ("Pod", key))

    def _put_node(self, node: Node) -> None:
        slot = slot_of(node.key)
        before = self._state.nodes_by_slot.get(slot)
        self._state.nodes_by_slot[slot] = node
        if not before or (before.metadata.labels, before.spec) != (node.metadata.labels, node.spec):
            self._recheck(slot)

    def _recheck(self, slot: str) -> None:
        for ref in self._state.unchecked:
            self._uncheck(ref, slot)
            self._work.add(ref)

    def _uncheck(self, ref: Ref, slot: str) -> None:
        """Marks a DaemonSet's slot to be checked, unless it has neither a node nor a pod.

        Such a slot is dropped here because a standby never runs the check that would drop it.
        """
        state = self._state
        if slot in state.nodes_by_slot or slot in state.group(ref).by_slot:
            state.unchecked[ref].add(slot)
        else:
            state.unchecked[ref].discard(slot)

    def _put_controller(self, controller: Controller | Operator) -> None:
        state, ref = self._state, (controller.kind, controller.key)
        before = state.controllers.get(ref)
        if before and before.metadata.uid != controller.metadata.uid:
            self._work.garbage.pop(ref, None)
        if not before and self._hierarchy.deployment_of(ref):
            # Its pods have had their Deployment's template only for want of their own.
            state.group(ref).revision = ""
        self._work.add(ref)
        state.controllers[ref] = controller
        if isinstance(controller, Controller):
            state.revisions[ref] = revision_of(controller)
            self._first_release_revisions[ref] = revision_of(controller, with_priority_class=True)
        else:
            state.revisions[ref] = operator_revision_of(controller)
        if controller.kind == "DaemonSet":
            state.unchecked[ref] = {*state.nodes_by_slot, *state.group(ref).by_slot}
        elif tally := state.group(ref).tally:
            tally.forget_closed()
        for affected in (ref, *state.replica_sets.get(ref, ())):
            self._hierarchy.relink(affected)
        self._work.add(ref)

    def _delete_controller(self, ref: Ref) -> None:
        state = self._state
        self._work.add(ref)
        for owner in (ref, *sorted(state.replica_sets.get(ref, ()))):
            if owner != ref and owner in state.controllers:
                self._work.garbage[owner] = None
            self._work.garbage |= {("Pod", key): None for key in sorted(state.group(owner).members)}
        if ref[0] in OPERATOR_KINDS and self._hierarchy.top(ref) == ref:
            below = (
                each
                for each in state.controllers
                if each != ref and self._hierarchy.top(each) == ref
            )
            pods = (("Pod", key) for key in state.job_pods.get((gang_kind(ref[0]), ref[1]), ()))
            self._work.garbage |= dict.fromkeys(sorted([*below, *pods]))
        del state.controllers[ref], state.revisions[ref]
        self._first_release_revisions.pop(ref, None)
        state.unchecked.pop(ref, None)
        self._work.forget(ref)
        state.rolling.discard(ref)
        self._hierarchy.relink(ref)
