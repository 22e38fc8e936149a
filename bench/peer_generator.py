"""Times transformers' Llama in bf16, and PyTorch's float8 product, on a GPU."""

import functools
from typing import Any

import torch
import transformers
from peer_torch import fastest_seconds, random_llama
from shapes import Shape

DEVICE = "cuda"
RUNS = 3  # the first compiles and warms up


@functools.cache
def model_of(shape: Shape) -> Any:
    return random_llama(shape, DEVICE, torch.bfloat16).eval().requires_grad_(False)


def next_tokens(model: Any, tokens: Any, cache: Any) -> Any:
    return model(tokens, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)


def prefill_speed(shape: Shape, length: int) -> float:
    prompt = torch.randint(shape.vocabulary, (1, length), device=DEVICE)
    return length / fastest_seconds(lambda: next_tokens(model_of(shape), prompt, None).item(), RUNS)


class Decoder:
    """Greedy steps on a static cache, compiled into a CUDA graph. No token goes to the host."""

    def __init__(self, shape: Shape, batch: int, prompt: int, steps: int) -> None:
        self.model, self.steps = model_of(shape), steps
        self.prompts = torch.randint(shape.vocabulary, (batch, prompt), device=DEVICE)
        self.cache = transformers.StaticCache(self.model.config, max_cache_len=prompt + steps)
        self.step = torch.compile(
            next_tokens, mode="reduce-overhead", fullgraph=True, dynamic=False
        )

    def speed(self) -> float:
        seconds = fastest_seconds(self.decode, RUNS, self.prefill)
        torch.cuda.empty_cache()  # the next contender needs the memory
        return len(self.prompts) * self.steps / seconds

    def prefill(self) -> None:
        self.cache.reset()
        self.tokens = next_tokens(self.model, self.prompts, self.cache)
        self.tokens.tolist()  # waits for the GPU

    def decode(self) -> None:
        for _ in range(self.steps):
            # The graph's next replay overwrites its output.
            self.tokens = self.step(self.model, self.tokens, self.cache).clone()
        self.tokens.tolist()


def float8_tflops(rows: int, outputs: int, depth: int) -> float:
    """One chain and an f32 result, as in lockstep's forward product."""
    x, weight = (
        torch.randn(lines, depth, device=DEVICE).to(torch.float8_e4m3fn)
        for lines in (rows, outputs)
    )
    one, repeats = torch.ones((), device=DEVICE), 100

    def work() -> None:
        for _ in range(repeats):
            out = torch._scaled_mm(
                x, weight.T, one, one, out_dtype=torch.float32, use_fast_accum=True
            )
        out[0, 0].item()

    return 2e-12 * rows * outputs * depth * repeats / fastest_seconds(work, RUNS)
