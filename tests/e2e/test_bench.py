"""lockstep bench: its table and its checks. No test here judges a speed."""

import csv

import pytest
from harness import info, refused, run, run_mixed, the_error

QUICK = ["--warmup", 0, "--iter", 1]
ALL = "latency,tflops,gbps,speedup,accuracy,bitwise"
SHAPES = {"matmul": "19,37,150", "attention": "2,6,2,131,131,10", "rmsnorm": "5,70"}
SHAPES |= {"sample": "3,1000"}


def table(op, *flags, **options):
    done = run("bench", "--op", op, "--csv", *QUICK, *flags, **options)
    return list(csv.DictReader(done.stdout.splitlines(), delimiter=";"))


def others():
    return [isa for isa in info()["isa"].split() if isa != "scalar"]


@pytest.mark.parametrize(
    ("op", "mode"),
    [(op, mode) for op in SHAPES for mode in ("fwd", "bwd", "fwd_bwd") if op != "sample"]
    + [("sample", "fwd")],
)
def test_providers_give_the_references_bits(op, mode):
    row, _ = table(op, "--shape", SHAPES[op], "--mode", mode, "--metrics", ALL)
    assert "scalar-speedup" not in row
    for isa in others():
        assert (row[f"{isa}-accuracy"], row[f"{isa}-bitwise"]) == ("1", "1")
        speedup = float(row["scalar-latency"]) / float(row[f"{isa}-latency"])
        assert float(row[f"{isa}-speedup"]) == pytest.approx(speedup, rel=1e-4)
    if op in ("matmul", "attention"):
        assert row["scalar_sm90-accuracy"] == "1"
    if op == "matmul":
        assert row["scalar_sm90-bitwise"] == "0"


@pytest.mark.parametrize(
    ("op", "shape", "mode", "flops"),
    [
        ("matmul", "3,5,7", "fwd", 210),
        ("matmul", "3,5,7", "fwd_bwd", 630),
        ("attention", "2,4,1,3,3,8", "bwd", 2.5 * 4 * 2 * 4 * (1 + 2 + 3) * 8),
        ("attention", "1,2,2,2,200,8", "fwd", 4 * 2 * (199 + 200) * 8),
    ],
)
def test_counted_operations(op, shape, mode, flops):
    row, _ = table(op, "--shape", shape, "--mode", mode, "--only", "scalar", "--metrics", ALL)
    counted = float(row["scalar-tflops"]) * float(row["scalar-latency"]) * 1e9
    assert counted == pytest.approx(flops, rel=1e-4)


def test_choosing_providers_and_inputs():
    shapes = [f"--shape={rows},9,200" for rows in (1, 2, 3, 4)]
    flags = ["--only", "scalar", "--baseline", "scalar_sm90", "--input-id", 1, "--num-inputs", 2]
    rows = table("matmul", *shapes, *flags, "--metrics=latency,accuracy", "--rtol=0", "--atol=0")
    assert [*rows[0]] == ["(M, N, K)", "scalar_sm90-latency", "scalar-latency", "scalar-accuracy"]
    assert [row["(M, N, K)"] for row in rows] == ["(2, 9, 200)", "(3, 9, 200)", "average"]
    first, second, average = (float(row["scalar-latency"]) for row in rows)
    assert average == pytest.approx((first + second) / 2, rel=1e-4)
    assert rows[2]["scalar-accuracy"] == "0"
    row, _ = table("matmul", shapes[0], "--skip", "scalar_sm90", "--precision", "bf16")
    assert "scalar-latency" in row
    assert "scalar_sm90-latency" not in row
    assert "sm90" not in run("bench", "--op=matmul", shapes[0], "--precision=f32", *QUICK).stdout


def test_one_provider_has_nothing_to_compare_with():
    flags = ["--op=matmul", "--shape=1,2,3", "--only=scalar", *QUICK]
    alone = run("bench", *flags, "--metrics=gbps,bitwise")
    assert "no bitwise column: scalar is the only provider" in alone.stderr
    assert "no gbps column" not in alone.stderr
    paired = run("bench", *flags, "--metrics=gbps,bitwise", "--baseline=scalar_sm90")
    assert "scalar-bitwise" in paired.stdout
    assert "only provider" not in paired.stderr


def test_float8_is_coarse_but_the_same_everywhere():
    flags = ["--shape", SHAPES["matmul"], "--mode=fwd_bwd", "--metrics=accuracy,bitwise"]
    row, _ = table("matmul", *flags, "--rtol=0", "--atol=4")  # the sums have deviations up to 12
    assert (row["scalar_fp8-accuracy"], row["scalar_fp8-bitwise"]) == ("1", "0")
    row, _ = table("matmul", *flags, "--baseline=scalar_fp8")
    assert all(row[f"{isa}_fp8-bitwise"] == "1" for isa in others())


def test_a_failure_stays_in_its_cell():
    shapes = ["--shape=1,2,1,1,9,4", "--shape=1,2,1,9,9,4"]
    failed, ran, average = table("attention", *shapes, "--mode=bwd", "--metrics=latency,gbps")
    assert (failed["scalar-latency"], failed["scalar-gbps"]) == ("bwd needs SeqLen = SeqLen_KV", "")
    assert average["scalar-gbps"] == ran["scalar-gbps"] != ""
    huge, _ = table("matmul", "--shape=1,4000000,4000000", "--only=scalar")
    assert huge["scalar-latency"] == "out of memory"


def test_all_gather():
    row, _ = table("all_gather", "--shape=3,7", "--metrics", ALL, ranks=3)
    assert (row["shm-bitwise"], row["shm-tflops"]) == ("1", "")
    assert float(row["mpi-gbps"]) * float(row["mpi-latency"]) * 1e6 == pytest.approx(252, rel=1e-4)
    jobs = [["bench", "--op=all_gather", f"--shape=1,{size}"] for size in (1, 2)]
    the_error(run_mixed(*jobs, status=1), "the inputs")
    refused(["bench", "--op=matmul"], "one rank", ranks=2)


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ([], "--op"),
        (["--op=all_gather"], "mpirun"),
        (["--op=sample", "--mode=bwd"], "backward"),
        (["--op=matmul", "--only=scalar,cublas"], "'cublas'"),
        (["--op=matmul", "--baseline=none"], "scalar_sm90"),
        (["--op=matmul", "--only=scalar", "--skip=scalar"], "no provider"),
        (["--op=matmul", "--metrics=latency,"], "--metrics"),
        (["--op=matmul", "--input-id=99"], "--input-id"),
        (["--op=matmul", "--cudagraph"], "--cudagraph needs a GPU"),
        (["--op=all_gather", "--cudagraph"], "cannot capture"),
        *((["--op=rmsnorm", f"--shape={bad}"], "(M, H)") for bad in ("1", "1,2,3", "0,1", "1,x")),
    ],
)
def test_refusals(flags, word):
    refused(["bench", *flags], word)
