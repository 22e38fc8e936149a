"""The C library. library_user.c holds the cases."""

import pytest
from harness import EXACT, PROGRAM, column, generate, run

USER = PROGRAM.with_name("library_user")


@pytest.mark.parametrize("ranks", [1, 5])
def test_it_gives_the_programs_bits_and_prints_nothing(ranks, tmp_path):
    (digest,) = column(generate(*EXACT, "--max-new-tokens=12"), "logits_digest")
    env = {"LOCKSTEP_TRACE": str(tmp_path / "trace"), "CMOCKA_MESSAGE_OUTPUT": "TAP"}
    done = run(digest, program=USER, ranks=ranks, env=env)
    assert done.stdout.count("# ok") == ranks
    assert (done.stderr, list(tmp_path.iterdir())) == ("", [])


@pytest.mark.usefixtures("need_gpu")
def test_graphs_outlast_calls_and_cancellations():
    (digest,) = column(generate(*EXACT, "--max-new-tokens=12"), "logits_digest")
    run(digest, program=USER, env={"MODEL_DEVICE": "cuda"}, gpus=True)


def test_a_missing_rank_is_an_error_and_no_exit():
    assert run("stall", program=USER, ranks=2).stderr.count("PASSED") == 2
