"""Runs the built program as a user would, alone or under mpirun."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("LOCKSTEP_PROGRAM", ROOT / "build/bin/lockstep")).resolve()
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


def launch(command, status=0, env=None, **options):
    """Runs a command and checks its exit code; a status of None accepts any."""
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        env={**os.environ, **(env or {})},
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
