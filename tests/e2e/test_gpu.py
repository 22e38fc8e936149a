"""A GPU gives the CPU's bits. These tests need pytest alone: no network and no other package."""

import csv
import functools
import json

import pytest
from harness import (
    EXACT,
    bits,
    generate,
    generate_mixed,
    ids,
    read_trace,
    run,
    score,
    the_error,
    write_requests,
)
from tiny_models import CONFIG, HUGE, WIDE, read_logits, relative_rms, write_model
from workloads import DTYPES, GOLDEN, GOLDEN_RUN, golden_part, random_tokens, varied_requests

CUDA = ["--device", "cuda"]
CPU = ["--device", "cpu"]

pytestmark = pytest.mark.usefixtures("need_gpu")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("wide"), dtype="BF16", shards=3, **WIDE)


@pytest.fixture(scope="module")
def batch(model, tmp_path_factory):
    requests = write_requests(tmp_path_factory.mktemp("batch") / "in.jsonl", varied_requests(300))
    return [*EXACT, "--model", model, "--prompts", requests]


@pytest.fixture(scope="module")
def short(model):
    prompts = [ids([5, 1100, 9]), ids([8])]
    return [*EXACT, "--model", model, *prompts, "--max-new-tokens", 3, "--top-k", 40]


@functools.cache
def cpu_bits(*args):
    return bits(generate(*args, *CPU))


def devices(result):
    return [rank["device"] for rank in result["metadata"]["ranks"]]


def on_gpu(*args, ranks=1, command=generate):
    result = command(*args, *CUDA, ranks=ranks, gpus=True)
    assert devices(result) == ["cuda"] * ranks
    return result


@pytest.mark.simulated
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_goldens(dtype):
    assert golden_part(on_gpu(*GOLDEN_RUN, "--dtype", dtype)) == GOLDEN[dtype]


@pytest.mark.simulated
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_batch_has_the_cpus_bits_after_every_op(batch, dtype, tmp_path):
    args = [*batch, "--dtype", dtype, "--trace-level", "op", "--trace"]
    expected = generate(*args, tmp_path / "cpu", *CPU)
    result = on_gpu(*args, tmp_path / "gpu")
    assert read_trace(tmp_path / "gpu") == read_trace(tmp_path / "cpu")
    assert bits(result) == bits(expected)


# An op trace waits for each kernel, so only untraced runs let launches overlap.
@pytest.mark.parametrize(
    ("dtype", "layout"), [("bf16", []), ("f32", ["--max-batch", 3, "--prefill-chunk", 37])]
)
def test_an_untraced_batch(batch, dtype, layout):
    args = [*batch, "--dtype", dtype, "--logprobs", "processed"]
    assert bits(on_gpu(*args, *layout)) == cpu_bits(*args)


@pytest.fixture(params=["ieee", "sm90"])
def two_blocks(model, request):
    """Decoding in which the longer sequence passes 128 keys."""
    if request.param == "sm90":
        request.getfixturevalue("need_hopper")
    args = [*EXACT, "--model", model, ids(random_tokens(100)), ids(random_tokens(120))]
    return [*args, "--max-new-tokens", 40, "--ignore-eos", "--arithmetic", request.param]


# Of 39 decoding passes, the first three in each block are not recorded.
@pytest.mark.parametrize(
    ("flags", "graph_passes"),
    [pytest.param([], 33, marks=pytest.mark.simulated), (["--cudagraph=false"], 0)],
)
def test_graphs_change_no_bit(two_blocks, flags, graph_passes):
    result = on_gpu(*two_blocks, *flags)
    assert result["metadata"]["graph_n_passes"] == graph_passes
    assert bits(result) == cpu_bits(*two_blocks)


def test_autotuning_changes_no_bit(two_blocks):
    done = run("generate", *two_blocks, *CUDA, "--autotune", "--out", gpus=True)
    assert "timed" in done.stderr
    assert "changes bits" not in done.stderr
    assert bits(json.loads(done.stdout)) == cpu_bits(*two_blocks)


@pytest.mark.usefixtures("need_hopper")
@pytest.mark.parametrize(("name", "gap"), [("cuda", 0.01), ("cuda_sm90", 0.01), ("cuda_fp8", 16)])
def test_bench_in_graphs(name, gap):
    # Large enough for warpgroups. The sums have a deviation of 33.
    flags = ["--op=matmul", "--shape=1104,1104,1104", "--mode=fwd_bwd", "--metrics=accuracy"]
    flags += [f"--only={name}", "--baseline=cublas", "--rtol=0", f"--atol={gap}"]
    done = run("bench", *flags, *CUDA, "--cudagraph", "--csv", "--iter=1", gpus=True)
    row = next(csv.DictReader(done.stdout.splitlines(), delimiter=";"))
    assert row[f"{name}-accuracy"] == "1"


@pytest.mark.simulated
def test_scoring_from_f16_files(tmp_path):
    model = write_model(tmp_path, dtype="F16")
    args = [*EXACT, "--model", model, ids(random_tokens(150)), "--save-logits"]
    expected = score(*args, tmp_path / "cpu", *CPU)
    assert on_gpu(*args, tmp_path / "gpu", command=score)["responses"] == expected["responses"]
    assert (tmp_path / "gpu").read_bytes() == (tmp_path / "cpu").read_bytes()


def test_three_ranks_through_the_host(batch):
    assert bits(on_gpu(*batch, "--transport", "shm", ranks=3)) == cpu_bits(*batch)


def test_eight_nccl_ranks(short, need_nccl):
    result = on_gpu(*short, "--transport", "nccl", ranks=8)
    assert result["metadata"]["transport"] == "nccl"
    assert bits(result) == cpu_bits(*short)


@pytest.mark.simulated
def test_cpu_and_gpu_ranks_in_one_job(short, tmp_path):
    args = [*short, "--trace-level", "op", "--trace"]
    expected = generate(*args, tmp_path / "cpu", *CPU)
    result = generate_mixed([*args, tmp_path / "mixed"], CUDA, CPU, CUDA, CPU, gpus=True)
    assert devices(result) == ["cuda", "cpu", "cuda", "cpu"]
    for rank in range(4):
        assert read_trace(tmp_path / "mixed", rank) == read_trace(tmp_path / "cpu")
    assert bits(result) == bits(expected)


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("ranks", "transport", "dtype", "tolerance"),
    [(1, "auto", "bf16", 2e-2), (2, "shm", "f32", 1e-5), (2, "nccl", "bf16", 2e-2)],
)
def test_fast_mode_is_close(model, ranks, transport, dtype, tolerance, tmp_path, request):
    if transport == "nccl":
        request.getfixturevalue("need_nccl")
    prompt, common = random_tokens(140), ["--model", model, "--dtype", dtype]
    args = [ids(prompt), "--seed", 1, "--max-new-tokens", 6, "--ignore-eos"]
    args += ["--transport", transport]
    result = on_gpu(*common, *args, "--save-logits", tmp_path / "fast", ranks=ranks)
    assert {rank["kernels"] for rank in result["metadata"]["ranks"]} == {"cublas"}
    assert result["metadata"]["graph_n_passes"] == (2 if ranks == 1 else 0)
    fed = prompt + result["responses"][0]["output_ids"][:-1]
    score(*common, *EXACT, *CPU, ids(fed), "--save-logits", tmp_path / "exact")
    fast, exact = read_logits(tmp_path / "fast"), read_logits(tmp_path / "exact")
    assert fast.shape == [6, WIDE["vocab_size"]]
    assert relative_rms(fast.values, exact.values[-len(fast.values) :]) < tolerance


@pytest.mark.simulated
def test_a_planted_flip_is_caught_and_the_gpu_named(short, tmp_path):
    args = [*short, *CUDA, "--inject", "flip,rank=1,step=4", "--trace", tmp_path]
    done = run("generate", *args, ranks=2, gpus=True, status=1)
    header = json.loads((tmp_path / "rank-1.jsonl").read_text().splitlines()[0])
    the_error(done, "the logits at step 4", "rank 1", header["gpu_uuid"], header["gpu_pci"])


@pytest.mark.simulated
def test_a_planted_nan_breaks_the_run(short):
    fault = "nan,rank=0,step=4,op=model.layers.0.mlp.act_fn"
    done = run("generate", *short, *CUDA, "--inject", fault, gpus=True, status=3)
    the_error(done, "step 4", "not finite")


@pytest.mark.parametrize("transport", ["nccl", "shm"])
def test_a_stalled_rank_is_named(tmp_path, need_nccl, transport):
    # A pass of this many layers has more launches than a GPU's queue holds.
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"num_hidden_layers": 150}))
    flags = ["--model", f"random:{tmp_path}", "--transport", transport, "--timeout", 8]
    flags += ["--inject", "stall,rank=1,step=4"]
    done = run("generate", *EXACT, *CUDA, *flags, ranks=2, gpus=True, status=3)
    the_error(done, "rank 1 (host", "made no progress")


@pytest.mark.simulated
@pytest.mark.usefixtures("need_hopper")
@pytest.mark.parametrize(("ranks", "chunk"), [(1, 512), (3, 45)])
def test_an_sm90_result_replays_on_a_cpu(batch, tmp_path, ranks, chunk):
    args = [*batch, "--arithmetic", "sm90"]
    result = generate(*args, *CUDA, "--prefill-chunk", chunk, ranks=ranks, gpus=True)
    assert bits(result) == cpu_bits(*args)
    (tmp_path / "result.json").write_text(json.dumps(result))
    assert "confirmed" in run("replay", tmp_path / "result.json").stderr


@pytest.mark.simulated
def test_every_candidate_is_accurate(tiny, tmp_path):
    flags = ["--model", tiny, "--seq-len", 20, "--output", tmp_path / "report.csv"]
    run("accuracy", *flags, *CUDA, gpus=True)
    rows = list(csv.DictReader((tmp_path / "report.csv").read_text().splitlines()))
    assert {(row["dev"], row["accuracy"]) for row in rows} == {("cuda", "pass")}
    assert {"ieee", "fast", "autotuned", "fast_generator"} <= {row["name"] for row in rows}


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("command", "flag"), [("generate", "--model=random:"), ("train", "--model.flavor=")]
)
def test_a_model_too_large_for_the_gpu(tmp_path, command, flag):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | HUGE))
    args = [command, f"{flag}{tmp_path / 'config.json'}", *CUDA]
    the_error(run(*args, gpus=True, status=3, cwd=tmp_path), "out of memory", "GPU", "GB free")


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("op", "shape", "mode"),
    [
        ("attention", "2,4,2,33,33,16", "fwd_bwd"),
        ("rmsnorm", "3,70", "fwd_bwd"),
        ("sample", "2,1500", "fwd"),
    ],
)
def test_bench_times_the_other_operations(op, shape, mode):
    flags = ["--op", op, "--shape", shape, "--mode", mode, "--only=cuda", "--iter=1", "--warmup=1"]
    done = run("bench", *flags, *CUDA, "--csv", gpus=True)
    assert float(next(csv.DictReader(done.stdout.splitlines(), delimiter=";"))["cuda-latency"]) > 0
