import re

import pytest

from moorage.objects.errors import InvalidInput
from moorage.perf.loading import OWN_WORKLOADS, Selection, load_workloads
from tests.support.programs import require_shared

NODES = {"opcode": "createNodes", "count": 2}
PODS = {"opcode": "createPods", "count": 2}
TEMPLATED = PODS | {"podTemplatePath": "pod.yaml"}
POD = {"metadata": {"generateName": "p-"}, "spec": {"containers": [{"name": "c"}]}}


def load(path, **selection):
    return load_workloads([path], Selection(**selection))


BAD_OPS = {
    "an unsupported opcode": ({"opcode": "sleep"}, 'opcode: "sleep" is not supported'),
    "no opcode": ({"count": 1}, "opcode: is required"),
    "an unsupported field": (PODS | {"steadyState": True}, "steadyState: is not supported"),
    "a misspelt field": (PODS | {"namespce": "a"}, 'did you mean "namespace"?'),
    "an unsupported field of a nested op": (
        {
            "opcode": "createPodSets",
            "count": 1,
            "namespacePrefix": "a",
            "createPodsOp": PODS | {"duration": "1s"},
        },
        "createPodsOp.duration: is not supported",
    ),
    "a missing param": ({"opcode": "createPods", "countParam": "$n"}, 'params have no "n"'),
    "no count": ({"opcode": "createPods"}, "count: is required"),
    "a negative count": (PODS | {"count": -1}, "count: "),
    "measuring without waiting": (
        PODS | {"collectMetrics": True, "skipWaitToCompletion": True},
        "collectMetrics: cannot go with",
    ),
    "a missing template": (TEMPLATED, "pod.yaml: No such file"),
    "one field in two spellings": (PODS | {"Count": 3}, "count: is given twice"),
}


@pytest.mark.parametrize(("op", "problem"), BAD_OPS.values(), ids=BAD_OPS)
def test_a_bad_op_is_refused_by_file_workload_and_field(write_case, op, problem):
    with pytest.raises(InvalidInput) as refusal:
        load(write_case(NODES, op))
    assert "config.yaml, Case/small: workloadTemplate[1]: " in str(refusal.value)
    assert problem in str(refusal.value)


BAD_TEMPLATES = {
    "another kind": (POD | {"kind": "Node"}, "where a Pod is needed"),
    "a Go template": (POD | {"metadata": {"name": "p-{{.Index}}"}}, "Go templates"),
    "one name for many": (POD | {"metadata": {"name": "p"}}, "cannot all be named"),
    "no name": (POD | {"metadata": {}}, "metadata.name"),
    "an unknown field": (POD | {"spek": {}}, "spek: unknown field"),
    "not an object": ([1], "a Kubernetes object"),
}


@pytest.mark.parametrize(("template", "problem"), BAD_TEMPLATES.values(), ids=BAD_TEMPLATES)
def test_a_bad_template_is_refused_before_anything_runs(write, write_case, template, problem):
    write("pod.yaml", template)
    with pytest.raises(InvalidInput, match=problem):
        load(write_case(TEMPLATED))


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"featureGates": {"DynamicResourceAllocation": True}}, "DynamicResourceAllocation"),
        ({"featureGates": {"NodeInclusionPolicyInPodTopologySpread": False}}, "false is not"),
        ({"workload": {"thresholdMetricSelector": {}}}, "thresholdMetricSelector: is not"),
        ({"metricsCollectorConfig": {}}, "metricsCollectorConfig: is not"),
    ],
)
def test_a_setting_that_would_change_the_work_is_refused(write_case, fields, problem):
    with pytest.raises(InvalidInput, match=problem):
        load(write_case(NODES, **fields))


def test_field_names_match_in_any_case_but_labels_keep_theirs(write, write_case):
    container = {"NAME": "c", "Resources": {"Limits": {"example.com/GPU": 0}}, "ARGS": ["x"]}
    metadata = {"generatename": "p-", "Labels": {"Name": "A"}}
    write("pod.yaml", {"Kind": "Pod", "MetaData": metadata, "Spec": {"Containers": [container]}})
    (workload,) = load(
        write_case({"OpCode": "createPods", "COUNT": 3, "podtemplatepath": "pod.yaml"})
    )

    (step,) = workload.steps
    assert step.count == 3
    assert step.template.manifest["metadata"] == {"generateName": "p-", "labels": {"Name": "A"}}
    assert step.template.manifest["spec"]["containers"] == [
        {"name": "c", "resources": {"limits": {"example.com/GPU": 0}}, "args": ["x"]}
    ]


SELECTIONS = {
    "a search in case/workload": ({"only": re.compile("ead/20")}, ["Spread/20Nodes"]),
    "a label": ({"only": re.compile("^Plain"), "labels": ("short",)}, ["Plain/20Nodes"]),
    "not a label": ({"only": re.compile("^Plain"), "labels": ("-short",)}, ["Plain/1000Nodes"]),
    "size": ({"labels": ("+performance",), "max_nodes": 200}, ["Preemption/200Nodes"]),
}


@pytest.mark.parametrize(("selection", "names"), SELECTIONS.values(), ids=SELECTIONS)
def test_workloads_are_selected(selection, names):
    assert [each.name for each in load(OWN_WORKLOADS, **selection)] == names


def test_an_unsupported_case_does_not_stop_the_others_of_its_file(write):
    cases = [
        {"name": name, "workloadTemplate": [op], "workloads": [{"name": "w"}], **more}
        for name, op, more in [("Bad", {"opcode": "sleep"}, {"new": 1}), ("Good", NODES, {})]
    ]
    (workload,) = load(write("config.yaml", cases), only=re.compile("Good"))
    assert workload.nodes == 2


def test_selecting_nothing_is_an_error():
    with pytest.raises(InvalidInput, match="no workload is selected"):
        load(OWN_WORKLOADS, labels=("absent",))


def test_upstreams_files_load_as_they_are():
    files = sorted(require_shared("benchmarks/scheduler_perf").glob("*/performance-config.yaml"))
    workloads = {each.name: each for each in load_workloads(files, Selection())}
    daemons = workloads["SchedulingDaemonset/15000Nodes"]
    assert (len(files), daemons.nodes, daemons.threshold) == (3, 15001, 390)
