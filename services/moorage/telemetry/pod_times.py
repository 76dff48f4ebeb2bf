"""A stopwatch's readings for one batch, as a matrix."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from moorage.framework.stopwatch import CPU, FIRST_SLOT


class PodTimes(NamedTuple):
    slots: tuple[str, ...]
    rows: NDArray[np.int64]
    """One for each pod that had a turn, laid out as the stopwatch does."""
    cpu: Mapping[str, int] = {}
    """All pods' nanoseconds of CPU, for the slots that have a meter."""

    @classmethod
    def read(cls, slots: Sequence[str], taken: bytes) -> Self:
        rows = np.frombuffer(taken, "<i8").reshape(-1, FIRST_SLOT + len(slots))
        elapsed, metered = _divide(tuple(slots))
        if not metered:
            return cls(elapsed, rows)
        cpu = dict(zip(metered.values(), rows[:, list(metered)].sum(axis=0).tolist(), strict=True))
        return cls(elapsed, np.delete(rows, list(metered), axis=1), cpu)


@lru_cache(maxsize=16)
def _divide(slots: tuple[str, ...]) -> tuple[tuple[str, ...], dict[int, str]]:
    """The slots of elapsed time, and by column the slots whose CPU time the others hold."""
    columns = enumerate(slots, FIRST_SLOT)
    metered = {at: slot.removeprefix(CPU) for at, slot in columns if slot.startswith(CPU)}
    return tuple(slot for slot in slots if not slot.startswith(CPU)), metered


def add_up(parts: Sequence[tuple[PodTimes, list[int]]], pods: int) -> PodTimes:
    """Sums the services' times. Each part comes with the rows of the total that it adds to.

    A service has other slots than the rest if one of its profiles could not be loaded.
    """
    slots = parts[0][0].slots
    if any(part.slots != slots for part, _ in parts):
        slots = tuple(dict.fromkeys(slot for part, _ in parts for slot in part.slots))
    total = np.zeros((pods, FIRST_SLOT + len(slots)), np.int64)
    cpu: Counter[str] = Counter()
    for part, rows in parts:
        cpu.update(part.cpu)
        if part.slots == slots:
            total[rows] += part.rows
        else:
            columns = [*range(FIRST_SLOT), *(FIRST_SLOT + slots.index(s) for s in part.slots)]
            total[np.ix_(rows, columns)] += part.rows
    return PodTimes(slots, total, cpu)
