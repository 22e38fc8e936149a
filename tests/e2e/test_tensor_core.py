"""Each back end's tensor-core products against docs/numerics.md, modelled in exact fractions."""

import math
import random
import struct
import subprocess
from collections import namedtuple
from fractions import Fraction
from pathlib import Path

import pytest
from harness import PROGRAM, info

Format = namedtuple("Format", "fraction_bits lowest highest")
BF16, E4M3, E5M2 = Format(7, -50, 127), Format(3, -6, 7), Format(2, -14, 15)
Rule = namedtuple("Rule", "step term_bits result_bits chain x weight")
RULES = {
    "sm90": Rule(16, 25, 23, None, BF16, BF16),
    "float8-forward": Rule(32, 13, 13, None, E4M3, E4M3),
    "float8-backward": Rule(32, 13, 13, 128, E5M2, E4M3),
}
ROWS, OUTPUTS, DEPTH = 3, 5, 299


def exponent(value):
    return math.frexp(value)[1] - 1


def truncated(value, unit_exponent):
    unit = Fraction(2) ** unit_exponent
    return math.trunc(value / unit) * unit


def step(rule, chain, pairs):
    if special := [v for v in (chain, *(a * b for a, b in pairs)) if not math.isfinite(v)]:
        return sum(special)
    terms = [(Fraction(chain), exponent(chain))] if chain else []
    for a, b in pairs:
        if a and b:
            both = max(exponent(a), rule.x.lowest) + max(exponent(b), rule.weight.lowest)
            terms.append((Fraction(a) * Fraction(b), both))
    top = max((each for _, each in terms), default=0)
    total = sum(truncated(value, top - rule.term_bits) for value, _ in terms)
    if abs(total) >= 2**128:
        return math.copysign(math.inf, total)
    return float(truncated(total, exponent(total) - rule.result_bits)) if total else 0.0


def pieces(items, size):
    return [items[first : first + size] for first in range(0, len(items), size)]


def as_f32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


def dot(rule, x, weight):
    total = 0.0
    for pairs in pieces(list(zip(x, weight, strict=True)), rule.chain or len(x)):
        chain = 0.0
        for some in pieces(pairs, rule.step):
            chain = step(rule, chain, some)
        total = as_f32(total + chain)
    return total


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


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", RULES)
def test_products_follow_the_model(name, kind):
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
    for isa in info()["isa"].split():
        command = [program, isa, name, *map(str, (ROWS, OUTPUTS, DEPTH))]
        got = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
        assert words(struct.unpack(f"{ROWS * OUTPUTS}f", got)) == expected, isa
