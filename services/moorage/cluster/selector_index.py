"""Finds the selectors that may match a pod without trying all of them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from moorage.objects.selectors import Selector

Item = TypeVar("Item", bound=Hashable)

# A namespace and a label, where None stands for any.
_Anchor = tuple[str | None, tuple[str, str] | None]


class SelectorIndex(Generic[Item]):
    """Files each item under one label that its selector requires, if it requires any."""

    def __init__(self) -> None:
        self._filed: dict[_Anchor, dict[Item, None]] = {}
        self._anchors: dict[Item, list[_Anchor]] = {}

    def __bool__(self) -> bool:
        return bool(self._anchors)

    def add(self, item: Item, namespaces: Iterable[str] | None, selector: Selector) -> None:
        spaces: list[str | None] = [None] if namespaces is None else list(namespaces)
        choices: list[list[_Anchor]] = [
            [(space, (requirement.key, value)) for space in spaces for value in requirement.values]
            for requirement in selector.requirements
            if requirement.operator == "In"
        ]
        choices = choices or [[(space, None) for space in spaces]]
        anchors = min(choices, key=self._crowding)
        self._anchors[item] = anchors
        for anchor in anchors:
            self._filed.setdefault(anchor, {})[item] = None

    def discard(self, item: Item) -> None:
        for anchor in self._anchors.pop(item, ()):
            del self._filed[anchor][item]
            if not self._filed[anchor]:
                del self._filed[anchor]

    def candidates(self, namespace: str, labels: Mapping[str, str]) -> Iterator[Item]:
        """Every item that matches, once, and perhaps others."""
        if self._filed:
            for label in (None, *labels.items()):
                yield from self._filed.get((namespace, label), ())
                yield from self._filed.get((None, label), ())

    def _crowding(self, anchors: list[_Anchor]) -> int:
        return sum(len(self._filed.get(anchor, ())) for anchor in anchors)
