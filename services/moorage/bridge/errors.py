"""What can go wrong for a bridge. Each text is one line, for the operator."""


class ClusterError(Exception):
    """The cluster cannot be used as it was named."""

    def __init__(self, message: str, status: int = 0, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        """Zero unless the API server itself reported the failure."""
        self.retry_after = retry_after


class Unanswered(ClusterError):
    """No answer came, or one that says nothing. A write may have taken effect, or still may."""


class Declined(ClusterError):
    """The API server did not carry out a request."""


class TermOver(Exception):
    """The bridge must stop acting, and start again from a new list."""


class NoRoom(Exception):
    """The store is full. Of a Put, it has taken only the deletions."""


class GivenUp(Exception):
    """A handover cannot be completed. The text is for the owners of its pods."""
