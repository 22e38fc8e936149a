"""lockstep suite: verdicts, the launcher, the op-level rerun and the reports."""

import html.parser
import json
import os
import re
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import MPIRUN, PROGRAM, ROOT, launch, read_trace, refused, run

WRITER = [sys.executable, "-S", str(Path(__file__).with_name("traces.py"))]
SHELL_WRITER = " ".join(WRITER)
EXACT = ["--deterministic", "--seed=42"]
TRAIN = [*EXACT, f"--job.config_file={ROOT}/integration/suites/inputs/job.toml"]
TRAIN += ["--training.seq_len=8", "--training.steps=4"]
DOWN = "model.layers.1.mlp.down_proj"


def table(header, members):
    return f"[[{header}]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in members.items())


def case(name, *steps, **keys):
    return table("test", {"name": name} | keys) + "".join(table("test.step", s) for s in steps)


def writes(*tokens, **keys):
    """A step whose ranks have these tokens at step 3."""
    return {"run": [*WRITER, *tokens]} | keys


class Suite:
    def __init__(self, folder):
        self.file, self.out = folder / "suite.toml", folder / "out"

    def command(self, text, *flags):
        self.file.write_text(text)
        return ["suite", self.out, "--suite", self.file, *flags]

    def __call__(self, text, *flags, status=0, **options):
        """Runs a suite, and returns its tests' results by name."""
        done = run(*self.command(text, *flags), status=None, **options)
        assert done.returncode == status, done.stdout + done.stderr
        self.printed = done.stdout
        return {t["name"]: t for t in json.loads((self.out / "results.json").read_text())["tests"]}


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


@pytest.fixture
def generates(tiny):
    def step(*flags, **keys):
        return {"generate": [f"--model={tiny}", *EXACT, "--max-new-tokens=6", *flags]} | keys

    return step


DIFFERS_THEN_CRASHES = {"run": f"{SHELL_WRITER} a b; exit 3"}
CUT_OFF = {"run": f"{SHELL_WRITER} a a; sed -i '$d' $LOCKSTEP_TRACE/rank-1.jsonl"}
FIRST_RUN_IS_ODD = {"run": f"{SHELL_WRITER} $(({{ranks}} > 1))"}
OWN_CHECK_FAILS = {"run": ["{lockstep}", "diff", "{dir}"], "trace": False}
ONLY_QUOTES_IT = {"run": "echo lockstep: error: cause >&2; exit 1"}
VERDICTS = [
    ("PASS", "1 run, 24 records", [writes("a", "a")], {}),
    ("PASS", "compared with nothing", [writes("a")], {"ranks": [2, 3], "compare": "ranks"}),
    ("FAIL", "rank 2 differs at step 3", [writes("a", "a", "b")], {}),
    ("FAIL", "of ranks-3/1-run differs", [writes("{ranks}")], {"ranks": [1, 3]}),
    ("FAIL", "of ranks-1/1-run differs", [FIRST_RUN_IS_ODD], {"ranks": [1, 3, 8]}),
    ("PASS", "ranks only", [writes("{ranks}")], {"ranks": [1, 3], "compare": "ranks"}),
    ("FAIL", "disagree", [writes("a", "b")], {"compare": "ranks"}),
    ("FAIL", "vary-2", [writes("a", "{vary}")], {"vary": [["a"], ["b"]]}),
    ("PASS", "1 run", [writes("a", name="x"), writes("a", "a", same_as="x")], {}),
    ("FAIL", "2-run differs", [writes("a", name="x"), writes("b", same_as="x")], {}),
    ("FAIL", "missing", [writes("a", name="x"), writes("a", same_as="x", from_step=2)], {}),
    ("FAIL", "no rank-R", [writes("a", name="x"), {"run": ["true"], "same_as": "x"}], {}),
    ("FAIL", "no end line", [CUT_OFF], {}),
    ("FAIL", "nothing was compared", [{"run": ["true"]}], {}),
    ("PASS", "0 records", [{"run": ["true"], "trace": False}], {}),
    ("PASS", "2-run wrote no trace", [writes("a"), {"run": ["true"]}], {}),
    ("FAIL", "no rank-R", [writes("a"), {"run": ["true"], "trace": True}], {}),
    ("FAIL", "no rank-R", [{"run": f"[ {{ranks}} = 2 ] || {SHELL_WRITER} a"}], {"ranks": [1, 2]}),
    ("FAIL", "no rank-R", [{"run": f"[ {{ranks}} = 1 ] || {SHELL_WRITER} a"}], {"ranks": [1, 2]}),
    ("ERROR", "exit code 1", [{"run": f"{SHELL_WRITER} a a; exit 1"}], {}),
    ("FAIL", "exit code 1: the traces are incomplete", [OWN_CHECK_FAILS], {}),
    ("FAIL", "exit code 1: the traces", [OWN_CHECK_FAILS], {"expect": "differ"}),
    ("ERROR", "exit code 1: cause", [ONLY_QUOTES_IT], {}),
    ("PASS", "ranks-8/1-run traced only 2 of 8 ranks", [writes("a", "a")], {"ranks": [2, 8]}),
    ("ERROR", "exit code 2: unknown flag --sed", [{"generate": ["--sed=1"]}], {"ranks": 1}),
    ("ERROR", "signal 9", [{"run": "kill -9 $$"}], {}),
    ("ERROR", "cannot start no-such-program", [{"run": ["no-such-program"]}], {}),
    ("PASS", "caught", [writes("a", "b")], {"expect": "differ"}),
    ("PASS", "caught", [{"run": f"{SHELL_WRITER} a b; exit 1"}], {"expect": "differ"}),
    ("FAIL", "expected a difference", [writes("a", "a")], {"expect": "differ"}),
    ("FAIL", "no end line", [CUT_OFF], {"expect": "differ"}),
    ("ERROR", "exit code 1", [{"run": ["false"]}], {"expect": "differ"}),
    ("ERROR", "exit code 3", [DIFFERS_THEN_CRASHES], {"expect": "differ"}),
    ("FAIL", "disagree", [DIFFERS_THEN_CRASHES], {}),
    ("XFAIL", "known: why", [writes("a", "b")], {"xfail": "why"}),
    ("FAIL", "remove its xfail", [writes("a", "a")], {"xfail": "why"}),
    ("ERROR", "--update-golden", [writes("a")], {"golden": "absent"}),
    ("SKIP", "not today", [writes("a")], {"skip": "not today"}),
    ("SKIP", "needs a GPU", [writes("a")], {"needs": "cuda"}),
    ("SKIP", "needs a GPU", [{"generate": ["--device", "cuda"]}], {}),
    ("SKIP", "needs --isa", [{"generate": []}], {"vary": [["--isa=neon"], ["--isa=avx2"]]}),
    ("SKIP", "needs 9 ranks", [writes("a", ranks=9)], {}),
]


def test_each_verdict_and_one_failure_stops_no_other(suite):
    text = "".join(case(f"t{i}", *steps, **keys) for i, (*_, steps, keys) in enumerate(VERDICTS))
    results = suite(text, "--ngpu=8", "--no-rerun", status=1)
    for i, (outcome, words, *_) in enumerate(VERDICTS):
        result = results[f"t{i}"]
        assert (result["outcome"], words in result["message"]) == (outcome, True), result
        assert re.search(rf"^{outcome} +t{i} ", suite.printed, re.MULTILINE)
    junit = ElementTree.parse(suite.out / "junit.xml").find("testsuite")
    tags = {"FAIL": ["failure"], "ERROR": ["error"], "PASS": []}
    expected = [tags.get(outcome, ["skipped"]) for outcome, *_ in VERDICTS]
    assert [[child.tag for child in test] for test in junit] == expected
    for count, tag in ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
        assert int(junit.get(count)) == expected.count([tag])


GOOD, BAD = case("good", writes("a")), case("bad", writes("a", "b"))
BROKEN, SKIPPED = case("broken", {"run": ["false"]}), case("skipped", writes("a"), skip="why")


@pytest.mark.parametrize(
    ("text", "flags", "plain", "bisecting"),
    [
        (GOOD + SKIPPED, [], 0, 0),
        (GOOD + SKIPPED, ["--no-skip"], 1, 125),
        (GOOD + BAD + BROKEN, [], 1, 1),
        (GOOD + BROKEN, [], 1, 125),
        (case("own", OWN_CHECK_FAILS), [], 1, 1),
        (GOOD + BAD + BROKEN, ["--test_name", "g*"], 0, 0),
        (GOOD + BAD + BROKEN, ["--test_name", "good,bad"], 1, 1),
        (GOOD, ["--test_name", "absent"], 2, 125),
        (GOOD, ["--device=cuda"], 2, 125),
        (GOOD, ["--unknown-flag"], 2, 125),
        (SKIPPED, [], 2, 125),
        ("", [], 2, 125),
    ],
)
def test_exit_codes(suite, text, flags, plain, bisecting):
    run(*suite.command(text, *flags), status=plain)
    run(*suite.command(text, *flags, "--bisect"), status=bisecting)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[test]\n", ["line 1"]),
        ("[[tests]]\n", ["the nearest is 'test'"]),
        (case("t", writes("a"), rank=[1]), ["test 't'", "the nearest is 'ranks'"]),
        (case("t", {"generat": []}), ["step 1", "the nearest is 'generate'"]),
        (case("t", writes("a", golden="g")), ["'golden' belongs under [[test]]"]),
        (case("t"), ["at least one [[test.step]]"]),
        (case("t", {"train": [], "score": []}), ["exactly one of"]),
        (case("t", {"train": ["--seed", 1]}), ["train: each word must be a string"]),
        (case("t", {"run": []}), ["no command"]),
        (case("t", writes("a"), ranks=[0]), ["ranks must be from 1"]),
        (case("t", writes("a"), ranks=[]), ["ranks is empty"]),
        (case("t", writes("a"), timeout=0), ["timeout must be above 0"]),
        (case("t", writes("a"), expect="fail"), ['"differ"']),
        (case("t", {"train": []}, vary=["--threads=1"]), ["must be a list"]),
        (case("t", writes("a"), vary=[["x"]]), ["no step takes vary"]),
        (case("t", writes("a"), golden="g", compare="ranks"), ["golden"]),
        (case("t", writes("a", name="x", same_as="x")), ["no earlier step is named 'x'"]),
        (case("t", writes("a", name="one"), writes("a", same_as="on")), ["nearest is one"]),
        (case("t", writes("a", name="x"), writes("a", name="x")), ["also named"]),
        (GOOD * 2, ["the same name"]),
        (case("junit.xml", writes("a")), ["reserved"]),
    ],
)
def test_a_bad_suite_is_refused_before_anything_runs(suite, text, words):
    refused(suite.command(text), "suite.toml", *words)


def test_names_that_make_the_same_folder_name(suite):
    names = ["学习", "生成", "a b", "a/b", "a_b"]
    results = suite("".join(case(name, writes("a"), ranks=[1, 1]) for name in names))
    assert {results[name]["message"] for name in names} == {"2 runs, 24 records"}
    assert len(list(suite.out.glob("*/ranks-1"))) == len(names)


def test_list(suite):
    run(*suite.command(GOOD + BAD, "--list"))
    assert not suite.out.exists()
    assert run("suite", "--list", "--suite", suite.file).stdout == "good\nbad\n"
    assert "train_then_generate" in run("suite", "--list").stdout


def test_a_suite_file_in_place_of_the_output_folder(suite):
    suite.file.write_text(GOOD)
    for before in [], [suite.out], ["--list"]:
        refused(["suite", *before, suite.file], f"--suite {suite.file}")


def test_a_variation_has_its_placeholders_filled_in_a_shell_string(suite):
    suite(case("t", {"run": "echo {vary}", "trace": False}, vary=[["n={ranks};", "{device}"]]))
    assert (suite.out / "t/ranks-2-vary-1/1-run.out").read_text() == "n=2; auto\n"


def test_runs_that_differ_for_want_of_a_flag_say_so(suite, generates):
    suite(case("t", {"generate": []}, ranks=[1, 1]), "--no-rerun", status=1)
    assert "no --seed" in suite.printed and "no --deterministic" in suite.printed
    suite(case("t", generates(), ranks=1, vary=[["--seed=1"]]), "--no-rerun", status=1)
    assert "note:" not in suite.printed


def test_runs_have_their_own_empty_folders_and_steps_share_them(suite):
    steps = [{"run": '[ -z "$(ls -A {dir})" ] && echo {ranks} > {dir}/file'}]
    steps += [{"run": f"[ $(cat {{dir}}/file) = {{ranks}} ] && {SHELL_WRITER} a # {{vary}}"}]
    for _ in range(2):
        results = suite(case("../t", *steps, ranks=[1, 3], vary=[["x"]]), "--repeat=2")
    once = ["ranks-1", "ranks-3", "ranks-3-vary-1"]
    assert results["../t"]["runs"] == once + [f"{label}-repeat-2" for label in once]
    assert len(list(suite.out.glob("*/*/dir/file"))) == 3  # later rounds leave nothing
    assert sorted(os.listdir(suite.out.parent)) == ["out", "suite.toml"]


def test_only_its_own_output_is_removed(suite, tmp_path):
    kept = tmp_path / "kept/file"
    kept.parent.mkdir()
    kept.touch()
    for _ in range(2):
        suite(case("links", {"run": ["ln", "-s", str(kept.parent), "{dir}"], "trace": False}))
    kept.parent.rename(suite.out / "good")
    refused(suite.command(GOOD), "good is in the way")
    assert (suite.out / "good/file").exists()
    assert not (suite.out / "junit.xml").exists()


def test_it_spares_what_lies_in_the_output_folder(suite):
    suite(GOOD)
    trace = suite.out / "good/ranks-2/1-run"
    refused(suite.command(case("good", writes("a"), golden=str(trace))), "the suite empties")
    refused(suite.command(case("t", writes("a"), golden="out/t"), "--update-golden"), "empties")
    (suite.out / "link").symlink_to("good")
    refused(suite.command(case("link", writes("a"))), "link is in the way")
    assert read_trace(trace)
    (suite.out / "results.json").write_text('{"responses": []}')
    refused(suite.command(GOOD), "results.json is in the way")
    assert (suite.out / "results.json").read_text() == '{"responses": []}'


def test_updating_a_golden_forgets_a_step_that_stopped_tracing(suite):
    suite(case("t", writes("a"), writes("a"), golden="g"), "--update-golden")
    quieter = case("t", {"run": ["true"]}, writes("a"), golden="g")
    suite(quieter, status=1)
    suite(quieter, "--update-golden")
    suite(quieter)


def test_goldens(suite, tmp_path):
    def text(token, **keys):
        return case("t", writes(token, token), golden="golden/t", **keys)

    suite(text("a"), "--update-golden")
    golden = tmp_path / "golden/t/1-run"
    assert read_trace(golden)[0, 3, "token"] == "a"
    suite(text("a"))
    assert suite(text("b"), status=1)["t"]["difference"]["expected"]["trace"].endswith("t/1-run")
    suite(text("{ranks}", ranks=[1, 2]), "--update-golden", status=1)
    suite(text("b", expect="differ"), "--update-golden")
    suite(case("t", writes("a"), golden=str(golden)))
    sharing = suite(
        text("c") + case("u", writes("d"), golden="golden/t"), "--update-golden", status=1
    )
    assert sharing["u"]["outcome"] == "FAIL" and read_trace(golden)[0, 3, "token"] == "c"
    (golden / "rank-0.jsonl").write_text("")
    assert "the file is empty" in suite(text("c"), status=1)["t"]["message"]
    refused(["suite", suite.out, "--update-golden"], "integration/suites/builtin.toml")


def test_leftover_variables_of_another_job(suite, generates):
    own_mpirun = {"run": ["mpirun", "-n", "5", "{lockstep}", "generate", "--max-new-tokens=2"]}
    text = case("t", generates(), ranks=[1, 3]) + case("own", own_mpirun)
    stale = {"OMPI_COMM_WORLD_SIZE": "4", "PMIX_RANK": "3", "PMIX_NAMESPACE": "gone"}
    suite(text, env=stale | {"PMI_SIZE": "4", "LOCKSTEP_TRACE_VALUES": "0,1,x"})
    launch([*MPIRUN, "-n", 1, PROGRAM, *suite.command(text)])


def test_launcher(suite, generates, tmp_path):
    script = tmp_path / "my launcher"
    script.write_text(f'echo $1 >> {tmp_path}/counts; exec {" ".join(MPIRUN)} -n "$@"')
    text = case("t", generates(), ranks=[1, 2])
    suite(text, "--launcher", f"sh '{script}' {{ranks}}")
    assert (tmp_path / "counts").read_text() == "1\n2\n"
    suite(text, "--launcher=env", status=1)
    assert "--expect-ranks is 2, but this job has 1" in suite.printed
    refused(suite.command(text, "--launcher", "srun 'oops"), "--launcher")


def processes_with(word):
    def mentions(path):
        try:
            return str(word).encode() in path.read_bytes()
        except OSError:
            return False

    return [path for path in Path("/proc").glob("[0-9]*/cmdline") if mentions(path)]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


# A process that leaves its session and its parent, and ignores SIGTERM.
STUBBORN = "(setsid sh -c 'trap \"\" TERM; touch $0/ready; while :; do sleep 1; done' {dir} &)"
STUBBORN += "; until [ -e {dir}/ready ]; do sleep 0.1; done"


def test_nothing_outlives_a_step_or_its_time_out(suite, generates):
    text = case("hangs", {"run": f"{STUBBORN}; sleep 600"}, timeout=1)
    text += case("stalls", generates("--inject=stall,rank=1"), ranks=[3], timeout=3)
    text += case("leaves", {"run": f"{STUBBORN}; {SHELL_WRITER} a"})
    results = suite(text, status=1)
    assert "timed out after 1 s" in results["hangs"]["message"]
    assert "timed out after 3 s" in results["stalls"]["message"]
    assert results["leaves"]["outcome"] == "PASS"
    assert processes_with(suite.out) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_ends_everything(suite, number):
    text = GOOD + case("hangs", {"run": f"{STUBBORN}; sleep 600"}, xfail="no excuse") + BAD
    command = [PROGRAM, *suite.command(text)]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        try:
            wait_until((suite.out / "hangs/ranks-2/dir/ready").exists)
            refused(command[1:], "another suite is running")
        finally:
            process.send_signal(number)
        assert process.wait() == -number
    wait_until(lambda: processes_with(suite.out) == [])
    if number != signal.SIGKILL:
        tests = json.loads((suite.out / "results.json").read_text())["tests"]
        assert [test["outcome"] for test in tests] == ["PASS", "ERROR", "SKIP"]


def located(result):
    operation, element = result["operation"], result["element"]
    return operation["step"], operation["name"], element["found"]["rank"]


def test_the_rerun_names_the_operation_element_and_rank(suite, generates):
    fault = f"--inject=flip,rank=1,step=5,op={DOWN},index=2,bit=12"
    result = suite(case("t", generates(), ranks=[1, 3], vary=[[fault]]), status=1)["t"]
    assert (result["difference"]["step"], result["difference"]["name"]) == (5, "residual")
    assert located(result) == (5, DOWN, 1)
    assert f"traced to {DOWN} at step 5, seq 0, on rank 1\n" in suite.printed
    element = result["element"]
    values = suite.out / "t/ranks-3-vary-1.values/1-generate/values-1.bin"
    header = values.read_bytes().split(b"\n")[0]
    assert (element["col"], element["ulps"]) == (json.loads(header)["first_col"] + 2, 4096)
    for side in element["found"], element["expected"]:
        assert struct.pack("<f", side["value"]) == struct.pack("<I", side["bits"])
        assert f"(0x{side['bits']:08x}) computed by rank {side['rank']}" in suite.printed
    assert f"step 5, seq 0: {DOWN}" in launch([result["reproduce"]], status=1).stdout


def test_the_rerun_without_a_good_run(suite, generates):
    """Ranks that disagree are held against each other; a golden gets a stand-in."""
    suite(case("t", generates(), golden="g"), "--update-golden")
    text = case("copy", generates("--inject=flip,rank=0,step=4,op=model.layers.0"), ranks=[3])
    text += case("shard", generates("--inject", f"flip,rank=1,step=5,op={DOWN}"), golden="g")
    text += case("nan", generates(f"--inject=nan,rank=1,step=5,op={DOWN}"), golden="g")
    text += case("stale", generates("--seed=1"), golden="g")
    results = suite(text, status=1)
    assert located(results["copy"]) == (4, "model.layers.0", 0)
    assert located(results["shard"]) == located(results["nan"]) == (5, DOWN, 1)
    assert "operation" not in results["stale"] and not results["stale"]["intermittent"]
    assert "reference kernels do not give the golden either" in suite.printed


def test_the_rerun_blames_no_rank_without_cause(suite, generates, tiny):
    def flips(rank, op):
        return f"--inject=flip,rank={rank},step=4,op={op}"

    text = "".join(case(f"tie{r}", generates(flips(r, "model.layers.0"))) for r in (0, 1))
    text += case("loss", {"train": [*TRAIN, flips(0, "loss") + ",bit=1"]})
    text += case("unseeded", {"generate": ["--inject=flip,rank=0"]}, compare="ranks")
    text += case("everyone", {"generate": [f"--model={tiny}", "--seed=1"]}, ranks=[1, 3])
    results = suite(text, status=1)
    for rank in 0, 1:
        assert located(results[f"tie{rank}"]) == (4, "model.layers.0", rank)
    assert (located(results["loss"]), results["loss"]["element"]["ulps"]) == ((4, "loss", 0), 2)
    assert [r["element"]["wrong_ranks"] for r in results.values()] == [1, 1, 1, 0, 3]
    assert "traced to ranks 0-1 disagree at" in suite.printed
    assert "on rank 0 and 2 others\n" in suite.printed


def test_the_rerun_of_training(suite):
    op = "grad.model.layers.2.mlp.up_proj.weight"
    first = {"name": "whole", "train": [*TRAIN, "--checkpoint.enable", "--checkpoint.interval=2"]}
    resume = {"same_as": "whole", "train": [*first["train"], "--checkpoint.load_step=2"]}
    faulty = resume | {"train": [*resume["train"], f"--inject=flip,rank=1,step=4,op={op}"]}
    results = suite(case("sound", first, resume) + case("faulty", first, faulty), status=1)
    assert results["sound"]["outcome"] == "PASS"
    assert min(step for _, step, _ in read_trace(suite.out / "sound/ranks-2/2-train")) == 3
    assert located(results["faulty"]) == (4, op, 1)
    assert op in launch([results["faulty"]["reproduce"]], status=1).stdout
    assert (suite.out / "report.html").read_text().count("<polyline") == 4


def test_the_rerun_names_a_rank_of_a_data_parallel_group(suite):
    """Microbatch 1 is the second group's, so rank 3 computes half of it."""
    flags = [*TRAIN, "--training.steps=2", "--parallelism.tensor_parallel_degree=2"]
    fault = f"--inject=flip,rank=3,step=2,seq=1,op={DOWN},index=200"
    result = suite(case("t", {"train": flags}, ranks=[4], vary=[[fault]]), status=1)["t"]
    assert located(result) == (2, DOWN, 3)
    assert (result["operation"]["seq"], result["element"]["row"]) == (1, 3)


def test_a_seed_checkpoint_needs_no_trace(suite):
    flags = [*TRAIN, "--checkpoint.enable"]
    seed = {"train": [*flags, "--checkpoint.create_seed_checkpoint"], "ranks": 1}
    assert "12 records" in suite(case("t", seed, {"train": flags}))["t"]["message"]


def test_a_failure_that_does_not_come_back_stays_a_failure(suite, tmp_path):
    once = f"{SHELL_WRITER} a a $(mkdir {tmp_path}/seen && echo b || echo a)"
    results = suite(case("once", {"run": once}) + BAD, status=1)
    assert (results["once"]["outcome"], results["once"]["intermittent"]) == ("FAIL", True)
    assert not results["bad"]["intermittent"]
    assert "intermittent" in suite.printed
    assert (
        ElementTree.parse(suite.out / "junit.xml").find(".//failure").get("type") == "intermittent"
    )


def test_a_sample_of_the_flip_campaign():
    flags = ["--program", PROGRAM, "--flips=6", "--clean=2", "--jobs=2"]
    printed = launch([sys.executable, ROOT / "bench/flips.py", *flags]).stdout
    assert "6 of 6 flips located" in printed and "0 of 2 clean" in printed


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_text_stays_text_in_every_report(suite):
    markup = "\"'><script>alert(1)</script><img src=x>]]>&amp;%n"
    hostile = markup + "\x1b[2J\x01\uffff"
    crash = {"run": ["sh", "-c", "printf '%s\\377\\n' \"$0\" >&2; exit 3", hostile]}
    text = case(hostile, writes("a", "a", hostile), description=hostile)
    text += case("crash", crash) + case("skip", crash, skip=hostile)
    text += case("vary", writes("a", "{vary}"), vary=[[hostile]], xfail=hostile)
    assert hostile in suite(text, status=1)
    assert all(line.isprintable() for line in suite.printed.split("\n"))
    failure, error, *_ = (t[0] for t in ElementTree.parse(suite.out / "junit.xml").iter("testcase"))
    assert f"[[{markup}\\x1b[2J" in failure.text and f"| {markup}\\x1b" in error.text
    page = Page(suite.out / "report.html")
    assert f"[[{markup}\\x1b[2J" in page.text
    assert not {"script", "img", "link"} & {tag for tag, _ in page.tags}
    assert not {"src", "href"} & {name for _, attributes in page.tags for name in attributes}


def test_the_grid_marks_the_rank_and_step(suite):
    suite(case("t", writes("a", "b", "a")), status=1)
    page = Page(suite.out / "report.html")
    cells = [attributes["class"] for tag, attributes in page.tags if tag == "rect"]
    assert cells == ["agrees"] * (8 + 3) + ["differs first"] + ["agrees"] * (4 + 8)
    assert "rank 1, step 3: differs" in page.text


def test_the_built_in_suites_need_no_checkout(tmp_path):
    """run_tests.sh runs the whole of the default one."""
    printed = run("suite", "out", "--test_name=f32*", cwd=tmp_path).stdout
    assert printed.startswith("PASS  f32_operands")
    soak = run("suite", "out", "--suite=soak", cwd=tmp_path, status=2)
    assert soak.stdout.count("needs a GPU") == 2 and "no test ran" in soak.stderr
