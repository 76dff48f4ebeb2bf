"""Prefers nodes with a low price label."""

from moorage.extend import MAX_SCORE, Arguments, Ints, Mask, NodeSet, Plugin, PodShape, by_label


class CheapestNodeArgs(Arguments, frozen=True, kw_only=True):
    price_label: str = "example.com/price"
    max_price: float = 10.0

    def __post_init__(self) -> None:
        if not self.max_price > 0:
            raise ValueError("maxPrice must be above 0")


class CheapestNode(Plugin):
    """A free node scores 100. One that costs `maxPrice` or more, or has no price, scores 0."""

    Args = CheapestNodeArgs
    args: CheapestNodeArgs
    node_local = True

    def score(self, state: PodShape, nodes: NodeSet, feasible: Mask) -> Ints:
        return by_label(nodes, self.args.price_label, self._score_price)

    def _score_price(self, text: str) -> int:
        try:
            share = float(text) / self.args.max_price
        except ValueError:
            return 0
        return round(MAX_SCORE * (1 - share)) if 0 <= share <= 1 else 0
