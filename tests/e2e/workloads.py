"""Runs whose bits the CPU tests and the GPU tests both check."""

import random

from harness import EXACT, ids

DTYPES = ["bf16", "f32"]

GOLDEN_RUN = [*EXACT, "--model", "random:debugmodel", ids([1, 17, 2047, 5, 0, 300])]
GOLDEN_RUN += ["--max-new-tokens", 6, "--temperature", 0.9, "--top-k", 500, "--top-p", 0.95]

# Stored results rely on these bits: a change to any of them needs a new ARITHMETIC_VERSION.
GOLDEN = {
    "bf16": {
        "arithmetic_version": 1,
        "output_ids": [644, 1633, 1582, 46, 1322, 1211],
        "logits_digest": "46fe8d48677eb5d0",
        "residual_digest": "4ea1107c43c8c70b",
    },
    "f32": {
        "arithmetic_version": 1,
        "output_ids": [644, 1633, 1582, 46, 1322, 1211],
        "logits_digest": "5a033e3334ffea2b",
        "residual_digest": "52391d6a60cfaa39",
    },
}


def golden_part(result):
    found = result["metadata"] | result["responses"][0]
    return {key: found[key] for key in GOLDEN["bf16"]}


def random_tokens(count, vocabulary=259):
    rng = random.Random(count)
    return [rng.randrange(vocabulary) for _ in range(count)]


def varied_requests(longest):
    """Every kind of sampling, ending at different steps; one crosses a page's edge as it grows."""
    return [
        {"prompt_ids": random_tokens(1), "max_new_tokens": 9, "n": 2},
        {"prompt_ids": random_tokens(longest), "max_new_tokens": 4, "top_p": 0.8},
        {"prompt_ids": random_tokens(7), "max_new_tokens": 2, "temperature": 0},
        {"prompt_ids": random_tokens(125), "max_new_tokens": 7, "top_k": 20, "seed": 7},
        {"prompt_ids": random_tokens(18), "max_new_tokens": 5, "top_k": 50, "top_p": 0.6},
        {"prompt_ids": random_tokens(3), "max_new_tokens": 12, "temperature": 1.7},
    ]
