"""--arithmetic sm90 has bits of its own, and keeps every promise that ieee makes."""

import json
import os

import pytest
from harness import EXACT, bits, generate, ids, info, refused, run, score, write_requests
from tiny_models import read_logits, relative_rms
from training import contents, layout, metrics, step_folder, train, write_shape
from workloads import random_tokens, varied_requests

SM90 = [*EXACT, "--arithmetic", "sm90"]


@pytest.fixture(scope="module")
def job(tiny, tmp_path_factory):
    requests = write_requests(tmp_path_factory.mktemp("sm90") / "in.jsonl", varied_requests(140))
    return ["--model", tiny, "--prompts", requests]


@pytest.fixture(scope="module")
def plain(job):
    return generate(*SM90, *job, "--isa", "scalar", "--threads", 1, "--max-batch", 1)


@pytest.mark.parametrize(("ranks", "chunk"), [(1, 512), (3, 7), (8, 100)])
def test_ranks_batches_and_chunks(job, plain, ranks, chunk):
    assert bits(generate(*SM90, *job, "--prefill-chunk", chunk, ranks=ranks)) == bits(plain)


def test_instruction_sets(job, plain):
    for isa in set(info()["isa"].split()) - {"scalar"}:
        assert bits(generate(*SM90, *job, "--isa", isa, "--threads", 3)) == bits(plain), isa


def test_another_compiler(job, plain):
    other = os.environ.get("LOCKSTEP_OTHER_PROGRAM") or pytest.skip("no second build is named")
    assert bits(generate(*SM90, *job, program=other)) == bits(plain)


def test_a_result_carries_its_arithmetic(plain, tmp_path):
    path = tmp_path / "result.json"
    assert plain["metadata"]["arithmetic"] == "sm90"
    path.write_text(json.dumps(plain))
    assert "sm90" in run("replay", path, ranks=3).stderr
    path.write_text(json.dumps(plain | {"metadata": plain["metadata"] | {"arithmetic": "ieee"}}))
    run("replay", path, status=1)


def test_logits_are_near_those_of_ieee(tiny, tmp_path):
    def logits(mode):
        score(*mode, "--model", tiny, ids(random_tokens(150)), "--save-logits", tmp_path / "out")
        return read_logits(tmp_path / "out").values

    assert 0 < relative_rms(logits(SM90), logits(EXACT)) < 1e-2


def test_f32_is_refused():
    refused(["generate", *SM90, "--dtype", "f32"], "sm90", "--dtype f32")
    refused(["train", *SM90, "--training.mixed_precision_param=float32"], "sm90", "f32")


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    shape = write_shape(tmp_path_factory.mktemp("shape") / "config.json")
    job = {"model__flavor": shape, "training__seq_len": 131, "training__global_batch_size": 4}
    return job | {"training__steps": 2}


@pytest.fixture(scope="module")
def trained(training, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    train(folder, "--isa", "scalar", mode=SM90, **training)
    return folder


@pytest.mark.parametrize("ranks", [layout(), layout(tensor=3), layout(tensor=4, shards=2)])
def test_training_layouts(tmp_path, training, trained, ranks):
    train(tmp_path, mode=SM90, **training, **ranks)
    assert contents(tmp_path) == contents(trained)


def test_a_checkpoint_carries_its_arithmetic(tmp_path, training, trained):
    train(tmp_path, **training)
    ours, ieee = metrics(trained)[-1], metrics(tmp_path)[-1]
    assert ours != ieee
    assert ours["loss"] == pytest.approx(ieee["loss"], rel=1e-3)
    assert ours["grad_norm"] == pytest.approx(ieee["grad_norm"], rel=1e-2)
    log = train(tmp_path, mode=SM90, **training | {"training__steps": 3}).stderr
    assert "tokens in bf16, and is now 2 x 2 sequences of 131 tokens in bf16 with sm90" in log
    assert "with sm90" in (step_folder(tmp_path, 3) / "lockstep.json").read_text()


def test_the_trainer_scores_the_generators_bits(trained):
    common = [*SM90, "--model", step_folder(trained, 2), ids(random_tokens(150))]
    generator = score(*common, "--prefill-chunk", 1)["responses"]
    assert score(*common, "--trainer", ranks=3)["responses"] == generator
