"""Jobs of several ranks: agreement, planted faults, launchers and traces."""

import json
import os
import re

import pytest
from harness import (
    EXACT,
    MPIRUN,
    PROGRAM,
    column,
    generate,
    ids,
    info,
    launch,
    read_trace,
    refused,
    run,
    run_mixed,
    the_error,
)
from leftovers import nothing_left
from tiny_models import HEAD, random_weights, write_model

DOWN = "model.layers.0.mlp.down_proj"
TIMEOUT = ["--timeout", 2]


@pytest.fixture
def job(tiny):
    return ["generate", *EXACT, "--model", tiny, ids([1, 2, 3]), "--max-new-tokens", 8]


def test_the_bare_command_on_eight_ranks():
    done = launch([*MPIRUN, "-n", 8, PROGRAM.with_name("generate"), "--seed", 42])
    assert done.stdout.startswith("Once upon a time")
    verdict = done.stderr.splitlines()[-1]
    assert re.fullmatch(r"8 ranks agreed on \d+ tokens; seed 42; fast mode \(add .*\)", verdict)


@pytest.mark.parametrize(
    ("odd", "setting"),
    [
        (["--seed", 43], "--seed"),
        (["--deterministic=false"], "--deterministic"),
        (["--dtype", "f32"], "--dtype"),
        (["--transport", "mpi"], "--transport"),
        ([ids([4])], "the prompts"),
        (["--temperature", 0.5], "--temperature"),
        (["--top-k", 5], "--top-k"),
        (["--max-new-tokens", 9], "--max-new-tokens"),
        (["--ignore-eos"], "--ignore-eos"),
        (["--prefill-chunk", 2], "--prefill-chunk"),
        (["--out"], "--out"),
        (["--help"], "--help"),
        (["--model", "random:debugmodel"], "the model's config"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ranks_with_different_settings(job, odd, setting):
    done = run_mixed(job, job + odd, job, status=1)
    the_error(done, f"disagree on {setting}", "ranks 0, 2 (host", "rank 1 (host")
    assert done.stdout == ""


def test_ranks_with_different_commands(job):
    the_error(run_mixed(job, ["score"], status=1), "the command", "score on rank 1")


def test_ranks_with_one_different_weight(job, tmp_path):
    weights = random_weights()
    copy = write_model(tmp_path / "copy", weights)
    weights[HEAD].values[-1] *= 1 + 2**-22
    changed = write_model(tmp_path / "changed", weights)
    done = run_mixed(job, [*job, "--model", copy], [*job, "--model", changed], job, status=1)
    the_error(done, "the model's weights", "ranks 0-1, 3", "rank 2")
    assert done.stdout == ""


def test_ranks_with_different_versions(job, tmp_path):
    version = info()["lockstep"]
    other_version, other = (
        version.translate(str.maketrans("0123456789", "1234567890")),
        tmp_path / "x",
    )
    claim, other_claim = (f"{text} with arithmetic".encode() for text in (version, other_version))
    other.write_bytes(PROGRAM.read_bytes().replace(claim, other_claim))
    other.chmod(0o755)
    done = launch([*MPIRUN, "-n", 2, PROGRAM, *job, ":", "-n", 1, other, *job], status=1)
    the_error(done, "version", version, other_version, "ranks 0-1", "rank 2")
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("seed,rank=1,step=5", 1, ["the token at step 5", "ranks 0, 2", "rank 1"]),
        ("flip,rank=0,step=5", 1, ["the logits at step 5", "ranks 1-2", "rank 0"]),
        ("flip,rank=2,step=4,op=residual,bit=0", 1, ["final residual at step 4", "rank 2"]),
        ("flip,rank=2,step=6,op=model.layers.1", 1, ["final residual at step 6", "rank 2"]),
        ("nan,rank=1,step=5", 3, ["step 5", "not finite", "rank 1"]),
        (f"nan,rank=1,step=2,op={DOWN}", 3, ["step 3", "not finite"]),
        ("flip,rank=1,step=99", 2, ["never fired", "rank 1"]),
        ("flip,rank=1,step=5,op=nothing", 2, ["never fired"]),
    ],
)
def test_planted_faults(job, fault, status, words):
    done = run(*job, "--out", "--inject", fault, ranks=3, status=status)
    the_error(done, *words)
    assert done.stdout == ""


def test_a_wrong_shard_fools_every_rank_but_not_a_second_run(job, tmp_path):
    traced = [*job, "--trace-level", "op", "--trace"]
    run(*traced, tmp_path / "good")
    run(*traced, tmp_path / "bad", "--inject", f"flip,rank=2,step=5,op={DOWN},bit=0", ranks=3)
    good, bad = read_trace(tmp_path / "good"), read_trace(tmp_path / "bad")
    assert next(key for key in good if good[key] != bad[key]) == (0, 5, DOWN)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("value", ["nan", "inf"])
def test_one_weight_that_is_not_finite(job, value, ranks, tmp_path):
    weights = random_weights()
    weights["model.layers.0.self_attn.k_proj.weight"].values[100] = float(value)
    done = run(*job, "--model", write_model(tmp_path, weights), ranks=ranks, status=3)
    the_error(done, "step 3", "not finite")


@pytest.fixture
def broken_job(job, tmp_path):
    """Runs a job that fails, and checks that it leaves no process, shared memory or file."""
    common = [*job, "--save-logits", tmp_path / "logits"]

    def start(*extras_by_rank, status=None):
        with nothing_left() as env:
            jobs = [common + extras for extras in extras_by_rank]
            done = run_mixed(*jobs, env=env, status=status)
        assert done.returncode != 0
        assert list(tmp_path.iterdir()) == []
        return done

    return start


@pytest.mark.parametrize(("rank", "transport"), [(1, "shm"), (0, "shm"), (2, "mpi")])
def test_a_stalled_rank_is_named(broken_job, rank, transport):
    flags = ["--inject", f"stall,rank={rank},step=5", "--transport", transport, *TIMEOUT]
    done = broken_job(flags, flags, flags, status=3)
    the_error(done, f"timed out: rank {rank} (host", "no progress for 2 s")


@pytest.mark.parametrize("transport", ["shm", "mpi"])
def test_a_killed_rank_is_named(broken_job, transport):
    flags = ["--inject", "kill,rank=1,step=5", "--transport", transport]
    assert re.search(r"rank 1\b.*signal 9", broken_job(flags, flags, flags).stderr, re.DOTALL)


def test_one_rank_cannot_open_the_model(broken_job, tmp_path):
    done = broken_job([], [], ["--model", tmp_path / "absent"], status=2)
    the_error(done, "rank 2 (host", tmp_path / "absent")


def test_a_rank_that_hangs_while_opening_the_model(broken_job, tmp_path_factory):
    model = tmp_path_factory.mktemp("hanging")
    os.mkfifo(model / "config.json")
    done = broken_job(TIMEOUT, TIMEOUT, [*TIMEOUT, "--model", model], status=3)
    the_error(done, "timed out: rank 2 (host", "no progress for 2 s")


def test_one_rank_has_a_bad_flag(job):
    the_error(run_mixed(job, [*job, "--sed=1"], status=2), "rank 1 (host", "--seed")


@pytest.mark.parametrize(
    "flags", [["--sed", 1], ["--model", "/absent"], [ids([259])], ["--transport", "nccl"]]
)
def test_a_shared_error_is_printed_once_and_blames_no_rank(job, flags):
    assert "(host" not in refused([*job, *flags], ranks=4)


def test_expect_ranks(job):
    run(*job, "--expect-ranks", 2, ranks=2)
    refused([*job, "--expect-ranks", 8], "is 8", "has 2", ranks=2)
    refused([*job, "--expect-ranks", 8], "is 8", "has 1")


@pytest.mark.parametrize("variable", ["SLURM_STEP_NUM_TASKS", "PMI_SIZE", "LOCAL_WORLD_SIZE"])
def test_a_launcher_that_started_separate_jobs(job, variable):
    refused(job, "8 processes", variable, env={variable: "8"})
    run(*job, env={variable: "1"})


def test_a_rank_bound_to_one_core_says_so(job):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("one processor cannot be narrowed")
    rank = ["-n", 1, PROGRAM, *job]
    assert "--bind-to none" in launch([*MPIRUN[:-1], "hwthread", *rank]).stderr
    assert "--bind-to none" not in launch([*MPIRUN, *rank]).stderr


def test_a_step_trace_holds_each_token(tiny, tmp_path):
    args = [*EXACT, "--model", tiny, ids([1, 2]), ids([7]), "--max-new-tokens", 3]
    generate(*args, "--trace", tmp_path, ranks=3)
    result = generate(*args, env={"LOCKSTEP_TRACE": str(tmp_path)}, ranks=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rank-0.jsonl", "rank-1.jsonl"]
    records = read_trace(tmp_path, 1)
    assert {name for _, _, name in records} == {"residual", "logits", "token"}
    tokens = [
        [records[seq, first + i, "token"] for i in range(3)] for seq, first in [(0, 2), (1, 1)]
    ]
    assert tokens == column(result, "output_ids")


def test_a_failed_runs_trace_shows_the_fault_and_has_no_end(job, tmp_path):
    run(*job, "--trace", tmp_path, "--inject", "seed,rank=1,step=5", ranks=2, status=1)
    last = [json.loads(path.read_text().splitlines()[-1]) for path in tmp_path.iterdir()]
    assert [(record["step"], record["name"]) for record in last] == [(5, "token")] * 2
    assert last[0]["value"] != last[1]["value"]
