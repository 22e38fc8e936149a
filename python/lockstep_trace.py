"""Writes lockstep's traces from any Python job, for `lockstep diff` and `lockstep suite`.

    with lockstep_trace.Trace() as trace:
        trace.hook(model)
        for step in range(steps):
            trace.at(step)
            ...
            trace.digest("logits", logits)
            trace.token(token)

This file needs only the standard library, so it can be copied into a project.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import fnmatch
import functools
import hashlib
import json
import math
import operator
import os
import platform
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex, TextIO

__all__ = ["Trace"]

_FORMAT = 1

# The innermost launcher comes first: torchrun may run under mpirun, and both under Slurm.
_LAUNCHERS = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
]


class Trace:
    """One rank's trace, as a context manager. Only a block that succeeds writes the end line.

    The folder is LOCKSTEP_TRACE; without it, every method does nothing. `rank` and `world_size`
    are for jobs whose launcher sets no variables, as torch.multiprocessing.spawn does not.
    """

    def __init__(self, *, rank: int | None = None, world_size: int | None = None) -> None:
        if (rank is None) != (world_size is None):
            raise ValueError("give both rank and world_size, or neither")
        self._given_rank = None if rank is None or world_size is None else (rank, world_size)
        self._folder = os.environ.get("LOCKSTEP_TRACE", "")
        self._level = (os.environ.get("LOCKSTEP_TRACE_LEVEL") or "step") if self._folder else None
        if self._level not in (None, "step", "op"):
            raise ValueError(f"LOCKSTEP_TRACE_LEVEL must be step or op, not {self._level!r}")
        self._file: TextIO | None = None
        self._hooks: list[Any] = []
        self._place = (0, 0)
        self._uses: dict[str, int] = {}  # of each name, at this place
        # The same for earlier places. Most use the same names, and so share one set.
        self._past_uses: dict[tuple[int, int], frozenset[tuple[str, int]]] = {}
        self._shared: dict[frozenset[tuple[str, int]], frozenset[tuple[str, int]]] = {}

    @property
    def level(self) -> str | None:
        """From LOCKSTEP_TRACE_LEVEL: "step" or "op". None if nothing is being traced."""
        return self._level

    def __enter__(self) -> Trace:
        if not self._level:
            return self
        if self._file:
            raise RuntimeError("a Trace serves one with block")
        rank, world_size = self._given_rank or _launched_rank()
        if not 0 <= rank < world_size:
            raise ValueError(f"there is no rank {rank} in a world of size {world_size}")
        folder = Path(self._folder)
        folder.mkdir(parents=True, exist_ok=True)
        self._file = _open_alone(folder / f"rank-{rank}.jsonl")
        stale = world_size
        while rank == 0 and (left_by_larger_job := folder / f"rank-{stale}.jsonl").exists():
            left_by_larger_job.unlink()
            stale += 1
        host = platform.node()
        self._write(format=_FORMAT, rank=rank, world_size=world_size, level=self._level, host=host)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _remove_hooks(self._hooks)
        if self._file:
            with self._file:
                if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
                    self._write(end=True)

    def at(self, step: SupportsIndex, *, seq: SupportsIndex = 0) -> None:
        """Sets the step and the sequence of the records that follow. Both start at 0."""
        if not self._level:
            return
        place = (operator.index(seq), operator.index(step))
        if not all(0 <= number < 2**31 for number in place):
            raise ValueError(f"seq and step must be from 0 to 2^31-1, not {place}")
        uses = frozenset(self._uses.items())
        self._past_uses[self._place] = self._shared.setdefault(uses, uses)
        self._place, self._uses = place, dict(self._past_uses.get(place, ()))

    def digest(self, name: str, data: object) -> None:
        """Records a digest of a number, bytes, an array, a tensor, or nested lists of these."""
        if self._level:
            self._record(name, digest=_hash(_to_array(data)).hex())

    def value(self, name: str, number: object) -> None:
        """Records one number, such as a loss, so that reports can show it."""
        if not self._level:
            return
        plain = number.item() if hasattr(number, "item") else number
        if not isinstance(plain, (int, float)):
            raise TypeError(f"{name} must be one number, not a {type(number).__name__}")
        fits_json = -(2**63) <= plain < 2**64 if isinstance(plain, int) else math.isfinite(plain)
        self._record(name, value=plain if fits_json else str(plain))

    def token(self, token: SupportsIndex, text: str = "") -> None:
        """Records the token that was chosen, and its text for reports."""
        if self._level:
            self._record("token", value=operator.index(token), **({"text": text} if text else {}))

    def hook(self, module: Any, *, skip: Iterable[str] = ()) -> Callable[[], None]:
        """At level op, records the tensors that a PyTorch module and each submodule return.

        A record has the submodule's name, or for `module` itself its class's. `skip` holds
        fnmatch patterns for the names to leave out, such as those whose output is a rank's own
        shard. Returns a function that removes the hooks, as the end of the with block also does.
        """
        patterns = [skip] if isinstance(skip, str) else list(skip)
        hooks = []
        for path, part in module.named_modules() if self._level == "op" else ():
            name = path or type(module).__name__
            if not any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns):
                hooks.append(part.register_forward_hook(functools.partial(self._observe, name)))
        self._hooks += hooks
        return functools.partial(_remove_hooks, hooks)

    def _observe(self, name: str, module: object, inputs: object, output: object) -> None:
        tensors = list(_tensors_in(output))
        if tensors:
            self.digest(name, tensors[0] if len(tensors) == 1 else tensors)

    def _unused_name(self, name: str) -> str:
        use = self._uses[name] = self._uses.get(name, 0) + 1
        return name if use == 1 else self._unused_name(f"{name}#{use}")

    def _record(self, name: str, **fields: object) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a record's name must be a string, not a {type(name).__name__}")
        seq, step = self._place
        self._write(seq=seq, step=step, name=self._unused_name(name), **fields)

    def _write(self, **fields: object) -> None:
        if not self._file or self._file.closed:
            raise RuntimeError("a Trace records only inside its with block")
        # Half a surrogate pair is neither UTF-8 nor valid in JSON.
        line = json.dumps(fields, ensure_ascii=False).encode(errors="replace").decode()
        self._file.write(line + "\n")


def _launched_rank() -> tuple[int, int]:
    for names in _LAUNCHERS:
        rank, world_size = (os.environ.get(name, "") for name in names)
        if rank and world_size:
            if not (rank.isdecimal() and world_size.isdecimal()):
                raise ValueError(f"{names} must be numbers, not {(rank, world_size)}")
            return int(rank), int(world_size)
    return 0, 1


def _open_alone(path: Path) -> TextIO:
    """Ranks that all took themselves for rank 0 would overwrite each other, and seem to agree."""
    # Line by line, so that a rank that is killed leaves all that it recorded.
    file = path.open("a", buffering=1, encoding="utf-8")
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):  # otherwise the file system has no locks
            file.close()
            raise RuntimeError(
                f"another process is writing {path}; pass Trace(rank=R, world_size=N)"
            ) from None
    file.truncate(0)
    return file


def _remove_hooks(hooks: list[Any]) -> None:
    while hooks:
        hooks.pop().remove()


def _is_tensor(data: object) -> bool:
    # Whoever holds a tensor has imported torch.
    return isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ()))


def _tensors_in(output: object) -> Iterator[object]:
    if _is_tensor(output):
        yield output
    elif isinstance(output, (Mapping, list, tuple)):
        for item in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors_in(item)


class _Array(NamedTuple):
    """Data apart from what held it: little-endian, in row-major order, each NaN as all ones."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes


def _hash(array: _Array) -> bytes:
    state = hashlib.sha256(f"{array.dtype}{list(array.shape)}".encode())
    state.update(array.data)
    return state.digest()[:8]


def _to_array(data: object) -> _Array:
    if _is_tensor(data):
        return _from_tensor(data)
    if isinstance(data, (bytes, bytearray)):
        return _Array("uint8", (len(data),), bytes(data))
    if hasattr(data, "__array__") and "numpy" in sys.modules:
        return _from_numpy(data)
    if isinstance(data, (bool, int, float)):
        return _from_numbers([data])._replace(shape=())
    if isinstance(data, (list, tuple)):
        return _from_list(list(data))
    raise TypeError(f"cannot take a digest of a {type(data).__name__}")


def _from_tensor(tensor: Any) -> _Array:
    torch = sys.modules["torch"]
    tensor = tensor.detach()
    if hasattr(tensor, "full_tensor"):  # a DTensor, which every rank must now gather
        tensor = tensor.full_tensor()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    flat = copy.copy_(tensor.to_dense()).view(-1)
    raw = flat.view(torch.uint8) if flat.numel() else flat
    if flat.numel() and (flat.is_floating_point() or flat.is_complex()):
        raw.view(-1, flat.element_size())[flat != flat] = 0xFF
    data = bytes((ctypes.c_char * raw.numel()).from_address(raw.data_ptr()))
    return _Array(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), data)


def _from_numpy(data: object) -> _Array:
    array = sys.modules["numpy"].asarray(data)
    dtype = array.dtype
    # A long double has padding, whose bytes are arbitrary.
    if dtype.kind not in "biufcV" or dtype.char in "gGV":
        raise TypeError(f"cannot take a digest of an array of {dtype}")
    flat = array.astype(dtype if dtype.isnative else dtype.newbyteorder(), order="C").reshape(-1)
    flat.view("uint8").reshape(-1, dtype.itemsize)[flat != flat] = 0xFF
    return _Array(dtype.name, array.shape, flat.tobytes())


def _from_numbers(numbers: list[Any]) -> _Array:
    shape = (len(numbers),)
    if not numbers or any(isinstance(number, float) for number in numbers):
        words = (struct.pack("<d", x) if x == x else b"\xff" * 8 for x in numbers)
        return _Array("float64", shape, b"".join(words))
    if all(isinstance(number, bool) for number in numbers):
        return _Array("bool", shape, bytes(numbers))
    if all(-(2**63) <= number < 2**63 for number in numbers):
        return _Array("int64", shape, struct.pack(f"<{len(numbers)}q", *numbers))
    if all(0 <= number < 2**64 for number in numbers):
        return _Array("uint64", shape, struct.pack(f"<{len(numbers)}Q", *numbers))
    return _Array("integer", shape, "".join(f"{number:x}," for number in numbers).encode())


def _from_list(items: list[Any]) -> _Array:
    # Python's numbers take one dtype together, however deep the rows that hold them.
    shape, leaves = [len(items)], items
    while leaves and all(isinstance(x, (list, tuple)) and len(x) == len(leaves[0]) for x in leaves):
        shape.append(len(leaves[0]))
        leaves = [item for row in leaves for item in row]
    if all(isinstance(leaf, (bool, int, float)) for leaf in leaves):
        return _from_numbers(leaves)._replace(shape=tuple(shape))
    parts = [_to_array(item) for item in items]
    if len({(part.dtype, part.shape) for part in parts}) > 1:
        return _Array("list", (len(parts),), b"".join(map(_hash, parts)))
    stacked = b"".join(part.data for part in parts)
    return _Array(parts[0].dtype, (len(parts), *parts[0].shape), stacked)
