import random

import pytest

from moorage.objects.errors import InvalidInput
from moorage.objects.meta import LabelSelector, LabelSelectorRequirement
from moorage.objects.selectors import Selector, parse_selector, selector_from_labels, selector_of


def test_an_absent_selector_selects_nothing_and_an_empty_one_everything():
    assert selector_of(None) is None
    assert selector_of(LabelSelector()).matches({})
    assert parse_selector(" ").matches({"a": "b"})


def test_selectors_that_say_the_same_are_one_cache_key():
    repeated = LabelSelectorRequirement(key="a", operator="In", values=("1", "1"))
    spellings = {
        selector_of(
            LabelSelector(match_labels={"b": "2", "a": "1"}, match_expressions=(repeated,))
        ),
        selector_from_labels({"a": "1", "b": "2"}),
        parse_selector("b==2, a in (1)"),
    }
    assert len(spellings) == 1


@pytest.mark.parametrize(
    "text", ["a=b,", ",a", "a=b=c", "a in b", "a in (b", "!a=b", "a b", "a>1", "-a", "a=b/c", "=b"]
)
def test_a_malformed_selector_is_refused(text):
    with pytest.raises(InvalidInput, match="label selector"):
        parse_selector(text)


def random_clause(rng):
    """A clause's text, and what it means."""
    key, space = rng.choice(["a", "in", "x.io/b"]), rng.choice(["", " "])
    one, other = rng.sample(["1", "2", "notin", ""], 2)
    return rng.choice(
        [
            (key, lambda labels: key in labels),
            (f"!{space}{key}", lambda labels: key not in labels),
            (f"{key}{space}={space}{one}", lambda labels: labels.get(key) == one),
            (f"{key}=={one}", lambda labels: labels.get(key) == one),
            (f"{key}{space}!={one}", lambda labels: labels.get(key) != one),
            (f"{key} in{space}({one},{space}{other})", lambda has: has.get(key) in (one, other)),
            (f"{key} notin ({one},{other})", lambda labels: labels.get(key) not in (one, other)),
        ]
    )


def test_random_selectors_mean_what_they_say():
    rng = random.Random(1)
    for _ in range(3000):
        clauses = [random_clause(rng) for _ in range(rng.randint(1, 3))]
        selector = parse_selector(rng.choice([",", " , "]).join(text for text, _ in clauses))
        keys = rng.sample(["a", "in", "x.io/b"], rng.randint(0, 3))
        labels = {key: rng.choice(["1", "2", ""]) for key in keys}
        assert selector.matches(labels) == all(holds(labels) for _, holds in clauses)


def test_random_text_is_read_or_refused_cleanly():
    rng = random.Random(2)
    pieces = ["a", " in ", "notin", "(", ")", ",", "=", "!", " ", "/", "\n"]
    outcomes = set()
    for _ in range(5000):
        try:
            outcomes.add(type(parse_selector("".join(rng.choices(pieces, k=rng.randint(1, 7))))))
        except InvalidInput:
            outcomes.add(InvalidInput)
    assert outcomes == {Selector, InvalidInput}


def test_a_selector_past_the_limit_is_refused():
    assert parse_selector("a in (" + "b," * 8000 + "c)").matches({"a": "c"})
    with pytest.raises(InvalidInput, match="at most 16,384 characters"):
        parse_selector("a," * 9000 + "a")
