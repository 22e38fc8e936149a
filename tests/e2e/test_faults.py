"""Ranks that die or stall outside the passes, slow honest work, Ctrl-C and closed pipes."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest
from harness import ENDLESS, EXACT, MPIRUN, PROGRAM, ids, run, run_mixed, the_error
from leftovers import nothing_left, processes_with, segment_creators, wait_until
from training import contents, step_folder, train, train_arguments, write_shape

# The sanitizers refuse a preloaded library, and starting a rank takes them too long.
pytestmark = pytest.mark.unsanitized

TIMEOUT = ["--timeout", 2]
PATIENT = ["--timeout", 5]  # for jobs that must survive, since a busy machine pauses ranks too
SHORT = ["generate", *EXACT, "--max-new-tokens", 2]
SMALL_STEPS = {"training__seq_len": 2, "training__global_batch_size": 2, "checkpoint__interval": 1}


@pytest.fixture
def env():
    with nothing_left() as variables:
        yield variables


def trapped(env, trap):
    """For `run`: see trap.c."""
    library = PROGRAM.with_name("libtrap.so")
    assert library.exists()
    return env | {"LD_PRELOAD": str(library), "TRAP": trap}


@pytest.mark.parametrize(
    ("trap", "words"),
    [
        ("1 main hang", "in MPI's start-up: rank 1 made no progress for 2 s"),
        ("0 MPI_Init_thread hang", "in MPI's start-up: rank 0 made no progress"),
        ("1 MPI_Win_allocate_shared freeze", "shared memory: rank 1 made no progress"),
        ("1 MPI_Finalize freeze", "in MPI's shutdown: rank 1 made no progress"),
    ],
)
def test_a_stall_in_mpi(env, trap, words):
    the_error(run(*SHORT, *TIMEOUT, ranks=3, env=trapped(env, trap), status=3), words)


@pytest.mark.parametrize("place", ["main", "MPI_Win_allocate_shared", "MPI_Finalize"])
def test_a_death_in_mpi(env, place):
    done = run(*SHORT, ranks=2, env=trapped(env, f"1 {place} die"), status=137)
    # The launcher may miss the name of a rank that dies while it is still starting them.
    assert place == "main" or re.search(r"rank 1\b.*signal 9", done.stderr, re.DOTALL)


def test_a_rank_that_exits_as_if_all_were_well(env):
    done = run(*SHORT, *TIMEOUT, ranks=2, env=trapped(env, "1 main vanish"), status=None)
    assert done.returncode != 0
    assert re.search(r"rank 1\b", done.stderr)


def test_all_ranks_blocked_at_once(env, tmp_path):
    os.mkfifo(tmp_path / "config.json")
    done = run(*SHORT, *TIMEOUT, "--model", tmp_path, ranks=2, env=env, status=3)
    the_error(done, "rank 0 is blocked")


def test_a_stall_while_groups_are_made(env, tmp_path):
    job = {"parallelism__tensor_parallel_degree": 2, "ranks": 4, "status": 3}
    done = train(tmp_path, *TIMEOUT, env=trapped(env, "2 MPI_Comm_split freeze"), **job)
    the_error(done, "set-up of a group: rank 2 made no progress")


@pytest.fixture(scope="module")
def two_steps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_steps")
    train(folder, training__steps=2, **SMALL_STEPS)
    return folder


@pytest.mark.parametrize(("action", "status"), [("hang", 3), ("die", 137)])
def test_a_fault_in_a_save_loses_nothing(env, two_steps, tmp_path, action, status):
    job = {"training__steps": 2, **SMALL_STEPS}
    in_second_save = trapped(env, f"1 fsync {action} 3")
    flags = TIMEOUT if action == "hang" else []
    done = train(tmp_path, *flags, ranks=2, env=in_second_save, status=status, **job)
    assert re.search(r"rank 1\b", done.stderr)
    assert [path.name for path in tmp_path.glob("checkpoint/step-*")] == ["step-1"]
    train(tmp_path, **job)
    assert contents(tmp_path) == contents(two_steps)


def test_slow_removal_is_no_stall(env, tmp_path):
    draft = tmp_path / "checkpoint/.draft"
    draft.mkdir(parents=True)
    for number in range(40):
        (draft / str(number)).touch()
    slow = trapped(env, "0 remove slow")
    train(tmp_path, *PATIENT, ranks=2, env=slow, training__steps=1, **SMALL_STEPS)
    assert not draft.exists()


def test_an_old_checkpoint_that_cannot_be_removed_stops_nothing(env, tmp_path):
    job = SMALL_STEPS | {"checkpoint__keep_latest_k": 2}
    done = train(tmp_path, env=trapped(env, "0 remove fail"), training__steps=4, **job)
    assert done.stderr.count("an old checkpoint stays: cannot remove") == 2
    train(tmp_path, training__steps=5, **job)
    assert sorted(path.name for path in (tmp_path / "checkpoint").iterdir()) == ["step-4", "step-5"]


def test_one_long_operation_is_no_stall(tmp_path):
    # The scalar rank spends seconds in the one matrix product of the MLP's gate and up.
    shape = write_shape(
        tmp_path / "config.json", num_hidden_layers=1, hidden_size=1280, intermediate_size=12_000
    )
    job = ["score", *EXACT, "--model", f"random:{shape}", ids(range(500)), *PATIENT]
    job += ["--prefill-chunk", 500]
    run_mixed([*job, "--isa", "scalar"], job)


@contextmanager
def started(arguments, ranks, env, **pipes):
    """A job in a process group of its own, as a shell would start it."""
    command = [*(MPIRUN + ["-n", ranks] if ranks > 1 else []), PROGRAM, *arguments]
    with subprocess.Popen(
        [str(word) for word in command],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", **env},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        process_group=0,
        **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        | pipes,
    ) as job:
        try:
            yield job
        finally:
            job.terminate()


def press_ctrl_c(job):
    os.killpg(job.pid, signal.SIGINT)
    _, log = job.communicate(timeout=60)
    assert job.returncode != 0
    assert b"lockstep: error" not in log


@pytest.mark.parametrize("ranks", [1, 2])
def test_ctrl_c_in_generation(env, tmp_path, ranks):
    with started([*ENDLESS, "--save-logits", tmp_path / "logits"], ranks, env) as job:
        assert job.stdout.read(100)
        press_ctrl_c(job)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("ranks", [1, 2])
def test_ctrl_c_in_a_save(env, two_steps, tmp_path, ranks):
    settings = {"training__steps": 2, **SMALL_STEPS}
    slow = trapped(env, "0 fsync hang 11")
    with started(train_arguments(tmp_path, *EXACT, **settings), ranks, slow) as job:
        wait_until(lambda: step_folder(tmp_path, 1).exists())
        wait_until((tmp_path / "checkpoint/.draft/model.safetensors").exists)
        press_ctrl_c(job)
    assert contents(step_folder(tmp_path, 1)) == contents(step_folder(two_steps, 1))
    assert not step_folder(tmp_path, 2).exists()
    train(tmp_path, **settings)
    assert contents(tmp_path) == contents(two_steps)


@pytest.mark.parametrize(
    "command", [["score", "--prompts"], ["tokenize", "--prompts"], ["replay"]], ids=lambda c: c[0]
)
def test_ctrl_c_while_reading(env, tmp_path, command):
    os.mkfifo(tmp_path / "input")
    with started([*command, tmp_path / "input"], 1, env) as job, open(tmp_path / "input", "w"):
        press_ctrl_c(job)
    assert job.returncode == -signal.SIGINT


def test_a_killed_launcher_leaves_no_rank_and_no_memory(env, tmp_path):
    # The launcher's own temporary files go with the test's folder.
    with started(ENDLESS, 2, env | {"TMPDIR": str(tmp_path)}) as job:
        assert job.stdout.read(100)
        processes = set(processes_with(env["JOB_MARKER"]))
        assert len(processes) == 3
        job.kill()
    wait_until(lambda: not processes & segment_creators())


def test_a_suspended_job_goes_on(env, tmp_path):
    trace = tmp_path / "rank-0.jsonl"
    with started([*ENDLESS, *PATIENT, "--trace", tmp_path], 2, env) as job:
        assert job.stdout.read(1)
        ranks = set(processes_with(env["JOB_MARKER"])) - {job.pid}
        assert len(ranks) == 2
        # The first to wake has been waiting for the other all the while.
        for rank in sorted(ranks):
            os.kill(rank, signal.SIGSTOP)
            time.sleep(0.3)
        time.sleep(6)
        written = trace.stat().st_size
        for rank in sorted(ranks, reverse=True):
            os.kill(rank, signal.SIGCONT)
            time.sleep(0.3)
        wait_until(lambda: trace.stat().st_size > written + 10_000)
        press_ctrl_c(job)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_reader_that_leaves_ends_generation(env, ranks):
    with started(ENDLESS, ranks, env) as job:
        assert job.stdout.read(100)
        job.stdout.close()
        assert job.wait(timeout=60) != 0


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_reader_that_leaves_ends_training(env, tmp_path, ranks):
    settings = SMALL_STEPS | {"training__steps": 10**6}
    with started(train_arguments(tmp_path, *EXACT, **settings), ranks, env) as job:
        assert any(b"saved" in line for line in job.stderr)
        job.stderr.close()
        assert job.wait(timeout=60) != 0
    last = max(int(path.name[5:]) for path in tmp_path.glob("checkpoint/step-*"))
    run(*SHORT, "--model", step_folder(tmp_path, last))


def test_every_command_reports_a_closed_pipe(tmp_path):
    result = run(*SHORT, "--out", "--trace", tmp_path / "trace").stdout
    (tmp_path / "result.json").write_text(result)
    assert json.loads(result)["responses"]
    reader, writer = os.pipe()
    os.close(reader)
    for arguments in [
        ["--help"],
        ["info"],
        ["score"],
        ["tokenize", "--prompt", "a"],
        ["train", "--job.print_config"],
        ["diff", tmp_path / "trace", "--json"],
        ["suite", "--list"],
    ]:
        with started(arguments, 1, {}, stdout=writer) as job:
            log = job.communicate(timeout=60)[1]
        assert (job.returncode, log.count(b"cannot write to standard output")) == (3, 1), arguments
    os.close(writer)
