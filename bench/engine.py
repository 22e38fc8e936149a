#!/usr/bin/env python3
"""Measures the engine's speed and memory on a CPU. docs/benchmarks.md gives the method."""

import argparse
import json
import os
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from generating import Generator, bandwidth_row
from measuring import MPIRUN, Row, parse_options, ratio_row, run, verdict
from shapes import PRESETS, Shape, read_shape

EMPTY_MPI_PROGRAM = "#include <mpi.h>\nint main(void) { MPI_Init(0, 0); return MPI_Finalize(); }\n"


def wall_seconds(*command: object) -> float:
    start = time.perf_counter()
    run(*command)
    return time.perf_counter() - start


@dataclass(frozen=True)
class Bench(Generator):
    llama_bench: Path | None
    llama_batched_bench: Path | None
    cache: Path
    checkpoint: Path | None

    def peer_model(self) -> Path:
        model = self.cache / "random-1B-bf16.gguf"
        if not model.exists():
            from peer_model import write_model  # the only user of numpy and gguf

            write_model(model, PRESETS["1B"])
        return model

    def peer(self, prompt: int, steps: int) -> float:
        """Tokens a second on the 1B shape, with or without flash attention; 0 without a peer."""
        if not self.llama_bench:
            return 0
        flags = ["-m", self.peer_model(), "-p", prompt, "-n", steps, "-t", self.threads, "-ngl", 0]
        flags += ["-fa", "0,1", "-r", 1, "-o", "json"]
        results = json.loads(run(self.llama_bench, *flags, processors=self.threads))
        return max(float(result["avg_ts"]) for result in results)

    def batched_peer(self, batch: int, steps: int) -> float:
        """The same for the total speed of decoding several sequences."""
        if not self.llama_batched_bench:
            return 0
        command = [self.llama_batched_bench, "-m", self.peer_model(), "-c", 256 * batch, "-ngl", 0]
        command += ["-npp", 1, "-ntg", steps, "-npl", batch]
        command += ["-t", self.threads, "-tb", self.threads]
        outputs = [
            run(*command, "-fa", flash, "--output-format", "jsonl", processors=self.threads)
            for flash in ("on", "off")
        ]
        return max(map(float, re.findall(r'"speed_tg": ([\d.]+)', "".join(outputs))))


def peer_row(work: str, reach: float | None, ours: float, peer: float) -> Row:
    if peer == 0:
        return Row(work, f"{reach}x" if reach else "", f"{ours:.1f} tokens/s; no peer", "not run")
    return ratio_row(work, reach, ours, peer, "tokens/s")


def decode_rows(bench: Bench) -> Iterator[Row]:
    ours, peer, limit = bench.fastest(
        partial(bench.decode, "1B", 32),
        partial(bench.peer, 0, 32),
        partial(bench.bandwidth, bench.threads),
    )
    yield peer_row("CPU decode, 1B, against llama.cpp", 1.3, ours, peer)
    yield bandwidth_row("or against read bandwidth", 0.9, "1B", ours, limit)


def prefill_rows(bench: Bench) -> Iterator[Row]:
    ours, peer = bench.fastest(partial(bench.prefill, "1B", 256), partial(bench.peer, 256, 0))
    yield peer_row("CPU prefill of 256, 1B, against llama.cpp", 1.4, ours, peer)


def sharing_rows(bench: Bench) -> Iterator[Row]:
    def seconds(samples: int) -> float:
        return float(bench.generate("random:135M", 1000, 0, samples=samples)["generation_time_sec"])

    many, one = map(min, bench.take_turns(partial(seconds, 16), partial(seconds, 1)))
    work = "Prefill time of 16 samples of 1,000 tokens against one, 135M"
    measured = f"{many / one:.2f}x ({many:.2f} against {one:.2f} s)"
    yield Row(work, "under 1.3x", measured, verdict(many < 1.3 * one))


def batch_rows(bench: Bench) -> Iterator[Row]:
    decode = partial(bench.decode, "1B", 16)
    many, one, peer = bench.fastest(
        partial(decode, samples=32), decode, partial(bench.batched_peer, 32, 16)
    )
    yield ratio_row("CPU decode of 32 sequences, 1B, against one", 5, many, one, "tokens/s")
    yield peer_row("The same 32 against llama.cpp", None, many, peer)


def ranks_rows(bench: Bench) -> Iterator[Row]:
    decode = partial(bench.decode, "135M", 64, processors=2)
    eight, two = bench.fastest(partial(decode, ranks=8), partial(decode, ranks=2))
    yield ratio_row("8 ranks against 2, on 2 cores, 135M decode", 0.7, eight, two, "tokens/s")


def modes_rows(bench: Bench) -> Iterator[Row]:
    decode = partial(bench.decode, "135M", 64, ranks=2)
    exact, fast = bench.fastest(decode, partial(decode, exact=False))
    work = "Deterministic against fast, 2 CPU ranks, 135M decode"
    yield ratio_row(work, 0.97, exact, fast, "tokens/s")


def checks_rows(bench: Bench) -> Iterator[Row]:
    def share(ranks: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            result = bench.generate("random:135M", 1, 64, ranks=ranks, trace=folder)
        return float(100 * result["check_time_sec"] / result["generation_time_sec"])

    for ranks in (2, 8):
        percent = statistics.median(bench.take_turns(partial(share, ranks))[0])
        work = f"Step traces and agreement, 135M decode on {ranks} ranks"
        yield Row(work, "under 3%", f"{percent:.1f}% of the time", verdict(percent < 3))


def memory_row(bench: Bench, name: str, model: str, shape: Shape, ranks: int) -> Row:
    uses = [
        (
            rank["peak_resident_bytes"],
            1.15 * shape.shard_bytes(ranks, rank["rank"]) + rank["kv_cache_bytes"] + 100e6,
        )
        for rank in bench.generate(model, 256, 8, ranks=ranks)["ranks"]
    ]
    peak, allowed = max(uses, key=lambda use: use[0] / use[1])
    work = f"Memory of a rank, {name} on {ranks}"
    return Row(work, f"{allowed / 1e6:.0f} MB", f"{peak / 1e6:.0f} MB", verdict(peak <= allowed))


def memory_rows(bench: Bench) -> Iterator[Row]:
    models = [("1B", "random:1B", PRESETS["1B"])]
    if bench.checkpoint:
        models.append(("the checkpoint", str(bench.checkpoint), read_shape(bench.checkpoint)))
    for model in models:
        for ranks in (1, 8):
            yield memory_row(bench, *model, ranks)


def startup_rows(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        source, empty = Path(folder, "empty.c"), Path(folder, "empty")
        source.write_text(EMPTY_MPI_PROGRAM)
        run("mpicc", "-O2", source, "-o", empty)
        launch = partial(wall_seconds, *MPIRUN, "-n", 8)
        times = bench.take_turns(
            partial(launch, bench.bin / "generate", "--seed", 42), partial(launch, empty)
        )
    ours, floor = map(min, times)
    work = "`mpirun -n 8 generate --seed 42` against an empty MPI program"
    measured = f"{ours - floor:+.2f} s ({ours:.2f} against {floor:.2f} s)"
    yield Row(work, "+0.5 s", measured, verdict(ours - floor <= 0.5))


MEASUREMENTS = {
    "decode": decode_rows,
    "prefill": prefill_rows,
    "sharing": sharing_rows,
    "batch": batch_rows,
    "ranks": ranks_rows,
    "modes": modes_rows,
    "checks": checks_rows,
    "memory": memory_rows,
    "startup": startup_rows,
}


def parse_arguments() -> tuple[Bench, list[str]]:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lockstep")
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--llama-bench", type=Path, help="the peer, built natively for this CPU")
    add("--llama-batched-bench", type=Path, help="the peer for the batch rows")
    add("--cache", type=Path, default=cache, help="a folder for the peer's model (2.5 GB)")
    add("--checkpoint", type=Path, help="a Hugging Face folder to measure memory with too")
    add("--only", nargs="+", metavar="NAME", help=f"some of {','.join(MEASUREMENTS)}")
    options = parse_options(parser, repeats=5)

    names = ",".join(options.only).split(",") if options.only else list(MEASUREMENTS)
    if unknown := set(names) - set(MEASUREMENTS):
        parser.error(f"--only takes {', '.join(MEASUREMENTS)}; not {', '.join(unknown)}")
    peers = [
        path and path.absolute() for path in (options.llama_bench, options.llama_batched_bench)
    ]
    needed = [*peers]
    needed += [options.bin / "kernel_speed"] if "decode" in names else []
    needed += [options.checkpoint / "config.json"] if options.checkpoint else []
    if missing := [str(path) for path in needed if path and not path.is_file()]:
        parser.error(f"not found: {', '.join(missing)}")
    bench = Bench(
        options.bin,
        options.threads,
        options.repeats,
        peers[0],
        peers[1],
        options.cache,
        options.checkpoint,
    )
    return bench, names


def main() -> None:
    bench, names = parse_arguments()
    bench.print_table(row for name in names for row in MEASUREMENTS[name](bench))


if __name__ == "__main__":
    main()
