"""A column that stores a number for each distinct value, such as a label's or a set of taints."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np

from moorage.cluster.arrays import Ids, Mask, grown

Value = TypeVar("Value", bound=Hashable)

MISSING = 0


class Interned(Generic[Value]):
    """Numbers are reused once no row has their value, so the column does not grow with churn."""

    def __init__(self, capacity: int) -> None:
        self.ids: Ids = np.zeros(capacity, np.int32)
        self.id_of: dict[Value, int] = {}
        self.rows_with_value = 0
        self._values: list[Value | None] = [None]
        self._uses = [0]
        self._free: list[int] = []

    @property
    def id_limit(self) -> int:
        return len(self._values)

    @property
    def has_shared_value(self) -> bool:
        return self.rows_with_value > len(self.id_of)

    def get(self, row: int) -> Value | None:
        return self._values[int(self.ids[row])]

    def set(self, row: int, value: Value | None) -> None:
        self._release(int(self.ids[row]))
        self.ids[row] = MISSING if value is None else self._acquire(value)

    def grow(self, capacity: int) -> None:
        self.ids = grown(self.ids, capacity)

    def where(self, test: Callable[[Value], bool]) -> Mask:
        """The rows whose value passes the test, which runs once for each distinct value."""
        return self.map(test).astype(np.bool_)

    def map(self, function: Callable[[Value], int]) -> Ids:
        """The function of each row's value, and 0 for a row without one."""
        table = [0 if value is None else function(value) for value in self._values]
        return np.array(table, np.int32).take(self.ids)

    def among(self, values: tuple[Value, ...]) -> Mask:
        table = np.zeros(self.id_limit, np.bool_)
        table[[self.id_of[value] for value in values if value in self.id_of]] = True
        return table.take(self.ids)

    def _acquire(self, value: Value) -> int:
        number = self.id_of.get(value)
        if number is None:
            if not self._free:
                self._free.append(len(self._values))
                self._values.append(None)
                self._uses.append(0)
            number = self.id_of[value] = self._free.pop()
            self._values[number] = value
        self._uses[number] += 1
        self.rows_with_value += 1
        return number

    def _release(self, number: int) -> None:
        value = self._values[number]
        if value is None:
            return
        self.rows_with_value -= 1
        self._uses[number] -= 1
        if not self._uses[number]:
            del self.id_of[value]
            self._values[number] = None
            self._free.append(number)
