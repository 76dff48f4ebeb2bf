"""Whatever is done to a manifest, it is refused cleanly or can be stored and scheduled by."""

import json
import random
from collections import Counter

import pytest

from moorage.controllers import template_pod
from moorage.objects.admission import admit
from moorage.objects.controllers import Controller
from moorage.objects.decode import decode, encode, load
from moorage.objects.errors import InvalidInput
from moorage.objects.kinds import KINDS
from moorage.objects.pod import Pod
from moorage.objects.quantity import MOST
from moorage.objects.shape import decode_shape, encode_shape, shape_of
from tests.support import manifests as m
from tests.support.damage import EVERY_KIND, damaged, places_in


def test_the_originals_are_valid_and_of_every_kind():
    assert {decode(document, pytest.fail).kind for document in EVERY_KIND} == KINDS.keys()


def outcome_of(document):
    remarks = []
    try:
        obj = decode(document, remarks.append)
        pod = template_pod(obj) if isinstance(obj, Controller) else obj
        pod = admit(pod, {}, {}) if isinstance(pod, Pod) else None
    except InvalidInput as error:
        assert str(error).isprintable()
        return "refused"
    text = encode(obj)
    assert load(obj.kind, text) == decode(json.loads(text), remarks.append) == obj
    assert all(remark.isprintable() for remark in remarks)
    if pod:
        shape = decode_shape(encode_shape(shape_of(pod)))
        assert all(0 <= n <= MOST for n in (*shape.requests.values(), *shape.held_for_scoring))
    return "warned" if remarks else "stored"


@pytest.mark.parametrize("from_a_cluster", [False, True])
def test_a_damaged_manifest_is_stored_faithfully_or_refused_cleanly(from_a_cluster):
    rng = random.Random(1)
    originals = [m.dumped(each) if from_a_cluster else each for each in EVERY_KIND]
    sizes = [len(list(places_in(each))) for each in originals]
    outcomes = Counter(
        outcome_of(damaged(each, rng)) for each in rng.choices(originals, sizes, k=1000)
    )
    assert outcomes["stored"] and outcomes["refused"]
    assert bool(outcomes["warned"]) is from_a_cluster
