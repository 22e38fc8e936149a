"""Help, completion, progress and colour."""

import contextlib
import os
import pty
import re
import shlex
import subprocess

import pytest
from harness import MPIRUN, PROGRAM, ROOT, ids, launch, run

FLAG = re.compile(r"^  (--[\w.-]+)", re.MULTILINE)


@pytest.fixture(scope="module")
def helps():
    names = re.findall(r"^  (\w+)  +[A-Z]", run("--help").stdout, re.MULTILINE)
    assert {"generate", "suite", "info"} <= set(names)
    return {name: run(name, "--help").stdout for name in names}


def complete(line):
    """What bash is offered with the cursor at the end of this line."""
    script = 'source "$1"; COMP_LINE=$2 COMP_POINT=${#2}; _lockstep_complete "${2%% *}"'
    script += '; echo "${COMPREPLY[@]}"'
    env = {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    return launch(["bash", "-c", script, "", ROOT / "cli/completion.bash", line], env=env).stdout


def test_every_command_has_examples_whose_flags_it_takes(helps):
    for name, text in helps.items():
        assert run("help", name).stdout == text
        examples = text.split("\nExamples:\n")[1].replace("\\\n", "")
        assert name in examples
        for example in re.split("\n|&&", examples):
            words = shlex.split(example)
            command = next((word for word in words if word in helps), name)
            known = {flag.replace("_", "-") for flag in FLAG.findall(helps[command])}
            assert {w.replace("_", "-") for w in words if w.startswith("--")} <= known, example


def test_help_gives_a_commands_own_default(helps):
    assert re.search(r"--seed N .*\(default 42\)", helps["accuracy"])
    assert re.search("--seed N .*drawn", helps["generate"])


def test_a_flag_is_not_taken_for_a_command():
    assert "no command given before --seed" in run("--seed", 42, status=2).stderr


def test_a_notice_cannot_steer_the_terminal(tmp_path):
    config = tmp_path / "job.toml"
    config.write_text('[model]\ntokenizer_path = "/absent\\u001b[2J"\n')
    assert "(/absent\\x1b[2J) is not here" in run("tokenize", "--config", config).stderr


def test_completion_offers_what_help_lists(helps):
    assert complete("lockstep ").split() == list(helps)
    for name, text in helps.items():
        assert complete(f"lockstep {name} -").split() == [*FLAG.findall(text), "--help"]


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("lockstep t", "train tokenize"),
        ("lockstep --v", "--version"),
        ("generate --max_n", "--max-new-tokens"),
        ("generate --help --dtype ", "bf16 f32"),
        ("lockstep score --seed 1 --trace_level=o", "op"),
        ("generate --dtype=f32 ", ""),
        ("generate --prompt-file ", ""),
        ("generate ", ""),
        ("lockstep suite out", ""),
        ("lockstep nonsense --", ""),
    ],
)
def test_completion(line, offers):
    assert complete(line) == offers + "\n"


def test_long_work_says_how_far_it_is():
    # Under this time-out, a millisecond is long.
    flags = ["generate", "--model=random:debugmodel", "--timeout=0.01", "--max-new-tokens=40"]
    flags += ["--ignore-eos", ids([1] * 200), "--prefill-chunk=50", "--threads=1"]
    decoding = re.compile(r"200 prompt tokens and [1-9]\d* more computed")
    silent, streaming = run(*flags, "--out").stderr, run(*flags).stderr
    assert re.search(r"loaded \d+ of 57 tensors", silent) and decoding.search(silent)
    assert "0 more computed; 0 of 1 responses" in streaming and not decoding.search(streaming)


def on_terminal(command, **env):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **env}
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(list(map(str, command)), env=env, **streams):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # how a terminal says that it has been closed
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    return shown.decode()


def test_colour_only_on_a_terminal(tmp_path):
    wrong = [PROGRAM, "nonsense"]
    assert "\x1b[1;31merror:\x1b[0m" in on_terminal(wrong)
    assert "lockstep: error: " in on_terminal(wrong, NO_COLOR="1")
    assert "lockstep: error: " in on_terminal(wrong, TERM="dumb")
    for launcher in [[], [*MPIRUN, "-n", 1]]:
        assert "lockstep: error: " in launch(launcher + wrong, 2, env={"TERM": "xterm"}).stderr

    suite = tmp_path / "suite.toml"
    suite.write_text('[[test]]\nname = "t"\nranks = [1, 1]\n[[test.step]]\nrun = ["false"]\n')
    command = [PROGRAM, "suite", tmp_path / "out", "--suite", suite]
    assert re.search(r"\x1b\[1;31m(FAIL|ERROR)\x1b\[0m +t ", on_terminal(command))
    done = launch(command, status=None, env={"TERM": "xterm"})
    assert re.match("(FAIL|ERROR) +t ", done.stdout) and "\x1b" not in done.stdout + done.stderr
