"""The fp64 pass against PyTorch's, and errors planted in PyTorch against the check."""

import re

import pytest
from families import FAMILIES, write_family
from harness import ids, run
from tiny_models import HEAD, random_weights, write_model
from workloads import random_tokens

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

torch.set_num_threads(1)
pytestmark = pytest.mark.unsanitized

PROMPTS = [random_tokens(170), random_tokens(31)]


def load(folder, dtype):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager"
    )


def their_tensors(model):
    """Logits, the loss and gradients, under our names."""
    logits = torch.cat([model(torch.tensor([tokens[:-1]])).logits[0] for tokens in PROMPTS])
    targets = torch.tensor([token for tokens in PROMPTS for token in tokens[1:]])
    loss = torch.nn.functional.cross_entropy(logits.to(model.dtype), targets)
    loss.backward()
    gradients = {f"grad.{name}": weight.grad for name, weight in model.named_parameters()}
    return {"logits": logits.detach().to(model.dtype), "loss": loss.detach()[None]} | gradients


def our_golden(model, folder):
    run("accuracy", "--model", model, *map(ids, PROMPTS), "--only", "ieee", "--save", folder)
    tensors = safetensors.load_file(folder / "fp64.safetensors")
    return {name: tensor for name, tensor in tensors.items() if not name.startswith("activation.")}


def worst_gap(ours, theirs):
    assert {name: t.shape for name, t in ours.items()} == {n: t.shape for n, t in theirs.items()}
    return max(((ours[name] - theirs[name]).norm() / theirs[name].norm()).item() for name in ours)


def write_tied(folder, _):
    weights = random_weights(hidden_size=66)
    del weights[HEAD]
    return write_model(folder, weights, hidden_size=66, tie_word_embeddings=True)


@pytest.mark.parametrize("family", [*FAMILIES, "tied"])
def test_the_fp64_pass_agrees_with_pytorch(tmp_path, monkeypatch, family):
    folder = (write_family if family in FAMILIES else write_tied)(tmp_path / "model", family)
    ours = our_golden(folder, tmp_path)
    model = load(folder, torch.float64)
    # Even in an fp64 model, transformers does its norms, RoPE and softmax in fp32.
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)
    monkeypatch.setattr(torch, "float32", torch.float64)
    monkeypatch.setattr(torch, "float", torch.float64)
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config)
    gap = worst_gap(ours, their_tensors(model))
    print(f"worst relative RMS against PyTorch in fp64: {gap:.1e}")
    assert gap < 1e-9


def wrong_mask(model):
    model.config.sliding_window += 1


def dropped_scale(model):
    model.model.layers[1].self_attn.scaling = 1.0


@pytest.fixture(scope="module")
def yardstick(tmp_path_factory):
    """A model, our golden for it, and PyTorch under bf16 autocast as the reference."""
    folder = tmp_path_factory.mktemp("yardstick")
    model = write_family(folder / "model", "mistral")
    return model, our_golden(model, folder), in_bf16(model)


def in_bf16(folder, change=None):
    model = load(folder, torch.float32)
    if change:
        change(model)
    with torch.autocast("cpu", torch.bfloat16):
        return their_tensors(model)


def check(yardstick, result, folder, status):
    _, golden, reference = yardstick
    flags = []
    for name, tensors in {"golden": golden, "reference": reference, "result": result}.items():
        safetensors.save_file(tensors, folder / name)
        flags += [f"--{name}", folder / name]
    report = run("accuracy", *flags, "--tolerance", 1e-2, status=status).stdout
    assert "reference: fail" not in report
    return report


def test_our_bf16_run_passes_against_pytorchs(yardstick, tmp_path):
    check(yardstick, safetensors.load_file(yardstick[0].parent / "ieee.safetensors"), tmp_path, 0)


@pytest.mark.parametrize("change", [wrong_mask, dropped_scale])
def test_a_wrong_model_fails(yardstick, tmp_path, change):
    assert "result: fail_accuracy" in check(yardstick, in_bf16(yardstick[0], change), tmp_path, 1)


def test_a_zeroed_small_gradient_fails(yardstick, tmp_path):
    reference = yardstick[2]
    name = min(reference, key=lambda name: reference[name].abs().max())
    zeros = torch.zeros_like(reference[name])
    report = check(yardstick, reference | {name: zeros}, tmp_path, 1)
    assert f"{name} (F32" in report and "1 of 23 tensors failed" in report


def test_a_result_12_times_noisier_fails(yardstick, tmp_path):
    _, golden, reference = yardstick
    noisier = {name: (x + 12 * (reference[name] - x)).float() for name, x in golden.items()}
    # The loss is one number, and its error may be within the tolerance even then.
    assert re.search("2[23] of 23 tensors failed", check(yardstick, noisier, tmp_path, 1))
