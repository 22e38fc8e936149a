"""What the PyTorch peers share."""

import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from shapes import Shape


def fastest_seconds(
    work: Callable[[], object], times: int, prepare: Callable[[], None] = lambda: None
) -> float:
    """Of all runs but the first."""
    seconds = []
    for _ in range(times):
        prepare()
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:])


def random_llama(shape: Shape, device: str, dtype: Any, **settings: Any) -> Any:
    config = transformers.LlamaConfig(
        vocab_size=shape.vocabulary,
        hidden_size=shape.hidden,
        intermediate_size=shape.ffn,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        head_dim=shape.head_size,
        num_hidden_layers=shape.layers,
        tie_word_embeddings=shape.tied,
        **settings,
    )
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
