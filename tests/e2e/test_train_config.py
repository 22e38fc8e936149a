"""Job configs, the schedule, the log and the data."""

import json
import re

import pytest
from harness import refused, run
from training import documents, keys, metrics, train, train_arguments, write_documents, write_shape


def settings(*args):
    done = run("train", "--job.dry_run", *args)
    return dict(line.split(" = ") for line in done.stdout.splitlines()), done.stderr


def test_torchtitans_files_load(shared_data):
    paths = sorted((shared_data / "job-configs").glob("*.toml"))
    assert len(paths) == 5
    for path in paths:
        values, notices = settings("--job.config_file", path)
        assert notices.count("\n") == 1 and "metrics.enable_tensorboard" in notices
        if path.name.startswith("debug_model"):
            assert values["training.local_batch_size"] == "8"
            assert values["lr_scheduler.warmup_steps"] == "2"
            assert values["checkpoint.last_save_model_only"] == "false"


@pytest.mark.parametrize("era", ["2024-12", "v0.1.0", "v0.2.0"])
def test_torchtitans_debug_model_trains(tmp_path, shared_data, era):
    path = shared_data / f"job-configs/debug_model.{era}.toml"
    done = train(tmp_path, job__config_file=path, training__global_batch_size=8, cwd=tmp_path)
    assert "c4_test is not here; training uses the built-in corpus" in done.stderr
    assert "using the built-in tokenizer" in done.stderr
    line = (
        r"step:  3  loss:  \d\.\d{4}  grad_norm: [ \d]\d\.\d{4}  memory:  \d\.\d\dGiB\(\d+\.\d\d%\)"
    )
    assert re.search(line + r"  tps: [\d,]+  tflops: \d+\.\d\d  mfu: \d+\.\d\d%\n", done.stderr)
    assert metrics(tmp_path)[2]["loss"] < metrics(tmp_path)[0]["loss"]


def test_old_spellings_and_overrides(tmp_path):
    path = tmp_path / "job.toml"
    path.write_bytes(
        b"\xef\xbb\xbf[training]\r\nbatch_size = 3\r\ntensor_parallel_degree = 2\r\nsteps = 7\r\n"
        b'[checkpoint]\r\nenable_checkpoint = true\r\n[debug]\r\nseed = "18446744073709551615"\r\n'
    )
    flags = ["--training.steps", 9, "--checkpoint.no_enable", "--lr-scheduler.lr-min=0.25"]
    values, _ = settings(*flags, "--job.config-file", path, "--validation.enable", "True")
    assert values["training.local_batch_size"] == "3"
    assert values["parallelism.tensor_parallel_degree"] == "2"
    assert values["training.seed"] == str(2**64 - 1)
    assert (values["training.steps"], values["checkpoint.enable"]) == ("9", "false")
    assert (values["lr_scheduler.min_lr_factor"], values["validation.enable"]) == ("0.25", "true")
    assert values["training.seq_len"] == "2048"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[training]\ndataset_path = "a\\u0000b"', "line 2: no key or setting takes a NUL"),
        ('[training]\n"steps\\u0000" = 3', "line 2: no key or setting takes a NUL"),
        ("[training]\nstep = 3", "unknown key training.step; the nearest is training.steps"),
        ("[training]\nsteps = 1.5", "training.steps must be an integer"),
        ("[training]\nsteps = ", "line 2"),
        ("[experimental]\npipeline_parallel_degree = 2", "pipeline_parallel_degree = 2"),
        ("[parallelism]\ncontext_parallel_degree = 2", "context_parallel_degree = 2"),
        ('[model]\nconverters = ["mx"]', "model.converters = mx"),
        ('[model]\nflavor = "405B"', "model.flavor"),
        ('[model]\nhf_assets_path = "./nowhere"', "model.hf_assets_path"),
        ('[training]\ndataset = "c4"', "training.dataset_path"),
        ("[training]\nglobal_batch_size = 12", "multiple of training.local_batch_size (8)"),
        ("[parallelism]\ntensor_parallel_degree = 2", "number of ranks (1)"),
        ("[checkpoint]\nkeep_latest_k = 1", "keep_latest_k"),
        ("[checkpoint]\ninitial_load_in_hf = true", "initial_load_in_hf needs a model"),
        (
            '[training]\ndataset_path = "job.toml"\n[validation]\nenable = true\ndataset_path = ""',
            "needs held-out data",
        ),
        ('[checkpoint]\nexclude_from_loading = ["model"]', "not 'model'"),
        (
            "[optimizer]\nearly_step_in_backward = true\n[training]\nglobal_batch_size = 16",
            "set training.global_batch_size to 8",
        ),
    ],
)
def test_refused_settings(tmp_path, text, words):
    (tmp_path / "job.toml").write_text(text)
    refused(["train", "--job.config_file", "job.toml"], words, cwd=tmp_path)


def test_a_dry_run_checks_the_flavor_unless_a_model_replaces_it():
    refused(["train", "--job.dry_run", "--model.flavor=405B"], "model.flavor")
    values, _ = settings("--model.flavor=405B", "--checkpoint.initial_load_path=elsewhere/model")
    assert "405B" in values["model.flavor"]


def test_a_model_too_large_for_memory(tmp_path):
    done = train(tmp_path, model__flavor="70B", status=3)
    assert "out of memory" in done.stderr


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ({"decay_ratio": 1}, [0.5, 1, 1, 7 / 8, 6 / 8, 5 / 8, 4 / 8, 3 / 8, 2 / 8, 1 / 8]),
        ({"decay_ratio": 0}, [0.5] + [1] * 9),
        ({"decay_ratio": 0.25, "decay_type": "sqrt"}, [0.5] + [1] * 8 + [1 - 0.5**0.5]),
        (
            {"decay_ratio": 0.3, "decay_type": "cosine", "min_lr_factor": 0.2},
            [0.5] + [1] * 7 + [0.8, 0.4],
        ),
    ],
)
def test_schedules(tmp_path, schedule, factors):
    flags = keys(**{f"lr_scheduler__{key}": value for key, value in schedule.items()})
    job = {"training__steps": 10, "training__seq_len": 1, "training__global_batch_size": 2}
    train(tmp_path, *flags, optimizer__lr=0.01, lr_scheduler__warmup_steps=2, **job)
    assert [step["lr"] * 100 for step in metrics(tmp_path)] == pytest.approx(factors, rel=1e-12)


def test_log_rank(tmp_path):
    log = train(tmp_path, ranks=3, env={"LOG_RANK": "1,2"}).stderr
    assert sorted(re.findall(r"^(.*)step:  1 ", log, re.M)) == ["[rank1]:", "[rank2]:"]


def test_every_form_of_the_data_gives_the_same_run(tmp_path):
    texts = [
        f"{first}\n{second}" for first, second in zip(documents(40), documents(40, 1), strict=True)
    ]
    texts.insert(3, "fox " * 20000 + "end")  # longer than a read
    records = [
        json.dumps({"id": i, "text": text}, ensure_ascii=False) for i, text in enumerate(texts)
    ]
    forms = {
        "plain.txt": "\n\n".join(texts),
        "windows.txt": "\ufeff" + "\n \n\n".join(texts).replace("\n", "\r\n") + "\r\n",
        "windows.jsonl": "\ufeff" + "\r\n\r\n".join(records),
        "no_ending": "\n".join(records),
        "folder/data.json": "\n".join(records),
    }
    (tmp_path / "folder").mkdir()
    job = {"training__seq_len": 255, "training__global_batch_size": 48, "training__steps": 2}
    job |= {"checkpoint__enable": False}
    train(tmp_path, training__dataset_path=write_documents(tmp_path / "a.jsonl", texts), **job)
    expected = metrics(tmp_path)
    for name, text in forms.items():
        (tmp_path / name).write_bytes(text.encode())
        train(tmp_path, training__dataset_path=tmp_path / name.split("/")[0], **job)
        assert metrics(tmp_path) == expected, name


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.jsonl", b'{"text": "a"}\n\n{"txt": "b"}\n', 'line 3: "text" is missing'),
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', "line 2: not valid JSON"),
        ("a.txt", b"fine\ncaf\xe9\n", "line 2: not valid UTF-8 at byte 4"),
        ("a.txt", b"\n \n", "holds no text"),
        ("a.txt", b"", "holds no text"),
        ("a.txt", "wide".encode("utf-16-le"), "UTF-16"),
        ("a.json.gz", b"\x1f\x8b\x08", "gzip"),
    ],
)
def test_bad_data(tmp_path, name, data, words):
    (tmp_path / name).write_bytes(data)
    refused(train_arguments(tmp_path, training__dataset_path=tmp_path / name), name, words)


@pytest.mark.parametrize("key", ["bos_token_id", "eos_token_id"])
def test_a_special_token_beyond_the_vocabulary(tmp_path, key):
    shape = write_shape(tmp_path / "config.json", **{key: 9999})
    refused(train_arguments(tmp_path / "out", model__flavor=shape), f"{key} is the token id 9999")


def test_a_text_file_in_a_folder_named_like_json(tmp_path):
    (tmp_path / "a.json").mkdir()
    (tmp_path / "a.json/book").write_text("Once upon a time")
    train(tmp_path, training__dataset_path=tmp_path / "a.json/book", training__max_norm="inf")
    assert len(metrics(tmp_path)) == 3


def test_short_validation_data_is_refused_before_any_step(tmp_path):
    (tmp_path / "short.txt").write_text("Once upon a time")
    short = {"validation__enable": True, "validation__dataset_path": tmp_path / "short.txt"}
    refused(train_arguments(tmp_path, **short), "shorter than one sequence")
    assert not (tmp_path / "metrics.jsonl").exists()


def test_a_trained_model_and_a_configs_tokenizer(tmp_path, shared_data):
    other = shared_data / "tokenizers/torchtitan"
    (tmp_path / "job.toml").write_text(f'[model]\nhf_assets_path = "{other}"')
    own = run("tokenize").stdout
    assert run("tokenize", "--model", "builtin", "--config", tmp_path / "job.toml").stdout == own
    assert run("tokenize", "--config", tmp_path / "job.toml").stdout != own
    job = {"checkpoint__initial_load_path": "builtin", "model__hf_assets_path": other}
    assert (
        "is not the tokenizer that builtin came with" in train(tmp_path, status=None, **job).stderr
    )
