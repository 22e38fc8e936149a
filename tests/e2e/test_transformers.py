"""Logits, tokens and log-probabilities against transformers and PyTorch."""

import json
import math

import pytest
from families import LINEAR, LLAMA3, YARN
from harness import EXACT, column, generate, ids, run, score
from tiny_models import CONFIG, WIDE
from workloads import random_tokens

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
load_file = pytest.importorskip("safetensors.torch").load_file
xxhash = pytest.importorskip("xxhash")

# On a busy machine, PyTorch's threads spend far longer waiting for each other than working.
torch.set_num_threads(1)

pytestmark = pytest.mark.unsanitized


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def save_model(folder, dtype=torch.float32, shard_size="1GB", **changes):
    # transformers wants the heads to divide the hidden size, whatever head_dim is.
    settings = CONFIG | {"hidden_size": 66, "eos_token_id": None} | changes
    del settings["model_type"]
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**settings))
    for weight in model.parameters():
        weight.normal_(*((1, 0.3) if weight.dim() == 1 else (0, 1.2 / math.sqrt(weight.shape[1]))))
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    return folder


def load_model(folder, dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def their_logits(model, tokens):
    return model(torch.tensor([tokens])).logits[0]


def our_logits(folder, tokens, dtype, scratch, ranks=1):
    path = scratch / "logits.safetensors"
    score(
        *EXACT, "--model", folder, ids(tokens), "--dtype", dtype, "--save-logits", path, ranks=ranks
    )
    return load_file(path)["logits.0"].clone()


def error(values, reference):
    return float((values.double() - reference).norm() / reference.norm())


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    with torch.no_grad():
        return save_model(tmp_path_factory.mktemp("saved"))


MODELS = {
    "head size 10": {},
    "head size 2": {"head_dim": 2},
    "head size 6, one KV head": {"head_dim": 6, "num_key_value_heads": 1},
    "no grouping": {"head_dim": None, "hidden_size": 72, "num_key_value_heads": 6},
    "odd hidden size": {"hidden_size": 35, "num_attention_heads": 7, "num_key_value_heads": 7},
    "wide": WIDE | {"hidden_size": 198},
    "tied": {"tie_word_embeddings": True},
    "large epsilon": {"rms_norm_eps": 0.1},
    "bf16 files": {"dtype": torch.bfloat16},
    "f16 files": {"dtype": torch.float16},
    "shards": {"shard_size": "100KB", "num_hidden_layers": 3},
}


@pytest.mark.parametrize("name", MODELS)
def test_logits_at_every_position(name, tmp_path):
    folder, tokens = save_model(tmp_path, **MODELS[name]), random_tokens(140)
    assert (folder / "model.safetensors.index.json").exists() == (name == "shards")
    reference = their_logits(load_model(folder, torch.float64), tokens)
    assert error(our_logits(folder, tokens, "f32", tmp_path), reference) < 1e-5
    their_error = error(their_logits(load_model(folder, torch.bfloat16), tokens), reference)
    assert error(our_logits(folder, tokens, "bf16", tmp_path), reference) <= their_error


def spellings(settings, theta):
    old = {("type" if key == "rope_type" else key): value for key, value in settings.items()}
    return [
        {"rope_parameters": settings | {"rope_theta": theta}},
        {"rope_parameters": settings | {"rope_theta": theta}, "rope_scaling": None},
        {"rope_parameters": settings | {"rope_theta": theta}, "rope_theta": 7.0},
        {"rope_scaling": settings, "rope_theta": theta},
        {"rope_scaling": old, "rope_theta": int(theta)},
    ]


ROPES = {
    "absent": [{}, {"rope_scaling": None}, {"rope_parameters": None}, {"rope_theta": 10000}],
    "default": [*spellings({"rope_type": "default"}, 500.0), {"rope_theta": 500.0}],
    "linear": spellings(LINEAR, 10000.0),
    "llama3": spellings(LLAMA3, 2000.0),
    "yarn": spellings(YARN, 300.0),
    "yarn, tuned": spellings(YARN | {"beta_fast": 3.0, "beta_slow": 0.5, "truncate": False}, 50.0),
    "yarn, own magnitude": spellings(YARN | {"attention_factor": 1.5}, 300.0)[::3],
    "yarn, two weights": spellings(YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}, 300.0)[::3],
}


@pytest.mark.parametrize("kind", ROPES)
def test_every_spelling_of_rope(kind, tmp_path):
    folder, tokens = save_model(tmp_path), random_tokens(70)
    config = json.loads((folder / "config.json").read_text())
    del config["rope_parameters"]
    results = []
    for spelling in ROPES[kind]:
        (folder / "config.json").write_text(json.dumps(config | spelling))
        results.append(our_logits(folder, tokens, "f32", tmp_path))
        assert error(results[-1], their_logits(load_model(folder), tokens)) < 1e-5, spelling
        assert torch.equal(results[-1], results[0]), spelling


@pytest.mark.parametrize(("mode", "ranks"), [(EXACT, 1), ([], 1), ([], 4), ([], 7)])
def test_greedy_decoding(saved, mode, ranks, tmp_path):
    prompt, path = random_tokens(120), tmp_path / "logits"
    args = ["--model", saved, ids(prompt), "--dtype", "f32", "--temperature", 0]
    result = generate(*args, *mode, "--max-new-tokens", 16, "--save-logits", path, ranks=ranks)
    model = load_model(saved)
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=16, do_sample=False)[
        0
    ].tolist()
    assert column(result, "output_ids") == [expected[120:]]
    assert error(load_file(path)["logits.0"], their_logits(model, expected)[119:-1]) < 1e-5


def test_score_gives_logprobs_and_perplexity(saved):
    tokens = random_tokens(90)
    response, lone = score("--model", saved, "--dtype", "f32", ids(tokens), ids([4]))["responses"]
    batch = torch.tensor([tokens])
    output = load_model(saved)(batch, labels=batch)
    expected = output.logits[0].log_softmax(-1)[range(89), tokens[1:]]
    assert response["logprobs"] == pytest.approx(expected.tolist(), abs=1e-4)
    assert response["perplexity"] == pytest.approx(math.exp(output.loss), rel=1e-5)
    assert (lone["logprobs"], lone["perplexity"]) == ([], None)


@pytest.mark.parametrize("kind", ["raw", "processed"])
def test_sampled_logprobs_and_saved_logits(saved, kind, tmp_path):
    path = tmp_path / "logits"
    args = ["--temperature", 0.7, "--top-k", 30, "--top-p", 0.8, "--logprobs", kind]
    result = generate(*EXACT, "--model", saved, *args, "--batch-size", 3, "--save-logits", path)
    filters = [
        transformers.TemperatureLogitsWarper(0.7),
        transformers.TopKLogitsWarper(30),
        transformers.TopPLogitsWarper(0.8),
    ]
    tensors = load_file(path)
    assert sorted(tensors) == ["logits.0", "logits.1", "logits.2"]
    for index, response in enumerate(result["responses"]):
        logits = tensors[f"logits.{index}"]
        assert (logits.shape, logits.dtype) == ((32, 259), torch.float32)
        assert response["logits_digest"] == xxhash.xxh3_64_hexdigest(logits.numpy().tobytes())
        for apply in filters if kind == "processed" else []:
            logits = apply(None, logits)
        expected = logits.double().log_softmax(-1)[range(32), response["output_ids"]]
        assert response["logprobs"] == pytest.approx(expected.tolist(), abs=1e-5)


def chat_prompt(smollm):
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    text = tokenizer.apply_chat_template(question, add_generation_prompt=True, tokenize=False)
    return tokenizer, text


def test_smollm_answers_on_eight_ranks(smollm):
    _, prompt = chat_prompt(smollm)
    args = ["--model", smollm, "--prompt", prompt, "--temperature", 0, "--max-new-tokens", 8]
    done = run("generate", *args, ranks=8)
    assert done.stdout.startswith(prompt + "The capital of France is Paris.")
    assert "8 ranks agreed on 8 tokens" in done.stderr


def test_smollm_in_f32_matches(smollm, tmp_path, record_property):
    tokenizer, prompt = chat_prompt(smollm)
    args = ["--model", smollm, "--prompt", prompt, "--temperature", 0, "--dtype", "f32"]
    args += ["--max-new-tokens", 24, "--save-logits", tmp_path / "logits"]
    (response,) = generate(*EXACT, *args, ranks=8)["responses"]
    model, given = load_model(smollm), tokenizer(prompt, return_tensors="pt")
    expected = model.generate(**given, max_new_tokens=24, do_sample=False)[0].tolist()
    assert response["input_ids"] + response["output_ids"] == expected
    assert response["output_text"] == tokenizer.decode(
        response["output_ids"], skip_special_tokens=True
    )
    reference = their_logits(model, expected)[len(response["input_ids"]) - 1 : -1]
    found = error(load_file(tmp_path / "logits")["logits.0"], reference)
    record_property("f32_error", found)
    assert found < 1e-4


def test_smollm_in_bf16_is_no_less_accurate(smollm, tmp_path, record_property):
    tokenizer, prompt = chat_prompt(smollm)
    tokens = tokenizer.encode(prompt + "Paris lies on the Seine, and about 2 million live there.")
    reference = their_logits(load_model(smollm, torch.float64), tokens)
    theirs = error(their_logits(load_model(smollm, torch.bfloat16), tokens), reference)
    ours = error(our_logits(smollm, tokens, "bf16", tmp_path, ranks=8), reference)
    record_property("bf16_errors", {"ours": ours, "theirs": theirs, "tokens": len(tokens)})
    assert ours <= theirs
