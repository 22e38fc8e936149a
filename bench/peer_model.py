"""Writes a bf16 GGUF file of random weights, for llama.cpp to be timed on."""

import math
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from shapes import Shape


def tensors(shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    hidden = shape.hidden
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    layer = {
        "attn_norm": (hidden,),
        "attn_q": (queries, hidden),
        "attn_k": (keys, hidden),
        "attn_v": (keys, hidden),
        "attn_output": (hidden, queries),
        "ffn_norm": (hidden,),
        "ffn_gate": (shape.ffn, hidden),
        "ffn_up": (shape.ffn, hidden),
        "ffn_down": (hidden, shape.ffn),
    }
    yield "token_embd", (shape.vocabulary, hidden)
    for index in range(shape.layers):
        for name, size in layer.items():
            yield f"blk.{index}.{name}", size
    yield "output_norm", (hidden,)
    if not shape.tied:
        yield "output", (shape.vocabulary, hidden)


def describe(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(8192)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.ffn)
    writer.add_block_count(shape.layers)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_rope_dimension_count(shape.head_size)
    writer.add_rope_freq_base(500000)
    writer.add_layer_norm_rms_eps(1e-5)
    for name, size in tensors(shape):
        is_norm = len(size) == 1
        kind = gguf.GGMLQuantizationType.F32 if is_norm else gguf.GGMLQuantizationType.BF16
        dtype = np.dtype(np.float32 if is_norm else np.uint16)
        writer.add_tensor_info(
            f"{name}.weight", size, dtype, math.prod(size) * dtype.itemsize, kind
        )


def write_model(path: Path, shape: Shape) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".partial")
    writer = gguf.GGUFWriter(draft, "llama")
    describe(writer, shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    random = np.random.default_rng(0)
    for _, size in tensors(shape):
        if len(size) == 1:
            writer.write_tensor_data(np.ones(size, np.float32))
        else:
            # Either sign, and magnitudes from 2^-7 to 2^-5: like trained weights, and never zero.
            bits = random.integers(0, 1 << 16, size, np.uint16)
            writer.write_tensor_data(bits & 0x80FF | 0x3C00)
    writer.close()
    draft.rename(path)
