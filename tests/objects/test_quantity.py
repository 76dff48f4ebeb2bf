import math
import random
from fractions import Fraction

import pytest

from moorage.objects.errors import InvalidInput
from moorage.objects.quantity import amount, format_amount, milli

SPELLINGS = {
    "0": 0,
    "100m": 100,
    "0.1": 100,
    ".5": 500,
    "1.": 1000,
    "+2": 2000,
    "-1.0001": -1001,
    "1n": 1,
    "1500u": 2,
    "1e3": 1_000_000,
    "12E-1": 1200,
    "1E": 10**21,
    "1.5Ki": 1_536_000,
    "1e-999999999": 1,
    "0e999999999": 0,
    "9223372036854775807": (2**63 - 1) * 1000,
}
REFUSALS = {
    "2GB": "write 2G or 2Gi",
    "512K": "write 512k or 512Ki",
    "64 mi": "write 64M or 64Mi",
    "": "not a quantity",
    "Gi": "not a quantity",
    "1e": "not a quantity",
    "1e3Mi": "not a quantity",
    "1_000": "not a quantity",
    "\N{ARABIC-INDIC DIGIT THREE}": "not a quantity",
    "nan": "not a quantity",
    "9223372036854775808": "too large",
    "8Ei": "too large",
    "1e999999999": "too large",
}


@pytest.mark.parametrize(("text", "thousandths"), SPELLINGS.items())
def test_every_spelling_is_read(text, thousandths):
    assert milli(text) == thousandths


@pytest.mark.parametrize(("text", "advice"), REFUSALS.items())
def test_what_is_not_a_quantity_is_refused(text, advice):
    with pytest.raises(InvalidInput, match=advice):
        milli(text)


def test_a_very_long_number_is_refused_with_a_short_message():
    with pytest.raises(InvalidInput) as refusal:
        milli("9" * 100_000)
    assert len(str(refusal.value)) < 200


def test_only_cpu_is_counted_in_thousandths():
    assert (amount("cpu", "1500m"), amount("memory", "1500m")) == (1500, 2)


@pytest.mark.parametrize(
    ("resource", "text"),
    [("cpu", "250m"), ("cpu", "2"), ("memory", "1536Mi"), ("memory", "2G"), ("pods", "1000")],
)
def test_amounts_are_written_as_people_write_them(resource, text):
    assert format_amount(resource, amount(resource, text)) == text


def test_random_quantities_agree_with_exact_arithmetic():
    rng = random.Random(1)
    scales = {"n": Fraction(1, 10**9), "m": Fraction(1, 1000), "": 1, "k": 1000, "T": 10**12}
    scales |= {"Ki": 2**10, "Gi": 2**30, "e-4": Fraction(1, 10**4), "E+7": 10**7}
    for _ in range(3000):
        number = f"{rng.randrange(10**6)}.{rng.randrange(10**5):0{rng.randint(1, 12)}}"
        suffix = rng.choice(list(scales))
        assert milli(number + suffix) == math.ceil(Fraction(number) * scales[suffix] * 1000)


def test_a_formatted_amount_reads_back_the_same():
    rng = random.Random(2)
    for _ in range(3000):
        resource = rng.choice(["cpu", "memory", "hugepages-2Mi", "nvidia.com/gpu"])
        value = rng.randrange(2000) * rng.choice([1000, 1024]) ** rng.randrange(5)
        assert amount(resource, format_amount(resource, value)) == value


def test_random_text_is_read_or_refused_cleanly():
    rng = random.Random(3)
    outcomes = set()
    for _ in range(5000):
        try:
            outcomes.add(type(milli("".join(rng.choices("019.+-eEKimB ", k=rng.randint(0, 6))))))
        except InvalidInput:
            outcomes.add(InvalidInput)
    assert outcomes == {int, InvalidInput}
