"""The calls of `moorage status`, `check` and `export`."""

import sys
from collections.abc import Iterator
from typing import IO, Any

import grpc
from google.protobuf.message import Message

from moorage.cli.options import Server
from moorage.cli.terminal import Styled, note, warn
from moorage.client.connection import Retries
from moorage.client.errors import translate
from moorage.client.operations import Call
from moorage.client.synchronous import send
from moorage.escaping import printable_json
from moorage.v1 import maintenance_pb2 as pb
from moorage.v1.maintenance_pb2_grpc import MaintenanceStub
from moorage.wording import count


def get_status(server: Server) -> pb.GetStatusResponse:
    with server.stub(MaintenanceStub) as stub:
        return _status(server, stub)


def warn_if_stale(status: pb.GetStatusResponse) -> None:
    """A copy of a real cluster goes on answering after its bridge has stopped."""
    if status.HasField("bridge") and not status.bridge.synced:
        warn("no bridge is in sync with the cluster, so this may be out of date")


def check_steps(server: Server) -> Iterator[pb.CheckResponse]:
    return _stream(server, "Check", pb.CheckRequest())


def print_export(server: Server) -> None:
    warn_if_stale(status := get_status(server))
    if status.HasField("bridge"):
        warn("this is a bridge's copy of a cluster; a bridge refuses a store that it is applied to")
    note(Styled(f"Exported {count(write_export(server, sys.stdout.buffer), 'object')}.", "faint"))


def write_export(server: Server, file: IO[bytes]) -> int:
    """Writes the store as one JSON List, so that `apply` refuses a file that was cut short.

    Returns the number of objects.
    """
    write, objects = file.write, 0
    write(b'{"apiVersion":"v1","kind":"List","items":[')
    for response in _stream(server, "Export", pb.ExportRequest()):
        for manifest in response.manifests:
            write((b",\n" if objects else b"\n") + printable_json(manifest.encode()))
            objects += 1
    write(b"\n]}\n")
    return objects


def _status(server: Server, stub: object) -> pb.GetStatusResponse:
    retries = Retries(server.server, server.request_timeout)
    found: pb.GetStatusResponse = send(stub, Call("GetStatus", pb.GetStatusRequest()), retries)
    return found


def _stream(server: Server, method: str, request: Message) -> Iterator[Any]:
    with server.stub(MaintenanceStub) as stub:
        # A stream lasts as long as the cluster is large, so the time limit is for this call.
        _status(server, stub)
        try:
            yield from getattr(stub, method)(request)
        except grpc.RpcError as error:
            raise translate(error, server.server) from None
