"""Exact amounts by flavor and resource: millicores for cpu, else whole units."""

Slot = tuple[str, str]
"""A flavor and a resource."""


class Amounts(dict[Slot, int]):
    """A slot that is absent reads as 0."""

    __slots__ = ()

    def __missing__(self, slot: Slot) -> int:
        return 0

    def __add__(self, other: "Amounts") -> "Amounts":
        total = Amounts(self)
        for slot, amount in other.items():
            total[slot] += amount
        return total

    def __neg__(self) -> "Amounts":
        return Amounts({slot: -amount for slot, amount in self.items()})

    def __sub__(self, other: "Amounts") -> "Amounts":
        return self + -other

    def positive(self) -> "Amounts":
        return Amounts({slot: amount for slot, amount in self.items() if amount > 0})
