"""Ranks on two hosts, which are network namespaces of this machine joined by a cable."""

import json
import os
import shutil
import subprocess

import pytest
from harness import ENDLESS, EXACT, MPIRUN, PROGRAM, bits, generate, launch, the_error
from leftovers import nothing_left, processes_with, wait_until
from training import contents, train, train_arguments

# The launcher's remote shell does not pass on the sanitizers' settings.
pytestmark = pytest.mark.unsanitized

NEAR, FAR = (f"lockstep-{os.getpid()}-{side}" for side in ("near", "far"))


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    """The words that start the program with two ranks on each host."""
    if not shutil.which("ip") or launch(["ip", "netns", "add", NEAR], status=None).returncode:
        pytest.skip("cannot make a network namespace")
    agent = tmp_path_factory.mktemp("hosts") / "agent"
    agent.write_text(
        f'#!/bin/sh\nshift\nexec ip netns exec {FAR} unshare -u sh -c "hostname far; $*"\n'
    )
    agent.chmod(0o755)
    mpirun = [*MPIRUN, "--mca", "plm_rsh_agent", agent, "--host", "10.77.0.1:2,10.77.0.2:2"]
    try:
        launch(["ip", "netns", "add", FAR])
        cable = f"ip link add cable netns {NEAR} type veth peer name cable netns {FAR}"
        if launch(cable.split(), status=None).returncode:
            pytest.skip("cannot join two network namespaces")
        for number, host in enumerate([NEAR, FAR], 1):
            for setting in (
                f"addr add 10.77.0.{number}/24 dev cable",
                "link set cable up",
                "link set lo up",
            ):
                launch(["ip", "-n", host, *setting.split()])
        yield ["ip", "netns", "exec", NEAR, *mpirun, "-n", 4, PROGRAM]
    finally:
        for host in NEAR, FAR:
            launch(["ip", "netns", "del", host], status=None)


@pytest.fixture
def across_hosts(launcher):
    return lambda *args, **options: launch([*launcher, *args], **options)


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


def test_a_cut_link_ends_the_ranks_on_both_hosts(launcher):
    command = [str(word) for word in [*launcher, *ENDLESS, "--timeout", 3]]
    cable = ["ip", "-n", FAR, "link", "set", "cable"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with nothing_left() as env, subprocess.Popen(command, env=os.environ | env, **pipes) as job:

        def ranks():
            return set(processes_with(env["JOB_MARKER"])) & set(processes_with("PMIX_RANK="))

        try:
            assert job.stdout.read(20)
            assert len(ranks()) == 4
            launch([*cable, "down"])
            wait_until(lambda: not ranks())
        finally:
            launch([*cable, "up"])  # mpirun itself waits for its daemon on the far host
            if ranks():
                job.terminate()
        log = job.communicate(timeout=60)[1].decode()
    assert job.returncode != 0
    assert "timed out: ranks 2-3 (host far) made no progress" in log
