"""What a pod holds on its node."""

import pytest

from moorage.objects.errors import InvalidObject
from moorage.objects.requests import requests_of
from tests.support.manifests import container, decoded, pod

MI = 2**20


def sidecar(cpu):
    return container("sidecar", cpu, restartPolicy="Always")


def resizing(wanted, granted, actual, *conditions):
    resources = {"allocatedResources": {"cpu": granted}, "resources": {"requests": {"cpu": actual}}}
    status = {"containerStatuses": [{"name": "main"} | resources], "conditions": list(conditions)}
    return pod("p", wanted, node="n") | {"status": status}


INFEASIBLE = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
CPUS = {
    "containers add up": (pod("p", containers=[container("a", "1"), container("b", "250m")]), 1250),
    "a small init container": (pod("p", "2", initContainers=[container("i", "1")]), 2000),
    "the largest init container": (
        pod("p", "1", initContainers=[container("i", "3"), container("j", "2")]),
        3000,
    ),
    "a sidecar runs beside containers": (pod("p", "2", initContainers=[sidecar("1")]), 3000),
    "and later init containers": (
        pod("p", "1", initContainers=[sidecar("1"), container("i", "3")]),
        4000,
    ),
    "but not earlier ones": (
        pod("p", "1", initContainers=[container("i", "3"), sidecar("1")]),
        3000,
    ),
    "overhead": (pod("p", "1", overhead={"cpu": "10m"}), 1010),
    "pod level replaces containers": (
        pod("p", "1", resources={"requests": {"cpu": "3"}}, overhead={"cpu": "10m"}),
        3010,
    ),
    "a limit stands in": (pod("p", containers=[container(resources={"limits": {"cpu": 2}})]), 2000),
    "growing": (resizing("3", "1", "1"), 3000),
    "shrinking": (resizing("1", "1", "2"), 2000),
    "a resize that was refused": (resizing("9", "2", "1", INFEASIBLE), 2000),
}


@pytest.mark.parametrize(("manifest", "expected"), CPUS.values(), ids=CPUS)
def test_a_pod_requests_the_most_that_runs_at_once(manifest, expected):
    assert requests_of(decoded(manifest))[0] == {"cpu": expected}


def test_fractions_of_a_byte_are_rounded_up_after_adding():
    halves = pod("p", containers=[container(name, memory="500m") for name in "abc"])
    assert requests_of(decoded(halves))[0] == {"memory": 2}


SCORED = {
    "nothing": (pod("p"), (100, 200 * MI), (100, 200 * MI)),
    "an explicit 0": (pod("p", "0", "0"), (0, 0), (0, 0)),
    "defaults for each container": (
        pod("p", containers=[container("a", "1"), container("b", memory="1Mi")]),
        (1100, 201 * MI),
        (1100, 201 * MI),
    ),
    "pod level counts only once placed": (
        pod("p", resources={"requests": {"cpu": "3"}}),
        (100, 200 * MI),
        (3000, 200 * MI),
    ),
}


@pytest.mark.parametrize(("manifest", "asked", "held"), SCORED.values(), ids=SCORED)
def test_scoring_counts_defaults_for_missing_requests(manifest, asked, held):
    assert requests_of(decoded(manifest))[1:] == (asked, held)


def test_requests_that_add_up_beyond_64_bits_are_refused():
    huge = pod("p", containers=[container(name, memory="5Ei") for name in "ab"])
    with pytest.raises(InvalidObject, match=r"Pod default/p: spec\.containers: .* memory"):
        requests_of(decoded(huge))
