"""Training gives the same bytes on any layout, and its checks catch planted faults."""

import os
import re

import pytest
from harness import EXACT, column, ids, info, read_trace, run_mixed, score, the_error
from training import contents, layout, metrics, step_folder, train, train_arguments, write_shape
from workloads import random_tokens

LAYOUTS = {
    "tp2": layout(tensor=2),
    "tp3": layout(tensor=3),
    "tp7": layout(tensor=7),
    "shard2": layout(shards=2),
    "shard3": layout(shards=3),
    "replicate3": layout(replicas=3),
    "tp2 x shard4": layout(tensor=2, shards=4),
    "tp2 x replicate2 x shard2": layout(tensor=2, replicas=2, shards=2),
    "more ranks than microbatches": layout(shards=7),
    "unsharded layers": layout(shards=2) | {"parallelism__fsdp_reshard_after_forward": "never"},
    "recomputed": layout(tensor=2, shards=2) | {"activation_checkpoint__mode": "full"},
    "half recomputed": {"activation_checkpoint__mode": "selective"},
}


@pytest.fixture(scope="module", params=["tied bf16", "untied f32"])
def job(request, tmp_path_factory):
    tied = request.param.startswith("tied")
    shape = write_shape(tmp_path_factory.mktemp("shape") / "config.json", tie_word_embeddings=tied)
    return {
        "model__flavor": shape,
        "training__mixed_precision_param": "bfloat16" if tied else "float32",
        "training__seq_len": 131,
        "training__global_batch_size": 10,
        "training__steps": 2,
    }


@pytest.fixture(scope="module")
def one_rank(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one_rank")
    train(folder, "--threads", 1, **job)
    return contents(folder)


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(tmp_path, job, one_rank, name):
    train(tmp_path, **job, **LAYOUTS[name])
    assert contents(tmp_path) == one_rank


def test_threads_instruction_sets_and_transports(tmp_path, job, one_rank):
    for isa in info()["isa"].split():
        train(tmp_path / isa, "--isa", isa, "--threads", 3, **job)
        assert contents(tmp_path / isa) == one_rank
    train(tmp_path / "mpi", "--transport", "mpi", **job, **layout(tensor=2, replicas=2, shards=2))
    assert contents(tmp_path / "mpi") == one_rank


def test_autotuning(tmp_path, job, one_rank):
    assert "autotune" in train(tmp_path, "--autotune", **job).stderr
    assert contents(tmp_path) == one_rank


def test_another_compiler(tmp_path, job, one_rank):
    other = os.environ.get("LOCKSTEP_OTHER_PROGRAM") or pytest.skip("no second build is named")
    train(tmp_path, program=other, **job)
    assert contents(tmp_path) == one_rank


def test_weights_that_travel_in_many_pieces(tmp_path):
    shape = write_shape(tmp_path / "config.json", vocab_size=40001, hidden_size=250)
    job = {"model__flavor": shape, "training__steps": 2, "training__seq_len": 450}
    job |= {"training__global_batch_size": 4, "checkpoint__last_save_model_only": True}
    train(tmp_path / "one", **job)
    train(tmp_path / "four", **job, **layout(tensor=2, shards=2))
    assert contents(tmp_path / "four") == contents(tmp_path / "one")


def test_op_traces_match_on_every_rank_and_layout(tmp_path, job):
    traces = []
    for name, settings in [("one", {}), ("six", layout(tensor=3, shards=2))]:
        folder = tmp_path / name
        train(folder, "--trace", folder / "trace", "--trace-level", "op", **job, **settings)
        traces += [read_trace(folder / "trace", rank) for rank in range(settings.get("ranks", 1))]
    assert all(trace == traces[0] for trace in traces)
    names = {"loss", "grad_norm", "weights", "grad.model.norm.weight", "updated.model.norm.weight"}
    assert names <= {name for sequence, step, name in traces[0] if (sequence, step) == (0, 2)}
    assert (4, 2, "backward.model.layers.0.self_attn.k_proj") in traces[0]
    assert len({traces[0][0, step, "weights"] for step in (1, 2)}) == 2


def kept_megabytes(done):
    return float(re.search(r"keeps ([\d.]+) MB", done.stderr).group(1))


@pytest.mark.parametrize("ranks", [{}, layout(tensor=2, shards=2)])
def test_an_early_step_gives_the_bits_of_an_unclipped_run(tmp_path, job, ranks):
    job = job | {"training__global_batch_size": 4 if ranks else 2} | ranks
    plain = train(tmp_path / "plain", training__max_norm=0, **job)
    job |= {"training__max_norm": 0.01}
    early = train(tmp_path / "early", optimizer__early_step_in_backward=True, **job)
    train(tmp_path / "clipped", **job)
    assert contents(tmp_path / "early") == contents(tmp_path / "plain")
    assert contents(tmp_path / "early") != contents(tmp_path / "clipped")
    assert "clipping (training.max_norm) is off" in early.stderr
    assert kept_megabytes(early) < kept_megabytes(plain)


def test_sharding_divides_the_state(tmp_path):
    job = {"model__flavor": "debugmodel", "training__steps": 1, "checkpoint__enable": False}
    whole, sharded = (train(tmp_path, **job, **layout(shards=count)) for count in (1, 4))
    assert kept_megabytes(sharded) <= 0.3 * kept_megabytes(whole)


def test_only_deterministic_mode_fixes_the_global_batch(tmp_path):
    assert "it is 16 (8 microbatches)" in train(tmp_path / "exact", ranks=3).stderr
    assert "steps of 3 x 2 sequences" in train(tmp_path / "fast", mode=[], ranks=3).stderr


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_the_trainer_scores_the_generators_bits(tmp_path, dtype):
    train(tmp_path, model__flavor=write_shape(tmp_path / "config.json"))
    prompts = [ids(random_tokens(count)) for count in (33, 1, 300)]
    common = [*EXACT, "--dtype", dtype, "--model", step_folder(tmp_path, 3), *prompts]
    generator = score(*common, "--prefill-chunk", 1)
    for ranks in (1, 3):
        assert score(*common, "--trainer", ranks=ranks)["responses"] == generator["responses"]
    assert len(column(generator, "logprobs")[2]) == 299


def test_planted_faults(tmp_path):
    def inject(fault, status, *flags):
        job = {"ranks": 3, "status": status, "checkpoint__enable": False}
        return train(tmp_path, "--inject", fault, *flags, **job)

    the_error(inject("seed,rank=2", 1), "initial weights", "on rank 2")
    the_error(inject("flip,rank=1,step=2", 1), "the loss at step 2", "rank 1")
    the_error(inject("nan,rank=2,step=3,op=model.layers.1.mlp.up_proj", 3), "step 3", "not finite")
    the_error(inject("nan,rank=0,step=1,op=grad.model.embed_tokens.weight", 3), "grad_norm")
    the_error(inject("stall,rank=1,step=2", 3, "--timeout", 2), "timed out", "rank 1")
    assert len(metrics(tmp_path)) == 1


def test_ranks_with_different_settings(tmp_path):
    jobs = [train_arguments(tmp_path, *EXACT, optimizer__lr=rate) for rate in (1e-3, 1e-3, 2e-3)]
    the_error(run_mixed(*jobs, status=1), "optimizer.lr", "0.002 on rank 2")
