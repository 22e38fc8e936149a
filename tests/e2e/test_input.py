"""Files as people save them, limits, and jobs that cannot fit in memory."""

import json
import re
import shutil

import pytest
import xxhash
from harness import EXACT, MPIRUN, PROGRAM, bits, generate, launch, refused, run, the_error
from traces import story, write_trace
from training import SHAPE, keys, metrics, train

SAVED_AS = {
    "marked": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big_endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "blank_lines": lambda text: f"\n{text}\n \n".encode(),
    "no_final_end": lambda text: text.rstrip("\n").encode(),
}
BRIEF = keys(model__flavor="tiny", training__steps=1, training__local_batch_size=1)


def trained(path, *flags):
    shutil.rmtree(path.parent / "out", ignore_errors=True)
    train(path.parent / "out", *flags, checkpoint__enable=False)
    return [(step["loss"], step["grad_norm"]) for step in metrics(path.parent / "out")]


def from_dataset(path):
    return trained(path, *BRIEF, "--training.dataset_path", path)


def from_trace(path):
    return run("diff", write_trace(path.parent.with_name("sound"), [story()]), path.parent).stdout


def generated(*flags):
    return bits(generate(*EXACT, "--max-new-tokens", 2, *flags))


# A file's name, its text, and what the program makes of it.
FILES = {
    "job.toml": (
        '# é\n[model]\nflavor = "tiny"\n[training]\nlocal_batch_size = 1\n[optimizer]\nlr = 0.05\n',
        lambda path: trained(path, "--job.config_file", path),
    ),
    "suite.toml": (
        '[[test]]\nname = "é"\n[[test.step]]\ngenerate = ["--seed=1"]\n',
        lambda path: run("suite", "--list", "--suite", path).stdout,
    ),
    "requests.jsonl": (
        '{"prompt": "Zoë"}\n{"prompt": "b", "temperature": 0.5}\n',
        lambda path: generated("--prompts", path),
    ),
    "prompt.txt": ("Zoë\nsaid\n", lambda path: generated("--prompt-file", path)),
    "config.json": (
        json.dumps(SHAPE, indent=2) + "\n",
        lambda path: generated(f"--model=random:{path}"),
    ),
    "data.txt": ("Zoë ran\nfar.\n\nThe end \U0001f600\n", from_dataset),
    "data.jsonl": ('{"text": "Zoë ran"}\n{"text": "The end"}\n', from_dataset),
    "rank-0.jsonl": (None, from_trace),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "Zoë's files").mkdir()
    return tmp_path / "Zoë's files"


@pytest.mark.parametrize("name", FILES)
def test_every_way_to_save_a_file_gives_one_result(name, folder):
    text, use = FILES[name]
    path = folder / name
    text = text or (write_trace(folder / "trace", [story()]) / name).read_text()
    path.write_text(text, encoding="utf-8")
    expected = use(path)
    for way, save in SAVED_AS.items():
        path.write_bytes(save(text))
        is_content = name == "prompt.txt" and way in ("blank_lines", "no_final_end")
        assert (use(path) == expected) != is_content, way


@pytest.mark.parametrize("flag", ["--prompt-file", "--training.dataset_path", "--job.config_file"])
@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ("# a\n# Zoë".encode("latin-1"), "line 2: not valid UTF-8"),
        ("# a".encode("utf-16-be"), "UTF-16 without a byte-order mark"),
        ("# a".encode("utf-32"), "UTF-32"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
    ],
)
def test_what_is_no_text_is_refused(flag, contents, words, folder):
    (folder / "in").write_bytes(contents)
    command = ["tokenize"] if flag == "--prompt-file" else ["train", *BRIEF]
    the_error(run(*command, flag, folder / "in", status=2, cwd=folder), folder / "in", words)


@pytest.mark.parametrize(
    ("line", "column", "cause"),
    [
        ('"é": 1,}', 7, "trailing commas"),
        ("// note", 1, "comments"),
        ('"a": NaN}', 6, "NaN and Infinity"),
        ('"a": True}', 6, "write true"),
        ("'a': 1}", 1, "strings need plain double quotes"),
        ('"a": 1 "b": 2}', 8, "expected a comma"),
        ('"a": 0,5}', 8, "expected a key"),
        ('"a": "C:\\models"}', 10, "a backslash"),
        ('"a": "\\ud83d"}', 13, "a \\u escape is half of a surrogate pair"),
        ('"a": "two\nlines"}', 10, "a string holds a line break"),
        ('"a": [1', 8, "the text ends too soon"),
        ('"a": 1}}', 8, "more text follows"),
    ],
)
def test_a_slip_in_json_is_placed_and_named(line, column, cause, tmp_path):
    (tmp_path / "config.json").write_text('{\n"b": 1,\n' + line, encoding="utf-8")
    words = f"config.json: not valid JSON at line 3, column {column}: {cause}"
    refused(["generate", f"--model=random:{tmp_path}"], words)


def test_a_seed_may_have_a_point_while_that_is_exact(tmp_path):
    (tmp_path / "in").write_text('{"prompt": "a", "seed": 1234.0}')
    assert generate("--prompts", tmp_path / "in")["responses"][0]["seed"] == "1234"
    for seed in ["9007199254740993.0", "1.5"]:
        (tmp_path / "in").write_text(f'{{"prompt": "a", "seed": {seed}}}')
        refused(["generate", "--prompts", tmp_path / "in"], "seed must be")


def test_a_locale_with_a_decimal_comma(tmp_path):
    made = launch(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de"], status=None)
    if made.returncode:
        pytest.skip(f"cannot make a locale: {made.stderr}")
    env = {"LOCPATH": str(tmp_path), "LC_ALL": "de"}
    assert launch(["locale", "decimal_point"], env=env).stdout == ",\n"
    flags = [*EXACT, "--temperature", 0.5]
    assert generate(*flags, env=env)["responses"] == generate(*flags)["responses"]
    refused(["generate", "--temperature=0,5"], "must be a number", env=env)


def test_nesting_up_to_the_limits(tmp_path):
    def config(depth):
        nest = "[" * (depth - 1) + "1" + "]" * (depth - 1)
        (tmp_path / "config.json").write_text(f'{json.dumps(SHAPE)[:-1]}, "a": {nest}}}')
        return ["generate", f"--model=random:{tmp_path}"]

    def job(text):
        (tmp_path / "job.toml").write_text(text)
        return ["train", "--job.dry_run", "--job.config_file", tmp_path / "job.toml"]

    run(*config(1023))
    refused(config(1024), "more than 1023 deep")
    dots = "." * 99
    description = f'job.description = """{dots}\\"""\n{dots}"""" # {dots}'
    run(*job(f"{description}\njob.dump_folder = '{dots}'"))
    refused(job("a" + ".a" * 15 + " = 1"), "unknown key")
    for key in ["a" + ".a" * 16, "a" + '."="' * 200_000]:
        refused(job(f"b = '\\'\n[{key}]"), "line 2", "more than 16 parts")
    refused(job("a = " + "[" * 200_000), "256")


def test_a_file_past_the_limit(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**40)
    refused(["generate", "--prompts", tmp_path / "huge"], "larger than 1 GiB")


# The lines of /proc/self/cgroup, and files below /sys/fs/cgroup, that each leave 0.3 GB.
CGROUPS = {
    "container": ("0::/", {"memory.max": 400_000_000, "memory.stat": "anon 100000000"}),
    "slurm": ("0::/job/step", {"job/memory.max": 300_000_000, "job/step/memory.max": "max"}),
    "version_1": (
        "5:cpu,cpuacct:/\n4:memory:/docker/abc\n0::/",
        {"memory/memory.limit_in_bytes": 350_000_000, "memory/memory.stat": "total_rss 50000000"},
    ),
}


def confined(kind, folder, *args, ranks=1, status=3):
    """Runs the program in a mount namespace of its own, where made-up files stand for cgroups."""
    groups, files = CGROUPS[kind]
    (folder / "cgroup").write_text(groups + "\n")
    for name, text in files.items():
        (folder / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "tree" / name).write_text(f"{text}\n")
    mounts = 'mount --bind tree /sys/fs/cgroup && mount --bind cgroup /proc/$$/cgroup && exec "$@"'
    inside = ["unshare", "--mount", "sh", "-c", mounts, "sh"]
    if launch([*inside, "true"], status=None, cwd=folder).returncode:
        pytest.skip("cannot make a mount namespace")
    launcher = [*MPIRUN, "-n", ranks] if ranks > 1 else []
    return launch([*launcher, *inside, PROGRAM, *args, *EXACT], status=status, cwd=folder)


@pytest.mark.parametrize("kind", CGROUPS)
def test_a_model_above_the_limit_of_a_cgroup(kind, tmp_path):
    done = confined(kind, tmp_path, "generate", "--model=random:135M", "--dtype=f32")
    the_error(done, "need 0.54 GB on 1 rank", "0.30 GB free")
    confined(kind, tmp_path, "generate", status=0)


def test_the_ranks_of_a_host_share_its_memory(tmp_path):
    done = confined("slurm", tmp_path, "generate", "--model=random:135M", "--dtype=f32", ranks=3)
    the_error(done, "need 0.54 GB on 3 ranks", "0.30 GB free")


def test_the_context_and_the_activations_count(tmp_path):
    shape = SHAPE | {"max_position_embeddings": 2**22, "intermediate_size": 2**14}
    (tmp_path / "config.json").write_text(json.dumps(shape))
    model = ["generate", "--model=random:config.json"]
    done = confined("slurm", tmp_path, *model, "--max-new-tokens", 4_000_000)
    the_error(done, "KV cache of 4000002 tokens", "0.30 GB free")
    prompt = "--prompt-ids=" + ",".join(["1"] * 4000)
    done = confined("slurm", tmp_path, *model, prompt, "--prefill-chunk", 4000)
    the_error(done, "activations", "0.30 GB free")


def test_training_that_cannot_fit_gives_the_total(tmp_path):
    message = the_error(confined("slurm", tmp_path, "train", "--model.flavor=8B"), "0.30 GB free")
    assert float(re.search(r"need ([\d.]+) GB", message)[1]) > 8 * 16  # bytes for each weight
    endless = keys(model__flavor="tiny", training__seq_len=2**22, training__local_batch_size=1)
    the_error(confined("slurm", tmp_path, "train", *endless), "4194304 positions", "0.54 GB")


@pytest.mark.parametrize("name", ["../out", "resume/../../out", "/out"])
def test_a_manifest_names_only_files_in_its_folder(name, tmp_path):
    start = json.dumps({"format": 1, "files": {name: "0"}})[:-1]
    seal = f',\n  "checksum": "{xxhash.xxh3_64_hexdigest(start.encode())}"\n}}\n'
    (tmp_path / "lockstep.json").write_text(start + seal)
    refused(["generate", "--model", tmp_path], name, "outside the folder")
