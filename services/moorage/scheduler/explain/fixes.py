"""Searches for the smallest changes that would place a unit. Each fix has passed a trial."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moorage.scheduler.explain.changes import Action, Change, change_for, step_of
from moorage.scheduler.explain.survey import NearNode, Survey
from moorage.scheduler.explain.trials import Trials, victims_of
from moorage.scheduler.search import NoRoom

MOST_FIXES = 4
_KINDS_OF_NODE, _NEAREST = 8, 3
_ROUNDS = 8
"""How often changes may be added to, when they only bring the next obstacle to light."""
_MOST_MOVED = 20
_UNMOVABLE = ("DaemonSet/", "Node/")


class Fix(NamedTuple):
    """Changes that place the unit if all are made. None of them can be left out."""

    changes: list[Change]
    nodes: list[str]
    victims: list[str]
    """The pods that the unit would then preempt."""

    @property
    def size(self) -> tuple[int, float]:
        return len(self.changes) + bool(self.victims), sum(each.size for each in self.changes)


def starting_nodes(survey: Survey) -> list[NearNode]:
    """The nearest of those that fail the same rules, and then the nearest of all."""
    found = survey.nearest_of_each_kind(_KINDS_OF_NODE) + survey.nearest(_NEAREST)
    return list({node.name: node for node in found}.values())


def smallest_fixes(trials: Trials, starts: Sequence[NearNode]) -> list[Fix]:
    """The smallest first. Once the trials' work is spent, it returns what it has."""
    search, fixes = _Search(trials), list[Fix]()
    for fix in sorted(filter(None, search.fixes(starts)), key=lambda fix: fix.size):
        if not any(_includes(fix, smaller) for smaller in fixes):
            fixes.append(fix)
    return fixes[:MOST_FIXES]


class _Search:
    def __init__(self, trials: Trials) -> None:
        self._trials, self._unit = trials, trials.unit
        self._is_gang, self._minimum = len(trials.unit.pods) > 1, trials.unit.minimum
        self._tried: dict[frozenset[Change], Fix | None] = {}

    def fixes(self, starts: Sequence[NearNode]) -> Iterator[Fix | None]:
        """The likeliest come first, in case the work runs out."""
        yield from map(self._from, starts[:1])
        yield self._by_shrinking()
        yield self._by_moving()
        yield from map(self._from, starts[1:])

    def _from(self, node: NearNode) -> Fix | None:
        """Removes all that one node fails, and then whatever still stands in the way."""
        changes = self._with_remedies([], node)
        for _ in range(_ROUNDS):
            if fix := self._try(changes):
                return _with_one_move(self._tightened(self._trimmed(fix)))
            if not changes or self._trials.is_spent:
                break
            with self._trials.stuck(changes) as (_, _, survey):
                if survey is None:
                    break
                row = self._trials.cluster.nodes.rows[node.name]
                near = starting_nodes(survey) if self._is_gang else [survey.node(row)]
            more = (self._with_remedies(changes, each) for each in near)
            # More of the same, such as another node uncordoned, beats another kind of change.
            options = [each for each in more if each and each != changes]
            changes = min(options, key=lambda each: len({c.action for c in each}), default=[])
        return None

    def _with_remedies(self, changes: list[Change], node: NearNode) -> list[Change]:
        """Empty if the node cannot be opened. What no change mends is left to preemption."""
        merged = {_target(change): change for change in changes}
        for cause in node.causes:
            if self._trials.is_fixed(cause.code, cause.rule):
                return []
            if cause.plugin in self._trials.allocators:
                merged |= {_target(each): each for each in self._freeing_devices(node.name)}
            elif change := change_for(cause, node.name, self._is_gang, self._trials.least_requests):
                earlier = merged.get(_target(change))
                merged[_target(change)] = earlier._replace(new=change.new) if earlier else change
        return list(merged.values())

    def _freeing_devices(self, node: str) -> list[Change]:
        """No pod is preempted for a device, so each holder is tried as a change of its own."""
        pods = self._trials.cluster.pods_on(node).values()
        holders = (each.pod for each in pods if each.pod.devices)
        keys = sorted(pod.key for pod in holders if not pod.shape.owner.startswith(_UNMOVABLE))
        return [Change(Action.MOVE_PODS, (key,)) for key in keys[:_MOST_MOVED]]

    def _trimmed(self, fix: Fix) -> Fix:
        """One change may remove several obstacles, and preemption may remove others."""
        for change in fix.changes:
            fix = self._try([each for each in fix.changes if each != change]) or fix
        return fix

    def _tightened(self, fix: Fix) -> Fix:
        """Halves each amount's way back to what was asked for, while the unit is still placed."""
        for at, change in enumerate(fix.changes):
            if change.action not in (Action.LOWER_REQUEST, Action.RAISE_MAX_SKEW):
                continue
            step = step_of(change.rule) if change.action is Action.LOWER_REQUEST else 1
            step *= 1 if change.old > change.new else -1
            # The first amount is mostly the best already, which one more step shows at once.
            works, fails, steps = 0, -((change.new - change.old) // step), 1
            while fails - works > 1:
                nearer = change._replace(new=change.new + steps * step)
                found = self._try([*fix.changes[:at], nearer, *fix.changes[at + 1 :]])
                if found and len(found.victims) <= len(fix.victims):
                    fix, works = found, steps
                else:
                    fails = steps
                steps = (works + fails) // 2
        return fix

    def _by_shrinking(self) -> Fix | None:
        """Only for a gang of like pods, which one number resizes."""
        unit, minimum = self._unit, self._minimum
        is_sliced = any(each.slice_depth for group in unit.topology for each in group)
        roles = {tuple(pod.record.info().shape.requests.items()) for pod in unit.pods}
        if minimum < 2 or is_sliced or len(roles) > 1 or self._trials.is_spent:
            return None
        most = self._trials.place([Change(Action.SHRINK_GANG, None, minimum, 1)])
        if isinstance(most, NoRoom) or len(most) >= minimum:
            return None
        return self._try([Change(Action.SHRINK_GANG, None, minimum, len(most))])

    def _by_moving(self) -> Fix | None:
        if self._trials.is_spent:
            return None
        keys, pods = sorted(self._trials.pods_in_the_way()), self._trials.cluster.pods
        if not 0 < len(keys) <= _MOST_MOVED:
            return None
        if any(pods[key].pod.shape.owner.startswith(_UNMOVABLE) for key in keys):
            return None
        return self._try([Change(Action.MOVE_PODS, tuple(keys))])

    def _try(self, changes: list[Change]) -> Fix | None:
        if not changes:
            return None
        if (key := frozenset(changes)) not in self._tried and not self._trials.is_spent:
            outcome, self._tried[key] = self._trials.place(changes), None
            if not isinstance(outcome, NoRoom):
                nodes = sorted({placement.node for placement in outcome})
                self._tried[key] = Fix(changes, nodes, victims_of(outcome))
        return self._tried.get(key)


def _with_one_move(fix: Fix) -> Fix:
    moves = [each for each in fix.changes if each.action is Action.MOVE_PODS]
    if not moves:
        return fix
    move = Change(Action.MOVE_PODS, tuple(sorted({key for each in moves for key in each.rule})))
    return fix._replace(changes=[*(each for each in fix.changes if each not in moves), move])


def _target(change: Change) -> tuple[Action, object]:
    """What a change acts on, whatever its amount."""
    if change.action is Action.RAISE_MAX_SKEW:
        return change.action, change.rule.key
    return change.action, change.rule


def _includes(fix: Fix, other: Fix) -> bool:
    return set(map(_target, other.changes)) <= set(map(_target, fix.changes))
