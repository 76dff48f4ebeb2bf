"""One class's unclaimed volumes as columns, from which claims choose on all nodes at once."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.interned import MISSING, Interned
from moorage.cluster.kernel import kernel
from moorage.cluster.nodes import NodeTable
from moorage.objects.quantity import amount
from moorage.objects.selectors import Requirement, selector_of
from moorage.objects.storage import PersistentVolume, PersistentVolumeClaim
from moorage.plugins.volumes.reach import Reach, reach_of, rows_within

NO_VOLUME = -1

_MAX_LABEL_COLUMNS = 64


def size_of(volume: PersistentVolume) -> int:
    return amount("storage", volume.spec.capacity["storage"])


def size_wanted(claim: PersistentVolumeClaim) -> int:
    return amount("storage", claim.spec.resources.requests["storage"])


def sort_of(obj: PersistentVolume | PersistentVolumeClaim) -> tuple[str, str]:
    """What must be the same in a claim and its volume, besides the class."""
    return obj.spec.volume_mode, obj.spec.volume_attributes_class_name


class _Traits(NamedTuple):
    sort: tuple[str, str]
    access_modes: frozenset[str]


class Pool:
    """Volumes are numbered from the smallest. Those with the same reach share a *site*."""

    def __init__(self, volumes: Iterable[PersistentVolume], nodes: NodeTable) -> None:
        self.volumes = sorted(volumes, key=lambda volume: (size_of(volume), volume.key))
        self._nodes = nodes
        self._numbers = {volume.key: number for number, volume in enumerate(self.volumes)}
        self._free: Mask = np.ones(len(self.volumes), np.bool_)
        self._sizes: Ints = np.array([size_of(volume) for volume in self.volumes], np.int64)
        self._traits: Interned[_Traits] = Interned(len(self.volumes))
        self._labels: dict[str, Interned[str]] = {}
        self._reaches: dict[Reach, int] = {}
        self._sites: Ints = np.empty(len(self.volumes), np.int64)
        for number, volume in enumerate(self.volumes):
            self._traits.set(number, _traits_of(volume))
            self._sites[number] = self._reaches.setdefault(reach_of(volume), len(self._reaches))
        self._site_rows: tuple[Ints, Ints] | None = None

    def take(self, name: str) -> None:
        self._free[self._numbers[name]] = False

    def give_back(self, volume: PersistentVolume) -> bool:
        """False if the pool has no place for the volume as it is now."""
        number = self._numbers.get(volume.key)
        if number is None or _description(self.volumes[number]) != _description(volume):
            return False
        self.volumes[number], self._free[number] = volume, True
        return True

    def note_node_change(self) -> None:
        self._site_rows = None

    def choose(self, claims: Sequence[PersistentVolumeClaim]) -> Ints:
        """For each claim in turn and each row: the smallest suitable volume left, or NO_VOLUME."""
        if self._site_rows is None:
            rows = [rows_within(self._nodes, reach) for reach in self._reaches]
            starts = np.cumsum([0, *map(len, rows)], dtype=np.int64)
            self._site_rows = starts, np.concatenate(rows)
        chosen = np.full((len(claims), self._nodes.capacity), NO_VOLUME, np.int64)
        for turn, claim in enumerate(claims):
            _choose(chosen, turn, self._suiting(claim), self._sites, *self._site_rows)
        return chosen

    def _suiting(self, claim: PersistentVolumeClaim) -> Mask:
        sort, modes = sort_of(claim), claim.spec.access_modes
        suits = self._traits.where(lambda t: t.sort == sort and t.access_modes.issuperset(modes))
        suits &= self._free & (self._sizes >= size_wanted(claim))
        selector = selector_of(claim.spec.selector)
        for requirement in selector.requirements if selector else ():
            suits &= self._meeting(requirement)
        return suits

    def _meeting(self, requirement: Requirement) -> Mask:
        label = self._labels.get(requirement.key)
        if label is None:
            if len(self._labels) >= _MAX_LABEL_COLUMNS:
                self._labels.clear()
            label = self._labels[requirement.key] = Interned(len(self.volumes))
            for number, volume in enumerate(self.volumes):
                label.set(number, volume.metadata.labels.get(requirement.key))
        has: Mask = label.among(requirement.values) if requirement.values else label.ids != MISSING
        return has if requirement.operator in ("In", "Exists") else ~has


def _traits_of(volume: PersistentVolume) -> _Traits:
    return _Traits(sort_of(volume), frozenset(volume.spec.access_modes))


def _description(volume: PersistentVolume) -> object:
    return size_of(volume), _traits_of(volume), reach_of(volume), volume.metadata.labels


@kernel("int64[:, ::1], int64, Mask, Ints, Ints, Ints")
def _choose(chosen: Ints, turn: int, suits: Mask, sites: Ints, starts: Ints, rows: Ints) -> None:
    offered = np.zeros(len(starts), np.int64)
    for volume in range(len(suits)):
        site = sites[volume]
        # Earlier claims hold at most `turn` of a site's volumes, so one more is always enough.
        if suits[volume] and offered[site] <= turn:
            offered[site] += 1
            for at in range(starts[site], starts[site + 1]):
                is_left = chosen[turn, rows[at]] == NO_VOLUME
                for earlier in range(turn):
                    is_left &= chosen[earlier, rows[at]] != volume
                if is_left:
                    chosen[turn, rows[at]] = volume
