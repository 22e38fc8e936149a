"""Float8 casts, scales and products against PyTorch and torchao."""

import ctypes
import json
import random

import pytest
from harness import ROOT, launch
from tensor_core_model import RULES, dot
from training import FLOAT8, FLOAT8_SHAPE, RECIPES, step_folder, train, write_shape

torch = pytest.importorskip("torch")
load_file = pytest.importorskip("safetensors.torch").load_file

torch.set_num_threads(1)
pytestmark = pytest.mark.unsanitized

CASTS = """#include "kernels/float8.h"
void cast_all(int wide, float largest, uint8_t *codes, float *decoded) {
    Float8Tensor tensor = {{.format = wide ? FORMAT_E5M2 : FORMAT_E4M3}, &largest};
    for (int bits = 0; bits < 65536; bits++) {
        float scale = float8_row_scale(tensor, 0);
        codes[bits] = float8_cast_value(tensor.values.format, from_bf16(bits), scale);
        decoded[bits] = from_float8(tensor.values.format, bits & 255);
    }
}
"""


def same(ours, theirs):
    """Bit for bit, but for NaN's sign."""
    nan = theirs.float().isnan()
    return torch.equal(ours.float().isnan(), nan) and torch.equal(
        *(each.float()[~nan].view(torch.int32) for each in (ours, theirs))
    )


@pytest.mark.parametrize("wide", [False, True])
def test_casts_of_every_bf16_value(tmp_path, wide):
    (tmp_path / "casts.c").write_text(CASTS)
    launch(["cc", "-shared", "-fPIC", "-I", ROOT, "casts.c", "-o", "casts.so"], cwd=tmp_path)
    cast_all = ctypes.CDLL(str(tmp_path / "casts.so")).cast_all
    dtype = torch.float8_e5m2 if wide else torch.float8_e4m3fn
    top, every = torch.finfo(dtype).max, torch.arange(65536)
    values = every.to(torch.uint16).view(torch.bfloat16).float()
    for largest in [top, 1.0, 0.0107421875, 3.0 * 2**40]:
        codes, decoded = torch.empty(65536, dtype=dtype), torch.empty(65536)
        outputs = [ctypes.c_void_p(each.data_ptr()) for each in (codes, decoded)]
        cast_all(wide, ctypes.c_float(largest), *outputs)
        assert same(codes, (values * torch.tensor(top / largest)).clamp(-top, top).to(dtype))
    assert same(decoded, every.to(torch.uint8).view(dtype))


def traced(folder, name, flags, job):
    """One operation's output in the first step."""
    trace = ["--trace", folder / name, "--trace-level", "op", "--trace-values", f"0,1,{name}"]
    train(folder / name, *flags, *trace, **job)
    line, data = (folder / name / "values-0.bin").read_bytes().split(b"\n", 1)
    piece = json.loads(line)
    dtype = torch.bfloat16 if piece["dtype"].lower() == "bf16" else torch.float32
    return torch.frombuffer(bytearray(data), dtype=dtype).view(piece["rows"], -1).float()


def check_on_tensor_cores(ours, left, right, forward):
    """Some elements of left @ right, from torchao's own casts and the model of Hopper."""
    rule = RULES["float8-forward" if forward else "float8-backward"]
    if left._data.dtype == torch.float8_e4m3fn:
        rule = rule._replace(x=rule.weight)
    factors = (left._scale.reciprocal() * right._scale.reciprocal()).expand(ours.shape)
    rng = random.Random(0)
    for _ in range(25):
        row, col = map(rng.randrange, ours.shape)
        total = dot(rule, left._data[row].float().tolist(), right._data[:, col].float().tolist())
        assert ours[row, col] == total * factors[row, col]


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_three_products_of_a_layer(tmp_path, monkeypatch, recipe):
    float8 = pytest.importorskip("torchao.float8")
    flags = [*FLOAT8, f"--float8.recipe_name={recipe}"]
    shape = write_shape(tmp_path / "config.json", **FLOAT8_SHAPE | {"hidden_size": 160})
    # With these the weights stay as they were, and the first moment is the gradient.
    job = {"optimizer__lr": 0, "optimizer__beta1": 0, "training__max_norm": 0, "training__steps": 1}
    job |= {"model__flavor": shape, "training__global_batch_size": 2, "training__seq_len": 75}
    mlp = "model.layers.1.mlp"
    names = [f"{side}{mlp}.{op}" for side in ("", "backward.") for op in ("act_fn", "down_proj")]
    x, y, x_gradient, y_gradient = (traced(tmp_path, name, flags, job) for name in names)
    weight, weight_gradient = (
        load_file(step_folder(tmp_path / names[0], 1) / file)[f"{mlp}.down_proj.weight"]
        for file in ("model.safetensors", "resume/exp_avg.safetensors")
    )

    layer = torch.nn.Linear(*weight.shape[::-1], bias=False)
    layer.weight.data = weight.bfloat16().float()
    config = float8.Float8LinearConfig.from_recipe_name(recipe)
    object.__setattr__(config, "emulate", True)
    layer = float8.convert_to_float8_training(layer, config=config)
    operands, multiply = [], torch.mm

    def record(left, right):
        operands.append((left, right))
        return multiply(left, right)

    monkeypatch.setattr(torch, "mm", record)
    their_y = layer(x.requires_grad_())
    their_y.backward(y_gradient)
    products = [(y, their_y), (x_gradient, x.grad), (weight_gradient, layer.weight.grad)]
    for ours, theirs in products:
        assert (ours - theirs).norm() / theirs.norm() < 1e-3
    casts = [pair for pair in operands if hasattr(pair[0], "_scale")]
    assert len(casts) == 3 - recipe.endswith("gw_hp")
    for (ours, _), pair in zip(products, casts, strict=False):
        check_on_tensor_cores(ours, *pair, forward=ours is y)
