"""Writes small checkpoints and reads logits, with the standard library alone."""

import json
import math
import random
import struct
from array import array
from typing import NamedTuple

EMBEDDING, HEAD, NORM = "model.embed_tokens.weight", "lm_head.weight", "model.norm.weight"

# No width is a multiple of a vector or a panel, and the heads do not add up to the hidden size.
CONFIG = {
    "model_type": "llama",
    "vocab_size": 259,
    "hidden_size": 67,
    "intermediate_size": 139,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 10,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
}

# Every sum spans more than one block of 128.
WIDE = {"vocab_size": 1101, "hidden_size": 203, "intermediate_size": 301, "head_dim": 34}
HUGE = {"hidden_size": 2**20, "intermediate_size": 2**20, "num_hidden_layers": 100}


class Weight(NamedTuple):
    shape: list
    values: array


def has_bias(config, module):
    if not module.endswith("_proj"):
        return False
    if config["model_type"] == "qwen2":
        return module[-6] in "qkv" and module.startswith("self_attn")
    return config.get("mlp_bias" if module.startswith("mlp") else "attention_bias")


def weight_shapes(config):
    hidden, ffn = config["hidden_size"], config["intermediate_size"]
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    layer = {
        "input_layernorm": [hidden],
        "self_attn.q_proj": [queries, hidden],
        "self_attn.k_proj": [keys, hidden],
        "self_attn.v_proj": [keys, hidden],
        "self_attn.o_proj": [hidden, queries],
        "post_attention_layernorm": [hidden],
        "mlp.gate_proj": [ffn, hidden],
        "mlp.up_proj": [ffn, hidden],
        "mlp.down_proj": [hidden, ffn],
    }
    if config["model_type"] == "qwen3":
        layer |= {f"self_attn.{side}_norm": [config["head_dim"]] for side in "qk"}
    layer = {f"{name}.weight": shape for name, shape in layer.items()} | {
        f"{name}.bias": shape[:1] for name, shape in layer.items() if has_bias(config, name)
    }
    table = [config["vocab_size"], hidden]
    shapes = {EMBEDDING: table, HEAD: table, NORM: [hidden]}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return shapes


def random_weights(**changes):
    rng = random.Random(0)
    weights = {}
    for name, shape in weight_shapes(CONFIG | changes).items():
        centre, spread = (1, 0.5) if len(shape) == 1 else (0, 2 / math.sqrt(shape[1]))
        centre = 0 if name.endswith("bias") else centre
        values = [rng.uniform(centre - spread, centre + spread) for _ in range(math.prod(shape))]
        weights[name] = Weight(shape, array("f", values))
    return weights


def write_tensors(path, weights, dtype="F32"):
    header, data = {}, b""
    for name, (shape, values) in weights.items():
        stored = values.tobytes()
        if dtype == "BF16":
            stored = array("H", stored)[1::2].tobytes()
        elif dtype == "F16":
            stored = struct.pack(f"<{len(values)}e", *values)
        offsets = [len(data), len(data) + len(stored)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += stored
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def shard_name(index, count):
    return f"model-{index + 1:05}-of-{count:05}.safetensors"


def write_model(folder, weights=None, dtype="F32", shards=1, **changes):
    """Writes CONFIG with these changes, and random weights unless some are given."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    weights = weights or random_weights(**changes)
    if shards == 1:
        write_tensors(folder / "model.safetensors", weights, dtype)
        return folder
    places = {name: shard_name(i % shards, shards) for i, name in enumerate(weights)}
    for shard in set(places.values()):
        part = {name: weights[name] for name in weights if places[name] == shard}
        write_tensors(folder / shard, part, dtype)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def write_scripted(folder, logits_after, **changes):
    """A model whose logits are exactly logits_after[last token], for up to 64 such tokens.

    Embeddings are one-hot and the layer adds nothing. Other tokens act like the first listed.
    """
    states = 64
    vocabulary = len(next(iter(logits_after.values())))
    changes |= {"vocab_size": vocabulary, "hidden_size": states}
    changes |= {"num_hidden_layers": 1, "rms_norm_eps": 0, "intermediate_size": 1}
    changes |= {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 2}
    weights = {
        name: Weight(shape, array("f", [0]) * math.prod(shape))
        for name, shape in weight_shapes(CONFIG | changes).items()
    }
    weights[NORM].values[:] = array("f", [1 / math.sqrt(states)] * states)
    state_of = {token: state for state, token in enumerate(logits_after)}
    for token in range(vocabulary):
        weights[EMBEDDING].values[token * states + state_of.get(token, 0)] = 1
    for token, logits in logits_after.items():
        weights[HEAD].values[state_of[token] :: states] = array("f", logits)
    return write_model(folder, weights, **changes)


def write_chain(folder, tokens, vocabulary, **changes):
    """A model that follows each of these distinct tokens with the next, and repeats the last."""
    logits_after = {
        token: [100 * (candidate == following) for candidate in range(vocabulary)]
        for token, following in zip(tokens, tokens[1:] + tokens[-1:], strict=True)
    }
    return write_scripted(folder, logits_after, **changes)


def read_logits(path, response=0):
    """One tensor of a --save-logits file."""
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    entry = json.loads(data[8:start])[f"logits.{response}"]
    begin, end = entry["data_offsets"]
    return Weight(entry["shape"], array("f", data[start + begin : start + end]))


def relative_rms(values, reference):
    return math.dist(values, reference) / math.hypot(*reference)
