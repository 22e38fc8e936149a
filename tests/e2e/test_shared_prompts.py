"""What prompts have in common is computed once, with the bits of computing it afresh."""

import random

import pytest
from harness import (
    EXACT,
    bits,
    generate,
    generate_mixed,
    ids,
    read_trace,
    run,
    score,
    write_requests,
)
from workloads import random_tokens

STEM = random_tokens(400)


def branch(common, *own):
    """A prompt that has exactly this many tokens in common with STEM."""
    return [*STEM[:common], (STEM[common] + 1) % 259, *own]


def rows(result):
    return result["metadata"]["prefill_n_tokens"]


@pytest.fixture
def model(tiny):
    return [*EXACT, "--model", tiny, "--max-new-tokens=3"]


@pytest.mark.parametrize("flags", [[], ["--max-batch=1"], ["--max-batch=3", "--prefill-chunk=50"]])
@pytest.mark.parametrize("new_tokens", [1, 3])
def test_a_further_sample_costs_one_row(model, flags, new_tokens):
    result = generate(*model, ids(STEM), "--batch-size=16", "--max-new-tokens", new_tokens, *flags)
    assert rows(result) == 400 + 15
    assert result["metadata"]["input_n_tokens"] == 400 * 16


@pytest.mark.parametrize(
    ("common", "borrowed"),
    [(0, 0), (7, 0), (8, 8), (127, 127), (128, 128), (135, 128), (136, 136), (256, 256)],
)
@pytest.mark.parametrize("batch", [1, 2])
def test_a_common_start(model, common, borrowed, batch):
    prompts = [ids(STEM), ids(branch(common, 1, 2))]
    together = generate(*model, *prompts, "--max-batch", batch)
    assert rows(together) == 400 + common + 3 - borrowed
    assert bits(together) == [bits(generate(*model, prompt))[0] for prompt in prompts]


@pytest.fixture(scope="module")
def family(tiny, tmp_path_factory):
    """Flags for prompts that part from each other anywhere, and the bits of each run alone."""
    rng, prompts = random.Random(1), [STEM]
    while len(prompts) < 24:
        parent = rng.choice(prompts)
        cut = rng.choice([rng.randrange(1, 400), 128, 129, 256, 400])
        prompts.append(parent[:cut] + rng.choices(range(259), k=rng.choice([0, 0, 1, 20, 130])))
        prompts[-1] = prompts[-1][:450]
    requests = [
        {"prompt_ids": prompt, "seed": seed, "max_new_tokens": rng.choice([0, 1, 2, 5, 9])}
        for seed, prompt in enumerate(prompts)
    ]
    path = tmp_path_factory.mktemp("family") / "requests.jsonl"
    flags, alone = [*EXACT, "--model", tiny, "--prompts", path], []
    for request in requests:
        write_requests(path, [request])
        alone += bits(generate(*flags))
    write_requests(path, requests)
    return flags, alone


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (1, []),
        (1, ["--max-batch=1"]),
        (1, ["--max-batch=2", "--prefill-chunk=37"]),
        (1, ["--max-batch=5", "--prefill-chunk=4000", "--isa=scalar"]),
        (3, ["--max-batch=4"]),
    ],
)
def test_any_batching_gives_the_bits_of_separate_runs(family, ranks, flags):
    common, alone = family
    result = generate(*common, *flags, ranks=ranks)
    assert bits(result) == alone
    assert rows(result) < 0.6 * result["metadata"]["input_n_tokens"]


def test_op_traces_hold_every_sequences_rows(model, tmp_path):
    def traced(name, level, *flags):
        trace = ["--trace", tmp_path / name, "--trace-level", level]
        generate(*model, ids(STEM[:20]), "--batch-size=3", *trace, *flags)
        return read_trace(tmp_path / name)

    whole = traced("whole", "op")
    assert whole == traced("pieces", "op", "--max-batch=2", "--prefill-chunk=7")
    assert (2, 1, "model.embed_tokens") in whole
    assert traced("shared", "step").items() < whole.items()


def test_a_fault_in_a_common_row_strikes_its_own_sequence(model):
    flags = [*model, ids(STEM[:20]), "--batch-size=3"]
    fault = "--inject=flip,rank=1,seq=1,step=4,op=model.layers.0.mlp.down_proj"
    sound, struck = bits(generate(*flags)), bits(generate_mixed(flags, [], [fault]))
    assert [a == b for a, b in zip(sound, struck, strict=True)] == [True, False, True]


def test_scores_cover_common_rows(tiny):
    first, second = score(*EXACT, "--model", tiny, ids(STEM), ids(STEM[:200]))["responses"]
    assert second["logprobs"] == first["logprobs"][:199]


def test_replay(model, tmp_path):
    path = tmp_path / "result.json"
    path.write_text(run("generate", "--out", *model, ids(STEM), "--batch-size=4").stdout)
    assert "confirmed 12 tokens of 4 responses in 3 passes" in run("replay", path).stderr
