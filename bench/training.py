#!/usr/bin/env python3
"""Measures the trainer's speed and memory as ratios. docs/benchmarks.md gives the method."""

import argparse
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from measuring import (
    MPIRUN,
    Contest,
    Row,
    choose_processors,
    parse_options,
    ratio_row,
    run,
    verdict,
)
from shapes import PRESETS

STEPS = 3  # the first is a warm-up
CPU_BATCH, GPU_BATCH, STATE_BATCH = (2, 512), (4, 2048), (1, 64)  # sequences, and their length
CPU_REACH, STATE_REACH = 1.2, 0.3
GPU_PEERS = {"ieee": ("fp32", 0.7), "sm90": ("bf16 autocast", 0.9)}  # a dtype, and the reach
FLOAT8_REACH = 0.02
SHARDS = 4


def figures(log: str, pattern: str) -> list[float]:
    found = [float(text.replace(",", "")) for text in re.findall(pattern, log)]
    if not found:
        sys.exit(f"nothing matches {pattern} in the log of lockstep train:\n{log}")
    return found


@dataclass(frozen=True)
class Bench(Contest):
    def train(self, shape: str, batch: tuple[int, int], *flags: str, ranks: int = 1) -> str:
        """The log of a deterministic run that recomputes nothing."""
        launcher = [*MPIRUN, "-n", str(ranks)] if ranks > 1 else []
        with tempfile.TemporaryDirectory() as folder:
            job = ["--deterministic", "--seed=1", f"--threads={max(self.threads // ranks, 1)}"]
            job += [f"--model.flavor={shape}", "--activation_checkpoint.mode=none"]
            job += [f"--training.local_batch_size={batch[0]}", f"--training.seq_len={batch[1]}"]
            job += ["--metrics.log_freq=1", f"--job.dump_folder={folder}", *flags]
            program = self.bin / "lockstep"
            return run(*launcher, program, "train", *job, processors=self.threads, log=True)

    def speed(self, shape: str, batch: tuple[int, int], device: str, arithmetic: str) -> float:
        flags = [f"--training.global_batch_size={batch[0]}", f"--training.steps={STEPS}"]
        log = self.train(shape, batch, f"--device={device}", f"--arithmetic={arithmetic}", *flags)
        return max(figures(log, r"tps: ([\d,]+)")[1:])

    def memory(self, shards: int) -> tuple[float, float]:
        """Rank 0's lasting state and peak resident memory, in MB."""
        flags = [f"--parallelism.data_parallel_shard_degree={shards}", "--training.steps=1"]
        flags += [f"--training.global_batch_size={SHARDS * STATE_BATCH[0]}", "--device=cpu"]
        log = self.train("135M", STATE_BATCH, *flags, ranks=shards)
        peak = figures(log, r"memory: +([\d.]+)GiB")[0] * 2**30 / 1e6
        return figures(log, r"rank 0 keeps ([\d.]+) MB")[0], peak


def speed_row(bench: Bench, shape: str, device: str, arithmetic: str = "ieee") -> Row:
    import peer_trainer  # PyTorch is slow to load, and not every row needs it

    on_cpu = device == "cpu"
    gpu_dtype, gpu_reach = GPU_PEERS[arithmetic]
    batch, reach = (CPU_BATCH, CPU_REACH) if on_cpu else (GPU_BATCH, gpu_reach)
    dtypes = peer_trainer.promising_dtypes(PRESETS[shape], bench.threads) if on_cpu else [gpu_dtype]
    peer = partial(peer_trainer.tokens_per_second, PRESETS[shape], batch, STEPS, device)
    ours, *peers = bench.fastest(
        partial(bench.speed, shape, batch, device, arithmetic),
        *(partial(peer, dtype) for dtype in dtypes),
    )
    best, dtype = max(zip(peers, dtypes, strict=True))
    has_amx = "amx_bf16" in Path("/proc/cpuinfo").read_text()
    note = f"its faster dtype, {'with' if has_amx else 'no'} AMX" if on_cpu else "no TF32"
    work = f"{'CPU' if on_cpu else 'GPU'} training, {shape}, {arithmetic}"
    work += f", {batch[0]} x {batch[1]} tokens"
    return ratio_row(f"{work}, against PyTorch in {dtype} ({note})", reach, ours, best, "tokens/s")


def state_row(bench: Bench) -> Row:
    (whole, whole_peak), (shard, shard_peak) = bench.memory(1), bench.memory(SHARDS)
    measured = f"{shard / whole:.2f}x ({shard:.0f} against {whole:.0f} MB; "
    measured += f"peak resident {shard_peak:.0f} against {whole_peak:.0f} MB)"
    work = f"Lasting state of a rank, 135M, {SHARDS} shards against 1"
    return Row(work, f"at most {STATE_REACH}x", measured, verdict(shard <= STATE_REACH * whole))


def float8_rows(bench: Bench) -> Iterator[Row]:
    def held_out_loss(*flags: str) -> float:
        job = ["--training.steps=200", "--training.global_batch_size=4", "--validation.enable"]
        job += ["--validation.freq=200", "--optimizer.lr=8e-4"]  # torchtitan's default rate
        log = bench.train("tiny", (2, 128), *job, *flags)
        return figures(log, r"validate step: +\d+ +loss: +([\d.]+)")[-1]

    float8 = ["--model.converters=float8", "--float8.emulate", "--float8.recipe_name"]
    runs = {"f32 (the control)": ["--dtype=f32"]}
    runs |= {f"{recipe} float8": [*float8, recipe] for recipe in ("tensorwise", "rowwise")}
    bf16 = held_out_loss()
    for name, flags in runs.items():
        loss = held_out_loss(*flags)
        gap = loss / bf16 - 1
        work = f"Held-out loss after 200 steps, {name} against bf16"
        measured = f"{gap:+.2%} ({loss:.4f} against {bf16:.4f})"
        yield Row(work, f"within {FLOAT8_REACH:.0%}", measured, verdict(abs(gap) <= FLOAT8_REACH))


def rows(bench: Bench, names: list[str]) -> Iterator[Row]:
    if "cpu" in names:
        yield speed_row(bench, "135M", "cpu")
    if "state" in names:
        yield state_row(bench)
    if "float8" in names:
        yield from float8_rows(bench)
    if "gpu" in names:
        yield from (speed_row(bench, shape, "cuda") for shape in ("135M", "1B"))
    if "sm90" in names:
        yield speed_row(bench, "1B", "cuda", "sm90")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--only", nargs="+", choices=["cpu", "state", "float8", "gpu", "sm90"], help="these rows"
    )
    choice.add_argument("--gpu", action="store_true", help="--only gpu, with 1 repeat by default")
    options = parse_options(parser, repeats=1 if "--gpu" in sys.argv else 3)
    # PyTorch runs in this process, so this confines both contenders alike.
    os.sched_setaffinity(0, choose_processors(options.threads))
    bench = Bench(options.bin, options.threads, options.repeats)
    bench.print_table(rows(bench, ["gpu"] if options.gpu else options.only or ["cpu", "state"]))


if __name__ == "__main__":
    main()
