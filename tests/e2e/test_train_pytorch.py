"""The trainer against PyTorch, from the same weights and batches."""

import itertools
import math

import pytest
from families import FAMILIES, LENGTH, one_step, write_family
from harness import EXACT, ROOT, column, generate, ids, run, score
from training import SHAPE, documents, layout, metrics, step_folder, train, write_documents

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
sentencepiece = pytest.importorskip("sentencepiece")
load_file = pytest.importorskip("safetensors.torch").load_file
save_file = pytest.importorskip("safetensors.torch").save_file

torch.set_num_threads(1)
pytestmark = pytest.mark.unsanitized

TEXTS = documents(60)
TOKENIZER = sentencepiece.SentencePieceProcessor(model_file=str(ROOT / "assets/tokenizer.model"))


def tokens_of(texts):
    return [token for text in texts for token in [1, *TOKENIZER.encode(text), 2]]


def batches(sequences, length):
    stream = itertools.cycle(tokens_of(TEXTS))
    while True:
        yield torch.tensor([list(itertools.islice(stream, length + 1)) for _ in range(sequences)])


def their_loss(model, batch):
    logits = model(batch[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())


def start(folder, **changes):
    """A model, and the settings that train it on TEXTS."""
    settings = SHAPE | {"hidden_size": 66} | changes
    del settings["model_type"]
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**settings))
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(*((1, 0.3) if weight.dim() == 1 else (0, weight.shape[1] ** -0.5)))
    model.save_pretrained(folder / "start")
    return model, {
        "checkpoint__initial_load_path": folder / "start",
        "training__dataset_path": write_documents(folder / "data.jsonl", TEXTS),
    }


def relative_rms(ours, theirs):
    return ((ours - theirs).norm() / theirs.norm()).item()


@pytest.mark.parametrize(("dtype", "bound"), [("f32", 1e-4), ("bf16", 3e-2)])
@pytest.mark.parametrize("tied", [False, True])
def test_gradients(tmp_path, tied, dtype, bound):
    model, settings = start(tmp_path, tie_word_embeddings=tied)
    # With these, the first moment after one step is the gradient.
    settings |= {"optimizer__beta1": 0, "training__max_norm": 0, "training__steps": 1}
    settings |= {"training__seq_len": 150, "training__global_batch_size": 6}
    train(tmp_path, "--dtype", dtype, **settings, **layout(tensor=2, shards=2))
    ours = load_file(step_folder(tmp_path, 1) / "resume/exp_avg.safetensors")
    their_loss(model, next(batches(6, 150))).backward()
    theirs = {name: weight.grad for name, weight in model.named_parameters()}
    assert ours.keys() == theirs.keys()
    worst = max(relative_rms(ours[name], theirs[name]) for name in theirs)
    print(f"worst relative RMS of a gradient: {worst:.2e}")
    assert worst < bound


@pytest.mark.parametrize("name", ["AdamW", "Adam"])
def test_twenty_steps(tmp_path, name):
    model, settings = start(tmp_path)
    settings |= {"optimizer__name": name, "optimizer__lr": 3e-3, "training__steps": 20}
    settings |= {"lr_scheduler__warmup_steps": 4, "lr_scheduler__decay_type": "cosine"}
    train(tmp_path, "--dtype", "f32", training__global_batch_size=4, **settings)
    optimizer = getattr(torch.optim, name)(model.parameters(), betas=(0.9, 0.95), weight_decay=0.1)
    steps, gaps = metrics(tmp_path), []
    assert len(steps) == 20
    for ours, batch in zip(steps, batches(4, 33), strict=False):
        optimizer.param_groups[0]["lr"] = ours["lr"]
        optimizer.zero_grad()
        loss = their_loss(model, batch)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        gaps.append(abs(ours["loss"] - loss.item()))
        assert ours["grad_norm"] == pytest.approx(norm.item(), rel=1e-3)
    print(f"largest gap in the loss: {max(gaps):.2e}")
    assert max(gaps) < 1e-3
    assert steps[0]["grad_norm"] > 1, "clipping must have acted"
    trained = load_file(step_folder(tmp_path, 20) / "model.safetensors")
    for key, weight in model.named_parameters():
        assert relative_rms(trained[key], weight.detach()) < 1e-3


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_transformers_loads_an_export(tmp_path, dtype):
    train(tmp_path / "whole", model__flavor="debugmodel", training__global_batch_size=2)
    export = {"checkpoint__last_save_model_only": True, "checkpoint__export_dtype": dtype}
    train(tmp_path, model__flavor="debugmodel", training__global_batch_size=2, **export)
    folder = step_folder(tmp_path, 3)
    assert not (folder / "resume").exists()
    masters = load_file(step_folder(tmp_path / "whole", 3) / "model.safetensors")
    for name, stored in load_file(folder / "model.safetensors").items():
        assert torch.equal(stored, masters[name].to(getattr(torch, dtype)))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = ["--model", folder, "--dtype", "f32", "--prompt", TEXTS[0]]
    (ours,) = score(*prompt)["responses"]
    assert tokenizer(TEXTS[0]).input_ids == ours["input_ids"]
    loss = their_loss(model, torch.tensor([ours["input_ids"]]))
    assert math.log(ours["perplexity"]) == pytest.approx(loss.item(), abs=1e-4)


def test_validation_loss_is_what_the_generator_scores(tmp_path):
    held_out = documents(25, seed=1)
    settings = {"validation__enable": True, "validation__seq_len": 40, "training__steps": 4}
    settings["validation__dataset_path"] = write_documents(tmp_path / "held_out.jsonl", held_out)
    train(tmp_path, **settings, **layout(tensor=2, shards=3))
    tokens = tokens_of(held_out)
    prompts = [ids(tokens[start : start + 41]) for start in range(0, len(tokens) - 40, 41)]
    assert len(prompts) % 6, "the last round must be a partial one"
    scored = score(*EXACT, "--model", step_folder(tmp_path, 4), *prompts)
    logprobs = torch.tensor(column(scored, "logprobs"), dtype=torch.float32)
    live = torch.tensor(metrics(tmp_path)[-1]["val_loss"], dtype=torch.float32)
    assert live == -logprobs.double().mean().float()


def test_fine_tuning_lowers_held_out_perplexity(tmp_path, smollm, shared_data):
    lines = (shared_data / "text/botchan.txt").read_bytes().splitlines(keepends=True)
    (tmp_path / "train.txt").write_bytes(b"".join(lines[400:3000]))
    (tmp_path / "held_out.txt").write_text(b"".join(lines[3200:3240]).decode().replace("\r", ""))
    settings = {"checkpoint__initial_load_path": smollm, "checkpoint__last_save_model_only": True}
    settings |= {"training__dataset_path": tmp_path / "train.txt", "training__steps": 4}
    settings |= {"training__seq_len": 128, "training__global_batch_size": 2}
    train(tmp_path, optimizer__lr=1e-4, lr_scheduler__warmup_steps=1, **settings)
    held_out = ["--prompt-file", tmp_path / "held_out.txt"]
    before, after = (
        column(score("--model", model, *held_out), "perplexity")[0]
        for model in (smollm, step_folder(tmp_path, 4))
    )
    print(f"held-out perplexity: {before:.2f} before, {after:.2f} after")
    assert after < 0.98 * before
    assert column(generate("--model", step_folder(tmp_path, 4)), "output_text")[0]


def test_the_checkpoint_of_a_new_model_has_torchtitans_initialisation(tmp_path):
    train(tmp_path, model__flavor="debugmodel", checkpoint__create_seed_checkpoint=True)
    weights = load_file(step_folder(tmp_path, 0) / "model.safetensors")
    deviations = {"model.embed_tokens": 1, "model.layers.3.self_attn.q_proj": 0.02}
    deviations |= {"model.layers.3.mlp.up_proj": 0.02 / math.sqrt(8), "lm_head": 0.9866 / 16}
    for name, deviation in deviations.items():
        assert weights[f"{name}.weight"].std().item() == pytest.approx(deviation, rel=0.01)
    assert weights["lm_head.weight"].abs().max() < 3.001 / 16
    assert weights["model.norm.weight"].eq(1).all()
    seeded = run("generate", *EXACT, "--model", "random:debugmodel", "--tokenizer", "builtin")
    assert run("generate", *EXACT, "--model", step_folder(tmp_path, 0)).stdout == seeded.stdout


@pytest.mark.parametrize("name", FAMILIES)
def test_logits_and_gradients_of_every_family(tmp_path, name):
    folder = write_family(tmp_path / "start", name)
    if FAMILIES[name].get("tie_word_embeddings"):  # or transformers would keep both tables
        stored = load_file(folder / "model.safetensors")
        del stored["lm_head.weight"]
        save_file({key: stored[key].clone() for key in stored}, folder / "model.safetensors")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    batch = next(batches(2, LENGTH))
    data = write_documents(tmp_path / "data.jsonl", TEXTS)
    train(tmp_path, "--dtype", "f32", training__dataset_path=data, **one_step(folder))
    ours = load_file(step_folder(tmp_path, 1) / "resume/exp_avg.safetensors")
    their_loss(model, batch).backward()
    theirs = {key: weight.grad for key, weight in model.named_parameters()}
    assert ours.keys() == theirs.keys()
    errors = {key: relative_rms(ours[key], theirs[key]) for key in theirs}
    # The checkpoint's own config.json must mean the same to both.
    for saved in (folder, step_folder(tmp_path, 1)):
        model = transformers.AutoModelForCausalLM.from_pretrained(saved, dtype=torch.float32)
        path = tmp_path / f"{saved.name}.logits"
        score("--model", saved, "--dtype", "f32", ids(batch[0].tolist()), "--save-logits", path)
        errors[path.name] = relative_rms(load_file(path)["logits.0"], model(batch[:1]).logits[0])
    print(f"worst relative RMS: {max(errors.values()):.2e}")
    assert {key: error for key, error in errors.items() if not error < 1e-4} == {}
