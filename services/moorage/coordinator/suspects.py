"""Keeps a bug that one kind of pod always meets from holding up all other pods."""

import time
from collections.abc import Sequence

from moorage.store.records import PodRecord

_SECONDS = 600.0


class Suspects:
    """The shapes whose turn in a merge ended a term. It outlasts terms.

    One error may come from the copy, which a reload mends, so only a second sets a shape aside.
    """

    def __init__(self) -> None:
        self._until: dict[bytes, float] = {}
        self._messages: dict[bytes, str] = {}

    def note(self, pod: PodRecord, message: str) -> None:
        self._forget_old()
        shape = bytes(pod.shape)
        if shape in self._until:
            self._messages[shape] = message
        self._until[shape] = time.monotonic() + _SECONDS

    def errors(self, batch: Sequence[PodRecord]) -> dict[int, str]:
        """By position, for the pods that are not to be merged."""
        self._forget_old()
        if not self._messages:
            return {}
        found = (self._messages.get(bytes(pod.shape)) for pod in batch)
        return {turn: message for turn, message in enumerate(found) if message}

    def _forget_old(self) -> None:
        now = time.monotonic()
        for shape in [shape for shape, until in self._until.items() if until <= now]:
            del self._until[shape]
            self._messages.pop(shape, None)
