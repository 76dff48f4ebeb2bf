import pytest

from moorage.objects.decode import encode, load
from moorage.objects.errors import InvalidObject
from moorage.objects.kueue import keep_admission
from tests.support.manifests import decoded, manifest
from tests.support.quota import cohort, group, pod_set, queue, workload

ADMITTED = {
    "admission": {
        "clusterQueue": "q",
        "podSetAssignments": [{"name": "main", "flavors": {"cpu": "f"}}],
    }
}
FINISHED = {"conditions": [{"type": "Finished", "status": "True"}]}


def v1beta1(document):
    return document | {"apiVersion": "kueue.x-k8s.io/v1beta1"}


def test_a_v1beta1_queue_equals_its_v1beta2_spelling():
    old = {
        "cohort": "c",
        "admissionChecks": ["check"],
        "flavorFungibility": {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"},
    }
    new = {
        "cohortName": "c",
        "admissionChecksStrategy": {"admissionChecks": [{"name": "check"}]},
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "MayStopSearch"},
    }
    assert decoded(v1beta1(manifest("ClusterQueue", "q", spec=old))) == decoded(
        manifest("ClusterQueue", "q", spec=new)
    )


def test_a_v1beta1_workload_keeps_its_priority_class():
    source = "kueue.x-k8s.io/workloadpriorityclass"
    given = v1beta1(workload("w", "q", priorityClassName="p", priorityClassSource=source))
    reference = decoded(given).spec.priority_class_ref
    assert (reference.kind, reference.name) == ("WorkloadPriorityClass", "p")


def test_a_workload_reads_back_as_it_was_stored():
    obj = decoded(workload("w", "q", status=ADMITTED | {"requeueState": {"count": 1}}))
    assert load("Workload", encode(obj)) == obj


RESOURCE = "spec.resourceGroups[0].flavors[0].resources"
REFUSED = {
    "a limit without a cohort": (queue("q", (1, 1))[0], f"{RESOURCE}[0].borrowingLimit"),
    "a limit on a root": (cohort("c", (1, None, 1)), f"{RESOURCE}[0].lendingLimit"),
    "lending more than it has": (queue("q", (1, 0, 2), "c")[0], f"{RESOURCE}[0].lendingLimit"),
    "a negative quota": (queue("q", -1)[0], f"{RESOURCE}[0].nominalQuota"),
    "a quota that is not covered": (
        queue("q", group(f=1) | {"coveredResources": ["memory"]})[0],
        RESOURCE,
    ),
    "a resource in two groups": (
        queue("q", [group(f=1), group(g=1)])[0],
        "spec.resourceGroups[1].coveredResources[0]",
    ),
    "a flavor in two groups": (
        queue("q", [group(f=1), group(f={"memory": 1})])[0],
        "spec.resourceGroups[1].flavors[0].name",
    ),
    "borrowing without reclaiming": (
        queue("q", 1, "c", borrow={"policy": "LowerPriority"})[0],
        "spec.preemption.borrowWithinCohort",
    ),
    "a misspelt field": (queue("q", 1, stopPolcy="Hold")[0], "spec.stopPolcy"),
    "a LocalQueue to nowhere": (manifest("LocalQueue", "q"), "spec.clusterQueue"),
    "no pod sets": (workload("w", "q", []), "spec.podSets"),
    "pod sets of one name": (workload("w", "q", [pod_set(1)] * 2), "spec.podSets[1]"),
    "an admission of other pod sets": (
        workload("w", "q", [pod_set(1, "other")], status=ADMITTED),
        "status.admission.podSetAssignments",
    ),
}


@pytest.mark.parametrize(("document", "field"), REFUSED.values(), ids=REFUSED)
def test_an_invalid_object_is_refused_by_field(document, field):
    with pytest.raises(InvalidObject) as refusal:
        decoded(document)
    assert refusal.value.field == field


def test_applying_a_manifest_again_undoes_neither_an_admission_nor_an_end():
    plain, held = decoded(workload("w", "q")), decoded(workload("w", "q", status=ADMITTED))
    assert keep_admission(held, plain) == held
    finished = keep_admission(held, decoded(workload("w", "q", status=FINISHED)))
    assert finished.admission is None
    assert keep_admission(finished, plain).finished


def test_an_admitted_workload_cannot_grow():
    held = decoded(workload("w", "q", status=ADMITTED))
    with pytest.raises(InvalidObject, match=r"spec\.podSets: cannot be changed"):
        keep_admission(held, decoded(workload("w", "q", 2)))
