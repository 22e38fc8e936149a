"""Training on a GPU gives the CPU's bytes. These tests need pytest alone."""

import pytest
from families import FAMILIES, generation, one_step, write_family
from harness import EXACT, bits, generate, ids, run_mixed, score
from tiny_models import WIDE
from training import (
    FLOAT8,
    FLOAT8_SHAPE,
    RECIPES,
    contents,
    layout,
    metrics,
    step_folder,
    train,
    train_arguments,
    write_shape,
)
from workloads import random_tokens

pytestmark = pytest.mark.usefixtures("need_gpu")

CUDA = ["--device", "cuda"]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    shape = write_shape(tmp_path_factory.mktemp("shape") / "config.json", **WIDE)
    settings = {"model__flavor": shape, "training__seq_len": 131, "training__steps": 2}
    return settings | {"training__global_batch_size": 6, "checkpoint__interval": 1}


@pytest.fixture(scope="module")
def on_cpu(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")
    train(folder, **job)
    return contents(folder)


@pytest.mark.parametrize(
    ("transport", "ranks"),
    [("auto", {}), ("auto", layout(tensor=2, replicas=2, shards=2)), ("nccl", layout(2, 1, 2))],
)
def test_layouts(tmp_path, job, on_cpu, transport, ranks, request):
    if transport == "nccl":
        request.getfixturevalue("need_nccl")
    train(tmp_path, *CUDA, "--transport", transport, gpus=True, **job, **ranks)
    assert contents(tmp_path) == on_cpu


def test_cpu_and_gpu_ranks_mixed(tmp_path, job, on_cpu):
    common = train_arguments(tmp_path, *EXACT, parallelism__tensor_parallel_degree=2, **job)
    run_mixed(*([*common, "--device", kind] for kind in ("cuda", "cpu", "cpu", "cuda")), gpus=True)
    assert contents(tmp_path) == on_cpu


@pytest.mark.simulated
def test_resuming_a_cpu_run(tmp_path, job, on_cpu):
    train(tmp_path, "--inject", "kill,rank=0,step=2", status=None, **job)
    assert len(metrics(tmp_path)) == 1
    train(tmp_path, *CUDA, gpus=True, **job)
    assert contents(tmp_path) == on_cpu


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_a_tied_model_with_recomputation_and_an_early_step(tmp_path, dtype):
    job = {"training__global_batch_size": 2, "training__seq_len": 256, "training__steps": 10}
    job |= {"activation_checkpoint__mode": "full", "optimizer__early_step_in_backward": True}
    for device in ("cpu", "cuda"):
        train(tmp_path / device, "--device", device, "--dtype", dtype, gpus=True, **job)
    assert contents(tmp_path / "cuda") == contents(tmp_path / "cpu")
    common = [*EXACT, "--model", step_folder(tmp_path / "cpu", 10), ids(random_tokens(200))]
    assert score(*common, *CUDA, "--trainer", gpus=True)["responses"] == score(*common)["responses"]


def test_fast_mode_follows_the_exact_losses(tmp_path, job):
    train(tmp_path / "exact", **job)
    train(tmp_path / "fast", *CUDA, mode=["--seed", 42], gpus=True, **job)
    exact, fast = (
        [step["loss"] for step in metrics(tmp_path / name)] for name in ("exact", "fast")
    )
    assert fast == pytest.approx(exact, abs=2e-3)


def test_cpu_and_gpu_shards_of_a_weight_that_is_staged_in_pieces(tmp_path):
    shape = write_shape(tmp_path / "config.json", vocab_size=80001, hidden_size=250)
    job = {"model__flavor": shape, "training__steps": 2, "training__global_batch_size": 4}
    train(tmp_path / "cpu", checkpoint__last_save_model_only=True, **job)
    common = train_arguments(tmp_path / "mixed", *EXACT, "--checkpoint.last_save_model_only", **job)
    run_mixed(*([*common, "--device", kind] for kind in ("cuda", "cpu")), gpus=True)
    assert contents(tmp_path / "mixed") == contents(tmp_path / "cpu")


@pytest.mark.simulated
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_generates_and_trains_as_on_a_cpu(tmp_path, name):
    model = write_family(tmp_path / "model", name)
    assert bits(generate(*generation(model), *CUDA, gpus=True)) == bits(
        generate(*generation(model))
    )
    train(tmp_path / "cpu", **one_step(model))
    train(tmp_path / "cuda", *CUDA, gpus=True, **one_step(model), **layout(tensor=3))
    assert contents(tmp_path / "cuda") == contents(tmp_path / "cpu")


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("emulated", [True, pytest.param(False, marks=pytest.mark.simulated)])
def test_float8(tmp_path, recipe, emulated, request):
    if not emulated:
        request.getfixturevalue("need_hopper")
    flags = [*FLOAT8, f"--float8.recipe_name={recipe}"]
    flags += ["--float8.enable_fsdp_float8_all_gather"] * (recipe == "tensorwise")
    shape = write_shape(tmp_path / "config.json", **FLOAT8_SHAPE)
    job = {"model__flavor": shape, "training__steps": 2, "training__global_batch_size": 4}
    train(tmp_path / "cpu", *flags, **job)
    if not emulated:
        flags.remove("--float8.emulate")
    train(tmp_path / "cuda", *flags, *CUDA, gpus=True, **job, **layout(tensor=2, shards=2))
    assert contents(tmp_path / "cuda") == contents(tmp_path / "cpu")


@pytest.mark.usefixtures("need_hopper")
def test_ten_steps_of_sm90(tmp_path, job):
    job = job | {"training__steps": 10, "training__global_batch_size": 2, "checkpoint__interval": 5}
    train(tmp_path / "cpu", "--arithmetic=sm90", **job)
    train(tmp_path / "cuda", "--arithmetic=sm90", *CUDA, gpus=True, **job, **layout(tensor=2))
    assert contents(tmp_path / "cuda") == contents(tmp_path / "cpu")


@pytest.mark.usefixtures("need_hopper")
def test_sm90_products_that_are_large_enough_for_warpgroups(tmp_path):
    shape = write_shape(tmp_path / "config.json", hidden_size=264, intermediate_size=3080)
    job = {"model__flavor": shape, "training__seq_len": 200, "training__steps": 2}
    job |= {"training__global_batch_size": 2}
    for device in ("cpu", "cuda"):
        train(tmp_path / device, "--arithmetic=sm90", "--device", device, gpus=True, **job)
    assert contents(tmp_path / "cuda") == contents(tmp_path / "cpu")
