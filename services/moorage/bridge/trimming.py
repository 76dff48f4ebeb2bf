"""Cuts an object down to what the store and the bridge need of it."""

import logging
from typing import NamedTuple

from msgspec import Struct

from moorage.bridge.reader import Manifest
from moorage.objects.decode import decode, encode
from moorage.objects.errors import InvalidInput
from moorage.objects.pod import Pod

log = logging.getLogger(__name__)

_MOST_WARNINGS = 200
_warned: set[str] = set()


class Standing(NamedTuple):
    """What a pod's status says of its scheduling."""

    reason: str = ""
    message: str = ""
    nominated: str = ""


class Seen(Struct, gc=False):
    key: str
    uid: str
    version: str
    created: str
    manifest: bytes
    """The same for as long as nothing changes that scheduling reads."""

    # A pod's alone.
    node: str = ""
    scheduler: str = ""
    is_finished: bool = False
    is_terminating: bool = False
    has_claims: bool = False
    grace_seconds: int = 0
    job: tuple[str, str] | None = None
    """Its key and UID."""
    standing: Standing = Standing()


def key_in(manifest: Manifest) -> str:
    meta = manifest["metadata"]
    return str(f"{meta['namespace']}/{meta['name']}" if "namespace" in meta else meta["name"])


def seen_in(manifest: Manifest) -> Seen | None:
    """None for an object that makes no sense. Uses up `manifest`."""
    meta = manifest["metadata"]
    version, meta["resourceVersion"] = meta["resourceVersion"], "0"
    standing = _take_standing(manifest) if manifest["kind"] == "Pod" else Standing()
    try:
        obj = decode(manifest, _warn)
    except InvalidInput as error:
        _warn(f"{error}; the object is left out")
        return None
    seen = Seen(obj.key, obj.metadata.uid, version, obj.metadata.creation_timestamp, encode(obj))
    if isinstance(obj, Pod):
        seen.node, seen.scheduler = obj.spec.node_name, obj.spec.scheduler_name
        seen.is_finished = obj.finished
        seen.is_terminating = bool(obj.metadata.deletion_timestamp)
        seen.has_claims = any(v.persistent_volume_claim or v.ephemeral for v in obj.spec.volumes)
        seen.grace_seconds = manifest["spec"].get("terminationGracePeriodSeconds", 0)
        seen.standing = standing
        owner = obj.metadata.controller
        if owner and (owner.api_version, owner.kind) == ("batch/v1", "Job"):
            seen.job = f"{obj.metadata.namespace}/{owner.name}", owner.uid
    return seen


def _take_standing(pod: Manifest) -> Standing:
    """Conditions change often, partly by the bridge's own hand, and only a resize's are read."""
    status = pod.get("status", {})
    conditions = {condition["type"]: condition for condition in status.pop("conditions", ())}
    if "PodResizePending" in conditions:
        status["conditions"] = [conditions["PodResizePending"]]
    scheduled, nominated = conditions.get("PodScheduled", {}), status.pop("nominatedNodeName", "")
    return Standing(scheduled.get("reason", ""), scheduled.get("message", ""), nominated)


def _warn(warning: str) -> None:
    """Once for all objects, since a newer cluster may put an unknown field on every pod."""
    problem = warning.partition(": ")[2]
    if problem not in _warned and len(_warned) < _MOST_WARNINGS:
        _warned.add(problem)
        log.warning("%s", warning)
