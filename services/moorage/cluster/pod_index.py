"""Which pods are where, by labels and by traits, so that no plugin has to scan the pods."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from moorage.cluster.arrays import grown
from moorage.cluster.nodes import NodeTable
from moorage.cluster.selector_index import SelectorIndex
from moorage.cluster.tally import Tally
from moorage.objects.policy import NAMESPACE_NAME_LABEL
from moorage.objects.shape import HostPort, PodShape
from moorage.objects.terms import AffinityTerm, PodSelector

_MAX_IDLE_SWEEPS = 256
_MAX_TALLY_CELLS = 32_000_000


@dataclass(slots=True, eq=False)
class LabelGroup:
    """Pods that every tally treats alike."""

    id: int
    key: Hashable
    namespace: str
    labels: dict[str, str]
    terminating: bool
    traits: tuple[Hashable, ...]
    rules: PodShape | None = None
    """Those of the shape that has held it last."""
    holders: int = 0
    pods_by_row: dict[int, int] = field(default_factory=dict)
    tallies: dict[Tally, None] = field(default_factory=dict)


class Query(NamedTuple):
    """The pods that all of the selectors match."""

    selectors: tuple[PodSelector, ...]
    with_terminating: bool = True


class PodIndex:
    """A tally is built when a plugin first asks for it, and dropped when none has for a while."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._ids = count()
        self.groups: dict[int, LabelGroup] = {}
        self._by_key: dict[Hashable, LabelGroup] = {}
        self._by_rules: dict[PodShape | None, LabelGroup] = {}
        """Each group under its `rules`, which spares hashing its key."""
        self._by_label: dict[str, dict[tuple[str, str] | None, dict[LabelGroup, None]]] = {}
        self._by_trait: dict[Hashable, dict[LabelGroup, None]] = {}
        self._namespace_labels: dict[str, Mapping[str, str]] = {}
        self._terms: SelectorIndex[AffinityTerm] = SelectorIndex()
        self._ports: dict[tuple[str, int], dict[HostPort, None]] = {}
        self._queries: SelectorIndex[Query] = SelectorIndex()
        self._tallies: dict[Hashable, Tally] = {}
        self._domains_are_stale = False
        self._cluttered: list[Tally] = []
        self._sweeps = 0
        self.version = 0
        """Rises when counts that were handed out stop being kept."""
        self.traits_version = 0
        """Rises when a trait comes or goes."""

    def matching(self, query: Query) -> Tally:
        tally = self._used(query)
        if tally is None:
            first = query.selectors[0]
            groups = [group for group in self._candidates(first) if self.answers(group, query)]
            tally = self._build(query, groups)
            self._queries.add(query, first.fixed_namespaces, first.labels)
        return tally

    def carrying(self, trait: Hashable) -> Tally:
        """Counts the pods that have this among their shape's `traits`."""
        return self._used(trait) or self._build(trait, self._by_trait.get(trait, ()))

    def carriers(self, trait: Hashable) -> Iterable[LabelGroup]:
        return self._by_trait.get(trait, ())

    def terms_matching(self, pod: PodShape) -> list[AffinityTerm]:
        """The affinity terms, of any pod that is held here, that select this pod."""
        if not self._terms:
            return []
        terms = self._terms.candidates(pod.namespace, pod.labels)
        return [term for term in terms if self.selects(term.selector, pod)]

    def ports_like(self, port: HostPort) -> Iterable[HostPort]:
        """The host ports in use that have the same protocol and number."""
        return self._ports.get((port.protocol, port.number), ())

    def selects(self, selector: PodSelector, pod: PodShape | LabelGroup) -> bool:
        return self._covers(selector, pod.namespace) and selector.labels.matches(pod.labels)

    def answers(self, group: LabelGroup, query: Query) -> bool:
        if group.terminating and not query.with_terminating:
            return False
        return all(self.selects(selector, group) for selector in query.selectors)

    def tallies(self) -> Mapping[Hashable, Tally]:
        """By query or trait. Unlike `matching` and `carrying`, it does not count as a use."""
        if self._domains_are_stale:
            self._forget_domains()
        return self._tallies

    def hold(self, shape: PodShape) -> LabelGroup:
        """The shape's group, which stays known until it is released as often as it was held."""
        if (group := self._by_rules.get(rules := shape.rules or shape)) is None:
            group = self._by_key.get(shape.group_key) or self._create(shape)
            self._by_rules.pop(group.rules, None)
            self._by_rules[rules], group.rules = group, rules
        group.holders += 1
        return group

    def release(self, group: LabelGroup) -> None:
        group.holders -= 1
        if not group.holders:
            self._destroy(group)

    def add(self, group: LabelGroup, row: int, pods: int) -> None:
        """Counts pods of a group onto a node, or with a negative number, off it."""
        if self._domains_are_stale:
            self._forget_domains()
        if now := group.pods_by_row.get(row, 0) + pods:
            group.pods_by_row[row] = now
        else:
            del group.pods_by_row[row]
        for tally in group.tallies:
            tally.add(row, pods)

    def note_node_change(self) -> None:
        # Nodes come in thousands at a time, so the tallies are visited only when next needed.
        self._domains_are_stale = True

    def set_namespace_labels(self, name: str, labels: Mapping[str, str] | None) -> None:
        if labels is None:
            self._namespace_labels.pop(name, None)
        else:
            self._namespace_labels[name] = labels
        for key in list(self._tallies):
            if isinstance(key, Query) and any(s.fixed_namespaces is None for s in key.selectors):
                self._drop(key)

    def sweep(self) -> None:
        """Drops idle tallies. Call it between batches, when no plugin holds one."""
        self._sweeps += 1
        while self._cluttered:
            self._cluttered.pop().forget_domains()
            self.version += 1
        room = max(_MAX_TALLY_CELLS // self._nodes.capacity, 16)
        while self._tallies:
            key, least_recent = next(iter(self._tallies.items()))
            idle = self._sweeps - least_recent.last_used
            if len(self._tallies) <= room and idle <= _MAX_IDLE_SWEEPS:
                break
            self._drop(key)

    def _used(self, key: Hashable) -> Tally | None:
        if self._domains_are_stale:
            self._forget_domains()
        tally = self._tallies.get(key)
        if tally is not None and tally.last_used != self._sweeps:
            tally.last_used = self._sweeps
            self._tallies[key] = self._tallies.pop(key)
            if tally.is_cluttered:
                self._cluttered.append(tally)
        return tally

    def _build(self, key: Hashable, groups: Iterable[LabelGroup]) -> Tally:
        tally = self._tallies[key] = Tally(self._nodes)
        tally.last_used = self._sweeps
        for group in groups:
            _enrol(group, tally)
            for row, pods in group.pods_by_row.items():
                tally.add(row, pods)
        return tally

    def _drop(self, key: Hashable) -> None:
        self.version += 1
        tally = self._tallies.pop(key)
        for group_id in tally.group_ids:
            del self.groups[group_id].tallies[tally]
        if isinstance(key, Query):
            self._queries.discard(key)

    def _forget_domains(self) -> None:
        self._domains_are_stale = False
        for tally in self._tallies.values():
            tally.forget_domains()
            if len(tally.by_node) < self._nodes.capacity:
                tally.by_node = grown(tally.by_node, self._nodes.capacity)

    def _covers(self, selector: PodSelector, namespace: str) -> bool:
        if namespace in selector.namespaces:
            return True
        if selector.namespace_labels is None:
            return False
        labels = self._namespace_labels.get(namespace) or {NAMESPACE_NAME_LABEL: namespace}
        return selector.namespace_labels.matches(labels)

    def _candidates(self, selector: PodSelector) -> Iterator[LabelGroup]:
        spaces = selector.fixed_namespaces
        for namespace in self._by_label if spaces is None else spaces:
            index = self._by_label.get(namespace)
            if index is None or not self._covers(selector, namespace):
                continue
            choices = [
                [index.get((requirement.key, value), {}) for value in requirement.values]
                for requirement in selector.labels.requirements
                if requirement.operator == "In"
            ]
            for groups in min(choices or [[index[None]]], key=lambda c: sum(map(len, c))):
                yield from groups

    def _create(self, shape: PodShape) -> LabelGroup:
        key = shape.group_key
        group = LabelGroup(
            next(self._ids), key, shape.namespace, shape.labels, shape.terminating, shape.traits
        )
        self.groups[group.id] = self._by_key[key] = group
        index = self._by_label.setdefault(group.namespace, {})
        for label in (None, *group.labels.items()):
            index.setdefault(label, {})[group] = None
        for query in self._queries.candidates(group.namespace, group.labels):
            if self.answers(group, query):
                _enrol(group, self._tallies[query])
        for trait in group.traits:
            if trait not in self._by_trait:
                self._learn(trait)
            self._by_trait[trait][group] = None
            if trait in self._tallies:
                _enrol(group, self._tallies[trait])
        return group

    def _destroy(self, group: LabelGroup) -> None:
        del self.groups[group.id], self._by_key[group.key], self._by_rules[group.rules]
        index = self._by_label[group.namespace]
        for label in (None, *group.labels.items()):
            del index[label][group]
            if not index[label]:
                del index[label]
        if not index:
            del self._by_label[group.namespace]
        for tally in group.tallies:
            tally.group_ids.remove(group.id)
        for trait in group.traits:
            del self._by_trait[trait][group]
            if not self._by_trait[trait]:
                self._forget(trait)

    def _learn(self, trait: Hashable) -> None:
        self.traits_version += 1
        self._by_trait[trait] = {}
        if isinstance(trait, AffinityTerm):
            self._terms.add(trait, trait.selector.fixed_namespaces, trait.selector.labels)
        elif isinstance(trait, HostPort):
            self._ports.setdefault((trait.protocol, trait.number), {})[trait] = None

    def _forget(self, trait: Hashable) -> None:
        self.traits_version += 1
        del self._by_trait[trait]
        if isinstance(trait, AffinityTerm):
            self._terms.discard(trait)
        elif isinstance(trait, HostPort):
            alike = self._ports[trait.protocol, trait.number]
            del alike[trait]
            if not alike:
                del self._ports[trait.protocol, trait.number]


def _enrol(group: LabelGroup, tally: Tally) -> None:
    group.tallies[tally] = None
    tally.group_ids.add(group.id)
