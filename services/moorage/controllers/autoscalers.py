"""HorizontalPodAutoscalers: they bring their target's replicas within their bounds."""

from moorage.controllers.actions import Ref
from moorage.controllers.names import expanded_name
from moorage.objects.autoscaling import HorizontalPodAutoscaler
from moorage.objects.controllers import Replicated
from moorage.objects.kinds import KINDS
from moorage.objects.meta import Object


def target_of(autoscaler: HorizontalPodAutoscaler) -> Ref:
    """What it scales. For a kind that is not stored, that is the Deployment which stands for it."""
    target, namespace = autoscaler.spec.scale_target_ref, autoscaler.metadata.namespace
    known = KINDS.get(target.kind)
    if known and target.api_version.rpartition("/")[0] in ("", "extensions", known.group):
        return target.kind, f"{namespace}/{target.name}"
    return "Deployment", f"{namespace}/{expanded_name(target.kind, target.name)}"


class Autoscalers:
    def __init__(self) -> None:
        self._targets: dict[str, Ref] = {}
        self._by_target: dict[Ref, dict[str, HorizontalPodAutoscaler]] = {}

    def put(self, autoscaler: HorizontalPodAutoscaler) -> Ref:
        """Returns its target."""
        self.delete(autoscaler.key)
        target = self._targets[autoscaler.key] = target_of(autoscaler)
        self._by_target.setdefault(target, {})[autoscaler.key] = autoscaler
        return target

    def delete(self, key: str) -> None:
        if target := self._targets.pop(key, None):
            del self._by_target[target][key]
            if not self._by_target[target]:
                del self._by_target[target]

    def correction(self, ref: Ref, target: Object) -> int | None:
        """The replicas that it should have instead. Scaling it to zero turns autoscaling off."""
        autoscalers, spec = self._by_target.get(ref), getattr(target, "spec", None)
        if not (autoscalers and isinstance(spec, Replicated) and spec.replicas):
            return None
        bounds = [each.spec for each in autoscalers.values()]
        wanted = max(max(min(spec.replicas, b.max_replicas), b.min_replicas) for b in bounds)
        return None if wanted == spec.replicas else wanted
