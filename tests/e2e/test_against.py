"""score --against: other engines' log-probabilities, and the statistics of the gaps."""

import json

import pytest
from harness import EXACT, column, generate, ids, refused, run, score, the_error, write_requests

np = pytest.importorskip("numpy")

PROMPTS = [ids([1, 17, 5]), ids([1, 300])]
ENTRY = {"input_ids": [1, 2], "output_ids": [3, 4], "logprobs": [-1, -2.5]}


@pytest.fixture(scope="module")
def ours():
    return generate(*EXACT, *PROMPTS, "--max-new-tokens=20", "--temperature=0.8")


@pytest.fixture
def against(tmp_path):
    def against(contents, *args, **options):
        path = tmp_path / "theirs.json"
        path.write_text(contents if isinstance(contents, str) else json.dumps(contents))
        done = run("score", *EXACT, "--against", path, *args, **options)
        return json.loads(done.stdout or "null"), done

    return against


def entries(result):
    return [{key: response[key] for key in ENTRY} for response in result["responses"]]


def test_every_form_of_our_own_output_has_no_gap(ours, against):
    bare = entries(ours)
    lines = "\r\n\r\n".join(map(json.dumps, bare))
    for contents in ours, bare, json.dumps(bare, indent=1), lines, {"responses": bare}:
        report, done = against(contents, "--max-gap=0")
        assert column(report, "logprobs") == column(ours, "logprobs")
        assert report["overall"] == {
            "tokens": 40,
            "differing_tokens": 0,
            "first_gap": None,
            "largest_gap": None,
            "mean_gap": 0,
            "kl": 0,
        }
        assert "0 of 40 log-probabilities differ" in done.stderr
        assert "lockstep:" not in done.stderr
    assert against(json.dumps(bare[0], indent=1), "--max-gap=0")[0]["overall"]["tokens"] == 20
    against(ours, "--max-gap=0", "--trainer", ranks=3)


def test_without_output_ids_the_input_is_scored(against):
    scored = score(*EXACT, *PROMPTS, ids([1]))
    report, _ = against(scored, "--max-gap=0")
    assert column(report, "tokens") == [2, 1, 0]
    assert report["responses"][2]["mean_gap"] is None
    first = scored["responses"][0]
    report, _ = against(first | {"id": "x", "logprobs": [None, first["logprobs"][0], -50]})
    assert (report["overall"]["first_gap"]["step"], column(report, "id")) == (2, ["x"])


def test_the_statistics_are_numpys(ours, against):
    mine = np.float32(column(ours, "logprobs"))
    noise = np.random.default_rng(0).normal(0, 0.3, mine.shape)
    noise[0, :7] = noise[1, :2] = 0
    theirs = np.float32(np.minimum(mine + noise, 0))
    changed = [e | {"logprobs": row.tolist()} for e, row in zip(entries(ours), theirs, strict=True)]
    report, done = against(changed, ranks=2)
    log_ratio = np.float64(mine) - theirs

    def check(found, rows):
        ratio = np.where(np.isin([[0], [1]], rows), log_ratio, np.nan)
        gap = np.abs(ratio)
        assert (found["tokens"], found["differing_tokens"]) == (20 * len(rows), (gap > 0).sum())
        assert found["mean_gap"] == pytest.approx(np.nanmean(gap), rel=1e-12)
        assert found["kl"] == pytest.approx(np.nanmean(np.exp(ratio) - 1 - ratio), rel=1e-12)
        for key, flat in ("first_gap", np.argmax(gap > 0)), ("largest_gap", np.nanargmax(gap)):
            row, index = np.unravel_index(flat, gap.shape)
            place, entry = found[key], changed[row]
            assert (place["response"], place["step"]) == (row, len(entry["input_ids"]) + index)
            assert (place["token"], place["gap"]) == (entry["output_ids"][index], gap[row, index])
            assert np.float32(place["theirs"]) == theirs[row, index]
            assert np.float32(place["ours"]) == mine[row, index]

    check(report["overall"], [0, 1])
    check(report["responses"][0], [0])
    check(report["responses"][1], [1])
    assert report["kl_estimator"] == "k3"
    assert "at response 0, step 10" in done.stderr

    largest = report["overall"]["largest_gap"]
    against(changed, "--max-gap", repr(largest["gap"]))
    failed, done = against(changed, "--max-gap", largest["gap"] * 0.999, status=1, ranks=2)
    the_error(done, f"response {largest['response']}, step {largest['step']}", "--max-gap")
    assert failed == report


def test_an_estimate_that_overflows_is_null(against):
    overall = against(ENTRY | {"logprobs": [-1, -9999]})[0]["overall"]
    assert overall["kl"] is None
    assert overall["largest_gap"]["gap"] > 9900


def test_likely_causes_of_gaps_are_named(ours, against):
    report, done = against(generate(*EXACT, "--logprobs=processed", "--top-k=5"))
    assert report["theirs_processed"]
    assert "holds processed log-probabilities" in done.stderr
    report, done = against(ours, "--model=random:debugmodel")
    assert not report["theirs_processed"]
    assert "other weights" in done.stderr


@pytest.mark.unsanitized
def test_against_transformers(tmp_path, against):
    torch = pytest.importorskip("torch")
    from test_transformers import load_model, save_model

    with torch.no_grad():
        folder = save_model(tmp_path / "model")
    model, rollouts = load_model(folder), []
    for prompt in [5, 9, 200], [7]:
        out = model.generate(
            torch.tensor([prompt]),
            max_new_tokens=16,
            do_sample=True,
            top_k=0,
            output_logits=True,
            return_dict_in_generate=True,
        )
        output = out.sequences[0, len(prompt) :]
        logprobs = torch.cat(out.logits).log_softmax(-1)[range(16), output].tolist()
        rollouts.append({"input_ids": prompt, "output_ids": output.tolist(), "logprobs": logprobs})
    close, _ = against(rollouts, "--model", folder, "--dtype=f32", "--max-gap=5e-5")
    assert close["overall"]["tokens"] == 32
    assert 0 <= close["overall"]["kl"] < 1e-9
    rounded, _ = against(rollouts, "--model", folder, "--max-gap=5e-5", status=1)
    assert 1e-9 < rounded["overall"]["kl"] < 1e-2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"input_ids": None}, "input_ids is missing"),
        ({"input_ids": []}, "input_ids is empty"),
        ({"input_ids": [1] * 255}, "257 tokens"),
        ({"output_ids": [3, -4]}, "output_ids[1]"),
        ({"output_ids": [3, 1024]}, "1024 is outside"),
        ({"output_ids": [3]}, "2 logprobs for 1 output_ids"),
        ({"output_ids": None}, "2 logprobs for 1 input_ids after the first"),
        ({"logprobs": None}, "logprobs is missing"),
        ({"logprobs": [-1, None]}, "logprobs[1]"),
        ({"logprobs": [{"3": -1}, -1]}, "logprobs[0]"),
        ({"logprobs": [-1, 0.4]}, "0.4 is no log-probability"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, against, change, words):
    the_error(against([ENTRY, ENTRY | change], status=2)[1], "theirs.json, entry 1: ", words)
    lines = write_requests(tmp_path / "lines.jsonl", [ENTRY, ENTRY | change])
    refused(["score", "--against", lines], "lines.jsonl, line 2: ", words)


def test_bad_files_and_usage(against, tmp_path):
    for contents, words in [
        ("", "no log-probabilities"),
        ([], "no log-probabilities"),
        ({"input_ids": [1], "logprobs": []}, "no log-probabilities"),
        ([3], "entry 0: an entry must be an object"),
        ({"responses": 3}, "responses must be a list"),
        ("[\n{", "not valid JSON"),
        (json.dumps(ENTRY) + "\n\n{", "line 3: not valid JSON"),
    ]:
        the_error(against(contents, status=2)[1], "theirs.json", words)
    the_error(against(ENTRY, "--prompt=x", status=2)[1], "cannot go with --prompt")
    refused(["score", "--max-gap=1"], "needs --against")
    refused(["score", "--against", tmp_path / "absent"], "absent")
