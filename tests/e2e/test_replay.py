"""lockstep replay: a true result is confirmed on any layout, and any change to it is caught."""

import copy
import json
import shutil
import struct

import pytest
from harness import (
    EXACT,
    ROOT,
    column,
    generate,
    ids,
    read_trace,
    refused,
    run,
    run_mixed,
    score,
    the_error,
    write_requests,
)
from tiny_models import CONFIG, NORM, random_weights, write_chain, write_model

# Never regenerate these: results that users have stored must replay in every later release.
STORED = sorted((ROOT / "tests/e2e/stored_results").glob("*.json"))

REQUESTS = [
    {"prompt": "Once upon a time", "id": "a", "n": 2, "max_new_tokens": 9},
    {"prompt": "The föx", "id": 7, "temperature": 0, "max_new_tokens": 5},
    {"prompt_ids": [1, 17, 5], "seed": "18446744073709551615", "top_k": 40, "top_p": 0.9},
    {"prompt": "x", "temperature": 1e30, "max_new_tokens": 1},
    {"prompt": "y", "max_new_tokens": 0},
]


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    requests = write_requests(tmp_path_factory.mktemp("replay") / "requests.jsonl", REQUESTS)
    return generate(*EXACT, "--prompts", requests, "--max-new-tokens", 12)


@pytest.fixture(scope="module")
def scored():
    return score(*EXACT, "--prompt", "Once upon a time", ids([1]), ids([1, 17, 5]))


@pytest.fixture
def replay(tmp_path):
    def replay(result, *args, **options):
        path = tmp_path / "result.json"
        path.write_text(json.dumps(result))
        done = run("replay", path, *args, **options)
        assert done.stdout == ""
        return done

    return replay


def changed(result, *path, to):
    """A copy with the item at this path replaced by to(item), or removed if `to` is None."""
    result = holder = copy.deepcopy(result)
    for key in path[:-1]:
        holder = holder[key]
    if to is None:
        del holder[path[-1]]
    else:
        holder[path[-1]] = to(holder[path[-1]])
    return result


def next_float(number):
    (bits,) = struct.unpack("i", struct.pack("f", number))
    return struct.unpack("f", struct.pack("i", bits + 1))[0]


def other_digest(digest):
    return f"{int(digest, 16) ^ 1:016x}"


def plus_one(number):
    return type(number)(int(number) + 1)


@pytest.mark.parametrize("ranks", [1, 3])
def test_stored_results_still_replay(ranks):
    assert len(STORED) >= 2
    for path in STORED:
        assert "confirmed" in run("replay", path, ranks=ranks).stderr


def test_it_takes_one_pass(generated, replay):
    tokens = generated["metadata"]["generated_n_tokens"]
    verdict = replay(generated).stderr.splitlines()[-1]
    assert verdict.startswith(f"1 rank confirmed {tokens} tokens of 6 responses in 1 pass; seed 42")


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (3, []),
        (1, ["--isa=scalar", "--prefill-chunk=1"]),
        (2, ["--prefill-chunk=7", "--max-batch=2"]),
    ],
)
def test_any_layout_confirms(generated, scored, replay, ranks, flags):
    for result in generated, scored:
        replay(result, *flags, ranks=ranks)


def test_a_replay_has_the_trace_and_logits_of_its_run(tmp_path, replay):
    def outputs(name):
        return ["--trace", tmp_path / name, "--save-logits", tmp_path / f"{name}.safetensors"]

    flags = ["--dtype=f32", "--logprobs=processed", "--top-k=9", "--ignore-eos", "--batch-size=2"]
    result = generate("--deterministic", *flags, "--max-new-tokens=150", *outputs("run"))
    assert "in 2 passes" in replay(result, *outputs("replay")).stderr
    assert read_trace(tmp_path / "run") == read_trace(tmp_path / "replay")
    first, second = (path.read_bytes() for path in tmp_path.glob("*.safetensors"))
    assert first == second


def test_the_trainers_scores_replay(replay):
    replay(score(*EXACT, "--trainer"))


RESPONSE_CHANGES = {
    "response_idx": [plus_one],
    "id": [lambda _: "b"],
    "input_text": [lambda text: text + " "],
    "input_ids": [lambda x: x[:-1], lambda x: x[::-1], lambda x: [*x[:-1], 10**6], lambda _: []],
    "output_text": [lambda text: text[:-1], lambda text: text + "\0"],
    "output_ids": [lambda x: x[:-1], lambda x: x + x, lambda x: x[::-1], lambda _: []],
    "logprobs": [
        lambda x: x[:-1],
        lambda x: [*x, -1],
        lambda x: [*x, None],
        lambda x: [None, *x[1:]],
    ],
    "finish_reason": [lambda _: "eos"],
    "sample": [plus_one],
    "seed": [plus_one],
    "temperature": [next_float],
    "top_k": [lambda _: 10**6],
    "top_p": [lambda _: 0.99999994],
    "max_new_tokens": [plus_one, lambda _: 2**31 - 1],
    "logits_digest": [other_digest],
    "residual_digest": [other_digest],
    "perplexity": [lambda x: x * (1 + 2**-51), lambda _: None],
}
METADATA_CHANGES = {
    "seed": plus_one,
    "dtype": lambda _: "f32",
    "model": lambda _: "random:debugmodel",
    "weights_digest": other_digest,
    "config_digest": other_digest,
    "settings_digest": other_digest,
    "labels_digest": other_digest,
    "eos_token_ids": lambda tokens: [*tokens, 3],
    "ignore_eos": lambda _: True,
    "logprobs": lambda _: "processed",
    "batch_size": plus_one,
    "input_n_tokens": plus_one,
    "generated_n_tokens": plus_one,
    "ranks_agree": lambda _: False,
}
REFUSALS = [
    ("format", 2, "newer release"),
    ("arithmetic_version", 2, "newer release"),
    ("arithmetic", "sm100", "arithmetic must be"),
    ("deterministic", False, "not --deterministic"),
    ("tokenizer", "/no/such/file", "--tokenizer"),
    ("model", "/no/such/folder", "--model"),
    ("dtype", "f16", "dtype must be"),
    ("seed", "12x", "seed"),
]
# These tell of the run, not of its responses.
UNCHECKED = {"version", "timestamp", "generation_time_sec", "world_size", "transport", "ranks"}
UNCHECKED |= {"check_time_sec", "tokens_per_sec", "prefill_tokens_per_sec", "decode_tokens_per_sec"}
UNCHECKED |= {"prefill_n_tokens", "graph_n_passes"}


@pytest.mark.parametrize("kind", ["generated", "scored"])
def test_every_changed_field_fails(kind, replay, request):
    result = request.getfixturevalue(kind)
    for key in result["responses"][0]:
        for change in RESPONSE_CHANGES[key]:
            the_error(replay(changed(result, "responses", 0, key, to=change), status=1))
    for key in result["metadata"].keys() - UNCHECKED - {key for key, *_ in REFUSALS}:
        assert key in METADATA_CHANGES
    for key, change in METADATA_CHANGES.items():
        the_error(replay(changed(result, "metadata", key, to=change), status=1))


@pytest.mark.parametrize("kind", ["generated", "scored"])
def test_every_missing_field_fails(kind, replay, request):
    result = request.getfixturevalue(kind)
    paths = [("metadata", key) for key in result["metadata"].keys() - UNCHECKED - {"tokenizer"}]
    for path in [*paths, *(("responses", 0, key) for key in result["responses"][0])]:
        optional = path[-1] in ("id", "perplexity")
        the_error(replay(changed(result, *path, to=None), status=1 if optional else 2), path[-1])


@pytest.mark.parametrize("renumbered", [False, True])
@pytest.mark.parametrize("order", [[], [0, 1, 2, 3, 4], [0, 1, 2, 3, 4, 5, 5], [1, 0, 2, 3, 4, 5]])
def test_dropped_added_and_reordered_responses_fail(generated, replay, order, renumbered):
    responses = [generated["responses"][i] for i in order]
    if renumbered:
        responses = [response | {"response_idx": i} for i, response in enumerate(responses)]
    in_place = all(response["response_idx"] == i for i, response in enumerate(responses))
    done = replay(generated | {"responses": responses}, status=1)
    the_error(done, "responses" if in_place else "response_idx")


def test_the_first_difference_is_named(generated, replay):
    response = generated["responses"][1]
    start = len(response["input_ids"])
    later = changed(generated, "responses", 3, "output_ids", 0, to=plus_one)
    for index, token in enumerate(response["output_ids"]):
        for wrong in token + 1, 2, 10**6:  # an ordinary token, the end token, and none at all
            result = changed(later, "responses", 1, "output_ids", index, to=lambda _, x=wrong: x)
            what = f"the token is {wrong} in the result and {token} here"
            the_error(replay(result, status=1), f"response 1, step {start + index}: {what}")
    logprob = response["logprobs"][4]
    result = changed(later, "responses", 1, "logprobs", 4, to=next_float)
    what = f"the log-probability is {next_float(logprob):.9g} in the result and {logprob:.9g} here"
    the_error(replay(result, status=1, ranks=3), f"response 1, step {start + 4}: {what}")


def test_each_position_draws_for_itself(generated, replay):
    """Another seed's response is true to the model at every step, but is not this seed's draw."""
    other = generate("--deterministic", "--seed=43", "--max-new-tokens=9")["responses"][0]
    keys = ["output_ids", "output_text", "logprobs", "logits_digest", "residual_digest"]
    result = changed(generated, "responses", 0, to=lambda x: x | {key: other[key] for key in keys})
    pairs = zip(other["output_ids"], generated["responses"][0]["output_ids"], strict=False)
    first = [theirs == ours for theirs, ours in pairs].index(False)
    the_error(replay(result, status=1), f"step {len(other['input_ids']) + first}: the token")


def test_endings(tmp_path, replay):
    model = write_chain(tmp_path / "m", [3, 4, 5, 6], 8, eos_token_id=5, max_position_embeddings=6)
    result = generate(*EXACT, "--model", model, ids([3]), ids([6, 6]), ids([6] * 6))
    assert column(result, "finish_reason") == ["eos", "context", "context"]
    replay(result)
    replay(generate(*EXACT, "--model", model, ids([3]), "--ignore-eos"))
    for output, difference in [
        ([4, 5, 6], "step 3: the token is 6 in the result and absent here"),
        ([4, 6, 6], "step 2: the token is 6 in the result and 5 here"),
        ([4], "step 2: the token is absent in the result and 5 here"),
    ]:
        wrong = changed(result, "responses", 0, "output_ids", to=lambda _, x=output: x)
        the_error(replay(wrong, status=1), difference)


def test_text_in_a_difference_is_escaped(generated, replay):
    result = changed(generated, "responses", 0, "output_text", to=lambda text: text + "\x1b[2J")
    assert "\x1b" not in the_error(replay(result, status=1), "output_text", "[2J")


def test_the_model_may_move_but_not_change(tmp_path, replay):
    model = write_model(tmp_path / "there")
    shutil.copy(ROOT / "assets/tokenizer.model", model)
    result = generate(*EXACT, "--model", model, ids([1, 2, 3]))
    model = model.rename(tmp_path / "here")
    the_error(replay(result, status=2), "there", "--model")
    replay(result, "--model", model)
    sharded = write_model(tmp_path / "sharded", shards=3)
    the_error(replay(result, "--model", sharded, status=2), "--tokenizer")
    replay(result, "--model", sharded, "--tokenizer", model)
    weights = random_weights()
    weights[NORM].values[0] = next_float(weights[NORM].values[0])
    write_model(model, weights)
    the_error(replay(result, "--model", model, status=1), "weights_digest")
    write_model(model, rms_norm_eps=2 * CONFIG["rms_norm_eps"])
    the_error(replay(result, "--model", model, status=1), "config_digest")


def test_a_fault_here_is_found(generated, replay):
    fault = "--inject=flip,rank=0,seq=3,step=5,op=model.layers.1.mlp.down_proj"
    the_error(replay(generated, fault, status=1), "response 3, step 5")


@pytest.mark.parametrize(("key", "value", "word"), REFUSALS)
def test_what_cannot_be_replayed_is_refused(generated, replay, key, value, word):
    the_error(replay(changed(generated, "metadata", key, to=lambda _: value), status=2), word)


def test_bad_files_and_usage(generated, replay, tmp_path):
    the_error(replay(generate("--seed=1"), status=2, ranks=2), "not --deterministic")
    the_error(replay(generated["responses"], status=2), "metadata is missing")
    wrong = changed(generated, "responses", 2, "logprobs", 1, to=str)
    the_error(replay(wrong, status=2), "response 2: logprobs[1]")
    the_error(replay(generated, "--seed=1", status=2), "--seed")
    cut = tmp_path / "cut.json"
    cut.write_text(json.dumps(generated)[:-9])
    refused(["replay", cut], cut, "not valid JSON")
    refused(["replay", tmp_path / "absent.json"], "absent.json")
    refused(["replay"], "one result file")
    the_error(run_mixed(*(["replay", path] for path in STORED[:2]), status=1), "the result file")


@pytest.mark.parametrize("key", ["model", "tokenizer", "dtype", "seed"])
def test_a_result_cannot_drive_the_terminal(tmp_path, key):
    result = generate(*EXACT, "--max-new-tokens=2")
    result["metadata"][key] = "./\x1b[2J"
    (tmp_path / "result.json").write_text(json.dumps(result))
    assert "\x1b" not in refused(["replay", tmp_path / "result.json"], r"\x1b[2J")
