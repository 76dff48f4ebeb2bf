"""What can go wrong with a cluster. Each text is one line, for the operator."""

from http import HTTPStatus


class ClusterError(Exception):
    """The cluster cannot be used as it was named."""


class Unanswered(ClusterError):
    """No answer came, or one that says nothing. A write may have taken effect, or still may."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status
        """Zero unless the server itself reported the failure."""


class Declined(ClusterError):
    """The API server did not carry out a request."""

    def __init__(self, status: int, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def passing(self) -> bool:
        """Whether it says nothing about the request itself, which may be sent again as it is."""
        return self.status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.UNAUTHORIZED)
