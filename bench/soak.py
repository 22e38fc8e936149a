#!/usr/bin/env python3
"""Looks for rare hangs and mismatches in many short runs, and for growing memory in a long one."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from measuring import MPIRUN, run

EXACT = ["generate", "--deterministic", "--seed=42", "--ignore-eos", "--device=cpu"]
HANG_SECONDS = 300
MOST_GROWTH_MB = 1.0
SHAPE = {"hidden": 64, "layers": 2, "heads": 4, "kv_heads": 2}


def bits(result: str) -> list[str]:
    return [response["logits_digest"] for response in json.loads(result)["responses"]]


def repeat(program: Path, runs: int, burners: int) -> bool:
    job = [str(program), *EXACT, "--max-new-tokens=8", "--batch-size=2", "--out"]
    expected = bits(run(*job))
    hangs = failures = mismatches = 0
    slowest = 0.0
    with ExitStack() as stack:
        for _ in range(burners):
            burner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(burner.kill)
        for number in range(runs):
            transport = f"--transport={['shm', 'mpi'][number % 2]}"
            command = ["timeout", "-k10", str(HANG_SECONDS), *MPIRUN, "-n", "8", *job, transport]
            start = time.monotonic()
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
            )
            seconds = time.monotonic() - start
            slowest = max(slowest, seconds)
            if done.returncode == 0:
                mismatches += bits(done.stdout) != expected
                continue
            hangs += seconds >= HANG_SECONDS
            failures += seconds < HANG_SECONDS
            print(f"run {number}: exit {done.returncode}\n{done.stderr}", file=sys.stderr)
    print(
        f"{runs} runs of 8 ranks beside {burners} busy processes: {hangs} hangs, "
        f"{failures} failures, {mismatches} mismatches; the slowest took {slowest:.1f} s"
    )
    return hangs + failures + mismatches == 0


def resident_mb(process: str) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) / 1000


def watch_memory(program: Path, tokens: int, transport: str) -> bool:
    """One sequence on two ranks. Its KV cache is touched as it fills, so that part may grow."""
    config = {
        "model_type": "llama",
        "vocab_size": 1024,
        "hidden_size": SHAPE["hidden"],
        "intermediate_size": 128,
        "num_hidden_layers": SHAPE["layers"],
        "num_attention_heads": SHAPE["heads"],
        "num_key_value_heads": SHAPE["kv_heads"],
        "max_position_embeddings": 2 * tokens,
    }
    marks = [tokens // 10, tokens // 2, tokens]
    readings = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        # It asks for more than it reads, so that the ranks are still there to be measured.
        job = [str(program), *EXACT, f"--model=random:{folder}", "--prompt-ids=1"]
        job += [f"--max-new-tokens={2 * tokens}", f"--transport={transport}"]
        with subprocess.Popen(
            [*MPIRUN, "-n", "2", *job], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        ) as launcher:
            assert launcher.stdout
            seen = 0
            for mark in marks:
                while seen <= mark:
                    character = launcher.stdout.read(1) or sys.exit("the job ended early")
                    seen += character in b" ,"
                ranks = run("pgrep", "-P", launcher.pid).split()
                readings.append(max(resident_mb(rank) for rank in ranks))
            launcher.terminate()
            launcher.communicate()
    # Each rank has one KV head: a key and a value of two bytes an element, in each layer.
    cache_mb = (marks[-1] - marks[0]) * SHAPE["layers"] * 4 * SHAPE["hidden"] / SHAPE["heads"] / 1e6
    shown = ", ".join(f"{mb:.1f} MB at {mark}" for mark, mb in zip(marks, readings, strict=True))
    print(f"a rank's memory on {transport}: {shown} tokens; the KV cache took {cache_mb:.1f} MB")
    return readings[-1] - readings[0] <= cache_mb + MOST_GROWTH_MB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--bin", type=Path, default=Path(__file__).resolve().parents[1] / "build/bin")
    add("--runs", type=int, default=200, help="of 8 ranks; default 200")
    add("--burners", type=int, default=2, help="busy processes beside them; default 2")
    add("--tokens", type=int, default=10_000, help="in the long run; default 10000")
    options = parser.parse_args()
    program = options.bin.absolute() / "lockstep"
    passed = [watch_memory(program, options.tokens, transport) for transport in ("shm", "mpi")]
    passed.append(repeat(program, options.runs, options.burners))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
