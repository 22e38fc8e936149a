"""With --deterministic no layout changes a bit; without it, a layout does."""

import functools
import json
import os
import re
from array import array

import pytest
from harness import (
    EXACT,
    bits,
    column,
    generate,
    generate_mixed,
    ids,
    info,
    read_trace,
    refused,
    run,
    score,
    write_requests,
)
from tiny_models import CONFIG, EMBEDDING, WIDE, random_weights, read_logits, write_model
from workloads import DTYPES, GOLDEN, GOLDEN_RUN, golden_part, random_tokens, varied_requests

ISAS = ["scalar", "avx2", "avx512", "avx512bf16", "neon"]


@pytest.fixture(scope="module")
def requests(tmp_path_factory):
    return write_requests(tmp_path_factory.mktemp("requests") / "in.jsonl", varied_requests(260))


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("wide"), **WIDE)


@pytest.fixture(params=DTYPES)
def dtype(request):
    return request.param


@pytest.fixture
def job(tiny, requests, dtype):
    return [*EXACT, "--model", tiny, "--prompts", requests, "--dtype", dtype]


@functools.cache
def plain_bits(*args):
    """One rank, one thread, one sequence at a time, on the reference kernels."""
    return bits(generate(*args, "--isa", "scalar", "--threads", 1, "--max-batch", 1))


def need_isa(isa):
    if isa not in info()["isa"].split():
        pytest.skip(f"this processor or build has no {isa}")


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 5, 7, 8])
def test_rank_counts(job, ranks):
    result = generate(*job, ranks=ranks)
    assert result["metadata"]["world_size"] == ranks
    assert result["metadata"]["transport"] == ("shm" if ranks > 1 else "none")
    assert bits(result) == plain_bits(*job)


@pytest.mark.parametrize("ranks", [2, 7])
def test_mpi_collectives(job, ranks):
    result = generate(*job, "--transport", "mpi", ranks=ranks)
    assert result["metadata"]["transport"] == "mpi"
    assert bits(result) == plain_bits(*job)


def test_autotuning(job):
    need_isa("avx2")
    done = run("generate", "--out", *job, "--autotune", ranks=2)
    assert re.search(r"autotune: timed \d matrix shapes", done.stderr)
    assert "changes bits" not in done.stderr
    assert bits(json.loads(done.stdout)) == plain_bits(*job)
    assert "no variants" in run("generate", "--autotune", "--isa", "scalar").stderr


@pytest.mark.parametrize("isa", ISAS)
def test_threads_on_each_instruction_set(wide, dtype, isa):
    need_isa(isa)
    prompts = [ids(random_tokens(length)) for length in (127, 5)]
    args = [*EXACT, "--model", wide, *prompts, "--max-new-tokens", 4, "--dtype", dtype]
    for threads in [1, 2, 3, 7]:
        result = generate(*args, "--isa", isa, "--threads", threads)
        (rank,) = result["metadata"]["ranks"]
        assert (rank["kernels"], rank["threads"]) == (isa, threads)
        assert bits(result) == plain_bits(*args), threads


@pytest.mark.parametrize(("batch", "chunk"), [(1, 1), (2, 7), (3, 128), (4, 129), (64, 1000)])
def test_batches_and_prefill_chunks(job, batch, chunk):
    assert bits(generate(*job, "--max-batch", batch, "--prefill-chunk", chunk)) == plain_bits(*job)


def test_ranks_that_differ_in_kernels_and_threads(job):
    isas = (info()["isa"].split() * 3)[:5]
    extras = [["--isa", isa, "--threads", 1 + rank % 3] for rank, isa in enumerate(isas)]
    result = generate_mixed(job, *extras)
    assert [rank["kernels"] for rank in result["metadata"]["ranks"]] == isas
    assert bits(result) == plain_bits(*job)


def test_ranks_with_no_weights_at_all(tmp_path):
    shape = {"vocab_size": 5, "hidden_size": 3, "intermediate_size": 1, "head_dim": 2}
    model = write_model(tmp_path, num_attention_heads=1, num_key_value_heads=1, **shape)
    args = [*EXACT, "--model", model, "--batch-size", 2]
    assert bits(generate(*args, ranks=4)) == plain_bits(*args)
    assert generate(*args[1:], ranks=4)["metadata"]["generated_n_tokens"] == 64


def test_messages_longer_than_a_shared_lane(tmp_path):
    model = write_model(tmp_path, vocab_size=5003, hidden_size=18)
    args = [*EXACT, "--model", model, ids(random_tokens(70))]
    assert score(*args, ranks=3)["responses"] == score(*args)["responses"]


def test_op_traces_on_any_layout(dtype, tmp_path):
    weights = random_weights()
    # A sum over ranks turns -0 into +0, so one rank must too.
    weights[EMBEDDING].values[:3] = array("f", [-0.0, -1e-30, 1e-42])
    model = write_model(tmp_path / "model", weights)
    args = [*EXACT, "--model", model, "--dtype", dtype, ids([0, 9, 4, 0, 7]), ids([3])]
    args += ["--max-new-tokens", 3, "--trace-level", "op", "--trace"]
    generate(*args, tmp_path / "one", "--isa", "scalar")
    expected = read_trace(tmp_path / "one")
    assert (0, 5, "model.layers.1.mlp.down_proj") in expected
    for ranks, layout in [(4, ["--prefill-chunk", 2]), (7, ["--max-batch", 1, "--transport=mpi"])]:
        generate(*args, tmp_path / "many", *layout, ranks=ranks)
        for rank in range(ranks):
            assert read_trace(tmp_path / "many", rank) == expected


def test_prefill_and_decode_give_the_same_logits(tiny, dtype, tmp_path):
    common = [*EXACT, "--model", tiny, "--dtype", dtype, "--save-logits", tmp_path / "logits"]
    (decoded,) = generate(*common, ids([3]), "--max-new-tokens", 33)["responses"]
    expected = read_logits(tmp_path / "logits")
    tokens = [3, *decoded["output_ids"][:-1]]
    for chunk in [33, 1, 16, 17]:
        (scored,) = score(*common, ids(tokens), "--prefill-chunk", chunk)["responses"]
        assert read_logits(tmp_path / "logits") == expected
        assert scored["logprobs"] == decoded["logprobs"][:-1]
        assert scored["residual_digest"] == decoded["residual_digest"]


def test_a_request_ignores_its_neighbours_and_its_place(tiny, tmp_path):
    seeded = {"prompt_ids": [4, 5], "seed": 11, "top_k": 40}
    greedy = {"prompt_ids": [9, 8, 7], "temperature": 0, "top_k": 2}
    alone = generate(*EXACT, "--model", tiny, "--prompts", write_requests(tmp_path / "a", [seeded]))
    both = write_requests(tmp_path / "b", [greedy, seeded])
    beside = generate("--deterministic", "--seed", 5, "--model", tiny, "--prompts", both)
    assert bits(beside)[1:] == bits(alone)


def test_weights_keep_their_digest_and_bits_in_any_shards(tiny, tmp_path):
    whole = generate(*EXACT, "--model", tiny)
    sharded = generate(*EXACT, "--model", write_model(tmp_path, shards=4), ranks=3)
    assert bits(sharded) == bits(whole)
    for key in ["weights_digest", "settings_digest"]:
        assert sharded["metadata"][key] == whole["metadata"][key]


@pytest.mark.parametrize("ranks", [1, 5])
def test_the_goldens(dtype, ranks):
    assert golden_part(generate(*GOLDEN_RUN, "--dtype", dtype, ranks=ranks)) == GOLDEN[dtype]


def test_another_compilers_build(job, dtype):
    other = os.environ.get("LOCKSTEP_OTHER_PROGRAM")
    if not other:
        pytest.skip("LOCKSTEP_OTHER_PROGRAM names no second build")
    for isa in info()["isa"].split():
        assert bits(generate(*job, "--isa", isa, program=other)) == plain_bits(*job)
    assert golden_part(generate(*GOLDEN_RUN, "--dtype", dtype, program=other)) == GOLDEN[dtype]


@pytest.mark.parametrize("transport", ["shm", "mpi"])
def test_fast_mode_repeats_but_depends_on_the_ranks(tiny, transport):
    args = ["--model", tiny, "--seed", 42, "--transport", transport, "--max-new-tokens", 6]
    first, again = generate(*args, ranks=8), generate(*args, ranks=8)
    assert (first["metadata"]["ranks_agree"], first["metadata"]["deterministic"]) == (True, False)
    assert bits(again) == bits(first)
    assert column(generate(*args), "residual_digest") != column(first, "residual_digest")


def test_a_drawn_seed_is_printed_and_repeats_the_run(tiny):
    first = run("generate", "--model", tiny, ranks=2)
    (seed,) = re.findall(r"--seed (\d+)", first.stderr)
    assert f"2 ranks agreed on 32 tokens; seed {seed}; fast mode" in first.stderr
    assert run("generate", "--model", tiny, "--seed", seed, ranks=2).stdout == first.stdout
    assert generate("--model", tiny, "--deterministic")["metadata"]["seed"] != seed


def test_all_64_bits_of_a_seed_count(tiny):
    outputs = set()
    for seed in [0, 1, 2**32 + 1, 2**64 - 1]:
        result = generate("--model", tiny, "--seed", seed)
        assert result["metadata"]["seed"] == str(seed)
        (tokens,) = column(result, "output_ids")
        assert max(tokens) < CONFIG["vocab_size"]
        outputs.add(tuple(tokens))
    assert len(outputs) == 4


@pytest.mark.parametrize("seed", [2**64, -1, "12x", "", " 1", "0x10", "1.0"])
def test_bad_seeds(seed):
    refused(["generate", "--seed", seed], "--seed", f"'{seed}'")
