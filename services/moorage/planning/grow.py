"""What is the cheapest set of new nodes with which the release fits?

The answer is always a set that was played: first the nodes join, and then the release is applied.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from moorage.objects.errors import InvalidObject
from moorage.objects.node import PRICE, ZONE
from moorage.planning.answer import Answer, Outcome
from moorage.planning.cheapest import Counts, Search
from moorage.planning.needs import Needs, needs_of
from moorage.planning.nodes import (
    NodeType,
    absent_daemons,
    daemons_on,
    free_names,
    missing_daemon_sets,
    price_of,
    zone_of,
)
from moorage.planning.outage import OutageOptions, groups_of, play_outage
from moorage.planning.release import Release
from moorage.planning.scenario import Scenario, is_daemon
from moorage.planning.trials import trial
from moorage.store.intake import Item
from moorage.wording import count

MOST_NODES = 5000
_TRIAL_WORK = 40
"""What a trial costs before it places a pod. Its fork costs one more for this many pods."""


@dataclass
class _Played:
    outcome: Outcome
    pods: int
    """How many needed a node, in the release and in the largest outage."""
    used: set[int]
    """The types that got a pod which is not a DaemonSet's."""
    too_small: set[int]
    """The types on which a DaemonSet's pod does not fit."""
    needs: Needs | None = None


def grow(
    scenario: Scenario,
    release: Sequence[Item] | None,
    types: Sequence[NodeType],
    survived: OutageOptions | None,
) -> Answer:
    """Without a release, it makes room for the pods that wait.

    With `survived`, every pod must also find a node after the loss of any one zone.
    """
    for each in types if survived else ():
        if not zone_of(each.node):
            problem = "is required with --survive-zone, or the node would outlive every zone"
            raise InvalidObject(each.node.subject, f"metadata.labels[{ZONE}]", problem)
    to_apply = Release(scenario, release or ())
    growth = _Growth(scenario, None if release is None else to_apply, types, survived)
    counts = growth.run()
    outcome, unknown = growth.played[counts].outcome, missing_daemon_sets(scenario)
    outcome.warnings += growth.warnings
    if not outcome.holds:
        return Answer(
            outcome,
            "no number of these nodes is enough",
            unknown=to_apply.unknown + unknown,
            counts_waiting_pods=release is None,
        )
    add = {each.name: number for each, number in zip(types, counts, strict=True) if number}
    return Answer(
        outcome,
        f"all fits with {count(sum(counts), 'more node') if add else 'no more nodes'}",
        counts_waiting_pods=release is None,
        add=add,
        price=growth.price(counts),
        lower_bound=min(growth.lower_bound, growth.price(counts)),
        unknown=to_apply.unknown + (unknown if add else []),
    )


class _Growth:
    def __init__(
        self,
        scenario: Scenario,
        release: Release | None,
        types: Sequence[NodeType],
        survived: OutageOptions | None,
    ) -> None:
        self._scenario, self._release, self._types = scenario, release, types
        self._survived = survived
        self._prices = np.array([_required_price(each) for each in types])
        daemons = [daemons_on(scenario, name) for name in scenario.cluster.nodes.rows]
        self._on_every_node = set.intersection(*daemons) if daemons else set()
        self.played: dict[Counts, _Played] = {}
        self.lower_bound = 0.0
        """Every cheaper set was played or ruled out."""
        self.warnings: list[str] = []

    def price(self, counts: Counts) -> float:
        return round(float(self._prices @ counts), 9)

    def run(self) -> Counts:
        """The best set that holds, or else the most generous one that was tried."""
        if self._holds(none := (0,) * len(self._types)):
            return none
        plenty = self._plenty()
        if (needs := self.played[plenty].needs) is None:
            return plenty
        pods = self.played[plenty].pods
        cost = _TRIAL_WORK + len(self._scenario.cluster.pods) // _TRIAL_WORK + pods
        usable = np.flatnonzero(plenty)

        def of_all_types(counts: Counts) -> Counts:
            chosen = dict(zip(usable.tolist(), counts, strict=True))
            return tuple(chosen.get(at, 0) for at in range(len(plenty)))

        needs = Needs(needs.offers[:, usable])
        search = Search(self._prices[usable], needs, lambda some: self._holds(of_all_types(some)))
        sizes = [str(self._types[at].node.status.allocatable) for at in usable.tolist()]
        best = search.run(tuple(filter(None, plenty)), sizes, cost)
        self.lower_bound = search.lower_bound
        return of_all_types(best)

    def _plenty(self) -> Counts:
        """Adds ever more of every type, until all fits or each pod could have a node to itself."""
        usable, each = set(range(len(self._types))), 1
        while True:
            counts = tuple(each * (at in usable) for at in range(len(self._types)))
            played = self._play(counts, reads_needs=True)
            if played.outcome.holds:
                return counts
            for at in played.too_small:
                self.warnings.append(f"Node {self._types[at].name}: cannot hold its DaemonSets")
            if played.too_small:
                usable -= played.too_small
            elif each < played.pods and 4 * each * len(usable) <= MOST_NODES:
                each *= 4
            elif each < played.pods and each < MOST_NODES // len(usable):
                each = MOST_NODES // len(usable)
            elif played.used < usable:
                # A node that takes no pod can still open a zone that a hard spread must count.
                usable = played.used
            else:
                return counts
            if not usable:
                return counts

    def _holds(self, counts: Counts) -> bool:
        return (self.played.get(counts) or self._play(counts)).outcome.holds

    def _play(self, counts: Counts, reads_needs: bool = False) -> _Played:
        nodes = count(sum(counts), "more node")
        self._scenario.announce(f"Trial {len(self.played) + 1}, with {nodes}")
        self.played[counts] = trial(partial(self._play_here, counts, reads_needs))
        return self.played[counts]

    def _play_here(self, counts: Counts, reads_needs: bool) -> _Played:
        scenario, cluster = self._scenario, self._scenario.cluster
        if self._release is None:
            scenario.count_waiting_pods()
        types = list(zip(self._types, counts, strict=True))
        added = [list(islice(free_names(each.name, scenario), number)) for each, number in types]
        type_of = {name: at for at, names in enumerate(added) for name in names}
        scenario.play([new for name, at in type_of.items() for new in self._types[at].copy(name)])
        outcome = self._release.play() if self._release else scenario.outcome()

        waiting = (change.record.ownership for change in scenario.unplaced.values())
        pinned = {each.pinned for each in waiting if each and is_daemon(each.owner)}
        outcome.placed = sum(
            not is_daemon(cluster.pods[k].pod.shape.owner) for k in scenario.placed
        )
        played = _Played(
            outcome,
            outcome.placed + len(outcome.pending),
            {at for name, at in type_of.items() if scenario.movable_on(name)},
            {at for name, at in type_of.items() if name in pinned},
        )
        for names in filter(None, added if outcome.holds else ()):
            outcome.warnings += absent_daemons(scenario, names[0], self._on_every_node)
        if outcome.holds and self._survived:
            self._lose_each_zone(played, type_of, self._survived)
        if outcome.holds and reads_needs:
            played.needs = needs_of(scenario, added, self._survived is not None)
        return played

    def _lose_each_zone(
        self, played: _Played, type_of: dict[str, int], options: OutageOptions
    ) -> None:
        def lose(nodes: list[str]) -> tuple[Outcome, set[int]]:
            scenario.begin()
            outcome = play_outage(scenario, nodes, options)
            return outcome, {type_of[m.target] for m in outcome.moves if m.target in type_of}

        scenario = self._scenario
        for zone, nodes in groups_of(scenario.nodes(), "zone").items():
            outcome, used = trial(partial(lose, nodes))
            played.pods = max(played.pods, len(outcome.moves))
            played.used |= used
            if not outcome.holds:
                reasons = {key: f"Without {zone}: {why}" for key, why in outcome.pending.items()}
                played.outcome.pending, played.outcome.blockers = reasons, outcome.blockers
                return


def _required_price(node_type: NodeType) -> float:
    if not (price := price_of(node_type.node)):
        problem = 'is required, and must be above 0; write what an hour costs, such as "0.38"'
        raise InvalidObject(node_type.node.subject, f"metadata.annotations[{PRICE}]", problem)
    return price
