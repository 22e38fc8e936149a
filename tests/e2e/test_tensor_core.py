"""Each back end's tensor-core products against docs/numerics.md, modelled in exact fractions."""

import math
import random
import struct
import subprocess
from fractions import Fraction
from pathlib import Path

import pytest
from harness import PROGRAM, info
from tensor_core_model import BF16, RULES, dot, truncated

ROWS, OUTPUTS, DEPTH = 3, 5, 299


def number(rng, form, low, high):
    """A value of the format, with an exponent in this range. Below its own, fp8 is subnormal."""
    wanted = rng.randint(low, min(high, form.highest))
    if form is BF16:
        wanted = max(wanted, form.lowest)
    unit_exponent = max(wanted, form.lowest) - form.fraction_bits
    value = truncated(Fraction(rng.uniform(1, 2) * 2.0**wanted), unit_exponent)
    return rng.choice([-1, 1]) * float(value)


def full(rng, form, side, k):
    """A chain just under 2, then the largest fractions: in bf16 their sum passes 2^31 units."""
    largest = 2 - 2.0**-form.fraction_bits
    if k < 16:
        return 1.0 if side else largest if k == 0 else number(rng, form, -22, -12)
    return largest if k < 32 else 0.0


def cancelling(rng, form, side, k):
    """Large products come in opposite pairs, and small ones lie between them."""
    if k % 8 >= 2:
        return number(rng, form, -9, 1)
    return 96.0 * (-1 if side == 0 and k % 8 else 1)


def special(rng, form, *_):
    rare = rng.random() < 0.003
    return rng.choice([math.inf, -math.inf, math.nan]) if rare else sparse(rng, form, density=0.7)


def sparse(rng, form, *_, density=0.2):
    return number(rng, form, -9, 6) if rng.random() < density else rng.choice([0.0, -0.0])


KINDS = {
    "ordinary": lambda rng, form, *_: number(rng, form, -3, 1),
    "positive": lambda rng, form, *_: abs(number(rng, form, 0, 0)),
    "wide": lambda rng, form, *_: number(rng, form, form.lowest - 3, 55),
    "tiny": lambda rng, form, *_: number(rng, form, form.lowest - 3, form.lowest + 1),
    "huge": lambda rng, form, *_: number(rng, form, min(form.highest, 54) - 3, 62),
    "overflowing": lambda rng, form, *_: number(rng, form, 0, 64),
    "zero": lambda rng, form, side, _: -0.0 if side else number(rng, form, 0, 127),
    "sparse": sparse,
    "cancelling": cancelling,
    "full": full,
    "special": special,
}


def words(values):
    return ["nan" if math.isnan(value) else value.hex() for value in values]


def check_products(name, kind, back_ends):
    program, rule, rng = Path(PROGRAM).with_name("multiply"), RULES[name], random.Random(kind)
    if not program.exists():
        pytest.skip("this build has no tests")
    x, weight = (
        [[KINDS[kind](rng, form, side, k) for k in range(DEPTH)] for _ in range(count)]
        for side, (form, count) in enumerate([(rule.x, ROWS), (rule.weight, OUTPUTS)])
    )
    x[0] = [-value for value in x[0]]
    expected = words(dot(rule, row, column) for row in x for column in weight)
    given = b"".join(struct.pack(f"{DEPTH}f", *row) for row in x + weight)
    for back_end in back_ends:
        command = [program, back_end, name, *map(str, (ROWS, OUTPUTS, DEPTH))]
        got = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
        assert words(struct.unpack(f"{ROWS * OUTPUTS}f", got)) == expected, (kind, back_end)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", RULES)
def test_products_follow_the_model(name, kind):
    check_products(name, kind, info()["isa"].split())


@pytest.mark.simulated
@pytest.mark.usefixtures("need_hopper")
@pytest.mark.parametrize("name", RULES)
def test_a_gpus_products_follow_the_model(name):
    for kind in KINDS:
        if name == "sm90" or kind != "special":  # a cast to float8 clamps infinities
            check_products(name, kind, ["cuda"])
