"""Resuming, and what happens to checkpoints when things go wrong."""

import fcntl
import os
import resource
import shutil
import signal
import subprocess
import time

import pytest
from harness import EXACT, PROGRAM, ROOT, launch, refused, run, the_error
from tiny_models import write_model
from training import (
    FLOAT8,
    FLOAT8_SHAPE,
    contents,
    documents,
    layout,
    metrics,
    step_folder,
    train,
    train_arguments,
    write_documents,
    write_shape,
)


def saved_steps(folder):
    return sorted(path.name for path in (folder / "checkpoint").iterdir())


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A job of 3 steps, saved after the second and the third."""
    folder = tmp_path_factory.mktemp("saved")
    train(folder, checkpoint__interval=2)
    return folder


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "copy")


def test_resuming_on_another_layout_across_an_epochs_end(tmp_path):
    job = {"training__dataset_path": write_documents(tmp_path / "data.jsonl", documents(30))}
    job |= {"training__steps": 10, "checkpoint__interval": 5, "training__global_batch_size": 4}
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    train(whole, **job)
    epochs = [(step_folder(whole, step) / "lockstep.json").read_text() for step in (5, 10)]
    assert '"epoch": 0' in epochs[0] and '"epoch": 1' in epochs[1]
    train(resumed, "--inject", "kill,rank=1,step=8", status=None, **job, **layout(tensor=3))
    assert saved_steps(resumed) == ["step-5"] and len(metrics(resumed)) == 7
    done = train(resumed, **job, **layout(tensor=2, shards=2))
    assert "agreed on 5 steps" in done.stderr
    assert contents(resumed) == contents(whole)


def test_going_back_sets_the_later_run_aside(saved, copy):
    assert "nothing to do" in train(copy, checkpoint__load_step=2, training__steps=2).stderr
    assert contents(copy) == contents(saved)
    refused(train_arguments(copy, checkpoint__load_step=1), "has no step-1")
    train(copy, training__steps=5, checkpoint__interval=1)
    before = {step: contents(step_folder(copy, step)) for step in (3, 4, 5)}
    history = (copy / "metrics.jsonl").read_text()
    train(copy, checkpoint__load_step=2, ranks=2)
    assert contents(step_folder(copy, 3)) == contents(step_folder(saved, 3))
    assert metrics(copy) == metrics(saved)
    assert (copy / "metrics.jsonl.superseded-1").read_text() == history
    for step, files in before.items():
        assert contents(copy / f"checkpoint/step-{step}.superseded-1") == files
    assert f"resuming from {step_folder(copy, 3)}\n" in train(copy, training__steps=6).stderr


def test_a_run_without_checkpoints_keeps_the_metrics_of_one_with_them(saved, copy):
    train(copy, checkpoint__enable=False, training__steps=1)
    assert contents(copy)["metrics.jsonl.superseded-1"] == contents(saved)["metrics.jsonl"]


def test_a_bad_line_can_be_mended_without_losing_the_place(tmp_path):
    texts, path = documents(60), tmp_path / "data.jsonl"
    job = {"training__dataset_path": path, "training__global_batch_size": 2, "training__steps": 12}
    job |= {"checkpoint__interval": 1}
    write_documents(path, texts)
    train(tmp_path / "whole", **job)
    write_documents(path, [*texts[:12], None, *texts[12:]])
    the_error(train(tmp_path / "mended", status=2, **job), "line 13")
    assert saved_steps(tmp_path / "mended")
    write_documents(path, texts)
    train(tmp_path / "mended", **job)
    assert contents(tmp_path / "mended") == contents(tmp_path / "whole")


def test_a_resumed_job_says_what_changed(copy):
    log = train(copy, "--dtype", "f32", training__steps=4, training__global_batch_size=4).stderr
    assert "was 8 x 2 sequences of 33 tokens in bf16, and is now 2 x 2 sequences" in log


def test_a_resumed_job_says_that_float8_covers_other_layers(tmp_path):
    shape = write_shape(tmp_path / "config.json", **FLOAT8_SHAPE, tie_word_embeddings=True)
    job = {"model__flavor": shape, "training__seq_len": 2, "training__global_batch_size": 2}
    filters = ["wq", "q_proj", "wk", "wk,output", "nothing"]
    logs = [
        train(tmp_path, *FLOAT8, float8__filter_fqns=names, training__steps=step, **job).stderr
        for step, names in enumerate(filters, 1)
    ]
    assert ["a step was" in log for log in logs] == [False, False, True, True, True]
    assert "tensorwise float8 but for 3 filtered layers" in logs[-1]
    assert "is now 1 x 2 sequences of 2 tokens in bf16 and tensorwise float8\n" in logs[-1]


def test_weights_that_are_not_finite_are_never_saved(tmp_path):
    fault = "nan,rank=0,step=3,op=updated.model.norm.weight"
    the_error(train(tmp_path, "--inject", fault, status=3), "model.norm.weight is not finite")
    assert saved_steps(tmp_path) == []


def test_a_seed_checkpoint_stands_in_for_the_seed(saved, tmp_path):
    train(tmp_path, checkpoint__create_seed_checkpoint=True, ranks=2)
    train(tmp_path, mode=["--deterministic", "--seed", 7])
    assert contents(step_folder(tmp_path, 3)) == contents(step_folder(saved, 3))


def test_a_whole_checkpoint_as_the_initial_one(saved, tmp_path):
    initial = {"checkpoint__initial_load_path": step_folder(saved, 2)}
    train(tmp_path / "whole", "--checkpoint.no_initial_load_model_only", **initial)
    assert contents(step_folder(tmp_path / "whole", 3)) == contents(step_folder(saved, 3))
    seed = ["--checkpoint.no_initial_load_model_only", "--checkpoint.create_seed_checkpoint"]
    train(tmp_path / "seed", *seed, **initial)
    assert saved_steps(tmp_path / "seed") == ["step-0"]
    train(tmp_path / "weights", **initial)
    assert metrics(tmp_path / "weights")[0]["loss"] < metrics(saved)[0]["loss"]


def test_the_folder_of_all_checkpoints_is_no_model(saved):
    refused(["generate", "--model", saved / "checkpoint"], "one of its step-N folders")


def test_keep_latest_k(tmp_path):
    train(tmp_path, training__steps=5, checkpoint__interval=1, checkpoint__keep_latest_k=2)
    assert saved_steps(tmp_path) == ["step-4", "step-5"]


def test_what_cannot_be_resumed(copy, tmp_path):
    more = {"training__steps": 4}
    other_data = {"training__dataset_path": write_documents(tmp_path / "data.jsonl", documents(9))}
    before = contents(copy)
    refused(train_arguments(copy, **more, **other_data), "other data", "exclude_from_loading")
    refused(train_arguments(copy, **more, model__flavor="debugmodel"), "another model")
    initial = write_model(tmp_path / "initial")
    refused(train_arguments(copy, **more, checkpoint__initial_load_path=initial), "another model")
    assert contents(copy) == before
    export = {
        "checkpoint__exclude_from_loading": "dataloader",
        "checkpoint__last_save_model_only": True,
    }
    train(copy, **more, **other_data, **export)
    refused(train_arguments(copy, training__steps=5), "step-4 holds only the model")


FILES = ["model.safetensors", "resume/exp_avg.safetensors", "resume/exp_avg_sq.safetensors"]
FILES += ["config.json", "tokenizer.model", "lockstep.json"]


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_checkpoint_is_named(copy, name, damage):
    path = step_folder(copy, 3) / name
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data[:-9] if damage == "cut" else data)
    if damage == "remove":
        path.unlink()
    before = contents(copy)
    refused(train_arguments(copy, training__steps=4), "step-3", name)
    assert contents(copy) == before
    if "resume" not in name and (name, damage) != ("lockstep.json", "remove"):
        refused(["generate", "--model", step_folder(copy, 3)], name)


def test_a_kill_at_any_moment_of_a_save_loses_nothing(tmp_path):
    # Steps this small spend nearly all their time saving.
    job = {"training__steps": 60, "training__seq_len": 2, "training__global_batch_size": 2}
    job |= {"checkpoint__interval": 1, "checkpoint__keep_latest_k": 2}
    train(tmp_path / "whole", "--threads", 1, **job)
    folder, newest, interrupted = tmp_path / "killed", 0, 0
    command = [
        str(word) for word in [PROGRAM, *train_arguments(folder, *EXACT, "--threads", 1, **job)]
    ]
    for attempt in range(20):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            line = next((line for line in process.stderr if "saved" in line), None)
            while line and process.poll() is None and not (folder / "checkpoint/.draft").exists():
                time.sleep(0.0002)
            time.sleep(attempt * 0.001)
            process.kill()
        assert process.returncode in (0, -signal.SIGKILL)
        interrupted += (folder / "checkpoint/.draft").exists()
        steps = [int(name[5:]) for name in saved_steps(folder) if name.startswith("step-")]
        assert max(steps) >= newest
        newest = max(steps)
        for step in steps:
            run("generate", "--model", step_folder(folder, step), "--max-new-tokens", 1)
    assert interrupted > 0
    train(folder, **job)
    assert contents(folder) == contents(tmp_path / "whole")


def test_a_failed_write_loses_nothing(copy):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    before = contents(copy / "checkpoint")
    done = train(copy, training__steps=4, status=3, preexec_fn=limit_file_size)
    the_error(done, "saving step 4 failed", "File too large")
    assert contents(copy / "checkpoint") == before


def test_a_full_disk_loses_nothing(saved, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if launch(["mount", "-t", "tmpfs", "-o", "size=17m", "tmpfs", disk], status=None).returncode:
        pytest.skip("cannot mount a small file system")
    try:
        done = train(disk, checkpoint__interval=2, ranks=3, status=3)
        the_error(done, "saving step 3 failed", "No space left")
        assert saved_steps(disk) == ["step-2"]
        assert contents(step_folder(disk, 2)) == contents(step_folder(saved, 2))
    finally:
        launch(["umount", disk])


@pytest.mark.parametrize("name", ["checkpoint", "metrics.jsonl"])
def test_two_jobs_cannot_share_a_folder(saved, copy, name):
    descriptor = os.open(copy / name, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    refused(train_arguments(copy, training__steps=4), "another job", name)
    os.close(descriptor)
    assert contents(copy) == contents(saved)


def test_a_stored_checkpoint_still_resumes(tmp_path):
    # Never regenerate it: checkpoints that users have stored must open in every later release.
    stored = ROOT / "tests/e2e/stored_checkpoints/format-1"
    shutil.copytree(stored, step_folder(tmp_path, 1))
    train(tmp_path, model__flavor=stored / "config.json", ranks=2)
    found = [(step["step"], step["loss"], step["grad_norm"]) for step in metrics(tmp_path)]
    assert found == [(2, 7.34882021, 0.468825221), (3, 7.41731358, 0.49408111)]
    assert run("generate", "--model", stored).stdout.startswith("Once upon a time")
