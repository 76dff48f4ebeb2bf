"""How pods ask to stay close to one another, in the annotations of Kueue."""

import re
from collections.abc import Mapping

from moorage.objects.errors import InvalidInput, nearest, quoted
from moorage.objects.kueue import TopologyRequest

_PREFIX = "kueue.x-k8s.io/podset-"
REQUIRED, PREFERRED = f"{_PREFIX}required-topology", f"{_PREFIX}preferred-topology"
_UNCONSTRAINED, _GROUP = f"{_PREFIX}unconstrained-topology", f"{_PREFIX}group-name"
_SLICE_LEVEL, _SLICE_SIZE = f"{_PREFIX}slice-required-topology", f"{_PREFIX}slice-size"
_CONSTRAINING = frozenset([REQUIRED, PREFERRED, _SLICE_LEVEL])
_ALL = _CONSTRAINING | {_UNCONSTRAINED}
_KNOWN = _ALL | {_GROUP, _SLICE_SIZE}

NO_TOPOLOGY = TopologyRequest()

_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_OWN_INDEX = "kueue.x-k8s.io/pod-group-pod-index"
_INDEXES = (
    _OWN_INDEX,
    "batch.kubernetes.io/job-completion-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "training.kubeflow.org/replica-index",
    "apps.kubernetes.io/pod-index",
)
_NUMBER = re.compile(r"[0-9]{1,9}")


def asks_for_a_domain(annotations: Mapping[str, str]) -> bool:
    return bool(annotations) and not _CONSTRAINING.isdisjoint(annotations)


def topology_of(annotations: Mapping[str, str]) -> TopologyRequest:
    """Reads a pod's request. What `check_topology` refuses is read as far as it can be."""
    if not annotations or _ALL.isdisjoint(annotations):
        return NO_TOPOLOGY
    size, level = annotations.get(_SLICE_SIZE, ""), annotations.get(_SLICE_LEVEL, "")
    return TopologyRequest(
        required=annotations.get(REQUIRED, ""),
        preferred=annotations.get(PREFERRED, ""),
        unconstrained=annotations.get(_UNCONSTRAINED) == "true",
        pod_set_group_name=annotations.get(_GROUP, ""),
        pod_set_slice_required_topology=level,
        pod_set_slice_size=int(size) if level and _NUMBER.fullmatch(size) else 0,
    )


def check_topology(labels: Mapping[str, str], annotations: Mapping[str, str]) -> None:
    """Raises InvalidInput for a pod that Kueue's webhook would refuse."""
    for key in annotations:
        if key.startswith(_PREFIX) and key not in _KNOWN:
            raise InvalidInput(f"Moorage does not know {key}{nearest(key, sorted(_KNOWN))}")
    if (
        len(modes := [key for key in (REQUIRED, PREFERRED, _UNCONSTRAINED) if key in annotations])
        > 1
    ):
        raise InvalidInput(f"its pods have both {modes[0]} and {modes[1]}")
    if (text := annotations.get(_UNCONSTRAINED, "true")) not in ("true", "false"):
        raise InvalidInput(f"its {_UNCONSTRAINED} is {quoted(text)}, not true or false")
    if empty := sorted(key for key in _CONSTRAINING if annotations.get(key) == ""):
        raise InvalidInput(f"its {empty[0]} is empty; name a node label")
    # A JobSet's slices are its Jobs, unless it gives a size.
    is_sized = _SLICE_SIZE in annotations or _JOB_INDEX not in labels
    if _SLICE_LEVEL in annotations and is_sized and not topology_of(annotations).pod_set_slice_size:
        raise InvalidInput(f"its {_SLICE_LEVEL} needs a {_SLICE_SIZE} above 0")


def rank_in(labels: Mapping[str, str], annotations: Mapping[str, str]) -> tuple[int, int | None]:
    """Which Job of a JobSet a pod belongs to, and its index there, if it has one."""
    keys = annotations.get(f"{_OWN_INDEX}-label", ""), *_INDEXES
    index = next((labels[key] for key in keys if _NUMBER.fullmatch(labels.get(key, ""))), None)
    job = labels.get(_JOB_INDEX, "")
    return int(job) if _NUMBER.fullmatch(job) else 0, None if index is None else int(index)
