"""Choosing tokens, stopping and streaming, mostly on models whose logits are scripted."""

import json
import math
import struct
from collections import Counter

import pytest
from harness import EXACT, column, generate, ids, refused, run, write_requests
from tiny_models import read_logits, write_chain, write_model, write_scripted

BOS, EOS, VOCABULARY = 1, 2, 1024  # of the built-in tokenizer


def fixed_logits(folder, logits):
    return [*EXACT, "--model", write_scripted(folder, {0: logits}), ids([0]), "--dtype", "f32"]


def count_draws(*args):
    result = generate(*args, "--batch-size", 50, "--max-new-tokens", 80)
    return Counter(token for tokens in column(result, "output_ids") for token in tokens)


@pytest.mark.parametrize(
    ("flags", "survivors"),
    [
        (["--temperature", 0], {1}),
        (["--top-k", 1], {1}),
        (["--top-k", 2], {1, 2}),
        (["--top-k", 1000], {0, 1, 2, 3}),
        (["--top-k", -1], {0, 1, 2, 3}),
        (["--top-p", 0], {1}),
        (["--top-p", 0.5], {1, 2}),
        (["--top-k", 2, "--top-p", 0.5], {1}),
        (["--temperature", 1e-5], {1, 2, 3}),
        (["--temperature", 1e-40], {1, 2, 3}),
    ],
)
def test_filters_keep_the_lowest_ids_among_ties(flags, survivors, tmp_path):
    assert set(count_draws(*fixed_logits(tmp_path, [1, 5, 5, 5]), *flags)) == survivors


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_draws_follow_the_softmax(temperature, tmp_path):
    logits = [0, 1, -0.5, 2, 0.25, 1.5, -1]
    counts = count_draws(*fixed_logits(tmp_path, logits), "--temperature", temperature)
    weights = [math.exp(logit / temperature) for logit in logits]
    expected = [counts.total() * weight / sum(weights) for weight in weights]
    chi_square = sum((counts[i] - mean) ** 2 / mean for i, mean in enumerate(expected))
    assert chi_square < 22.46  # the 99.9th percentile at 6 degrees of freedom


@pytest.mark.parametrize("temperature", [0, 1e-5, 1e-40])
def test_cold_sampling_is_greedy_and_finite(tiny, temperature):
    args = [*EXACT, "--model", tiny, "--logprobs", "processed", "--temperature"]
    result = generate(*args, temperature)
    assert column(result, "output_ids") == column(generate(*args, 0), "output_ids")
    assert all(map(math.isfinite, column(result, "logprobs")[0]))


def test_padding_is_never_sampled(tmp_path):
    # A padded row's logit of zero would beat all of these.
    args = [*fixed_logits(tmp_path, [-50] * 259), "--batch-size", 64, "--max-new-tokens", 50]
    assert set(sum(column(generate(*args, ranks=3), "output_ids"), [])) == set(range(259))


def test_printed_floats_read_back_to_the_same_bits(tmp_path):
    # Beside a logit this far ahead, a log-probability is exactly the token's logit.
    logits = [0] + [-100 - math.pi * i for i in range(40)]
    model, path = write_scripted(tmp_path, {0: logits}), tmp_path / "logits"
    done = run("score", "--model", model, "--dtype=f32", ids(range(41)), "--save-logits", path)
    (logprobs,) = column(json.loads(done.stdout), "logprobs")
    assert struct.pack("40f", *logprobs) == struct.pack("40f", *logits[1:])
    assert read_logits(path).values.tobytes() == struct.pack("41f", *logits) * 41


def test_a_finished_sequence_does_not_grow(tmp_path):
    model, path = write_chain(tmp_path, list(range(21)), 21, eos_token_id=20), tmp_path / "logits"
    args = ["--model", model, ids([18]), ids([0]), ids([19])]
    result = generate(*args, "--save-logits", path, ranks=3)
    expected = [[19, 20], list(range(1, 21)), [20]]
    assert column(result, "output_ids") == expected
    assert column(result, "finish_reason") == ["eos"] * 3
    for index, tokens in enumerate(expected):
        logits = read_logits(path, index)
        assert logits.shape == [len(tokens), 21]
        assert [i % 21 for i, logit in enumerate(logits.values) if logit] == tokens
    lines = run("generate", *args).stdout.splitlines()
    assert lines == ["18,19,20", ",".join(map(str, range(21))), "19,20"]


def test_any_listed_end_token_stops(tmp_path):
    model = write_chain(tmp_path, list(range(12)), 12, eos_token_id=3)
    (model / "generation_config.json").write_text('{"eos_token_id": [6, 9]}')
    args = ["--model", model, ids([1]), ids([4]), ids([6]), "--max-new-tokens", 5]
    assert column(generate(*args), "output_ids") == [[2, 3], [5, 6], [7, 8, 9]]
    assert column(generate(*args, "--ignore-eos"), "finish_reason") == ["length"] * 3


def test_the_context_limit(tmp_path):
    model = write_model(tmp_path, max_position_embeddings=16)
    args = ["generate", "--model", model, "--max-new-tokens", 100]
    done = run(*args, "--out", ids(range(15)), ids(range(16)), ids([1]))
    result = json.loads(done.stdout)
    assert list(map(len, column(result, "output_ids"))) == [1, 0, 15]
    assert column(result, "finish_reason") == ["context"] * 3
    assert "context of 16 tokens" in done.stderr
    refused([*args, ids(range(17))], "17 tokens", "holds 16")


def test_no_new_tokens(tiny, tmp_path):
    args = ["--model", tiny, "--max-new-tokens", 0, "--save-logits", tmp_path / "logits"]
    (response,) = generate(*args, ranks=2)["responses"]
    assert (response["output_ids"], response["finish_reason"]) == ([], "length")
    assert read_logits(tmp_path / "logits").shape == [0, 259]


def test_samples_of_a_prompt_differ_and_twins_get_a_warning(tiny, tmp_path):
    lines = [{"prompt_ids": [7], "n": 2, "id": 'a"b'}, {"prompt_ids": [7], "id": 2**63}]
    path = write_requests(tmp_path / "in.jsonl", lines)
    done = run("generate", *EXACT, "--out", "--model", tiny, "--prompts", path)
    result = json.loads(done.stdout)
    first, second, twin = column(result, "output_ids")
    assert first == twin != second
    assert column(result, "id") == ['a"b', 'a"b', 2**63]
    assert column(result, "response_idx") == [0, 1, 2]
    assert "requests 0 and 2 are identical" in done.stderr
    assert '"n"' in done.stderr


def encode(text):
    return json.loads(run("tokenize", "--no-special", "--prompt", text).stdout)


def speaker(folder, tokens):
    return ["--model", write_chain(folder, tokens, VOCABULARY), "--tokenizer", "builtin"]


@pytest.mark.parametrize(
    ("limit", "text"), [(1, "\ufffd"), (3, "\ufffd" * 3), (4, "\U0001f600"), (9, "\U0001f600!")]
)
def test_an_emoji_of_four_byte_tokens(limit, text, tmp_path):
    tokens = [BOS, *(3 + byte for byte in "\U0001f600!".encode()), EOS]
    args = [*speaker(tmp_path, tokens), ids([BOS]), "--max-new-tokens", limit]
    assert column(generate(*args), "output_text") == [text]
    assert run("generate", *args).stdout == text + "\n"
    assert run("tokenize", "--decode", ids(tokens[: limit + 1])).stdout == text + "\n"


def test_no_space_is_lost_or_gained(tmp_path):
    hello, both = encode("Hello"), encode("Hello world")
    args = speaker(tmp_path, [BOS, *both[len(hello) :], EOS])
    assert column(generate(*args, "--prompt", "Hello"), "output_text") == [" world"]
    assert run("generate", *args, "--prompt", "Hello").stdout == "Hello world\n"
    assert run("generate", *args, "--prompt", "").stdout == "world\n"


def test_a_prompt_that_starts_with_bos_gets_no_second():
    result = generate("--prompt", "<s>Once", "--prompt", "Once", "--prompt", "")
    assert [tokens.count(BOS) for tokens in column(result, "input_ids")] == [1, 1, 1]


def test_streamed_text_is_the_results_text(tmp_path):
    model = write_model(tmp_path, vocab_size=VOCABULARY, hidden_size=18)
    args = [
        *EXACT,
        "--model",
        model,
        "--tokenizer",
        "builtin",
        "--prompt",
        "A fox",
        "--prompt",
        "é",
    ]
    args += ["--batch-size", 3, "--max-batch", 4, "--max-new-tokens", 60]
    texts = [r["input_text"] + r["output_text"] + "\n" for r in generate(*args)["responses"]]
    # Reading text from a pipe turns carriage returns into line feeds.
    expected = "\n".join(texts).replace("\r\n", "\n").replace("\r", "\n")
    assert run("generate", *args, ranks=2).stdout == expected
