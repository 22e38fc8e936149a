"""Times `lockstep generate`, and the memory bandwidth that bounds it."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Any

from measuring import MPIRUN, Contest, Row, ratio_row, run
from shapes import PRESETS


class Generator(Contest):
    def generate(
        self,
        model: str,
        prompt: int,
        steps: int,
        *,
        ranks: int = 1,
        processors: int | None = None,
        exact: bool = True,
        device: str = "cpu",
        trace: str | None = None,
        samples: int = 1,
        prompts: int = 1,
        more_flags: Sequence[str] = (),
    ) -> Any:
        """The metadata of a run that feeds `prompt` tokens and then decodes `steps` more."""
        processors = processors or self.threads
        flags = [f"--model={model}", f"--device={device}", "--seed=1", "--temperature=0", "--out"]
        # Prompts that start differently share no work and no cache.
        flags += [f"--prompt-ids={[1 + i, *range(2, prompt + 1)]}" for i in range(prompts)]
        flags += [f"--max-new-tokens={steps + 1}", f"--threads={max(processors // ranks, 1)}"]
        flags += [f"--batch-size={samples}", "--ignore-eos", *more_flags]
        flags += ["--deterministic"] if exact else []
        flags += [f"--trace={trace}"] if trace else []
        launcher = [*MPIRUN, "-n", str(ranks)] if ranks > 1 else []
        output = run(*launcher, self.bin / "lockstep", "generate", *flags, processors=processors)
        return json.loads(output)["metadata"]

    def decode(self, shape: str, steps: int, prompt: int = 1, **layout: Any) -> float:
        result = self.generate(f"random:{shape}", prompt, steps, **layout)
        return float(result["decode_tokens_per_sec"])

    def prefill(self, shape: str, size: int, **layout: Any) -> float:
        return float(self.generate(f"random:{shape}", size, 0, **layout)["prefill_tokens_per_sec"])

    def bandwidth(self, where: int | str) -> float:
        """GB/s for a thread count or "cuda"."""
        output = run(self.bin / "kernel_speed", "bandwidth", where, processors=self.threads)
        figures = re.findall(r"([\d.]+) GB/s", output)
        if len(figures) != 1:
            sys.exit(f"expected one figure in GB/s from kernel_speed, not: {output}")
        return float(figures[0])


def bandwidth_row(work: str, reach: float | None, shape: str, speed: float, limit: float) -> Row:
    used = speed * PRESETS[shape].step_bytes() / 1e9
    return ratio_row(work, reach, used, limit, f"GB/s, at {speed:.1f} tokens/s")
