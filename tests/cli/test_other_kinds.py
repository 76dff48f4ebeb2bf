"""Whatever makes pods is expanded or named."""

import json

import pytest

from moorage.cli.input_options import InputOptions
from moorage.cli.inputs.checks import check_manifests
from moorage.cli.inputs.manifests import read_manifests
from moorage.objects.errors import InvalidInput
from tests.support import manifests as m

TEMPLATE = m.controller("Deployment", "web", "1")["spec"]["template"]
ARGO = "argoproj.io/v1alpha1"


def custom(api_version, kind, name="web", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}} | fields


def cron_job(**spec):
    job = {"spec": {"parallelism": 2, "template": TEMPLATE}}
    return custom("batch/v1", "CronJob", spec={"schedule": "@daily", "jobTemplate": job} | spec)


def webhook(group, resource):
    hooks = [{"rules": [{"apiGroups": [group], "resources": [resource]}]}]
    return custom("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", webhooks=hooks)


@pytest.fixture
def read(tmp_path):
    def read(*documents, **options):
        (tmp_path / "a.json").write_text(json.dumps(documents))
        contents = read_manifests([str(tmp_path)], options=InputOptions(**options))
        return [each.decoded for each in check_manifests(contents)], contents

    return read


UNKNOWN = {
    "an operator's kind": custom("monitoring.coreos.com/v1", "Prometheus", spec={"replicas": 2}),
    "a new built-in kind": custom("apps/v1", "Flock"),
    "a CronJob": cron_job(),
    "a template without replicas": custom("x.io/v1", "Agents", spec={"template": TEMPLATE}),
    "a template elsewhere": custom(ARGO, "Rollout", spec={"replicas": 2, "workloadRef": {}}),
    "a bad template": custom(ARGO, "Rollout", spec={"replicas": "x", "template": TEMPLATE}),
    "a webhook for pods": webhook("", "pods"),
    "a vertical autoscaler": custom("autoscaling.k8s.io/v1", "VerticalPodAutoscaler"),
}


@pytest.mark.parametrize("document", UNKNOWN.values(), ids=UNKNOWN)
def test_a_kind_that_may_make_pods_is_named_unless_it_is_waved_through(read, document):
    kind = document["kind"]
    objects, contents = read(document)
    assert (objects, contents.skipped) == ([], {})
    assert [(each.kind, each.name) for each in contents.unknown] == [(kind, "web")]
    assert contents.warnings[0].startswith(f"{kind} web is not modelled")
    _, contents = read(document, ignore_kind=[f"other,{kind.lower()}"])
    assert (contents.unknown, contents.warnings, contents.skipped) == ([], [], {kind: 1})


def test_only_kinds_that_are_known_to_have_no_bearing_are_skipped_quietly(read):
    monitor = custom("monitoring.coreos.com/v1", "ServiceMonitor")
    _, contents = read(monitor, webhook("cert-manager.io", "*"), cron_job(suspend=True))
    assert (contents.skipped.total(), contents.unknown, contents.warnings) == (3, [], [])


def test_a_kind_with_replicas_and_a_template_becomes_a_deployment(read):
    (made,), _ = read(custom("x.io/v1", "Fleet", spec={"replicas": 6, "template": TEMPLATE}))
    assert (made.subject, made.spec.replicas) == ("Deployment default/web-fleet", 6)


def test_what_a_dumped_custom_kind_owns_belongs_to_its_deployment(read):
    rollout = custom(ARGO, "Rollout", spec={"template": TEMPLATE})
    below = m.owned_by(m.controller("ReplicaSet", "web-1", labels={"app": "web"}), "Rollout/web")
    (replica_set, deployment), _ = read(m.dumped(rollout), m.dumped(below))
    assert replica_set.metadata.controller.name == deployment.metadata.name


def test_a_cron_job_gets_one_run_by_a_flag_unless_that_cannot_overlap_the_last(read):
    (job,), _ = read(cron_job(), cron_jobs=True)
    assert (job.key, job.spec.parallelism, job.spec.suspend) == ("default/web-cronjob", 2, False)
    busy = cron_job(concurrencyPolicy="Forbid") | {"status": {"active": [{"name": "web-1"}]}}
    (job,), _ = read(busy, cron_jobs=True)
    assert job.spec.suspend


@pytest.mark.parametrize(
    ("hooks", "runs"),
    [("test", 0), ("test-success", 0), ("pre-delete", 0), ("test,pre-upgrade", 1)],
)
def test_only_the_helm_hooks_of_a_release_hold_room(read, hooks, runs):
    hook = m.pod("check", "1", annotations={"helm.sh/hook": hooks})
    assert len(read(hook)[0]) == runs
    assert len(read(m.dumped(hook))[0]) == 1


def test_the_namespace_option_leaves_other_namespaces_alone(read):
    objects, _ = read(m.pod("a", namespace=None), m.pod("b", namespace="other"), namespace="team")
    assert [each.key for each in objects] == ["team/a", "other/b"]


def test_a_subfolder_is_read_or_named(read, tmp_path):
    (tmp_path / "b" / "c").mkdir(parents=True)
    (tmp_path / "b" / "up").symlink_to("..")
    (tmp_path / "b" / "c" / "pod.json").write_text(json.dumps(m.pod("deep")))
    objects, contents = read(m.pod("top"))
    assert len(objects) == 1
    assert contents.warnings == [f"{tmp_path}/b: this subfolder is not read; name it too"]
    objects, contents = read(m.pod("top"), recursive=True)
    assert ([each.metadata.name for each in objects], contents.warnings) == (["top", "deep"], [])


@pytest.mark.parametrize("kind", ["LIST", "list", "Podlist", "Pods"])
def test_a_misspelt_list_is_refused(read, kind):
    with pytest.raises(InvalidInput, match='is not a kind of list; write "List"'):
        read({"apiVersion": "v1", "kind": kind, "items": [m.pod("a")]})


@pytest.mark.parametrize("text", ["", "---\n# Source: nothing\n---\n"])
def test_empty_input_is_refused(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InvalidInput, match=r"a\.yaml: has no objects"):
        check_manifests(read_manifests([str(tmp_path / "a.yaml")]))
