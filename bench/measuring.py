"""What the benchmarks share: running programs, taking turns and printing a table."""

import argparse
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
# After these notices, a run is not the one that its row names.
FALLBACKS = ("without a CUDA graph", "memory limits the KV cache")


@dataclass(frozen=True)
class Row:
    work: str
    reach: str
    measured: str
    verdict: str


def verdict(met: bool) -> str:
    return "met" if met else "short"


def ratio_row(work: str, reach: float | None, ours: float, other: float, unit: str) -> Row:
    measured = f"{ours / other:.2f}x ({ours:.1f} against {other:.1f} {unit})"
    if reach is None:
        return Row(work, "", measured, "")
    return Row(work, f"{reach}x", measured, verdict(ours >= reach * other))


def processors_by_core() -> list[list[int]]:
    """The processors that this process may run on, grouped by physical core."""
    cores: dict[str, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), []).append(cpu)
    return list(cores.values())


def choose_processors(count: int) -> list[int]:
    """On separate cores first."""
    cores = processors_by_core()
    return ([core[0] for core in cores] + [cpu for core in cores for cpu in core[1:]])[:count]


def run(*command: object, processors: int | None = None, log: bool = False) -> str:
    """A command's output, or its log. It may be confined to some processors."""
    words = [str(word) for word in command]
    if processors:
        words = ["taskset", "-c", ",".join(map(str, choose_processors(processors))), *words]
    done = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
    )
    if done.returncode != 0 or any(notice in done.stderr for notice in FALLBACKS):
        sys.exit(f"exit {done.returncode} from {shlex.join(words)[:400]}\n{done.stderr}")
    return done.stderr if log else done.stdout


@dataclass(frozen=True)
class Contest:
    bin: Path
    threads: int
    repeats: int

    def take_turns(self, *contenders: Callable[[], float]) -> list[tuple[float, ...]]:
        """Each contender's results. Turns spread a drift in the machine's speed over all."""
        rounds = [[contender() for contender in contenders] for _ in range(self.repeats)]
        return list(zip(*rounds, strict=True))

    def fastest(self, *contenders: Callable[[], float]) -> list[float]:
        return [max(speeds) for speeds in self.take_turns(*contenders)]

    def print_table(self, rows: Iterable[Row]) -> None:
        info = run(self.bin / "lockstep", "info")
        hardware = re.findall(r"^(?:CPU|GPU \d+): +([^,\n]*)", info, re.MULTILINE)
        print(f"{'; '.join(hardware)}; {self.threads} threads; best of {self.repeats}.\n")
        print("| Work | Reach | Measured | |\n|---|---|---|---|", flush=True)
        for row in rows:
            print(f"| {row.work} | {row.reach} | {row.measured} | {row.verdict} |", flush=True)


def parse_options(parser: argparse.ArgumentParser, repeats: int) -> argparse.Namespace:
    """Adds the options of a Contest to the parser's own, and checks them."""
    programs = Path(__file__).resolve().parents[1] / "build/bin"
    add = parser.add_argument
    add("--bin", type=Path, default=programs, help="the folder of the built programs")
    add("--threads", type=int, default=len(processors_by_core()), help="default: one a core")
    add("--repeats", type=int, default=repeats, help=f"the best counts; default {repeats}")
    options = parser.parse_args()
    options.bin = options.bin.absolute()
    if options.repeats < 1 or not 1 <= options.threads <= len(os.sched_getaffinity(0)):
        parser.error("--repeats must be positive, and --threads from 1 to the processor count")
    if not (options.bin / "lockstep").is_file():
        parser.error(f"not found: {options.bin / 'lockstep'}")
    return options
