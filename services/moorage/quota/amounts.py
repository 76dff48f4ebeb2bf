"""Exact amounts by flavor and resource: millicores for cpu, else whole units."""

FlavorResource = tuple[str, str]
"""A flavor and a resource."""


class Amounts(dict[FlavorResource, int]):
    """What is absent reads as 0."""

    __slots__ = ()

    def __missing__(self, flavor_resource: FlavorResource) -> int:
        return 0

    def __add__(self, other: "Amounts") -> "Amounts":
        total = Amounts(self)
        for flavor_resource, amount in other.items():
            total[flavor_resource] += amount
        return total

    def __neg__(self) -> "Amounts":
        return Amounts({flavor_resource: -amount for flavor_resource, amount in self.items()})

    def __sub__(self, other: "Amounts") -> "Amounts":
        return self + -other

    def positive(self) -> "Amounts":
        return Amounts(
            {flavor_resource: amount for flavor_resource, amount in self.items() if amount > 0}
        )
