"""Runs the built program as a user would, alone or under mpirun."""

import functools
import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("LOCKSTEP_PROGRAM", ROOT / "build/bin/lockstep")).resolve()
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
EXACT = ["--deterministic", "--seed", 42]
ENDLESS = ["generate", *EXACT, "--batch-size", 4000, "--max-batch", 1, "--ignore-eos"]


def launch(command, status=0, env=None, gpus=False, **options):
    """Runs a command and checks its exit code; a status of None accepts any.

    GPUs and the hub are hidden unless asked for, so that a test means the same on every machine.
    """
    hidden = {} if gpus else {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        env={**os.environ, "HF_HUB_OFFLINE": "1", **hidden, **(env or {})},
        stdin=subprocess.DEVNULL,
        timeout=600,
        check=False,
        **options,
    )
    assert status in (None, done.returncode), f"exit {done.returncode}: {done.stderr}"
    return done


def run(*args, ranks=1, program=PROGRAM, **options):
    return launch([*(MPIRUN + ["-n", ranks] if ranks > 1 else []), program, *args], **options)


def run_mixed(*arguments_by_rank, **options):
    """One job whose ranks each have their own arguments."""
    parts = [[":", "-n", 1, PROGRAM, *arguments] for arguments in arguments_by_rank]
    return launch(MPIRUN + [word for part in parts for word in part][1:], **options)


def generate(*args, **options):
    return json.loads(run("generate", "--out", *args, **options).stdout)


def generate_mixed(common, *extras_by_rank, **options):
    jobs = [["generate", "--out", *common, *extras] for extras in extras_by_rank]
    return json.loads(run_mixed(*jobs, **options).stdout)


def score(*args, **options):
    return json.loads(run("score", *args, **options).stdout)


def ids(tokens):
    """The flag for a prompt of these tokens."""
    return "--prompt-ids=" + ",".join(map(str, tokens))


def write_requests(path, requests):
    path.write_text("".join(json.dumps(request) + "\n" for request in requests))
    return path


def column(result, key):
    return [response[key] for response in result["responses"]]


def bits(result):
    """All that the arithmetic decides in each response."""
    keys = ["output_ids", "logprobs", "logits_digest", "residual_digest"]
    return [{key: response[key] for key in keys} for response in result["responses"]]


def the_error(done, *words):
    """Checks that a run printed one error, with these words, and returns all from its start."""
    _, *errors = done.stderr.split("lockstep: error: ")
    assert len(errors) == 1, done.stderr
    # Open MPI frames its own remarks with dashes.
    message = errors[0].split("-" * 20)[0]
    for word in words:
        assert str(word) in message, message
    return message


def refused(args, *words, **options):
    """Checks that a command line is bad input: exit 2, one message and no result."""
    done = run(*args, status=2, **options)
    assert done.stdout == ""
    return the_error(done, *words)


def read_trace(folder, rank=0):
    """The records of a finished trace, by (seq, step, name)."""
    lines = (folder / f"rank-{rank}.jsonl").read_text(encoding="utf-8").split("\n")[:-1]
    header, *records, end = map(json.loads, lines)
    assert (header["format"], header["rank"], end) == (1, rank, {"end": True})
    found = {(r["seq"], r["step"], r["name"]): r.get("digest", r.get("value")) for r in records}
    assert len(found) == len(records) > 0
    return found


@functools.cache
def info(gpus=False):
    """The lines of `lockstep info`, by their labels."""
    lines = run("info", gpus=gpus).stdout.splitlines()
    return {label: text.strip() for label, _, text in (line.partition(":") for line in lines)}
