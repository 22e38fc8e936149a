"""Float8 training: one result on any layout, and flags that do what they say."""

import re

import pytest
from harness import refused, run_mixed, the_error
from training import (
    FLOAT8,
    FLOAT8_SHAPE,
    RECIPES,
    contents,
    layout,
    metrics,
    train,
    train_arguments,
    write_shape,
)

GATHER = "--float8.enable_fsdp_float8_all_gather"
PRECOMPUTE = "--float8.precompute_float8_dynamic_scale_for_fsdp"
RECOMPUTE = "--float8.force_recompute_fp8_weight_in_bwd"
# The first layer's wk stays bf16, between its stacked neighbours.
FILTER = "--float8.filter_fqns=layers.0.attention.wk"


def job_of(folder, **changes):
    shape = write_shape(folder / "config.json", **FLOAT8_SHAPE | changes)
    return {
        "model__flavor": shape,
        "training__steps": 2,
        "training__global_batch_size": 4,
        "training__seq_len": 67,
    }


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return job_of(tmp_path_factory.mktemp("shape"))


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("tied", [False, True])
def test_any_layout(tmp_path, recipe, tied):
    job = job_of(tmp_path, tie_word_embeddings=tied, model_type="qwen3", attention_bias=tied)
    flags = [*FLOAT8, FILTER, f"--float8.recipe_name={recipe}"]
    train(tmp_path / "alone", *flags, "--isa", "scalar" if tied else "auto", **job)
    flags += [GATHER] * (recipe == "tensorwise")
    layouts = (
        [layout(2, 2, 2)] if tied else [layout(shards=3), layout(tensor=3), layout(replicas=2)]
    )
    for index, ranks in enumerate(layouts):
        train(tmp_path / str(index), *flags, **job, **ranks)
        assert contents(tmp_path / str(index)) == contents(tmp_path / "alone"), ranks


def figures(done):
    found = re.search(r"keeps ([\d.]+) MB.*gathered (\d+) bytes, and (\d+) coll", done.stderr, re.S)
    return dict(zip(["kept", "gathered", "collectives"], map(float, found.groups()), strict=True))


def test_each_flag_does_its_job_and_changes_no_bit(tmp_path, job):
    job = job | layout(shards=2) | {"parallelism__fsdp_reshard_after_forward": "never"}
    plain = figures(train(tmp_path / "plain", *FLOAT8, **job))
    found = {
        flag: figures(train(tmp_path / flag, *FLOAT8, flag, **job))
        for flag in (GATHER, PRECOMPUTE, RECOMPUTE)
    }
    assert plain["collectives"] == 3 * 15, "for each weight, at the start and after each step"
    assert found[GATHER] == plain | {"gathered": plain["gathered"] / 2}
    assert found[PRECOMPUTE] == plain | {"collectives": 3}
    assert found[RECOMPUTE]["gathered"] > plain["gathered"]
    for flag in found:
        assert contents(tmp_path / flag) == contents(tmp_path / "plain")


def test_recomputing_keeps_no_cast_weights(tmp_path):
    job = job_of(tmp_path, num_hidden_layers=12) | layout(tensor=2) | {"training__steps": 0}
    kept, recast = (
        figures(train(tmp_path, *FLOAT8, *flag, **job))["kept"] for flag in ([], [RECOMPUTE])
    )
    layer_megabytes = 48 * (2 * 96 + 2 * 32 + 3 * 144) / 1e6  # two casts of half the weights
    assert kept - recast > 7 * layer_megabytes


def test_torchtitans_command_line(tmp_path, shared_data):
    for version, section in [("v0.1.0", "float8"), ("v0.2.0", "quantize.linear.float8")]:
        flags = [
            f.replace("float8.", f"{section}.", 1)
            for f in (GATHER, PRECOMPUTE, RECOMPUTE, "--float8.emulate")
        ]
        flags += [
            f"--model.converters={section}",
            f"--job.config_file={shared_data}/job-configs/debug_model.{version}.toml",
        ]
        done = train(
            tmp_path / version,
            *flags,
            ranks=2,
            training__steps=1,
            training__seq_len=16,
            training__local_batch_size=1,
            training__global_batch_size=2,
        )
        assert "in 42 of 43 linear layers; 1 filtered" in done.stderr
    assert metrics(tmp_path / "v0.1.0") == metrics(tmp_path / "v0.2.0")


def test_a_filter_entry_that_matches_nothing_is_named(tmp_path, job):
    entries = "w2,lm_head,layers.1.self_attn,ouput,layers.2,norm"
    log = train(tmp_path, *FLOAT8, f"--float8.filter_fqns={entries}", **job).stderr
    unmatched = re.findall(r"'(.*)' in float8.filter_fqns matches no linear layer", log)
    assert unmatched == ["ouput", "layers.2", "norm"]


def test_which_layers_are_converted(tmp_path, job):
    def losses(name, *flags, says=""):
        assert says in train(tmp_path / name, *flags, **job).stderr
        return metrics(tmp_path / name)

    bf16 = losses("bf16", "--float8.emulate", says="do nothing without --model.converters")
    assert losses("none", *FLOAT8, "--float8.filter_fqns=layers,output", says="in 0 of 15") == bf16
    titan = losses(
        "titan", *FLOAT8, "--float8.filter_fqns=w2,1.attention.wq,output", says="4 filtered"
    )
    assert losses("hub", *FLOAT8, "--float8.filter_fqns=down_proj,1.self_attn.q,lm_head") == titan
    every = losses("old", "--float8.enable_float8_linear", "--float8.emulate", says="in 15 of 15")
    assert bf16 != titan != every != bf16
    job = job | job_of(tmp_path, intermediate_size=136)
    losses("odd", *FLOAT8, says="in 9 of 15 linear layers; 0 filtered, 6 with a size")


def test_ranks_with_long_filters_that_differ_at_the_end(tmp_path, job):
    common = ",".join([FILTER, *(f"layers.{layer}.attention.wv" for layer in range(8))])
    jobs = [train_arguments(tmp_path, *FLOAT8, common + end, **job) for end in ("", ",w3")]
    the_error(run_mixed(*jobs, status=1), "float8.filter_fqns", "on rank 0", "on rank 1")


def test_an_early_step_and_validation(tmp_path, job):
    job = job | {
        "training__global_batch_size": 2,
        "training__max_norm": 0,
        "validation__enable": True,
    }
    job |= {"validation__steps": 1, "validation__seq_len": 20, "validation__local_batch_size": 1}
    train(tmp_path / "plain", *FLOAT8, **job)
    early = ["--optimizer.early_step_in_backward", GATHER, RECOMPUTE]
    train(tmp_path / "early", *FLOAT8, *early, **job, **layout(shards=3))
    assert contents(tmp_path / "early") == contents(tmp_path / "plain")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--model.converters=float8"], ["CPU", "--float8.emulate"]),
        ([*FLOAT8, "--dtype=f32"], ["--dtype f32"]),
        ([*FLOAT8, GATHER, "--float8.recipe_name=rowwise"], ["all_gather", "rowwise"]),
        ([*FLOAT8, "--float8.recipe_name=blockwise"], ["blockwise", "tensorwise"]),
        ([*FLOAT8, "--float8.filter_fqns=auto_filter_small_kn"], ["auto_filter_small_kn"]),
        ([*FLOAT8, "--float8.scaling_type_input=delayed"], ["delayed", "dynamic"]),
        (["--model.converters=float8,mx"], ["mx"]),
    ],
    ids=str,
)
def test_refusals(tmp_path, flags, words):
    refused(train_arguments(tmp_path, *flags), *words)
    assert not (tmp_path / "metrics.jsonl").exists()


@pytest.mark.parametrize("recipe", RECIPES[:2])
def test_a_nan_survives_the_cast(tmp_path, job, recipe):
    fault = "--inject=nan,rank=0,step=1,op=model.norm"
    done = train(tmp_path, *FLOAT8, f"--float8.recipe_name={recipe}", fault, status=3, **job)
    the_error(done, "loss at step 1", "not finite")
