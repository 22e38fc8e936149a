"""The layout of docs/architecture.md, read off the sources."""

import re

import pytest
from harness import ROOT

pytestmark = pytest.mark.unsanitized

ROWS = [
    ["cli"],
    ["integration", "bench"],
    ["api"],
    ["generate", "train"],
    ["model"],
    ["parallel"],
    ["kernels", "tokenizer"],
    ["device"],
    ["base"],
]
ROW_OF = {folder: row for row, folders in enumerate(ROWS) for folder in folders}
PROGRAMS = {"cli", "bench"}  # each has a main of its own
SUFFIXES = {".c", ".h", ".cc", ".hh", ".cu", ".cuh"}
COMMENT_OR_LITERAL = re.compile(r"""//.*|/\*[\s\S]*?\*/|"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])'""")
PRINT_OR_EXIT = re.compile(
    r"(?<![\w.>])(stdout|stderr|STDOUT_FILENO|STDERR_FILENO|cout|cerr"
    r"|(v?printf|puts|putchar|perror|exit|_exit|_Exit|quick_exit|abort|assert)(?=\s*\())\b"
)


def sources(folder):
    return [path for path in sorted(ROOT.glob(f"{folder}/**/*")) if path.suffix in SUFFIXES]


def code(path):
    return COMMENT_OR_LITERAL.sub(" ", path.read_text())


def includes(path, opening):
    return re.findall(rf'^\s*#\s*include\s*{opening}([^">]+)', path.read_text(), re.MULTILINE)


def test_every_source_folder_has_a_row():
    folders = [path.name for path in ROOT.iterdir() if path.is_dir()]
    with_code = {name for name in folders if not name.startswith(("build", ".")) and sources(name)}
    assert {"cli", "base"} <= with_code
    assert with_code - set(ROW_OF) <= {"assets", "examples", "include", "tests"}


def test_a_folder_includes_only_folders_on_lower_rows():
    upward = [
        f"{path}: {header}"
        for folder, row in ROW_OF.items()
        for path in sources(folder)
        for header in includes(path, '"')
        if (used := header.split("/")[0]) != folder and ROW_OF.get(used, -1) <= row
    ]
    assert upward == []


def test_only_parallel_sees_mpi_and_nccl():
    def sees_them(path, seen):
        seen.add(path)
        local = [ROOT / header for header in includes(path, '"')]
        return {"mpi.h", "nccl.h"} & set(includes(path, "<")) or any(
            sees_them(header, seen) for header in local if header not in seen
        )

    users = {folder for folder in ROW_OF for path in sources(folder) if sees_them(path, set())}
    assert users == {"parallel"}


def test_only_programs_print_or_exit():
    uses = [
        (folder, f"{path}: {match[0]}")
        for folder in ROW_OF
        for path in sources(folder)
        if path != ROOT / "integration/process.c"  # redirects and ends its own child processes
        for match in PRINT_OR_EXIT.finditer(code(path))
    ]
    assert [use for folder, use in uses if folder not in PROGRAMS] == []
    assert "cli" in dict(uses)
