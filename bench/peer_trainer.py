"""Times training steps of transformers' Llama in eager PyTorch."""

import gc
from typing import Any

import torch
import transformers
from peer_torch import fastest_seconds, random_llama
from shapes import Shape

DTYPES = {"fp32": torch.float32, "bf16 autocast": torch.bfloat16}


def precision(device: str, dtype: str) -> Any:
    return torch.autocast(device, torch.bfloat16, enabled=DTYPES[dtype] == torch.bfloat16)


def probe_seconds(shape: Shape, dtype: str) -> float:
    """One small matrix product on the CPU, forward and backward."""
    layer = torch.nn.Linear(shape.hidden, shape.ffn, bias=False)
    inputs = torch.randn(256, shape.hidden, requires_grad=True)

    def work() -> None:
        with precision("cpu", dtype):
            outputs = layer(inputs)
        outputs.backward(torch.ones_like(outputs))

    return fastest_seconds(work, 4)


def ungrouped_attention(module: Any, query: Any, key: Any, value: Any, *_: Any, **__: Any) -> Any:
    """SDPA's fused fp32 kernel on a GPU needs a KV head for each query head."""
    key, value = (x.repeat_interleave(module.num_key_value_groups, dim=1) for x in (key, value))
    output = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    return output.transpose(1, 2), None


def step_seconds(
    shape: Shape, batch: tuple[int, int], steps: int, device: str, dtype: str
) -> float:
    transformers.AttentionInterface.register("ungrouped", ungrouped_attention)
    attention = "ungrouped" if (device, dtype) == ("cuda", "fp32") else "sdpa"
    settings = {"use_cache": False, "attn_implementation": attention}
    model = random_llama(shape, device, torch.float32, **settings).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, weight_decay=0.1, fused=True)

    def step() -> float:
        tokens = torch.randint(shape.vocabulary, batch, device=device)
        with precision(device, dtype):
            loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())  # waits for a GPU

    return fastest_seconds(step, steps)


def tokens_per_second(
    shape: Shape, batch: tuple[int, int], steps: int, device: str, dtype: str
) -> float:
    torch.set_float32_matmul_precision("highest")  # no TF32
    seconds = step_seconds(shape, batch, steps, device, dtype)
    gc.collect()
    torch.cuda.empty_cache()  # the next contender needs the memory
    return batch[0] * batch[1] / seconds


def promising_dtypes(shape: Shape, threads: int) -> list[str]:
    """Sets the CPU's threads, and leaves out a dtype whose products take twice the other's time."""
    torch.set_num_threads(threads)
    seconds = {dtype: probe_seconds(shape, dtype) for dtype in DTYPES}
    return [dtype for dtype in DTYPES if seconds[dtype] < 2 * min(seconds.values())]
