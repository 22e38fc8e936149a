"""Every family gives one result on any layout, in the generator and in the trainer."""

import json

import pytest
from families import FAMILIES, LENGTH, generation, one_step, write_family
from harness import EXACT, bits, column, generate, ids, read_trace, refused, score, write_requests
from tiny_models import CONFIG, read_logits, relative_rms, write_model
from training import (
    contents,
    layout,
    metrics,
    step_folder,
    train,
    train_arguments,
    write_documents,
    write_shape,
)
from workloads import random_tokens


@pytest.fixture(scope="module", params=FAMILIES)
def model(request, tmp_path_factory):
    return write_family(tmp_path_factory.mktemp("family"), request.param)


def test_generation_has_one_digest(model, tmp_path):
    traced = [*generation(model), "--trace-level", "op", "--trace"]
    alone = bits(generate(*traced, tmp_path / "1"))
    assert bits(generate(*traced, tmp_path / "3", "--prefill-chunk", 45, ranks=3)) == alone
    assert read_trace(tmp_path / "3", rank=2) == read_trace(tmp_path / "1")
    assert bits(generate(*generation(model), "--max-batch", 1, ranks=8)) == alone
    assert bits(generate(*generation(model), "--isa", "scalar")) == alone


def test_the_fast_plan_adds_a_bias_once(model, tmp_path):
    args = ["--model", model, ids(random_tokens(50)), "--dtype", "f32", "--save-logits"]
    score(*args, tmp_path / "exact", *EXACT)
    score(*args, tmp_path / "fast", ranks=4)
    fast, exact = (read_logits(tmp_path / name).values for name in ("fast", "exact"))
    assert relative_rms(fast, exact) < 1e-5


def test_training_has_one_checkpoint(model, tmp_path):
    job = one_step(model) | {"training__steps": 2}
    train(tmp_path / "1", **job)
    train(tmp_path / "3", activation_checkpoint__mode="full", **job, **layout(tensor=3))
    train(tmp_path / "8", **job, **layout(tensor=4, shards=2))
    assert contents(tmp_path / "1") == contents(tmp_path / "3") == contents(tmp_path / "8")
    common = [*EXACT, "--model", step_folder(tmp_path / "1", 2), ids(random_tokens(LENGTH))]
    assert score(*common, "--trainer")["responses"] == score(*common)["responses"]


def test_a_checkpoint_keeps_the_family(model, tmp_path):
    job = one_step(model) | {"training__steps": 2, "checkpoint__interval": 1}
    train(tmp_path / "whole", **job)
    train(tmp_path / "parts", "--inject", "kill,rank=0,step=2", status=None, **job)
    train(tmp_path / "parts", **job)
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")
    train(tmp_path / "still", optimizer__lr=0, **one_step(model))
    saved = generate(*generation(step_folder(tmp_path / "still", 1)))
    assert bits(saved) == bits(generate(*generation(model)))


def test_a_window_hides_exactly_the_tokens_before_it(tmp_path):
    model = write_model(tmp_path, model_type="mistral", sliding_window=5, num_hidden_layers=1)
    tail = random_tokens(6)
    prompts = [ids([9, 1, *tail]), ids([8, 1, *tail])]
    first, second = column(score(*EXACT, "--model", model, *prompts), "logprobs")
    assert [a == b for a, b in zip(first, second, strict=True)] == [False] * 5 + [True] * 2


def test_the_last_of_two_equal_keys_counts_also_after_a_null(tmp_path):
    model = write_model(tmp_path, model_type="mistral", sliding_window=5)
    flags = [*EXACT, "--model", model, ids(random_tokens(9))]
    once, config = score(*flags)["responses"], model / "config.json"
    config.write_text('{"sliding_window": null, ' + config.read_text()[1:])
    assert score(*flags)["responses"] == once


def test_yarn_lengthens_the_context(tmp_path):
    yarn = {"type": "yarn", "factor": 2.0, "original_max_position_embeddings": 16}
    model = write_model(tmp_path, max_position_embeddings=16, rope_scaling=yarn)
    assert len(column(generate("--model", model, ids([5] * 20)), "output_ids")[0]) >= 12
    refused(["generate", "--model", model, ids([5] * 33)], 33, 32)


@pytest.mark.parametrize(
    ("family", "context"),
    [("llama", 2048), ("mistral", 131072), ("qwen2", 32768), ("qwen3", 32768)],
)
def test_the_context_where_the_config_is_silent(tmp_path, family, context):
    config = CONFIG | {"model_type": family}
    del config["max_position_embeddings"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    path = write_requests(tmp_path / "requests.jsonl", [{"prompt_ids": [5] * (context + 1)}])
    refused(["generate", "--model", f"random:{tmp_path}", "--prompts", path], f"holds {context}")


def test_a_window_over_a_shared_prompt(tmp_path):
    model = [*EXACT, "--model", write_family(tmp_path, "mistral"), "--max-new-tokens=3"]
    stem = random_tokens(LENGTH)
    prompts = [ids(stem), ids([*stem[:270], 1, 2]), ids([*stem[:140], 3])]
    together = generate(*model, *prompts)
    assert together["metadata"]["prefill_n_tokens"] < LENGTH + 5
    assert bits(together) == [bits(generate(*model, prompt))[0] for prompt in prompts]


def test_qwen_is_trained_without_a_bos_that_its_tokenizer_lacks(tmp_path):
    vocabulary = {letter: index for index, letter in enumerate("abc")}
    bare = {
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        "decoder": {"type": "Fuse"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(bare))
    data = write_documents(tmp_path / "data.jsonl", ["abcab", "cba"])

    def heeds_bos(family, tokenizer):
        results = []
        for bos in (7, 8):
            shape = write_shape(tmp_path / "shape.json", model_type=family, bos_token_id=bos)
            job = {"model__flavor": shape, "model__hf_assets_path": tokenizer}
            job |= {"training__dataset_path": data, "training__steps": 1}
            train(tmp_path / "out", checkpoint__enable=False, **job)
            results.append(metrics(tmp_path / "out"))
        return results[0] != results[1]

    assert not heeds_bos("qwen2", tmp_path)
    assert not heeds_bos("qwen3", tmp_path)
    assert heeds_bos("qwen2", "builtin")
    assert heeds_bos("llama", tmp_path)


def test_attention_dropout_is_refused_in_training_alone(tmp_path):
    model = write_family(tmp_path / "model", "mistral")
    config = json.loads((model / "config.json").read_text())
    before = bits(generate(*generation(model)))
    (model / "config.json").write_text(json.dumps(config | {"attention_dropout": 0.1}))
    assert bits(generate(*generation(model))) == before
    refused(train_arguments(tmp_path, **one_step(model)), "attention_dropout")


def test_both_spellings_of_a_public_config(shared_data, tmp_path):
    small = {"vocab_size": 259, "hidden_size": 72, "intermediate_size": 139}
    results = []
    for name in ["qwen3-0.6b", "qwen3-0.6b.v5", "qwen2.5-1.5b"]:
        config = json.loads((shared_data / f"model-configs/{name}.json").read_text())
        (tmp_path / "config.json").write_text(json.dumps(config | small))
        results.append(bits(generate(*EXACT, "--model", f"random:{tmp_path}", ids([1, 2, 3]))))
    assert results[0] == results[1] != results[2]
