"""Runs the README's commands. A comment that starts "exits N" gives a command's exit code."""

import re

import pytest
from harness import PROGRAM, ROOT, launch

pytestmark = pytest.mark.unsanitized

BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
SHOWN = [text.splitlines() for kind, text in BLOCKS if kind == "console"]
COMMANDS = [line for kind, text in BLOCKS if kind == "sh" for line in text.splitlines()]

# run_tests.sh is what runs this file and the whole suite, and test_scripts.py tests it.
SHORTENED = {"lockstep suite": "--test-name f32_operands", "run_train.sh": "--training.steps 2"}
# What the README says that mpirun needs as root and on few cores, for Open MPI 4 and 5.
ENV = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
ENV |= {"OMPI_MCA_rmaps_base_oversubscribe": "1"}
ENV |= {"PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
ENV |= dict.fromkeys(["NGPU", "PROMPT", "CONFIG_FILE", "CHECKPOINT_DIR"], "")


def shell(line, folder):
    for path in [*ROOT.glob("run_*.sh"), ROOT / "examples"]:
        (folder / path.name).symlink_to(path)
    (folder / "build").symlink_to(PROGRAM.parents[1])
    command, _, comment = line.partition("  #")
    command += "".join(f" {flags}" for words, flags in SHORTENED.items() if words in command)
    status = re.match(r" exits (\d)", comment)
    return launch(["bash", "-c", command], int(status[1]) if status else 0, ENV, cwd=folder)


def test_the_commands_were_found():
    assert len(COMMANDS) >= 4 and SHOWN
    assert {kind for kind, _ in BLOCKS} == {"sh", "console"}


@pytest.mark.parametrize("line", [line for line in COMMANDS if "run_tests.sh" not in line])
def test_command(line, tmp_path, request):
    if "HuggingFaceTB" in line:
        request.getfixturevalue("smollm")  # skips where the hub cannot be reached
    shell(line, tmp_path)


@pytest.mark.parametrize("lines", SHOWN)
def test_shown_output_is_real(lines, tmp_path):
    done = shell(lines[0].removeprefix("$ "), tmp_path)
    assert set(lines[1:]) <= set((done.stdout + done.stderr).splitlines())
