"""Ranks on two hosts, which are network namespaces of this machine joined by a cable."""

import json
import os
import shutil

import pytest
from harness import EXACT, MPIRUN, PROGRAM, bits, generate, launch, the_error
from training import contents, train, train_arguments


@pytest.fixture(scope="module")
def across_hosts(tmp_path_factory):
    """Runs the program with two ranks on each host."""
    near, far = (f"lockstep-{os.getpid()}-{side}" for side in ("near", "far"))
    if not shutil.which("ip") or launch(["ip", "netns", "add", near], status=None).returncode:
        pytest.skip("cannot make a network namespace")
    agent = tmp_path_factory.mktemp("hosts") / "agent"
    agent.write_text(
        f'#!/bin/sh\nshift\nexec ip netns exec {far} unshare -u sh -c "hostname far; $*"\n'
    )
    agent.chmod(0o755)
    launcher = [*MPIRUN, "--mca", "plm_rsh_agent", agent, "--host", "10.77.0.1:2,10.77.0.2:2"]

    def run_across(*args, **options):
        return launch(["ip", "netns", "exec", near, *launcher, "-n", 4, PROGRAM, *args], **options)

    try:
        launch(["ip", "netns", "add", far])
        cable = f"ip link add cable netns {near} type veth peer name cable netns {far}"
        if launch(cable.split(), status=None).returncode:
            pytest.skip("cannot join two network namespaces")
        for number, host in enumerate([near, far], 1):
            for setting in (
                f"addr add 10.77.0.{number}/24 dev cable",
                "link set cable up",
                "link set lo up",
            ):
                launch(["ip", "-n", host, *setting.split()])
        yield run_across
    finally:
        for host in near, far:
            launch(["ip", "netns", "del", host], status=None)


# The launcher's remote shell does not pass on the sanitizers' settings.
pytestmark = pytest.mark.unsanitized


def test_generation_gives_the_one_host_bits(across_hosts):
    result = json.loads(across_hosts("generate", *EXACT, "--max-new-tokens", 8, "--out").stdout)
    assert bits(result) == bits(generate(*EXACT, "--max-new-tokens", 8))
    assert result["metadata"]["transport"] == "mpi"
    assert [rank["host"] == "far" for rank in result["metadata"]["ranks"]] == [0, 0, 1, 1]


def test_training_gives_the_one_host_bytes(across_hosts, tmp_path):
    job = {"training__steps": 2, "training__global_batch_size": 4}
    train(tmp_path / "one", **job)
    across_hosts(
        *train_arguments(tmp_path / "two", *EXACT, parallelism__tensor_parallel_degree=2, **job)
    )
    assert contents(tmp_path / "two") == contents(tmp_path / "one")


def test_a_stalled_rank_is_named_with_its_host(across_hosts):
    done = across_hosts("generate", "--inject", "stall,rank=3,step=8", "--timeout", 3, status=3)
    the_error(done, "timed out", "rank 3 (host far)")
