#!/usr/bin/env python3
"""Plants single-bit faults and checks what `lockstep suite` says about each; then runs clean tests.

docs/testing.md gives the method.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

LAYERS, PROMPT_TOKENS, NEW_TOKENS = 2, 4, 12
CONFIG = {
    "model_type": "llama",
    "vocab_size": 259,
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
}
RANK_COUNTS = [2, 3, 4]

# The bits of an element of each output.
LAYER_OPS = {
    "": 32,
    ".input_layernorm": 16,
    ".self_attn.q_proj": 32,
    ".self_attn.k_proj": 32,
    ".self_attn.v_proj": 32,
    ".self_attn.attention": 16,
    ".self_attn.o_proj": 32,
    ".post_attention_layernorm": 16,
    ".mlp.gate_proj": 32,
    ".mlp.up_proj": 32,
    ".mlp.act_fn": 16,
    ".mlp.down_proj": 32,
}
OPS = {"model.embed_tokens": 32, "model.norm": 16, "lm_head": 32, "logits": 32} | {
    f"model.layers.{layer}{op}": bits for layer in range(LAYERS) for op, bits in LAYER_OPS.items()
}


@dataclass(frozen=True)
class Flip:
    ranks: int
    rank: int
    step: int
    op: str
    index: int
    bit: int

    def flag(self) -> str:
        where = f"rank={self.rank},step={self.step},op={self.op}"
        return f"--inject=flip,{where},index={self.index},bit={self.bit}"


@dataclass(frozen=True)
class Finding:
    flip: Flip
    located: bool
    reached_logits: bool
    changed_token: bool


def draw_flip(rng: random.Random) -> Flip:
    ranks, op = rng.choice(RANK_COUNTS), rng.choice(list(OPS))
    step = PROMPT_TOKENS + rng.randrange(NEW_TOKENS)
    return Flip(ranks, rng.randrange(ranks), step, op, rng.randrange(1000), rng.randrange(OPS[op]))


def write_test(seed: int, ranks: int, extra: list[str]) -> str:
    """One rank, then `ranks` ranks with the extra flags, both traced at op level."""
    flags = ["--model=random:{suite}/config.json", "--deterministic", f"--seed={seed}"]
    flags += ["--device=cpu", "--threads=1", "--ignore-eos", f"--max-new-tokens={NEW_TOKENS}"]
    flags += ["--prompt-ids=" + ",".join(str(1 + i) for i in range(PROMPT_TOKENS))]
    return (
        f'[[test]]\nname = "test"\nranks = [{ranks}]\ntrace_level = "op"\n'
        f'[[test.step]]\nname = "good"\nranks = 1\ngenerate = {json.dumps(flags)}\n'
        f'[[test.step]]\nname = "suspect"\nsame_as = "good"\n'
        f"generate = {json.dumps(flags + extra)}\n"
    )


def run_test(program: Path, folder: Path, test: str) -> dict[str, Any]:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "suite.toml").write_text(test)
    command = [str(program), "suite", str(folder), f"--suite={folder}/suite.toml"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(done.stderr)
    result: dict[str, Any] = json.loads((folder / "results.json").read_text())["tests"][0]
    return result


def read_values(path: Path, name: str) -> dict[int, object]:
    records = map(json.loads, path.read_text().splitlines())
    return {r["step"]: r.get("digest", r.get("value")) for r in records if r.get("name") == name}


def any_differs(run: Path, name: str) -> bool:
    good = read_values(run / "1-good/rank-0.jsonl", name)
    files = (run / "2-suspect").glob("rank-*.jsonl")
    return any(good[step] != got for path in files for step, got in read_values(path, name).items())


def is_located(flip: Flip, result: dict[str, Any]) -> bool:
    if result["outcome"] != "FAIL" or result["intermittent"] or "element" not in result:
        return False
    operation, element = result["operation"], result["element"]
    found, expected = element["found"], element["expected"]
    said = (operation["step"], operation["name"], found["rank"], found["bits"] ^ expected["bits"])
    return said == (flip.step, flip.op, flip.rank, 1 << flip.bit) and element["differing"] == 1


def try_flip(program: Path, folder: Path, seed: int) -> Finding:
    flip, folder = draw_flip(random.Random(seed)), folder / f"flip-{seed}"
    result = run_test(program, folder, write_test(seed, flip.ranks, [flip.flag()]))
    run = folder / f"test/ranks-{flip.ranks}"
    effects = any_differs(run, "logits"), any_differs(run, "token")
    return Finding(flip, is_located(flip, result), *effects)


def raises_alarm(program: Path, folder: Path, seed: int) -> bool:
    test = write_test(seed, draw_flip(random.Random(seed)).ranks, [])
    return bool(run_test(program, folder / f"clean-{seed}", test)["outcome"] != "PASS")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).resolve().parents[1] / "build/bin/lockstep"
    parser.add_argument("--program", type=Path, default=built)
    parser.add_argument("--flips", type=int, default=200)
    parser.add_argument("--clean", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=4, help="tests at a time")
    parser.add_argument("--keep", type=Path, help="leave the suites and their reports here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        where, first = (options.program, options.keep or Path(scratch)), options.first_seed
        findings = list(pool.map(partial(try_flip, *where), range(first, first + options.flips)))
        alarms = sum(pool.map(partial(raises_alarm, *where), range(first, first + options.clean)))
    missed = [finding.flip for finding in findings if not finding.located]
    for flip in missed:
        print(f"not located: {flip}")
    print(f"{len(findings) - len(missed)} of {len(findings)} flips located (step, op, rank, bit)")
    print(f"{sum(finding.reached_logits for finding in findings)} reached the logits")
    print(f"{sum(finding.changed_token for finding in findings)} changed a token")
    print(f"{alarms} of {options.clean} clean tests raised an alarm")
    return 1 if missed or alarms else 0


if __name__ == "__main__":
    sys.exit(main())
