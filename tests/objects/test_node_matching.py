import pytest

from moorage.objects.node_matching import holds
from moorage.objects.rules import NodeSelectorRequirement

COMPARISONS = {
    "greater": ("10", "Gt", "9", True),
    "equal": ("9", "Gt", "9", False),
    "signs": ("-2", "Lt", "+1", True),
    "not a number": ("1_0", "Gt", "1", False),
    "the largest bound": ("1", "Lt", str(2**63 - 1), True),
    "past 64 bits": ("1", "Lt", str(2**63), False),
    "thousands of digits": ("1", "Lt", "9" * 5000, False),
    "thousands of zeros": ("1", "Lt", "0" * 5000 + "2", True),
}


@pytest.mark.parametrize(("label", "op", "bound", "result"), COMPARISONS.values(), ids=COMPARISONS)
def test_labels_are_compared_as_64_bit_integers(label, op, bound, result):
    requirement = NodeSelectorRequirement(key="k", operator=op, values=(bound,))
    assert holds(requirement, {"k": label}) is result
    assert not holds(requirement, {})
