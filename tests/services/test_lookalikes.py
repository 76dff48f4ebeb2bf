"""Sharing work between pods that are nearly alike changes nothing that is stored or refused."""

import json
import random

import pytest

from moorage.objects.errors import InvalidInput
from moorage.queue import lookalikes
from moorage.queue.decoding import item_of, items_of
from moorage.store import twins
from moorage.store.intake import _Intake
from moorage.store.reading import Reading
from moorage.store.transaction import Transaction
from tests.support import manifests as m

RESOURCES = [
    *(None, {}, [], "big", {"requests": None}, {"claims": [{"name": "c"}]}, {"reqests": {}}),
    *({"requests": {"cpu": cpu}} for cpu in ("1", "250m", 2, "0", "-1", "1E", "1GB")),
    *({"limits": {"memory": "1Gi", name: "1"}} for name in ("cpu", "gpu", "example.com/gpu")),
    {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}},
    {"requests": {"example.com/gpu": "1"}},
    {"requests": {"memory": "7Ei"}},
]
RESTS = [
    {},
    {"labels": {"app": "web"}, "affinity": m.pod_affinity({"app": "web"}, anti=True)},
    {"initContainers": [m.container("first", "3")], "overhead": {"cpu": "10m"}},
    {"resources": {"limits": {"cpu": "1"}}},
    {"volumes": [m.claim_volume("data")], "nodeName": "a"},
]
NAMES = ["p", "q", "r", "", "Not_a_name"]


def stored(make_item):
    """The pod and its stored shape, or the error, and then the warnings."""
    warnings = []
    try:
        item = make_item(warnings.append)
    except InvalidInput as error:
        return str(error), warnings
    intake = _Intake(Transaction(), Reading(0, 0, 0.0, {}, {}, [[], []], 0), [item])
    return (item, bytes(intake.put(item, 0, "").pod.record.shape)), warnings


@pytest.mark.parametrize("seed", range(3))
def test_a_pod_is_what_it_would_be_alone(seed, monkeypatch):
    rng, shared = random.Random(seed), 0
    for _ in range(500):
        pod = m.pod(rng.choice(NAMES), **rng.choice(RESTS))
        pod["spec"]["containers"] = [
            m.container(name) | {"resources": rng.choice(RESOURCES)}
            for name in rng.choice([["one"], ["one"], ["one", "two"]])
        ]
        text = json.dumps(m.dumped(pod) if rng.random() < 0.2 else pod)
        with monkeypatch.context() as alone:
            alone.setattr(twins, "_by_labels", {})
            expected = stored(lambda warn, text=text: item_of(text, 0, warn))
        known = len(lookalikes._decoded)
        assert stored(lambda warn, text=text: next(items_of([text], warn))) == expected
        shared += known == len(lookalikes._decoded) and not isinstance(expected[0], str)
    assert shared > 10
