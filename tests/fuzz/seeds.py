"""Writes each fuzz target's first inputs, most of them the program's own output.

Usage: seeds.py FOLDER, in a scratch folder and with tests/e2e on PYTHONPATH.
"""

import base64
import json
import sys
from pathlib import Path

import tiny_tokenizers
from harness import EXACT, ROOT, run
from tiny_models import CONFIG, random_weights, write_tensors
from traces import changed, story, write_trace

TEXT = "<s>Once upon a  time, Zoë's fox\n\n had 1234 \U0001f600 e\u0301 [both] <|im_end|>"
SMALLEST = {"vocab_size": 3, "hidden_size": 2, "intermediate_size": 1, "num_hidden_layers": 1}
SMALLEST |= {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 2}
ROPES = [
    {"rope_type": "linear", "factor": 2},
    {"type": "yarn", "factor": 4, "original_max_position_embeddings": 64, "beta_fast": 32},
    {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    | {"original_max_position_embeddings": 64},
]


def as_bytes(part):
    if isinstance(part, Path):
        return part.read_bytes()
    if isinstance(part, dict | list):
        part = json.dumps(part, ensure_ascii=False)
    return part.encode() if isinstance(part, str) else part


def seed(target, *parts):
    folder = Path(sys.argv[1]) / target
    folder.mkdir(parents=True, exist_ok=True)
    number = len(list(folder.iterdir()))
    (folder / str(number)).write_bytes(b"\n8<\n".join(map(as_bytes, parts)))


def seed_texts():
    for encoding in ["utf-8", "utf-8-sig", "utf-16"]:
        for target in ["text", "dataset"]:
            seed(target, TEXT.replace("\n", "\r\n").encode(encoding))
        seed("dataset", (json.dumps({"text": TEXT}) + "\n").encode(encoding) * 2)
    seed("json", json.dumps({"a": [TEXT, -1.5e-7, 2**64 - 1, -(2**63), None, True, {}]}, indent=1))
    for pattern in [tiny_tokenizers.LLAMA3_WORDS, r"[\s\d]|\p{Han}+|(?:e|\x41){2,}?\.\u00e9"]:
        seed("pattern", TEXT, pattern)


def seed_settings():
    for path in [ROOT / "assets/train.toml", ROOT / "integration/suites/inputs/job.toml"]:
        seed("job_config", path)
    settings = run("train", "--job.dry_run").stdout.splitlines()
    for start in range(0, len(settings), 8):
        pairs = [line.split(" = ", 1) for line in settings[start : start + 8]]
        seed("flags", "\n".join(f"--{key}\n{value}" for key, value in pairs))
    seed("flags", "--inject=flip,rank=2,step=1,op=lm_head\n--seed\n7\n--checkpoint.no_enable")
    seed("flags", "--checkpoint.initial_load_path=org/name@refs/pr/1")
    for path in [*ROOT.glob("integration/suites/*.toml"), *ROOT.glob("examples/*.toml")]:
        for test in path.read_text().split("[[test]]")[1:]:
            seed("suite", "[[test]]" + test)


def seed_models():
    for family, rope in zip(["llama", "mistral", "qwen2", "qwen3"], [*ROPES, None], strict=True):
        window = {"sliding_window": 8, "use_sliding_window": True, "max_window_layers": 1}
        config = CONFIG | {"model_type": family, "eos_token_id": [2, 3]} | window
        seed("model_config", config | {"rope_scaling": rope, "attention_bias": True})
        seed("model_config", config | {"rope_parameters": rope, "rope_theta": 1e4})
    weights, file = random_weights(**SMALLEST), Path("weights")
    write_tensors(file, weights, "BF16")
    seed("safetensors", file)
    index = {"weight_map": dict.fromkeys(weights, "shard")}
    seed("model_folder", "", CONFIG | SMALLEST, {"eos_token_id": 2}, "", file)
    seed("model_folder", "", CONFIG | SMALLEST, "", index, "", file)
    Path("shape.json").write_text(json.dumps(CONFIG | SMALLEST))
    job = ["--model.flavor=shape.json", "--training.steps=2", "--training.seq_len=2"]
    job += ["--checkpoint.enable", "--checkpoint.no_last_save_model_only"]
    run("train", *EXACT, *job, "--job.dump_folder=job")
    seed("metrics", Path("job/metrics.jsonl"))
    saved = Path("job/checkpoint/step-2")
    seed("model_folder", saved / "lockstep.json", saved / "config.json")


def shrunk(library, merges=12):
    """A tokenizer.json that is mostly structure, since mutations fall evenly on its bytes."""
    parts = json.loads(library.to_str())
    model = parts["model"]
    model["merges"] = model["merges"][:merges]
    kept = {piece for pair in model["merges"] for piece in [*pair, "".join(pair)]}
    kept |= {*TEXT, "<unk>", "<0xC3>", "<0xAB>"}
    model["vocab"] = {token: id for token, id in model["vocab"].items() if token in kept}
    return parts


def seed_tokenizers():
    libraries = [tiny_tokenizers.llama3(), tiny_tokenizers.qwen2()]
    libraries += [tiny_tokenizers.added_token_flags()]
    libraries += [tiny_tokenizers.metaspace("first", flag, flag, flag) for flag in (False, True)]
    for library in libraries:
        seed("tokenizer_json", TEXT, {}, shrunk(library))
    config = {"add_bos_token": True, "eos_token": {"content": "</s>"}}
    config["added_tokens_decoder"] = {"1": {"content": "<s>", "special": True}}
    seed("sentencepiece", TEXT, config, ROOT / "assets/tokenizer.model")
    tokens = [bytes([byte]) for byte in range(256)] + [b"On", b"ce", b"Once", b" a"]
    ranks = "".join(f"{base64.b64encode(token).decode()} {i}\n" for i, token in enumerate(tokens))
    seed("tiktoken", TEXT, "", ranks)


def seed_results():
    seed("requests", "", ROOT / "integration/suites/inputs/requests.jsonl")
    request = {"prompt": "Zoë", "id": "a", "n": 2, "stop": ["."], "top_k": 3, "max_new_tokens": 2}
    seed("requests", "", request)
    turns = [{"role": role, "content": TEXT} for role in ["system", "user", "assistant", "user"]]
    seed("requests", "123", {"messages": turns})
    Path("requests").write_text(json.dumps(request))
    for command in [["generate", "--out"], ["score"]]:
        result = run(*command, *EXACT, "--prompts=requests").stdout
        seed("result", result)
        seed("logprobs", result)
    entry = {"input_ids": [1, 17], "output_ids": [300], "logprobs": [-2.5], "id": 1}
    seed("logprobs", [entry, {"input_ids": [1, 5], "logprobs": [None, -1]}])
    seed("logprobs", f"{json.dumps(entry)}\n" * 2)


def seed_traces():
    def traced(folder, *flags):
        record = ["--trace-level=op", "--trace-values=0,1,model.norm"]
        model = ["--model=random:shape.json", "--prompt-ids=1", "--max-new-tokens=1"]
        run("generate", *EXACT, *model, *record, "--trace", folder, *flags)
        return Path(folder, "rank-0.jsonl"), Path(folder, "values-0.bin")

    sound, flipped = traced("sound"), traced("flipped", "--inject=flip,rank=0,op=model.norm")
    seed("trace", flipped[0], "", sound[0], flipped[1], "", sound[1])
    records = [*story()[:6], {"seq": 0, "step": 1, "name": "loss", "value": 2.5}]
    odd = changed(records, records[1]["step"], records[1]["name"], value=[1, {"a": "b"}])
    two, one = write_trace(Path("two"), [records, odd]), write_trace(Path("one"), [records])
    seed("trace", two / "rank-0.jsonl", two / "rank-1.jsonl", one / "rank-0.jsonl")
    seed("trace", two / "rank-0.jsonl", two / "rank-1.jsonl")


def seed_accuracy():
    weights = dict(list(random_weights(**SMALLEST).items())[:2])
    for dtype in ["F32", "BF16", "F16"]:
        write_tensors(Path(dtype), weights, dtype)
        seed("tensors", Path("F32"), Path(dtype), Path(dtype))
    seed("tensors", "", Path("F32"), Path("F32"))
    run("accuracy", "--golden=F32", "--reference=F32", "--result=F32", "--output=statuses.csv")
    seed("expected", Path("statuses.csv"))
    seed("expected", 'Name;accuracy\r\n"fa""st";"fail_accuracy"\r\n')


seed_texts()
seed_settings()
seed_models()
seed_tokenizers()
seed_results()
seed_traces()
seed_accuracy()
