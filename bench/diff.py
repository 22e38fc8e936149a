#!/usr/bin/env python3
"""Measures the processor time and peak memory of `lockstep diff` on large traces."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

OPS_A_STEP = 400


def write_rank(folder: Path, rank: int, ranks: int, records: int, wrong: bool) -> None:
    """Each rank has its own order: a walk in strides that share no factor with the count."""
    stride = records * (rank + 1) // (ranks + 2) + 1
    while math.gcd(stride, records) > 1:
        stride += 1
    with (folder / f"rank-{rank}.jsonl").open("w") as file:
        print(json.dumps({"format": 1, "rank": rank, "world_size": ranks}), file=file)
        for i in (at * stride % records for at in range(records)):
            digest = i + (wrong and i == records - 1)
            key = (
                f'"seq": 0, "step": {i // OPS_A_STEP}, "name": "model.layers.{i % OPS_A_STEP}.mlp"'
            )
            file.write(f'{{{key}, "digest": "{digest:016x}"}}\n')
        print('{"end": true}', file=file)


def measure(program: Path, folder: Path, equal: bool) -> str:
    command = [str(program), "diff", str(folder), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        _, _, usage = os.wait4(process.pid, 0)
        if json.loads(process.communicate()[0])["equal"] != equal:
            sys.exit("diff gave the wrong answer")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).resolve().parents[1] / "build/bin/lockstep"
    parser.add_argument("--program", type=Path, default=built)
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--records", type=int, nargs="+", default=[250_000, 1_000_000])
    options = parser.parse_args()
    print("| Records a rank | Equal | One differs |\n|---|---|---|")
    for records in options.records:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for rank in range(options.ranks):
                write_rank(folder, rank, options.ranks, records, wrong=False)
            equal = measure(options.program, folder, equal=True)
            write_rank(folder, 0, options.ranks, records, wrong=True)
            print(f"| {records:,} | {equal} | {measure(options.program, folder, equal=False)} |")


if __name__ == "__main__":
    main()
