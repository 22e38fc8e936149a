#!/usr/bin/env python3
"""Measures the engine's speed on one GPU. docs/benchmarks.md gives the method."""

import argparse
import csv
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from generating import Generator, bandwidth_row
from measuring import Row, parse_options, ratio_row, run
from shapes import PRESETS

MODES = ("ieee", "sm90", "fast")
DECODE_STEPS = 128
BATCH, BATCH_CONTEXT, BATCH_STEPS = 64, 1024, 64
PROMPT, PROMPTS = 2048, 8
PRODUCTS = [(2048, 6144, 4096), (2048, 4096, 4096), (2048, 28672, 4096), (2048, 4096, 14336)]


class Bench(Generator):
    def in_modes(
        self, measure: Callable[..., float], *flags: str, prompts: int = 1
    ) -> list[Callable[[], float]]:
        """A contender for each of MODES."""
        on_gpu = partial(measure, device="cuda", prompts=prompts)
        return [
            partial(on_gpu, more_flags=flags),
            partial(on_gpu, more_flags=[*flags, "--arithmetic=sm90"]),
            partial(on_gpu, more_flags=flags, exact=False),
        ]

    def warm_prefill(self, prompts: int, **layout: Any) -> float:
        """Tokens a second, without the first pass, which loads kernels and starts cuBLAS."""
        first, every = (
            count * PROMPT / self.prefill("8B", PROMPT, prompts=count, **layout)
            for count in (1, 1 + prompts)
        )
        return prompts * PROMPT / (every - first)

    def product_tflops(self, provider: str, precision: str = "bf16") -> float:
        flags = ["--op=matmul", "--device=cuda", "--metrics=tflops", "--csv"]
        flags += [f"--only={provider}", f"--precision={precision}"]
        flags += [f"--shape={rows},{outputs},{depth}" for rows, outputs, depth in PRODUCTS]
        table = run(self.bin / "lockstep", "bench", *flags)
        _, *cells, _ = (row[1] for row in csv.reader(table.splitlines(), delimiter=";"))
        try:
            return statistics.geometric_mean(map(float, cells))
        except ValueError:
            sys.exit(f"{provider} failed:\n{table}")


def bandwidth_rows(bench: Bench) -> Iterator[Row]:
    for shape, reach in (("8B", 0.85), ("1B", 0.65)):
        decode = partial(bench.decode, shape, DECODE_STEPS)
        contenders = [*bench.in_modes(decode), bench.in_modes(decode, "--cudagraph=false")[0]]
        *speeds, limit = bench.fastest(*contenders, partial(bench.bandwidth, "cuda"))
        names = [*MODES, "ieee without a graph"]
        for name, speed in zip(names, speeds, strict=True):
            work = f"Decode, {shape}, {name}, against copy bandwidth"
            yield bandwidth_row(work, reach if name in MODES[:2] else None, shape, speed, limit)


def peer_rows(
    work: str, speeds: list[float], sm90_reach: float, ieee_reach: float | None = None
) -> Iterator[Row]:
    ieee, sm90, fast, peer = speeds
    yield ratio_row(f"{work}, ieee, against transformers", ieee_reach, ieee, peer, "tokens/s")
    yield ratio_row(f"{work}, sm90, against transformers", sm90_reach, sm90, peer, "tokens/s")
    yield ratio_row(f"{work}, sm90, against fast mode", 0.95, sm90, fast, "tokens/s")


def decode_rows(bench: Bench) -> Iterator[Row]:
    from peer_generator import Decoder  # PyTorch is slow to load, and not every row needs it

    ours = bench.in_modes(partial(bench.decode, "8B", DECODE_STEPS))
    peer = Decoder(PRESETS["8B"], 1, 1, DECODE_STEPS)
    yield from peer_rows("Decode, 8B", bench.fastest(*ours, peer.speed), 1.35, 1.35)


def batch_rows(bench: Bench) -> Iterator[Row]:
    from peer_generator import Decoder

    prompt = BATCH_CONTEXT - BATCH_STEPS // 2
    decode = partial(bench.decode, "8B", BATCH_STEPS, prompt=prompt)
    # One pass for all prompts, so that every step has the whole batch.
    ours = bench.in_modes(decode, f"--prefill-chunk={BATCH * prompt}", prompts=BATCH)
    peer = Decoder(PRESETS["8B"], BATCH, prompt, BATCH_STEPS)
    work = f"Decode of {BATCH} sequences at {BATCH_CONTEXT:,} tokens, 8B"
    yield from peer_rows(work, bench.fastest(*ours, peer.speed), 1.2)


def prefill_rows(bench: Bench) -> Iterator[Row]:
    from peer_generator import prefill_speed

    ours = bench.in_modes(bench.warm_prefill, f"--prefill-chunk={PROMPT}", prompts=PROMPTS)
    speeds = bench.fastest(*ours, partial(prefill_speed, PRESETS["8B"], PROMPT))
    yield from peer_rows(f"Prefill of {PROMPT:,}, 8B", speeds, 1.05)
    yield ratio_row("The same in ieee, against fast mode", None, speeds[0], speeds[2], "tokens/s")


def matmul_rows(bench: Bench) -> Iterator[Row]:
    for work, provider, precision, reach in (
        ("Products, sm90, against cuBLAS in bf16", "cuda_sm90", "bf16", 0.9),
        ("Products, ieee, against cuBLAS in fp32", "cuda", "f32", 0.75),
    ):
        ours, peer = bench.fastest(
            *(partial(bench.product_tflops, name, precision) for name in (provider, "cublas"))
        )
        yield ratio_row(work, reach, ours, peer, "TFLOP/s")


def float8_rows(bench: Bench) -> Iterator[Row]:
    from peer_generator import float8_tflops

    ours, bf16, peer = bench.fastest(
        partial(bench.product_tflops, "cuda_fp8"),
        partial(bench.product_tflops, "cuda_sm90"),
        lambda: statistics.geometric_mean(float8_tflops(*shape) for shape in PRODUCTS),
    )
    yield ratio_row("Products, float8, against sm90", 1.4, ours, bf16, "TFLOP/s")
    yield ratio_row("The same against `torch._scaled_mm`", None, ours, peer, "TFLOP/s")


MEASUREMENTS = {
    "bandwidth": bandwidth_rows,
    "matmul": matmul_rows,
    "float8": float8_rows,
    "prefill": prefill_rows,
    "decode": decode_rows,
    "batch": batch_rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, help="these rows")
    options = parse_options(parser, repeats=2)
    bench = Bench(options.bin, options.threads, options.repeats)
    names = options.only or MEASUREMENTS
    bench.print_table(row for name in names for row in MEASUREMENTS[name](bench))


if __name__ == "__main__":
    main()
