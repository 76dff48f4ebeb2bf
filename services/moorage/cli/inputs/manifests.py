"""Finds the Kubernetes objects that bear on scheduling in YAML or JSON documents."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from moorage.cli.input_options import DEFAULT_INPUT, InputOptions
from moorage.cli.inputs import expansion
from moorage.cli.inputs.files import name_of, read_documents
from moorage.cli.inputs.lists import with_implied_kind
from moorage.cli.inputs.node_pools import is_node_pool, nodes_of
from moorage.cli.inputs.other_kinds import UnknownObject, doubt_about, group_of, warnings_about
from moorage.objects.decode import decode
from moorage.objects.errors import InvalidInput, InvalidObject, quoted
from moorage.objects.kinds import KINDS, Kind, kind_of
from moorage.objects.kueue_configuration import ONLY_NAME, KueueConfiguration
from moorage.objects.limits import MAX_DEPTH, TOO_DEEP, is_too_deep
from moorage.objects.meta import Object

CONFIGURATION = Kind(
    name="KubeSchedulerConfiguration",
    api_version="kubescheduler.config.k8s.io/v1",
    plural="kubeschedulerconfigurations",
    short_names=("config",),
    namespaced=False,
    type=Object,
    rank=-1,
)
"""Applied like any object, before all others. A cluster has one, under the name "default"."""

Identity = tuple[str, str, str]
"""Kind, namespace and name."""

_MANIFEST_FIELDS = frozenset({"kind", "metadata", "spec", "items"})


@dataclass(slots=True)
class Manifest:
    file: str
    place: str
    """The file and the line."""
    kind: Kind
    namespace: str
    name: str
    document: dict[str, Any]

    @property
    def identity(self) -> Identity:
        return self.kind.name, self.namespace, self.name


@dataclass
class ManifestSet:
    manifests: Iterable[Manifest] = ()
    """Read from the files as they are taken, once. Only then are the other fields complete."""
    skipped: Counter[str] = field(default_factory=Counter)
    """How many objects of each kind have no bearing on scheduling."""
    warnings: list[str] = field(default_factory=list)
    unknown: list[UnknownObject] = field(default_factory=list)
    """Those that may make pods, and are not expanded. The warnings name them too."""
    options: InputOptions = DEFAULT_INPUT


def label(kind: str, namespace: str, name: str) -> str:
    """An object as errors name it."""
    if kind == CONFIGURATION.name:
        return kind
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"


def read_manifests(
    paths: Iterable[str], namespace: str | None = None, options: InputOptions = DEFAULT_INPUT
) -> ManifestSet:
    """Reads the manifests at the paths.

    Objects that name no namespace get the given one, or that of the options. Only the former
    also refuses objects of other namespaces, as kubectl does.
    """
    contents = ManifestSet(options=options)
    contents.manifests = _manifests(paths, namespace, contents)
    return contents


def _manifests(
    paths: Iterable[str], namespace: str | None, contents: ManifestSet
) -> Iterator[Manifest]:
    options = contents.options
    for path in paths:
        is_folder, is_empty = os.path.isdir(path), True
        documents = read_documents(path, options.recursive, contents.warnings.append)
        for file, line, value, item in documents:
            if is_folder and _is_other_data(value):
                contents.warnings.append(f"{file}: skipped, since it is not a Kubernetes object")
                continue
            is_empty = is_empty and value in (None, {})
            start = f"{file}, line {line}{'' if item is None else f', items[{item}]'}"
            for place, given in _objects(value, start, 0):
                if found := _modelled(given, place, contents):
                    manifest = _identify(*found, file, place, namespace, options.namespace)
                    if is_too_deep(given):
                        raise InvalidInput(f"{file}, {label(*manifest.identity)}: {TOO_DEEP}")
                    yield manifest
        if is_empty:
            # It is what a command that failed leaves in a pipe. An empty List is an answer.
            raise InvalidInput(f"{name_of(path)}: has no objects")
    contents.warnings += warnings_about(contents.unknown)


def _modelled(
    document: dict[str, Any], place: str, contents: ManifestSet
) -> tuple[dict[str, Any], Kind] | None:
    """The manifest that stands for a document. One that has none is noted in the contents."""
    kind, name, options = _kind_of(document, place), document["kind"], contents.options
    doubt = "" if kind else doubt_about(document)
    if (kind or doubt) and expansion.is_idle_hook(document):
        contents.skipped[f"{name} (Helm hook)"] += 1
        return None
    if kind:
        return document, kind
    group = group_of(document)
    is_cron_job = (group, name) == ("batch", "CronJob")
    if not doubt or (is_cron_job and expansion.starts_no_run(document)):
        contents.skipped[name] += 1
        return None
    if is_cron_job and options.cron_jobs:
        return expansion.run_of(document), KINDS["Job"]
    if options.ignores(name, group):
        contents.skipped[name] += 1
        return None
    if not is_too_deep(document) and (deployment := expansion.deployment_for(document, group)):
        try:
            decode(deployment, lambda _: None)
            return deployment, KINDS["Deployment"]
        except InvalidObject as error:
            doubt = f"its pods are not counted ({error.field}: {error.problem})"
    meta = expansion.map_at(document, "metadata")
    namespace = meta.get("namespace") or options.namespace or ""
    identity = name, str(namespace), str(meta.get("name") or meta.get("generateName") or "")
    contents.unknown.append(UnknownObject(*identity, doubt, bool(meta.get("resourceVersion"))))
    return None


def _is_other_data(value: Any) -> bool:
    """Whether a document is no manifest at all, such as values.yaml or package.json.

    A manifest that only lacks its kind still counts as a manifest.
    """
    parts = value if isinstance(value, list) else [value]
    return bool(value) and not any(
        isinstance(part, dict) and not _MANIFEST_FIELDS.isdisjoint(part) for part in parts
    )


def read_configuration(path: str) -> ManifestSet:
    contents = read_manifests([path])
    contents.manifests = list(islice(contents.manifests, 2))
    if [manifest.kind for manifest in contents.manifests] != [CONFIGURATION]:
        raise InvalidInput(f"{path}: expected one {CONFIGURATION.name}, and no other object")
    return contents


def default_configuration(**fields: object) -> ManifestSet:
    document = {"apiVersion": CONFIGURATION.api_version, "kind": CONFIGURATION.name} | fields
    file = "the default configuration"
    return ManifestSet([Manifest(file, file, CONFIGURATION, "", "default", document)])


def _objects(value: Any, place: str, depth: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects of a document, out of their lists."""
    if value is None or value == {}:
        return
    if depth > MAX_DEPTH:
        raise InvalidInput(f"{place}: {TOO_DEEP}")
    if isinstance(value, list):
        value = {"kind": "List", "items": value}
    if not isinstance(value, dict):
        raise InvalidInput(f"{place}: expected a Kubernetes object, with a space after each colon")
    kind = value.get("kind")
    if not kind or not isinstance(kind, str):
        why = "the List may be cut short" if "items" in value else "this is not a Kubernetes object"
        raise InvalidInput(f"{place}: kind: is missing, so {why}")
    if is_node_pool(value):
        yield from ((place, node) for node in nodes_of(value, place))
        return
    if not kind.endswith("List") and (kind.lower() == "list" or "items" in value):
        raise InvalidInput(f'{place}: kind: {quoted(kind)} is not a kind of list; write "List"')
    if not kind.endswith("List") or (kind != "List" and "items" not in value):
        yield place, value
        return
    items = value.get("items", "")
    if not isinstance(items, list | None):
        raise InvalidInput(f"{place}: items: expected a list")
    for index, item in enumerate(items or ()):
        yield from _objects(with_implied_kind(value, item), f"{place}, items[{index}]", depth + 1)


def _kind_of(document: dict[str, Any], place: str) -> Kind | None:
    if document["kind"] == CONFIGURATION.name:
        return CONFIGURATION
    try:
        return kind_of(document)
    except InvalidInput as error:
        raise InvalidInput(f"{place}: {error}") from None


def _identify(
    document: dict[str, Any],
    kind: Kind,
    file: str,
    place: str,
    required: str | None,
    default: str | None,
) -> Manifest:
    if kind is CONFIGURATION:
        return Manifest(file, place, kind, "", "default", document)
    if kind.type is KueueConfiguration:
        return Manifest(file, place, kind, "", ONLY_NAME, document)
    metadata = document.get("metadata")
    metadata = metadata if isinstance(metadata, dict) else {}
    if not (metadata.get("name") or metadata.get("generateName")):
        raise InvalidInput(f"{place}, {kind.name}: metadata.name: is required")
    name, own = metadata.get("name") or "", metadata.get("namespace") or ""
    for key, text in (("name", name), ("namespace", own)):
        if not isinstance(text, str):
            raise InvalidInput(f"{place}, {kind.name}: metadata.{key}: must be text; quote it")
    if not kind.namespaced:
        return Manifest(file, place, kind, "", name, document)
    namespace = required or default
    if namespace and not own:
        document = document | {"metadata": metadata | {"namespace": namespace}}
    elif required and own != required:
        problem = f'metadata.namespace: differs from --namespace "{namespace}"'
        raise InvalidInput(f"{file}, {label(kind.name, own, name)}: {problem}")
    return Manifest(file, place, kind, own or namespace or "default", name, document)
