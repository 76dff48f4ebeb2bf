"""Running counts of a Job's pods, so that no decision looks at all those that have ended."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from moorage.controllers.names import leading_number, ordinal_prefix

Key = TypeVar("Key")


class JobTally:
    def __init__(self, job: str) -> None:
        self.prefix = ordinal_prefix("Job", job)
        self.own: dict[str, int] = {}
        """By phase, the ended pods that were made here."""
        self.given: dict[str, int] = {}
        """The same for those that a client gave."""
        self.taken: dict[int, int] = {}
        """By index, the pods that are at work or have succeeded."""
        self.failures: dict[int, int] = {}
        self._given_prefix = f"{job}-"
        self._frontier = 0
        """Every ordinal below it is closed, unless it is among the doubtful ones."""
        self._doubtful: set[int] = set()

    def count(self, key: str, phase: str, is_terminating: bool, change: int) -> None:
        """Adds a pod, or with a change of -1 takes it away."""
        is_own = key.startswith(self.prefix)
        if phase:
            _add(self.own if is_own else self.given, phase, change)
        index = leading_number(key.removeprefix(self.prefix if is_own else self._given_prefix))
        if index is None:
            return
        if phase == "Failed":
            _add(self.failures, index, change)
        elif phase or not is_terminating:
            _add(self.taken, index, change)
        if change < 0 and index < self._frontier:
            self._doubtful.add(index)

    def forget_closed(self) -> None:
        """Makes `open_ordinals` look at every ordinal again. Call it when the Job has changed."""
        self._frontier, self._doubtful = 0, set()

    def open_ordinals(self, skip: Callable[[int], int], end: int) -> Iterator[int]:
        """The ordinals that still need a pod, in order.

        `skip` returns such an ordinal itself, and for any other a later one.
        """
        self._doubtful = {ordinal for ordinal in self._doubtful if skip(ordinal) == ordinal}
        while self._frontier < end and (later := skip(self._frontier)) != self._frontier:
            self._frontier = later
        ordinal = self._frontier
        yield from sorted(self._doubtful)
        while ordinal < end:
            if (later := skip(ordinal)) == ordinal:
                yield ordinal
            ordinal = max(later, ordinal + 1)


def _add(counts: dict[Key, int], key: Key, change: int) -> None:
    if total := counts.get(key, 0) + change:
        counts[key] = total
    else:
        del counts[key]
