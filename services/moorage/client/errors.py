"""What the client raises in place of gRPC's status codes."""

import grpc


class ClientError(Exception):
    """A call failed."""


class InvalidRequest(ClientError):
    """The server refused the input, and stored nothing of that call."""


class NotFound(ClientError):
    """The object does not exist."""


class Unavailable(ClientError):
    """The server did not answer in time. The call may have taken effect, and may be repeated."""


class RevisionExpired(ClientError):
    """The server no longer has the revision: list the pods, and watch from the listing's."""


_BY_CODE: dict[grpc.StatusCode, type[ClientError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidRequest,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.OUT_OF_RANGE: RevisionExpired,
}


def translate(error: grpc.RpcError, server: str) -> ClientError:
    code = error.code()
    details = error.details() or code.name
    if code is grpc.StatusCode.DEADLINE_EXCEEDED:
        return Unavailable(f"{server} did not answer in time")
    if code is grpc.StatusCode.UNAVAILABLE:
        return Unavailable(f"{server} is unavailable: {details}")
    return _BY_CODE.get(code, ClientError)(details)
