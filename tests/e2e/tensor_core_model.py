"""The tensor-core products of docs/numerics.md, in exact fractions."""

import math
import struct
from collections import namedtuple
from fractions import Fraction

Format = namedtuple("Format", "fraction_bits lowest highest")
BF16, E4M3, E5M2 = Format(7, -50, 127), Format(3, -6, 7), Format(2, -14, 15)
Rule = namedtuple("Rule", "step term_bits result_bits chain x weight")
RULES = {
    "sm90": Rule(16, 25, 23, None, BF16, BF16),
    "float8-forward": Rule(32, 13, 13, None, E4M3, E4M3),
    "float8-backward": Rule(32, 13, 13, 128, E5M2, E4M3),
}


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
