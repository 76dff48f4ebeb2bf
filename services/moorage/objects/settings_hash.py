"""Hashes the fields of a pod template that are not stored, such as `env` and the probes.

A release that changes only those replaces the pods like any other, and may hang like any other.
"""

from contextlib import suppress
from hashlib import blake2b
from typing import Any

from msgspec.structs import replace

from moorage.objects.errors import InvalidInput
from moorage.objects.ignored import ignored_fields
from moorage.objects.meta import Object
from moorage.objects.pod import Container, PodSpec, Volume
from moorage.objects.quantity import milli

SETTINGS_HASH = "moorage.io/settings-hash"
"""An annotation. It has only 16 bits, so that it cannot confirm a guess at a password."""

_OF_A_POD = ignored_fields(PodSpec) - {"serviceAccount"}
_OF_A_CONTAINER = ignored_fields(Container) | {"volumeMounts"}
_OF_A_VOLUME = ignored_fields(Volume)

_DEFAULTS = {
    "apiVersion": "v1",
    "defaultMode": 0o644,
    "divisor": 0,
    "dnsPolicy": "ClusterFirst",
    "expirationSeconds": 3600,
    "failureThreshold": 3,
    "hostIPC": False,
    "hostPID": False,
    "initialDelaySeconds": 0,
    "path": "/",
    "periodSeconds": 10,
    "readOnly": False,
    "restartPolicy": "Always",
    "scheme": "HTTP",
    "stdin": False,
    "stdinOnce": False,
    "successThreshold": 1,
    "terminationGracePeriodSeconds": 30,
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "timeoutSeconds": 1,
    "tty": False,
}
"""The values that kube-apiserver fills in, or leaves out, wherever such a field stands."""

_QUANTITIES = ("divisor", "sizeLimit")


def with_settings_hash(controller: Object, document: dict[str, Any]) -> Object:
    """The document has been validated. One that Moorage wrote has only its hash, which stays."""
    meta, settings = controller.metadata, _settings(document["spec"]["template"]["spec"])
    if SETTINGS_HASH in meta.annotations and not settings:
        return controller
    digest = blake2b(ascii(settings).encode(), digest_size=2).hexdigest()
    annotations = meta.annotations | {SETTINGS_HASH: digest}
    return replace(controller, metadata=replace(meta, annotations=annotations))


def _settings(spec: dict[str, Any]) -> Any:
    account = spec.get("serviceAccountName") or spec.get("serviceAccount")
    parts = [_picked(spec | {"serviceAccountName": account}, _OF_A_POD)]
    for name in ("initContainers", "containers"):
        parts += map(_of_container, filter(None, spec.get(name) or ()))
    parts += (_picked(volume, _OF_A_VOLUME) for volume in filter(None, spec.get("volumes") or ()))
    return _normal(parts)


def _of_container(container: dict[str, Any]) -> dict[str, Any]:
    settings = _picked(container, _OF_A_CONTAINER)
    if settings["imagePullPolicy"] == _default_pull_policy(container.get("image") or ""):
        del settings["imagePullPolicy"]
    return settings | {"ports": [port.get("name") for port in container.get("ports") or () if port]}


def _default_pull_policy(image: str) -> str:
    name, _, digest = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or not (tag or digest) else "IfNotPresent"


def _picked(given: dict[str, Any], fields: frozenset[str]) -> dict[str, Any]:
    return {field: given.get(field) for field in fields}


def _normal(value: Any, field: str = "") -> Any:
    """The same for a manifest and for what kube-apiserver makes of it. None if nothing is set."""
    if isinstance(value, dict):
        # A mount's options are stored, so the template's revision has them already.
        names = sorted(value.keys() - {"bindMountOptions"}, key=str)
        pairs = ((name, _normal(value[name], name)) for name in names)
        return [pair for pair in pairs if pair[1] is not None] or None
    if isinstance(value, list):
        return [each for each in map(_normal, value) if each is not None] or None
    if field in _QUANTITIES and value is not None:
        with suppress(InvalidInput):
            value = milli(str(value))
    return None if value in ("", _DEFAULTS.get(field)) else value
