"""Seeded inputs that try a tensor core's corners. As a program, it records a card's outputs."""

import hashlib
import json
import math
import random
import struct
import subprocess
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

from harness import PROGRAM, info
from tensor_core_model import BF16, RULES, truncated

MULTIPLY = PROGRAM.with_name("multiply")
CARD_VECTORS = Path(__file__).with_name("card_vectors.json")
ROWS, OUTPUTS = 4, 5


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


class Case(namedtuple("Case", "rule kind depth")):
    def __str__(self):
        return f"{self.rule} {self.kind} {self.depth}"

    def operands(self):
        rule, rng = RULES[self.rule], random.Random(str(self))
        x, weight = (
            [
                [KINDS[self.kind](rng, form, side, k) for k in range(self.depth)]
                for _ in range(count)
            ]
            for side, (form, count) in enumerate([(rule.x, ROWS), (rule.weight, OUTPUTS)])
        )
        x[0] = [-value for value in x[0]]
        return x, weight


def packed(x, weight):
    return b"".join(struct.pack(f"{len(row)}f", *row) for row in x + weight)


# A short sum shows single steps, whose last bits a long one may cut off.
CARD_CASES = [
    Case(rule, kind, depth)
    for rule in RULES
    for kind in KINDS
    for depth in (32, 299)
    if rule == "sm90" or kind != "special"  # a cast to float8 clamps infinities
]


def words(values):
    return ["nan" if math.isnan(value) else struct.pack(">f", value).hex() for value in values]


def fingerprint(case):
    return hashlib.sha256(packed(*case.operands())).hexdigest()[:16]


def product(back_end, rule, x, weight):
    command = [MULTIPLY, back_end, rule, *map(str, (len(x), len(weight), len(x[0])))]
    done = subprocess.run(command, input=packed(x, weight), stdout=subprocess.PIPE, check=True)
    return words(struct.unpack(f"{len(x) * len(weight)}f", done.stdout))


def multiply(back_end, case):
    return product(back_end, case.rule, *case.operands())


def record(case):
    return str(case), {"inputs": fingerprint(case), "outputs": " ".join(multiply("cuda", case))}


if __name__ == "__main__":
    with ThreadPoolExecutor(4) as pool:
        vectors = dict(pool.map(record, CARD_CASES))
    card = info(gpus=True)["GPU 0"].split(",")[0]
    CARD_VECTORS.write_text(json.dumps({"card": card, "vectors": vectors}, indent=1) + "\n")
