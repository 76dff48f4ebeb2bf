"""What a question of `moorage plan` is answered with."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Blocker(NamedTuple):
    """An object that stops a drain or a rollout, or that makes the answer unknown."""

    kind: str
    key: str
    reason: str


class Move(NamedTuple):
    """A pod that had to leave its node, and the one that its controller made in its place."""

    pod: str
    source: str
    replacement: str
    target: str
    """Empty if the replacement has no node."""


@dataclass
class Outcome:
    """What one change did to the cluster."""

    pending: dict[str, str] = field(default_factory=dict)
    """The pods that it left without a node, each with the reason."""
    blockers: list[Blocker] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    preempted: list[str] = field(default_factory=list)
    placed: int = 0
    """How many of the pods that it made have a node."""
    warnings: list[str] = field(default_factory=list)

    @property
    def holds(self) -> bool:
        return not (self.pending or self.blockers)


@dataclass
class Answer:
    outcome: Outcome
    summary: str
    """Completes the sentence that begins with "Yes" or "No"."""
    is_refused: bool = False
    """Set for a no that no pod or object is to blame for."""
    unknown: list[Blocker] = field(default_factory=list)
    """Objects that may make or evict pods which the answer has not counted."""
    counts_waiting_pods: bool = False
    """Whether the pods that waited before had to get a node too."""
    order: list[list[str]] | None = None
    """For a drain: the nodes, in groups that are drained together."""
    cases: dict[str, Outcome] | None = None
    """For an outage of each zone or node in turn."""
    add: dict[str, int] | None = None
    price: float | None = None
    """An hour of the nodes to add, or of those to remove."""
    lower_bound: float | None = None
    remove: list[str] | None = None
    kept: dict[str, str] | None = None
    """The nodes that cannot go whatever room there is, each with the reason."""

    @property
    def verdict(self) -> Literal["yes", "no", "unknown"]:
        if self.unknown:
            return "unknown"
        return "yes" if self.outcome.holds and not self.is_refused else "no"
