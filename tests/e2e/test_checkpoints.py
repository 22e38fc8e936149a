"""Finding and reading models, and refusing by name what cannot be read."""

import json
import shutil
from array import array

import pytest
from harness import EXACT, bits, generate, refused, run, the_error
from tiny_models import (
    CONFIG,
    EMBEDDING,
    HEAD,
    HUGE,
    NORM,
    Weight,
    random_weights,
    shard_name,
    write_model,
    write_tensors,
)

INDEX = "model.safetensors.index.json"


def bits_of(model, **options):
    return bits(generate(*EXACT, "--model", model, "--max-new-tokens", 4, **options))


def model_refused(model, *words, **options):
    return refused(["generate", "--model", model], *words, **options)


def without(weights, name):
    return {key: weight for key, weight in weights.items() if key != name}


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


def test_tied_weights_load_from_either_tensor(tiny, tmp_path):
    different = random_weights()
    same = different | {HEAD: different[EMBEDDING]}
    expected = bits_of(write_model(tmp_path, same))
    for weights in [same, without(same, HEAD), without(same, EMBEDDING)]:
        assert bits_of(write_model(tmp_path, weights, tie_word_embeddings=True)) == expected
    assert bits_of(write_model(tmp_path, different, tie_word_embeddings=True)) == bits_of(tiny)
    assert bits_of(tiny) != expected


@pytest.mark.parametrize("name", [EMBEDDING, HEAD, NORM, "model.layers.1.mlp.up_proj.weight"])
def test_a_missing_tensor(name, tmp_path):
    model_refused(write_model(tmp_path, without(random_weights(), name)), name, "missing")


def test_an_extra_tensor_is_refused_unless_it_is_an_old_rope_table(tiny, tmp_path):
    extra, bias = Weight([5], array("f", range(5))), "model.layers.0.self_attn.q_proj.bias"
    old = random_weights() | {"model.layers.0.self_attn.rotary_emb.inv_freq": extra}
    assert bits_of(write_model(tmp_path, old)) == bits_of(tiny)
    model_refused(write_model(tmp_path, random_weights() | {bias: extra}), bias)


def test_the_index_alone_decides(tiny, tmp_path):
    model = write_model(tmp_path, shards=3)
    for stray in ["model.safetensors", "consolidated.safetensors", "training_args.bin"]:
        (model / stray).write_text("not weights")
    assert bits_of(model) == bits_of(tiny)


@pytest.mark.parametrize(
    ("damage", "word"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:50]), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes() + b"0"), "too long"),
        (lambda path: path.write_bytes(b""), "not a safetensors file"),
        (lambda path: path.write_text("version https://git-lfs\noid sha256:0\n"), "git lfs pull"),
        (lambda path: write_tensors(path, {}), "lacks"),
    ],
)
def test_a_bad_shard_is_named(damage, word, tmp_path):
    damage(write_model(tmp_path, shards=3) / shard_name(1, 3))
    model_refused(tmp_path, shard_name(1, 3), word)


@pytest.mark.parametrize(
    ("index", "word"),
    [
        ("{", "not valid JSON"),
        ("{}", "weight_map is missing"),
        ('{"weight_map": {"a": 1}}', "must be a string"),
        ('{"weight_map": {"a": "../model.safetensors"}}', "outside the folder"),
        ('{"weight_map": {"a": ".."}}', "outside the folder"),
    ],
)
def test_a_bad_index(copy, index, word):
    (copy / INDEX).write_text(index)
    model_refused(copy, INDEX, word)


def test_quantized_tensors(copy):
    path = copy / "model.safetensors"
    path.write_bytes(path.read_bytes().replace(b'"F32"', b'"I32"', 1))
    model_refused(copy, EMBEDDING, "I32", "quantized")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("__0_0.distcp", "DCP"),
        ("pytorch_model.bin", ".bin"),
        ("consolidated.00.pth", ".pth"),
        ("model-Q4_K_M.gguf", "GGUF"),
    ],
)
def test_other_formats_are_refused_with_the_way_to_safetensors(name, kind, tmp_path):
    (tmp_path / name).write_bytes(b"\0" * 64)
    model_refused(tmp_path, kind, "safetensors")
    model_refused(tmp_path / name, kind, "safetensors")


def test_paths_that_are_no_model(copy, tmp_path):
    model_refused(tmp_path, "config.json")
    model_refused(copy / "model.safetensors", "name the folder")
    model_refused("random:3B", "debugmodel")
    model_refused("", "does not exist")
    (copy / "generation_config.json").write_text('{"eos_token_id": "</s>"}')
    model_refused(copy, "generation_config.json", "eos_token_id")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "gpt2"}, ["gpt2"]),
        ({"model_type": None}, ["model_type"]),
        ({"quantization_config": {"quant_method": "awq"}}, ["quantized", "awq"]),
        ({"hidden_act": "gelu"}, ["gelu"]),
        ({"mlp_bias": True}, ["gate_proj.bias", "missing"]),
        ({"is_causal": False}, ["is_causal"]),
        ({"model_type": "qwen2", "use_mrope": True}, ["use_mrope"]),
        ({"model_type": "mistral", "sliding_window": 0}, ["sliding_window"]),
        ({"model_type": "qwen3", "layer_types": ["full_attention"]}, ["layer_types", "1 layers"]),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 2}, ["linear_attention"]),
        ({"model_type": "qwen3", "layer_types": ["sliding_attention"] * 2}, ["sliding_window"]),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5.0}}}, ["full_attention"]),
        ({"rope_scaling": {"type": "default", "mrope_section": [1, 2, 2]}}, ["mrope_section"]),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, ["dynamic"]),
        ({"rope_scaling": {"type": "yarn", "beta_fast": 0}}, ["beta_fast"]),
        ({"rope_scaling": {"type": "longrope"}}, ["longrope"]),
        ({"rope_parameters": {"rope_type": "mine"}}, ["mine"]),
        ({"rope_scaling": {"type": "linear"}}, ["factor"]),
        ({"rope_scaling": "linear"}, ["rope_scaling"]),
        ({"rope_theta": 0}, ["rope_theta"]),
        ({"partial_rotary_factor": 0.5}, ["partial_rotary_factor"]),
        ({"vocab_size": 260}, [EMBEDDING, "259 x 67", "260 x 67"]),
        ({"vocab_size": 2**40}, ["vocab_size"]),
        ({"hidden_size": 0}, ["hidden_size"]),
        ({"hidden_size": "67"}, ["hidden_size", "string"]),
        ({"intermediate_size": None}, ["intermediate_size", "missing"]),
        ({"num_hidden_layers": 1}, ["model.layers.1."]),
        ({"num_hidden_layers": 3}, ["model.layers.2."]),
        ({"num_key_value_heads": 4}, ["num_key_value_heads"]),
        ({"head_dim": 9}, ["head_dim", "even"]),
        ({"head_dim": 2**20}, ["head_dim"]),
        ({"rms_norm_eps": -1}, ["rms_norm_eps"]),
        ({"max_position_embeddings": 0}, ["max_position_embeddings"]),
        ({"tie_word_embeddings": "yes"}, ["tie_word_embeddings"]),
        ({"eos_token_id": [1, [2]]}, ["eos_token_id"]),
    ],
    ids=str,
)
def test_a_bad_config(copy, changes, words):
    (copy / "config.json").write_text(json.dumps(CONFIG | changes))
    model_refused(copy, *words)


@pytest.mark.parametrize(("name", "word"), [("mixtral-8x7b", "mixtral"), ("qwen3-32b-fp8", "fp8")])
def test_public_configs_of_other_kinds(shared_data, name, word):
    model_refused(f"random:{shared_data}/model-configs/{name}.json", word)


def test_random_weights_follow_the_seed(tiny):
    assert bits_of(f"random:{tiny}") == bits_of(f"random:{tiny}/config.json") != bits_of(tiny)
    args = ["--model", f"random:{tiny}", "--temperature", 0, "--seed"]
    assert bits(generate(*args, 1)) != bits(generate(*args, 2))


def test_a_model_too_large_for_memory(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | HUGE))
    the_error(run("generate", "--model", f"random:{tmp_path}", status=3), "out of memory", "GB")


CACHES = {
    "HF_HUB_CACHE": "",
    "HUGGINGFACE_HUB_CACHE": "",
    "HF_HOME": "hub",
    "XDG_CACHE_HOME": "huggingface/hub",
    "HOME": ".cache/huggingface/hub",
}


@pytest.mark.parametrize("variable", CACHES)
def test_the_hub_cache(tiny, variable, tmp_path):
    repository, commit = tmp_path / CACHES[variable] / "models--some-org--tiny.v1", "3f" * 20
    snapshot = repository / "snapshots" / commit
    shutil.copytree(tiny, repository / "blobs")
    for folder in [snapshot, repository / "snapshots" / ("0" * 40), repository / "refs"]:
        folder.mkdir(parents=True)
    for path in tiny.iterdir():
        (snapshot / path.name).symlink_to(f"../../blobs/{path.name}")
    (repository / "refs/main").write_text(commit)
    # Earlier variables are empty, and later ones must lose.
    later = list(CACHES)[list(CACHES).index(variable) :]
    env = {name: str(tmp_path / "elsewhere") if name in later else "" for name in CACHES}
    env[variable] = str(tmp_path)
    assert bits_of("some-org/tiny.v1", env=env) == bits_of(tiny)
    model_refused("some-org/other", "offline", tmp_path, env=env)
