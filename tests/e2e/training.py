"""Runs `lockstep train` and reads what it leaves, with the standard library alone."""

import hashlib
import json
import random

from harness import EXACT, run
from tiny_models import CONFIG

# Awkward widths with the built-in tokenizer's vocabulary. Sequences cross a block of 128 keys.
SHAPE = CONFIG | {"vocab_size": 1030, "bos_token_id": 1, "eos_token_id": 2}
FLOAT8_SHAPE = {"vocab_size": 1040, "hidden_size": 48, "intermediate_size": 144, "head_dim": 16}
FLOAT8 = ["--model.converters=float8", "--float8.emulate"]
RECIPES = ["tensorwise", "rowwise", "rowwise_with_gw_hp"]
SENTENCE = "once upon a time the little fox found an old red hat by Zoë's river, and smiled."
WORDS = SENTENCE.split()


def keys(**settings):
    """Flags from keywords: training__steps=3 is --training.steps=3."""
    return [f"--{key.replace('__', '.')}={value}" for key, value in settings.items()]


def layout(tensor=1, replicas=1, shards=1):
    """The keywords of `train` for a layout."""
    return {
        "ranks": tensor * replicas * shards,
        "parallelism__tensor_parallel_degree": tensor,
        "parallelism__data_parallel_replicate_degree": replicas,
    }


def train_arguments(folder, *args, **settings):
    defaults = {"checkpoint__enable": True, "training__steps": 3, "training__seq_len": 33}
    return ["train", *keys(job__dump_folder=folder, **defaults | settings), *args]


def train(folder, *args, mode=EXACT, **settings):
    """Keywords with two underscores are job keys; the others go to `run`."""
    options = {key: settings.pop(key) for key in list(settings) if "__" not in key}
    return run(*train_arguments(folder, *mode, *args, **settings), **options)


def write_shape(path, **changes):
    path.write_text(json.dumps(SHAPE | changes))
    return path


def documents(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randrange(1, 40))) for _ in range(count)]


def write_documents(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def step_folder(folder, step):
    return folder / f"checkpoint/step-{step}"


def contents(folder):
    """A hash of every file below a folder."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    assert files
    return {str(f.relative_to(folder)): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}
