"""Reads a Kubernetes cluster into one file of manifests, with only what scheduling needs."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import IO

from moorage.bridge.errors import Declined
from moorage.bridge.reader import Manifest, Reader, connect
from moorage.bridge.resources import DRA, ENFORCED_THERE, NATIVE, Resource
from moorage.cli.inputs.profiles import IMPLIED_PROFILES
from moorage.cli.terminal import note, print_warnings
from moorage.escaping import printable_json
from moorage.objects.decode import decode, encode
from moorage.objects.errors import InvalidInput
from moorage.objects.jobs import OPERATOR_KINDS
from moorage.objects.kinds import KINDS
from moorage.objects.meta import Object
from moorage.objects.node import Node
from moorage.objects.pod import Pod
from moorage.wording import count

_BESIDES_THE_BRIDGES = [Resource(kind, KINDS[kind].api_version) for kind in ENFORCED_THERE]
_LOSSES = {
    "Deployment": "a step that deletes one leaves its pods",
    "DaemonSet": "a node added later gets no daemon pods",
    "HorizontalPodAutoscaler": "a release's replicas are not held within their bounds",
    "LimitRange": "new pods get no default requests",
    "ResourceQuota": "no quota refuses new pods",
    "Topology": "the queues whose flavors name one admit nothing",
    **dict.fromkeys(DRA, "what is said of pods with resource claims may be wrong"),
    **dict.fromkeys(NATIVE, "their pods wait"),
    **dict.fromkeys(OPERATOR_KINDS, "their pods are not gangs, and those that wait are left out"),
}
"""What follows if the account may not list a kind."""


def save_snapshot(file: str, kubeconfig: Path | None, context: str | None) -> None:
    warnings: list[str] = []
    with _whole_or_not_at_all(file) as out:
        objects = asyncio.run(_read(kubeconfig, context, warnings))
        out.write(b'{"apiVersion":"v1","kind":"List","items":[\n')
        out.write(printable_json(b",\n".join(map(encode, objects))))
        out.write(b"\n]}\n")
    print_warnings(warnings)
    _summarise(objects)


async def _read(kubeconfig: Path | None, context: str | None, warnings: list[str]) -> list[Object]:
    def convert(manifest: Manifest) -> Object | None:
        try:
            return decode(manifest, warnings.append)
        except InvalidInput as error:
            warnings.insert(0, f"left out {error}")
            return None

    objects: list[Object] = []
    async with connect(kubeconfig, context, lambda target: note(f"Using {target}.")) as connection:
        reader = Reader(connection, retry_server_errors=True)
        # Pods come first, so that a node made meanwhile cannot be missing under a pod.
        for resource in (*reversed(await reader.served()), *_BESIDES_THE_BRIDGES):
            try:
                listed, _ = await reader.list_all(resource, convert)
            except Declined as error:
                loss = _LOSSES.get(resource.kind)
                if not loss or error.status != HTTPStatus.FORBIDDEN:
                    raise
                plural = KINDS[resource.kind].plural
                warnings.insert(0, f"may not list {plural}, so {loss}")
            else:
                objects += filter(None, listed)
    # Waiting pods of equal priority are tried in the order of the file.
    return sorted(objects, key=lambda obj: (KINDS[obj.kind].rank, obj.metadata.creation_timestamp))


def _summarise(objects: list[Object]) -> None:
    nodes = sum(isinstance(obj, Node) for obj in objects)
    pods = [obj for obj in objects if isinstance(obj, Pod)]
    waiting = [pod for pod in pods if not (pod.spec.node_name or pod.finished)]
    note(
        f"Saved {count(nodes, 'node')}, {count(len(pods), 'pod')} ({len(waiting):,} waiting) "
        f"and {count(len(objects) - nodes - len(pods), 'other object')}."
    )
    if others := sorted({pod.spec.scheduler_name for pod in pods} - set(IMPLIED_PROFILES)):
        note(f"Give simulate and plan a --config with a profile for: {', '.join(others)}.")


@contextmanager
def _whole_or_not_at_all(file: str) -> Iterator[IO[bytes]]:
    if file == "-":
        yield sys.stdout.buffer
        return
    target = Path(os.path.realpath(file))
    if target.exists() and not target.is_file():
        raise InvalidInput(f"{file}: is not a regular file; name one, or - for standard output")
    try:
        descriptor, draft = tempfile.mkstemp(prefix=f".{target.name}.", dir=target.parent)
    except OSError as error:
        raise InvalidInput(f"{file}: {error.strerror}") from None
    try:
        with open(descriptor, "wb") as out:
            yield out
            out.flush()
            os.fsync(descriptor)
        os.replace(draft, target)
    except BaseException:
        os.unlink(draft)
        raise
