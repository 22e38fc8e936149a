"""The run scripts. Most tests put them around a tiny project that prints its arguments."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from harness import ROOT, generate, launch

pytestmark = pytest.mark.unsanitized

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(echo C)
set(LOCKSTEP_CUDA ON CACHE STRING "")
include(cmake/Cuda.cmake)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_executable(lockstep echo.c)
add_custom_command(TARGET lockstep POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink lockstep $<TARGET_FILE_DIR:lockstep>/generate)
enable_testing()
add_test(NAME echo COMMAND lockstep)
"""
ECHO = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : "0"; }

int main(int argc, char **argv) {
    if (atoi(setting("OMPI_COMM_WORLD_RANK")) != 0)
        return 0;
    printf("{\"ranks\": %s, \"log_rank\": \"%s\", \"folder\": \"%s\", \"arguments\": [",
           setting("OMPI_COMM_WORLD_SIZE"), setting("LOG_RANK"), getcwd(NULL, 0));
    for (int i = 1; i < argc; i++)
        printf("%s\"%s\"", i > 1 ? ", " : "", argv[i]);
    printf("]}\n");
    return atoi(setting("ECHO_STATUS"));
}
"""
UNSET = dict.fromkeys(["NGPU", "PROMPT", "CONFIG_FILE", "CHECKPOINT_DIR"], "")


def make_project(folder):
    for name in ("scripts", "cmake"):
        shutil.copytree(ROOT / name, folder / name)
    for script in ROOT.glob("run_*.sh"):
        shutil.copy(script, folder)
    (folder / "CMakeLists.txt").write_text(PROJECT)
    (folder / "echo.c").write_text(ECHO)
    return folder


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("scripts") / "a clone")


def script(path, *args, status=0, cwd=None, **env):
    env = {**UNSET, "LOCKSTEP_CUDA": "OFF", **env}
    return launch([path, *args], status=status, cwd=cwd, env=env)


def echoed(project, *args, name="run_generate.sh", **options):
    return json.loads(script(project / name, *args, **options).stdout)


def write_tool(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def lacks_xxhash(tmp_path):
    """A PATH on which libxxhash is missing until a stand-in for apt-get has installed it."""
    real = shutil.which("pkg-config")
    absent = f'[ "$2" = libxxhash ] && ! grep -qs install "{tmp_path}/calls" && exit 1'
    write_tool(tmp_path, "pkg-config", f'{absent}\nexec "{real}" "$@"')
    record = f'echo "$VIA $DEBIAN_FRONTEND $*" >>"{tmp_path}/calls"'
    write_tool(tmp_path, "apt-get", f"echo chatter; {record}")
    write_tool(tmp_path, "sudo", 'VIA=sudo exec "$@"')
    return f"{tmp_path}:{os.environ['PATH']}"


def test_the_real_script_prints_the_programs_result_and_nothing_else():
    flags = ["--seed=42", "--deterministic"]
    env = {**UNSET, "PROMPT": "The little fox"}
    done = launch([ROOT / "run_generate.sh", "--no-install", "--out", *flags], env=env)
    result = json.loads(done.stdout)
    assert result["metadata"]["world_size"] == 8
    assert result["responses"] == generate("--prompt=The little fox", *flags)["responses"]


def test_it_stays_in_the_callers_folder_and_prints_a_line_that_reruns(project, tmp_path):
    (tmp_path / "link.sh").symlink_to(project / "run_generate.sh")
    done = script("./link.sh", "--prompt", "it's $a  *", cwd=tmp_path, NGPU="3")
    seen = json.loads(done.stdout)
    assert (seen["ranks"], seen["folder"]) == (3, str(tmp_path.resolve()))
    assert seen["arguments"] == ["--prompt", "it's $a  *"]
    (line,) = [line for line in done.stderr.splitlines() if line.startswith("+ mpirun -n 3 ")]
    assert launch(["bash", "-c", line[2:]], cwd=tmp_path).stdout == done.stdout


def test_variables_become_flags_and_flags_win(project):
    env = {"CHECKPOINT_DIR": "my model", "CONFIG_FILE": "job.toml", "PROMPT": "--a b"}
    seen = echoed(project, "--no_install", **env)
    assert seen["ranks"] == 8
    assert seen["arguments"] == ["--model=my model", "--config=job.toml", "--prompt=--a b"]
    flags = ["--checkpoint=other", "--prompt_ids", "1,2"]
    assert echoed(project, *flags, **env)["arguments"] == ["--config=job.toml", *flags]


def test_a_lone_colon_and_an_empty_value_survive_mpirun(project):
    seen = echoed(project, "--prompt", ":", "--prompt", "", "--out")
    assert seen["arguments"] == ["--prompt=:", "--prompt", "", "--out"]


@pytest.mark.parametrize("status", [1, 2, 3])
def test_the_exit_code_is_the_programs(project, status):
    assert echoed(project, status=status, ECHO_STATUS=str(status))["ranks"] == 8


@pytest.mark.parametrize("ranks", ["0", "-1", "two", "2 3"])
def test_a_bad_rank_count_is_refused(project, ranks):
    assert "NGPU" in script(project / "run_generate.sh", status=2, NGPU=ranks).stderr


@pytest.mark.parametrize(("user", "via"), [(0, ""), (1000, "sudo")])
def test_a_missing_package_is_installed_aloud(project, tmp_path, lacks_xxhash, user, via):
    write_tool(tmp_path, "id", f"echo {user}")
    write_tool(tmp_path, "mpirun", 'printf "%s " "$@"')
    done = script(project / "run_generate.sh", PATH=lacks_xxhash)
    assert "installing libxxhash-dev " in done.stderr
    assert done.stdout.startswith("-n 8 ")
    assert ("--allow-run-as-root" in done.stdout) == (user == 0)
    update, install = (tmp_path / "calls").read_text().splitlines()
    assert update.endswith(" update")
    assert install.startswith(f"{via} noninteractive ")
    assert install.endswith(" install -y --no-install-recommends libxxhash-dev")


def test_no_install_only_lists(project, tmp_path, lacks_xxhash):
    done = script(project / "run_generate.sh", "--no-install", status=2, PATH=lacks_xxhash)
    assert done.stderr.endswith("missing: libxxhash-dev\n")
    assert not (tmp_path / "calls").exists()


def test_a_system_without_apt_gets_the_list(project, tmp_path):
    for tool in ("bash", "dirname", "readlink", "cmake"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    missing = script(project / "run_generate.sh", status=2, PATH=str(tmp_path)).stderr.split()
    assert {"g++", "openmpi-bin", "libsimdjson-dev"} <= set(missing)
    assert "cmake" not in missing


def test_a_moved_build_folder_is_configured_afresh(tmp_path):
    old = make_project(tmp_path / "old")
    echoed(old)
    new = old.rename(tmp_path / "new")
    (new / "echo.c").write_text(ECHO.replace("i = 1;", "i = 2;").replace("i > 1", "i > 2"))
    assert echoed(new, "a", "b")["arguments"] == ["b"]


def test_a_failed_build_is_shown_and_the_old_program_does_not_run(tmp_path):
    project = make_project(tmp_path)
    echoed(project)
    (project / "echo.c").write_text("#error planted\n")
    done = script(project / "run_generate.sh", status=3)
    assert "planted" in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(("wanted", "status"), [("ON", 0), ("REQUIRED", 3)])
def test_an_unusable_nvcc_is_fatal_only_if_required(tmp_path, wanted, status):
    write_tool(tmp_path, "nvcc", "echo 'error: unsupported GNU version' >&2; exit 1")
    path = make_project(tmp_path) / "run_generate.sh"
    done = script(path, status=status, LOCKSTEP_CUDA=wanted, CUDACXX=str(tmp_path / "nvcc"))
    assert "unsupported GNU version" in " ".join(done.stderr.split())


def test_runs_that_start_together_share_one_build(tmp_path):
    path = make_project(tmp_path) / "run_generate.sh"
    write_tool(tmp_path, "mpirun", "exit 0")
    env = {**os.environ, **UNSET, "LOCKSTEP_CUDA": "OFF"}
    env["PATH"] = f"{tmp_path}:{env['PATH']}"
    runs = [subprocess.Popen([path], env=env, stderr=subprocess.PIPE, text=True) for _ in "abc"]
    assert sum("building in" in run.communicate()[1] for run in runs) == 1
    assert [run.returncode for run in runs] == [0, 0, 0]


def test_run_tests_fails_if_either_runner_does(tmp_path):
    project = make_project(tmp_path)
    (project / "tests/e2e").mkdir(parents=True)
    (project / "tests/e2e/test_it.py").write_text(
        "import os\n"
        "OTHER = os.environ['LOCKSTEP_OTHER_PROGRAM']\n"
        "def test_good(): assert b'clang' in open(OTHER, 'rb').read()\n"
        "def test_bad(): assert False\n"
    )
    path, env = project / "run_tests.sh", {"LOCKSTEP_PYTHON": sys.executable}
    assert "1 passed" in script(path, "--no-install", "-k", "good", **env).stdout
    assert "1 failed" in script(path, "--no-install", status=1, **env).stdout
    done = script(path, "--no-install", "-k", "good", status=1, ECHO_STATUS="1", **env)
    assert "1 passed" in done.stdout
