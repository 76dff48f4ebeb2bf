"""The reference, against which the product is tested, decides as kube-scheduler was seen to."""

import json

import pytest

from moorage.objects.kinds import KINDS
from tests.support.programs import require_shared
from tests.support.reference.scheduler import Reference

# Upstream's DynamicResources plugin adds this to the message of any pod without claims.
NO_CLAIMS = "no new claims to deallocate, "


def key_of(manifest):
    return f"{manifest['metadata'].get('namespace', 'default')}/{manifest['metadata']['name']}"


def is_waiting(manifest):
    return manifest["kind"] == "Pod" and "nodeName" not in manifest["spec"]


def play(case):
    reference, results = Reference(config=case.get("config")), {}
    decide = reference.judge if case["kind"] == "explain" else reference.schedule
    for step in case["steps"]:
        for manifest in step.get("delete", ()):
            reference.delete(manifest["kind"], key_of(manifest))
        given = sorted(step.get("apply", ()), key=lambda manifest: KINDS[manifest["kind"]].rank)
        reference.apply([manifest for manifest in given if not is_waiting(manifest)])
        results |= {key_of(pod): decide(pod) for pod in given if is_waiting(pod)}
    return results


def check_scores(recorded, judgement, where):
    assert sorted(judgement.scores) == sorted(recorded["feasible"]), where
    # Upstream scores nothing when only one node is feasible.
    for index, node in enumerate(recorded["feasible"] if "scores" in recorded else ()):
        expected = {plugin: row[index] for plugin, row in recorded["scores"].items() if row[index]}
        assert {p: s for p, s in judgement.scores[node].items() if s} == expected, (where, node)


@pytest.mark.parametrize("group", ["node", "topology", "preemption"])
def test_the_reference_repeats_the_recorded_decisions(group):
    files = sorted(require_shared(f"conformance/scheduler/{group}").glob("*.json"))
    assert files
    for file in files:
        case = json.loads(file.read_text("utf-8"))
        results = play(case)
        for recorded in case["expect"]:
            where, decision = (case["name"], recorded["pod"]), results[recorded["pod"]]
            if case["kind"] == "explain":
                check_scores(recorded, decision, where)
                decision = decision.decision
            else:
                assert decision.node == recorded["node"], where
            assert sorted(decision.victims) == recorded.get("victims", []), where
            message = (recorded.get("message") or "").replace(NO_CLAIMS, "")
            assert (decision.message or "") == message, where
