"""python/lockstep_trace.py, and the example that uses it."""

import hashlib
import json
import os
import struct
import sys
from pathlib import Path

import pytest
from harness import MPIRUN, ROOT, launch, read_trace, run

sys.path.insert(0, str(ROOT / "python"))
import lockstep_trace  # noqa: E402
from lockstep_trace import Trace  # noqa: E402

np = pytest.importorskip("numpy")
torch = pytest.importorskip("torch")

pytestmark = pytest.mark.unsanitized

NAN = float("nan")
MODULE_PATH = {"PYTHONPATH": str(ROOT / "python")}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in [*sum(lockstep_trace._LAUNCHERS, ()), "LOCKSTEP_TRACE_LEVEL"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LOCKSTEP_TRACE", str(tmp_path / "new/trace"))
    return tmp_path / "new/trace"


@pytest.fixture
def digests(folder):
    def of(*values):
        with Trace() as trace:
            for value in values:
                trace.digest("x", value)
        return list(read_trace(folder).values())

    return of


def lines(folder, rank=0):
    return [json.loads(line) for line in (folder / f"rank-{rank}.jsonl").read_bytes().splitlines()]


def test_records_and_their_places(folder):
    with Trace() as trace:
        trace.value("loss", torch.tensor(1.5))
        trace.at(np.int64(7), seq=2)
        trace.token(torch.tensor([417]), ' "é\n\ud800')
        trace.value("loss", NAN)
        trace.value("seed", 2**64)
        trace.at(0)
        trace.value("loss#2", 1)
        trace.value("loss", np.float32(2))
    assert lines(folder)[1:] == [
        {"seq": 0, "step": 0, "name": "loss", "value": 1.5},
        {"seq": 2, "step": 7, "name": "token", "value": 417, "text": ' "é\n?'},
        {"seq": 2, "step": 7, "name": "loss", "value": "nan"},
        {"seq": 2, "step": 7, "name": "seed", "value": str(2**64)},
        {"seq": 0, "step": 0, "name": "loss#2", "value": 1},
        {"seq": 0, "step": 0, "name": "loss#2#2", "value": 2},
        {"end": True},
    ]
    run("diff", folder, folder)


def test_the_digest_is_the_documented_one(digests):
    data = b"float32[1, 2]" + struct.pack("<f", 1.5) + b"\xff" * 4
    assert digests(torch.tensor([[1.5, NAN]])) == [hashlib.sha256(data).hexdigest()[:16]]


@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "float16", "int64", "int8", "uint8", "bool", "complex64"]
)
def test_what_holds_the_values_does_not_matter(digests, dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    tensor = torch.from_numpy(array.copy())
    holders = [array, np.asfortranarray(array), array.repeat(2, 1)[:, ::2], list(array)]
    holders += [array.astype(array.dtype.newbyteorder()), [list(row) for row in array]]
    holders += [tensor, tensor.T.contiguous().T, torch.cat([tensor, tensor])[2:], tuple(tensor)]
    holders += [tensor.to_sparse(), [array[0], tensor[1]]]
    holders += [array.tolist()] if dtype in ("float64", "int64", "bool") else []
    holders += [[bytes(row) for row in array]] if dtype == "uint8" else []
    assert len(set(digests(*holders))) == 1


def test_scalars_empty_data_and_mixed_numbers(digests):
    for alike in [
        (3, np.int64(3), np.array(3), torch.tensor(3)),
        (2**63, np.uint64(2**63)),
        ([[], []], np.zeros((2, 0)), torch.zeros(2, 0, dtype=torch.float64)),
        ([[1, 2], [3, 4.5]], np.array([[1, 2], [3, 4.5]])),
        (torch.ones(1).expand(3), torch.nn.Parameter(torch.ones(3))),
        (torch.tensor([1j]).conj(), np.array([complex(0, -1)], "complex64")),
    ]:
        assert len(set(digests(*alike))) == 1, alike


def test_values_dtypes_and_shapes_all_count(digests):
    one = torch.ones(4, dtype=torch.bfloat16)
    values = [one, (one.view(torch.int16) ^ 1).view(one.dtype), one.view(torch.float16)]
    values += [one.view(2, 2), 0, 0.0, -0.0, False, [0], b"\0", [], NAN, float("inf"), 2**70, -1]
    values += [2**64 - 1, [[1], [2, 3]], [[1, 2], [3]], [[2, 3], [1]], [1, 2, 3]]
    assert len(set(digests(*values))) == len(values)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "float8_e5m2"])
def test_all_nans_are_alike_and_the_data_is_left_alone(digests, dtype):
    plain = torch.tensor([1, NAN, 2]).to(getattr(torch, dtype))
    odd = plain.clone()
    raw = odd.view(torch.uint8).view(3, -1)
    raw[1] = 0xFF
    raw[1, 0] = 0xFE
    holders = [plain, odd]
    holders += [odd.numpy()] if hasattr(np, dtype) else []
    holders += [odd.tolist()] if dtype == "float64" else []
    assert len(set(digests(*holders))) == 1
    assert raw[1, 0] == 0xFE


@pytest.mark.parametrize("data", ["text", None, {1: 2}, [1, None], np.array([{}]), np.array(["a"])])
def test_other_data_is_refused(digests, data):
    with pytest.raises(TypeError, match="cannot take a digest"):
        digests(data)


@pytest.mark.parametrize(
    ("error", "ended"),
    [(KeyError(), False), (KeyboardInterrupt(), False), (SystemExit(1), False), (SystemExit(), 1)],
)
def test_only_success_writes_the_end_line(folder, error, ended):
    with pytest.raises(type(error)), Trace() as trace:
        trace.token(5)
        assert len(lines(folder)) == 2
        raise error
    assert (lines(folder)[-1] == {"end": True}) == ended
    run("diff", folder, folder, status=0 if ended else 1)


def test_misuse_is_named(folder, monkeypatch):
    with pytest.raises(RuntimeError, match="inside its with block"):
        Trace().token(1)
    with pytest.raises(ValueError, match="seq and step"):
        Trace().at(-1)
    with pytest.raises(TypeError, match="loss must be one number"):
        Trace().value("loss", [1])
    with pytest.raises(ValueError, match="no rank 2"), Trace(rank=2, world_size=2):
        pass
    monkeypatch.setenv("LOCKSTEP_TRACE_LEVEL", "all")
    with pytest.raises(ValueError, match="step or op"):
        Trace()


def test_two_processes_cannot_be_one_rank(folder):
    job = "import lockstep_trace\nwith lockstep_trace.Trace() as trace: trace.token(2)"
    with Trace() as trace:
        trace.token(1)
        second = launch([sys.executable, "-S", "-c", job], status=1, env=MODULE_PATH)
    assert "another process is writing" in second.stderr
    assert list(read_trace(folder).values()) == [1]


def test_without_a_folder_nothing_happens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOCKSTEP_TRACE", "")
    monkeypatch.setenv("LOCKSTEP_TRACE_LEVEL", "op")
    with Trace() as trace:
        trace.at(1)
        trace.digest("x", object())
        trace.value("y", 1)
        trace.token(1)
        trace.hook(object())()
    assert trace.level is None
    assert list(tmp_path.iterdir()) == []


def test_the_innermost_launcher_gives_the_rank(folder, monkeypatch):
    launchers = [
        ("SLURM_PROCID", "SLURM_NTASKS"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
        ("PMI_RANK", "PMI_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("RANK", "WORLD_SIZE"),
    ]
    for rank, (rank_name, size_name) in enumerate(launchers, 1):
        monkeypatch.setenv(rank_name, str(rank))
        monkeypatch.setenv(size_name, str(10 + rank))
        with Trace():
            assert lines(folder, rank)[0]["world_size"] == 10 + rank
    with Trace(rank=0, world_size=2):
        assert sorted(path.name for path in folder.iterdir()) == ["rank-0.jsonl", "rank-1.jsonl"]


class Twice(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.block = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh())

    def forward(self, x):
        return {"out": self.block(self.block(x)), "cache": object()}


def test_hooks(folder, monkeypatch):
    model, x = Twice(), torch.ones(3)
    with Trace() as trace:
        trace.hook(model)
        model(x)
    assert len(lines(folder)) == 2

    monkeypatch.setenv("LOCKSTEP_TRACE_LEVEL", "op")
    with Trace() as trace:
        remove = trace.hook(model, skip=["*.1"])
        trace.at(4)
        trace.digest("out", model(x)["out"])
        remove()
        trace.digest("linear", model.block[0](x))
        trace.hook(model)
    model(x)
    found = {name: digest for (_, step, name), digest in read_trace(folder).items() if step == 4}
    assert list(found) == ["block.0", "block", "block.0#2", "block#2", "Twice", "out", "linear"]
    assert found["out"] == found["Twice"] == found["block#2"] != found["block"]
    assert found["linear"] == found["block.0"]


def test_an_mpirun_job_with_the_standard_library_alone(folder):
    job = """if True:
        import os, lockstep_trace
        with lockstep_trace.Trace() as trace:
            for step in range(4):
                trace.at(step)
                trace.digest("x", [step == 2 and os.environ["OMPI_COMM_WORLD_RANK"] == "1"])
    """
    launch([*MPIRUN, "-n", 3, sys.executable, "-S", "-c", job], env=MODULE_PATH)
    found = json.loads(run("diff", folder, "--json", status=1).stdout)
    assert (found["step"], found["name"], found["ranks"]) == (2, "x", [1])


def test_a_dtensor_counts_as_its_whole(digests, monkeypatch):
    from torch import distributed
    from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        whole = torch.arange(6.0).view(3, 2)
        sharded = distribute_tensor(whole, DeviceMesh("cpu", [0]), [Shard(0)])
        assert len(set(digests(whole, sharded))) == 1
    finally:
        distributed.destroy_process_group()


def test_the_example_suite(tmp_path):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    suite = ROOT / "examples/sampler_suite.toml"
    run("suite", tmp_path, "--suite", suite, "--no-skip", env=path, cwd=ROOT)
    equal = []
    for trace in sorted(file.parent for file in tmp_path.rglob("rank-1.jsonl")):
        found = json.loads(run("diff", trace, "--json", status=None).stdout)
        assert found["equal"] or found["name"] == "token"
        equal.append(found["equal"])
    assert set(equal) == {True, False}
