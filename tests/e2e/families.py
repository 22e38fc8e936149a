"""A small model of every family and RoPE kind, and runs of it that any layout must repeat."""

from harness import EXACT, ids
from tiny_models import write_model
from training import SHAPE
from workloads import random_tokens

LINEAR = {"rope_type": "linear", "factor": 2.5}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}

# The sequences below span three blocks of keys, so a window can hide a whole one.
FAMILIES = {
    "llama 2": {"num_key_value_heads": 6, "rope_scaling": LINEAR},
    "llama 3 with biases": {"rope_scaling": LLAMA3, "attention_bias": True, "mlp_bias": True},
    "mistral": {"model_type": "mistral", "sliding_window": 37},
    "qwen2": {
        "model_type": "qwen2",
        "rope_scaling": YARN,
        "tie_word_embeddings": True,
        "use_sliding_window": True,
        "sliding_window": 140,
        "max_window_layers": 1,
    },
    "qwen3": {
        "model_type": "qwen3",
        "head_dim": 14,
        "rope_parameters": YARN | {"rope_theta": 1e6},
        "attention_bias": True,
    },
}
LENGTH = 290


def write_family(folder, name):
    # transformers wants the heads to divide a Llama's hidden size, whatever head_dim is.
    return write_model(folder, **SHAPE | {"hidden_size": 66} | FAMILIES[name])


def generation(folder):
    """Arguments for two sequences that cross the edges of blocks as they grow."""
    prompts = [ids(random_tokens(253)), ids(random_tokens(160))]
    return [*EXACT, "--model", folder, *prompts, "--max-new-tokens", 7, "--ignore-eos"]


def one_step(folder):
    """The settings of a step after which Adam's first moment is the gradient."""
    settings = {"optimizer__beta1": 0, "training__max_norm": 0, "training__steps": 1}
    settings |= {"training__local_batch_size": 1, "training__global_batch_size": 2}
    return settings | {"training__seq_len": LENGTH, "checkpoint__initial_load_path": folder}
