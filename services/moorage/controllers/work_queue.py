"""Which controllers need a look, and their actions, a bounded number at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import msgspec

from moorage.controllers.actions import Action, Create, Delete, Ref, Scale
from moorage.controllers.autoscalers import Autoscalers
from moorage.controllers.hierarchy import Hierarchy
from moorage.controllers.rules import PLANNERS
from moorage.controllers.state import ControllerState
from moorage.objects.controllers import Controller
from moorage.objects.operators import Operator

_BYTES_AN_ACTION = 512


@dataclass(slots=True)
class _Plan:
    """Actions that `limit` cut short. Resuming them keeps a large controller's cost linear."""

    rest: Iterator[Action]
    issued: dict[Ref, Action] = field(default_factory=dict)


class WorkQueue:
    """Its dicts of None serve as sets that keep their order."""

    def __init__(
        self, state: ControllerState, hierarchy: Hierarchy, autoscalers: Autoscalers
    ) -> None:
        self.garbage: dict[Ref, None] = {}
        """The objects whose owner has been deleted. They go before anything else is done."""
        self.refused: dict[Ref, str] = {}
        """The controllers whose next pod may not be made, each with the reason."""
        self._state, self._hierarchy, self._autoscalers = state, hierarchy, autoscalers
        self._dirty: dict[Ref, None] = {}
        self._plans: dict[Ref, _Plan] = {}

    def add(self, ref: Ref, cause: Ref | None = None) -> None:
        """Queues the top controller, and drops its plan unless that plan issued `cause`."""
        ref = self._hierarchy.top(ref)
        if ref in self._state.controllers:
            self._dirty[ref] = None
            plan = self._plans.get(ref)
            if plan and cause not in plan.issued:
                del self._plans[ref]

    def resume(self, refs: Iterable[Ref]) -> None:
        """Queues top controllers whose plans still hold."""
        self._dirty |= dict.fromkeys(refs)

    def set_aside(self, ref: Ref, why: str) -> None:
        self._dirty.pop(ref, None)
        self._plans.pop(ref, None)
        self.refused[ref] = why

    def forget(self, ref: Ref) -> None:
        for index in (self._dirty, self._plans, self.garbage, self.refused):
            index.pop(ref, None)

    def take(self, limit: int) -> list[Action]:
        """A controller stays queued until it is found to need nothing."""
        if self.garbage:
            return [Delete(*ref) for ref in islice(self.garbage, limit)]
        actions: dict[Ref, Action] = {}
        settled = []
        for ref in self._dirty:
            if limit <= 0:
                break
            self.refused.pop(ref, None)
            weight = _weight(self._state.controllers.get(ref))
            planned = self._next_actions(ref, max(limit // weight, 1))
            limit -= weight * len(planned)
            if not planned:
                settled.append(ref)
            if not planned.keys().isdisjoint(actions):
                # Two controllers chose one name. The later one chooses again next time.
                self._plans.pop(ref, None)
                break
            actions |= planned
        for ref in settled:
            del self._dirty[ref]
        return list(actions.values())

    def _next_actions(self, ref: Ref, limit: int) -> dict[Ref, Action]:
        plan = self._plans.pop(ref, None)
        resumable = plan and all(map(self._is_done, plan.issued.values()))
        actions = list(islice(plan.rest, limit)) if plan and resumable else []
        if plan is None or not actions:
            controller = self._state.controllers.get(ref)
            if (
                not controller
                or controller.metadata.deletion_timestamp
                or self._hierarchy.top(ref) != ref
            ):
                return {}
            if (replicas := self._autoscalers.correction(ref, controller)) is not None:
                return {ref: Scale(*ref, replicas)}
            plan = _Plan(PLANNERS[ref[0]](controller, ref, self._state))
            actions = list(islice(plan.rest, limit))
        plan.issued = {(action.kind, action.key): action for action in actions}
        if len(actions) == limit:
            self._plans[ref] = plan
        return plan.issued

    def _is_done(self, action: Action) -> bool:
        state = self._state
        if action.kind == "Pod":
            exists = action.key in state.pods
        elif action.kind == "PersistentVolumeClaim":
            exists = action.key in state.claims
        else:
            exists = (action.kind, action.key) in state.controllers
        return exists == isinstance(action, Create)


def _weight(controller: Controller | Operator | None) -> int:
    """Making a pod costs by its size, and no pod is scheduled meanwhile."""
    size = len(msgspec.json.encode(controller.spec)) if controller else 0
    return max(size // _BYTES_AN_ACTION, 1)
