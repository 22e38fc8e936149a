"""What is installed, or unpacked from the Debian package, works away from the checkout."""

import re
import shlex

import pytest
from harness import EXACT, MPIRUN, PROGRAM, ROOT, launch, run

pytestmark = pytest.mark.unsanitized

BUILD = PROGRAM.parents[1]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    launch(["cmake", "--install", BUILD, "--prefix", folder / "first"])
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    launch(["cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder])
    (path,) = folder.glob("lockstep_*.deb")
    return path


@pytest.fixture(scope="module")
def unpacked(package):
    launch(["dpkg-deb", "--extract", package, package.parent / "root"])
    return package.parent / "root/usr"


@pytest.fixture(params=["installed", "unpacked"])
def prefix(request):
    return request.getfixturevalue(request.param)


def test_the_programs_run(prefix, tmp_path):
    done = launch([*MPIRUN, "-n", 8, prefix / "bin/generate", "--seed", 42], cwd=tmp_path)
    assert "8 ranks agreed on 32 tokens" in done.stderr
    done = run(
        "suite", "out", "--test-name=f32_operands", program=prefix / "bin/lockstep", cwd=tmp_path
    )
    assert done.stdout.startswith("PASS")
    assert (prefix / "share/bash-completion/completions/generate").is_file()


def test_the_package_names_what_it_needs(package):
    needs = launch(["dpkg-deb", "--field", package, "Depends"]).stdout
    assert all(name in needs for name in ["openmpi-bin", "libsentencepiece", "libsimdjson"])


def test_the_library_exports_the_header_and_nothing_else(installed):
    (library,) = installed.rglob("liblockstep.so.0")
    symbols = launch(["nm", "--dynamic", "--defined-only", "-j", library]).stdout.split()
    header = (installed / "include/lockstep.h").read_text()
    declared = set(re.findall(r"^(?!typedef)\w.*?(lockstep_\w+)\(", header, re.MULTILINE))
    assert {symbol.split("@")[0] for symbol in symbols if "@" in symbol} == declared
    assert [s for s in symbols if "@" not in s and not s.startswith("LOCKSTEP_")] == []


@pytest.mark.parametrize("language", [["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]])
def test_the_header_stands_alone_and_has_no_padding(installed, language):
    """A member that a later release put in old padding would be read from older programs."""
    warnings = ["-Wall", "-Wextra", "-Wpadded", "-pedantic", "-Werror"]
    launch([*language, *warnings, "-fsyntax-only", installed / "include/lockstep.h"])


def check_example(program, **options):
    done = launch([*MPIRUN, "-n", 3, program], **options)
    assert done.stdout == run("generate", *EXACT).stdout


def test_the_example_builds_with_find_package(installed, tmp_path):
    source = installed / "share/doc/lockstep/examples/library"
    launch(["cmake", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={installed}"])
    launch(["cmake", "--build", tmp_path])
    check_example(tmp_path / "continue_text")


def test_the_example_builds_with_pkg_config(prefix, tmp_path):
    (description,) = prefix.rglob("lockstep.pc")
    env = {"PKG_CONFIG_PATH": str(description.parent)}
    flags = launch(["pkg-config", "--cflags", "--libs", "lockstep"], env=env).stdout
    source = ROOT / "examples/library/continue_text.c"
    launch(["mpicc", source, "-o", tmp_path / "example", *shlex.split(flags)])
    check_example(tmp_path / "example", env={"LD_LIBRARY_PATH": str(description.parents[1])})
