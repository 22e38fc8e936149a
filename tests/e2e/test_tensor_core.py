"""Each back end's tensor-core products against a card's, and against docs/numerics.md."""

import json
import math

import pytest
from harness import info
from tensor_core_cases import (
    CARD_CASES,
    CARD_VECTORS,
    MULTIPLY,
    Case,
    fingerprint,
    multiply,
    product,
    words,
)
from tensor_core_model import RULES, dot

pytestmark = pytest.mark.skipif(not MULTIPLY.exists(), reason="this build has no tests")


def modelled(case):
    x, weight = case.operands()
    return words(dot(RULES[case.rule], row, column) for row in x for column in weight)


def recorded(case):
    vector = json.loads(CARD_VECTORS.read_text())["vectors"][str(case)]
    assert vector["inputs"] == fingerprint(case), "these are not the inputs that the card had"
    return vector["outputs"].split()


@pytest.mark.parametrize("case", CARD_CASES, ids=str)
def test_the_model_and_every_cpu_give_the_cards_bits(case):
    assert modelled(case) == recorded(case)
    for isa in info()["isa"].split():
        assert multiply(isa, case) == recorded(case), isa


@pytest.mark.parametrize("case", [case for case in CARD_CASES if case.rule == "sm90"], ids=str)
def test_rows_alone_give_the_cards_bits(case):
    x, weight = case.operands()
    for isa in info()["isa"].split():
        alone = [word for row in x for word in product(isa, case.rule, [row], weight)]
        assert alone == recorded(case), isa


@pytest.mark.parametrize("first", [0.0, 2.0**-50, 2.0**26, 2.0**27, 2.0**45, math.inf])
def test_a_row_alone_beside_zeros_and_infinities(first):
    """The other products are the smallest there are, so a wrong largest exponent cuts them."""
    tiny = [(2 - 2.0**-7) * 2.0**-50] * 15
    x, weight = [first, *tiny], [[w, *tiny] for w in (0.0, 2.0**127, -math.inf, math.nan)]
    expected = words(dot(RULES["sm90"], x, column) for column in weight)
    for isa in info()["isa"].split():
        assert product(isa, "sm90", [x], weight) == expected, isa


@pytest.mark.parametrize("rule", ["float8-forward", "float8-backward"])
def test_float8_rules_on_values_that_no_cast_gives(rule):
    case = Case(rule, "special", 299)
    for isa in info()["isa"].split():
        assert multiply(isa, case) == modelled(case), isa


@pytest.mark.simulated
@pytest.mark.usefixtures("need_hopper")
@pytest.mark.parametrize("rule", RULES)
def test_a_gpu_gives_the_cards_bits(rule):
    for case in CARD_CASES:
        if case.rule == rule:
            assert multiply("cuda", case) == recorded(case), case
