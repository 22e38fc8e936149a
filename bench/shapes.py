"""Model shapes, and their bytes in bf16, worked out apart from the engine's own accounting."""

import json
from dataclasses import dataclass
from pathlib import Path

BF16_BYTES = 2
F32_BYTES = 4


@dataclass(frozen=True)
class Shape:
    vocabulary: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    layers: int
    tied: bool

    def shard_bytes(self, ranks: int, rank: int) -> float:
        """A rank's whole heads, the KV heads that they read, and an even share of other rows."""
        heads = range(self.heads * rank // ranks, self.heads * (rank + 1) // ranks)
        kv_heads = {head * self.kv_heads // self.heads for head in heads}
        head_rows = self.layers * (len(heads) + 2 * len(kv_heads)) * self.head_size
        other_rows = self.layers * (self.heads * self.head_size + 3 * self.ffn)
        other_rows += self.vocabulary * (1 if self.tied else 2)
        norms = 2 * self.layers + 1
        return self.hidden * (BF16_BYTES * (head_rows + other_rows / ranks) + F32_BYTES * norms)

    def step_bytes(self) -> float:
        """The weights that one decoding step reads, which is one row of an untied embedding."""
        unread = 0 if self.tied else (self.vocabulary - 1) * self.hidden * BF16_BYTES
        return self.shard_bytes(1, 0) - unread


PRESETS = {
    "135M": Shape(49152, 576, 1536, 9, 3, 64, layers=30, tied=True),
    "1B": Shape(128256, 2048, 8192, 32, 8, 64, layers=16, tied=True),
    "8B": Shape(128256, 4096, 14336, 32, 8, 128, layers=32, tied=False),
}


def read_shape(checkpoint: Path) -> Shape:
    config = json.loads((checkpoint / "config.json").read_text())
    heads = config["num_attention_heads"]
    return Shape(
        vocabulary=config["vocab_size"],
        hidden=config["hidden_size"],
        ffn=config["intermediate_size"],
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        head_size=config.get("head_dim") or config["hidden_size"] // heads,
        layers=config["num_hidden_layers"],
        tied=config.get("tie_word_embeddings", False),
    )
