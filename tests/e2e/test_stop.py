"""Stop strings: where they cut, what streams before them, and that they replay."""

import json
import random

import pytest
from harness import (
    EXACT,
    column,
    generate,
    refused,
    run,
    run_mixed,
    the_error,
    write_requests,
)
from tiny_models import write_chain

STORY = [*EXACT, "--max-new-tokens=40"]


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """The response without stop strings, and its text after each number of tokens."""
    requests = [{"prompt": "Once upon a time", "max_new_tokens": count} for count in range(41)]
    path = write_requests(tmp_path_factory.mktemp("stop") / "requests.jsonl", requests)
    result = generate(*EXACT, "--prompts", path)
    return result["responses"][-1], column(result, "output_text")


def test_any_part_of_the_text_stops_it(story, tmp_path):
    whole, texts = story
    rng, text = random.Random(6), whole["output_text"]

    def some_stop():
        start = rng.randrange(len(text))
        return text[start : start + rng.choice([1, 3, 8, 20])] + rng.choice(["", "", "#"])

    stops = [[some_stop() for _ in range(rng.randrange(1, 4))] for _ in range(100)]
    requests = [{"prompt": "Once upon a time", "stop": each} for each in stops]
    path = write_requests(tmp_path / "requests.jsonl", requests)
    result = generate(*STORY, "--prompts", path, ranks=2)
    for wanted, response in zip(stops, result["responses"], strict=True):
        count = next((n for n in range(41) if any(s in texts[n] for s in wanted)), 40)
        cuts = [texts[count].index(s) for s in wanted if s in texts[count]]
        assert response["output_ids"] == whole["output_ids"][:count]
        assert response["output_text"] == text[: min(cuts, default=None)]
        assert response["finish_reason"] == ("stop" if cuts else "length")
    assert set(column(result, "finish_reason")) == {"stop", "length"}

    streamed = run("generate", *STORY, "--prompts", path, "--max-batch=1").stdout
    assert streamed == "\n".join(f"Once upon a time{t}\n" for t in column(result, "output_text"))
    (tmp_path / "result.json").write_text(json.dumps(result))
    run("replay", tmp_path / "result.json")


def test_only_a_possible_stop_is_held_back(story):
    whole, texts = story
    stop = whole["output_text"][len(texts[4]) + 1 :]
    # The run breaks while the stop string is still incomplete.
    fault = f"--inject=nan,rank=0,step={len(whole['input_ids']) + 8}"
    done = run("generate", *STORY, f"--stop={stop}", fault, status=3)
    assert done.stdout == "Once upon a time" + texts[8][: len(texts[4]) + 1] + "\n"


def test_a_request_overrules_the_flag_and_the_prompt_is_not_searched(story, tmp_path):
    text = story[0]["output_text"]
    changes = [{}, {"stop": []}, {"stop": "."}, {"stop": ["upon", "time" + text[0]]}]
    requests = [{"prompt": "Once upon a time"} | change for change in changes]
    path = write_requests(tmp_path / "requests.jsonl", requests)
    result = generate(*STORY, "--stop= ", "--stop=#", "--prompts", path)
    assert column(result, "output_text") == [text.split(" ")[0], text, text.split(".")[0], text]


def test_a_character_of_several_tokens_and_a_special_token(tmp_path):
    byte_tokens = [3 + byte for byte in "a\U0001f600b".encode()]
    model = write_chain(tmp_path, [300, *byte_tokens, 1, 3 + ord("c")], 1024)
    flags = [*EXACT, "--model", model, "--tokenizer=builtin", "--prompt-ids=300"]
    for stop, text, count in [("\U0001f600", "a", 5), ("<s>", "a\U0001f600b", 7)]:
        (response,) = generate(*flags, "--stop", stop)["responses"]
        assert (response["output_text"], len(response["output_ids"])) == (text, count)
        assert response["finish_reason"] == "stop"


def test_replay_catches_changed_stops_and_tokens_past_one(story, tmp_path):
    def replay(result, *words):
        (tmp_path / "result.json").write_text(json.dumps(result))
        the_error(run("replay", tmp_path / "result.json", status=1), *words)

    stopped = generate(*STORY, "--stop=.")
    (response,) = stopped["responses"]
    replay(stopped | {"responses": [response | {"stop": [".", "#"]}]}, "settings_digest")
    kept = ["output_ids", "logprobs", "logits_digest", "residual_digest"]
    longer = response | {key: story[0][key] for key in kept}
    step = len(response["input_ids"]) + len(response["output_ids"])
    replay(stopped | {"responses": [longer]}, f"step {step}", "absent here")


def test_ranks_must_have_the_same_stops():
    done = run_mixed(["generate", *STORY, "--stop=a"], ["generate", *STORY, "--stop=b"], status=1)
    the_error(done, "stop strings")


def test_refusals(tmp_path):
    refused(["generate", "--stop="], "--stop", "empty")
    refused(["generate", "--stop=\udcff"], "--stop", "UTF-8")
    refused(["generate", "--stop=a", "--tokenizer=none"], "need a tokenizer")
    for stop, words in [([""], "empty"), (3, "a string or a list"), ([["a"]], "a string or")]:
        path = write_requests(tmp_path / "requests.jsonl", [{"prompt": "a", "stop": stop}])
        refused(["generate", "--prompts", path], "line 1", words)
