"""Finds out at the start whether RBAC lets the bridge do its job."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from http import HTTPStatus

import msgspec

from moorage.bridge.connection import ApiServerConnection
from moorage.bridge.errors import ClusterError, Declined
from moorage.bridge.gathering import gather_all
from moorage.bridge.reader import Reader
from moorage.bridge.resources import Resource
from moorage.objects import devices
from moorage.objects.kinds import KINDS

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_TO_SCHEDULE = (
    ("create", "", "pods/binding"),
    ("get", "", "pods"),
    ("delete", "", "pods"),
    ("patch", "", "pods/status"),
    ("patch", "", "persistentvolumes"),
    ("patch", "", "persistentvolumeclaims"),
    ("create", "events.k8s.io", "events"),
    ("patch", "events.k8s.io", "events"),
)
_TO_ALLOCATE = (
    ("get", devices.GROUP, "deviceclasses"),
    *((verb, devices.GROUP, "resourceclaims") for verb in ("get", "create", "update")),
    *(("update", devices.GROUP, f"resourceclaims/{part}") for part in ("status", "binding")),
)


async def require_reading(reader: Reader, resources: Iterable[Resource]) -> None:
    """Checks the rights to list and watch by using them.

    A SelfSubjectAccessReview would be a POST, which a dry run never sends.
    """
    await gather_all(_try_reading(reader, resource) for resource in resources)


async def _try_reading(reader: Reader, resource: Resource) -> None:
    page = await reader.get(resource.path(), {"limit": "1"})
    try:
        async with aclosing(reader.watch(resource, page["metadata"]["resourceVersion"])) as watch:
            await anext(watch)
    except Declined as error:
        if error.status == HTTPStatus.FORBIDDEN:
            raise


async def require_scheduling(connection: ApiServerConnection) -> None:
    if lacking := await _lacking(connection, _TO_SCHEDULE):
        raise ClusterError(
            f"these credentials may not {', '.join(lacking)}; "
            "grant the ClusterRole moorage-schedule, or give --dry-run"
        )


async def lacking_to_update(connection: ApiServerConnection, kind: str) -> list[str]:
    """The rights that the bridge lacks to suspend a job of this kind, or to change a pod."""
    group, plural = KINDS[kind].group, KINDS[kind].plural
    rights = [("get", plural), ("update", plural), *([("update", "jobs/status")] * (kind == "Job"))]
    return await _lacking(connection, [(verb, group, what) for verb, what in rights])


async def lacking_to_allocate(connection: ApiServerConnection) -> list[str]:
    return await _lacking(connection, _TO_ALLOCATE)


async def _lacking(
    connection: ApiServerConnection, rights: Sequence[tuple[str, str, str]]
) -> list[str]:
    answers = await asyncio.gather(*(_allows(connection, *right) for right in rights))
    asked = zip(rights, answers, strict=True)
    return [f"{verb} {what}" for (verb, _, what), allowed in asked if not allowed]


async def _allows(connection: ApiServerConnection, verb: str, group: str, path: str) -> bool:
    resource, _, subresource = path.partition("/")
    asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    body = msgspec.json.encode({"spec": {"resourceAttributes": asked}})
    async with connection.answered():
        response = await connection.send("POST", _REVIEWS, body=body)
        return bool(msgspec.json.decode(await response.read())["status"]["allowed"])
