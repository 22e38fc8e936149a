"""Finds what a job leaves behind."""

import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

BACKING_FOLDERS = [
    f"OMPI_MCA_{part}_backing_directory" for part in ["btl_vader", "btl_sm", "osc_sm"]
]


def processes_with(marker):
    """The ids of the processes whose environment holds the marker."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [int(path.parent.name)] * (marker.encode() in path.read_bytes())
        except OSError:
            continue  # it has ended
    return found


def segment_creators():
    """The ids of the processes that made the System V memory that exists now."""
    header, *rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines())
    return {int(row[header.index("cpid")]) for row in rows}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def nothing_left():
    """Gives an environment, and checks that the jobs in it leave no process or shared memory."""
    with TemporaryDirectory(dir="/dev/shm", prefix="lockstep-test-") as memory:
        yield dict.fromkeys(BACKING_FOLDERS, memory) | {"JOB_MARKER": (marker := uuid.uuid4().hex)}
        wait_until(lambda: not processes_with(marker), seconds=10)
        assert list(Path(memory).iterdir()) == []
