"""lockstep diff, on traces that Python writes and on the engine's own."""

import json
import random
import resource

import pytest
from harness import EXACT, refused, run
from traces import changed, story, write_trace


def diff(*folders, equal=False, **options):
    found = json.loads(run("diff", *folders, "--json", status=int(not equal), **options).stdout)
    assert found["equal"] is equal
    return found


def place(found):
    return found["step"], found["seq"], found["name"], found["ranks"]


def test_equal_ranks_and_runs_in_any_order(tmp_path):
    rng = random.Random(0)
    a = write_trace(tmp_path / "a", [story(2)] * 3)
    b = write_trace(tmp_path / "b", [rng.sample(story(2), 48) for _ in range(5)])
    assert run("diff", b).stdout == "5 ranks agree on 48 records\n"
    assert diff(a, b, equal=True)["records"] == 48


def test_the_odd_rank_and_both_texts(tmp_path):
    wrong = changed(story(), 3, "token", value=7, text=" lime")
    write_trace(tmp_path, [wrong, story(), story(), story()])
    assert place(diff(tmp_path)) == (3, 0, "token", [0])
    text = run("diff", tmp_path, status=1).stdout
    assert text.startswith("rank 0 differs at step 3, seq 0: token\n")
    assert "7 on rank 0\n" in text and "103 on ranks 1-3\n" in text
    assert '"Once upon a[[ time]] there was a fox" on rank 1' in text
    assert '"Once upon a[[ lime]] there was a fox" on rank 0' in text


@pytest.mark.parametrize("seed", range(8))
def test_the_first_difference_is_the_cause_however_files_are_shuffled(tmp_path, seed):
    wrong = story(2)
    for step, name in [(4, "logits"), (4, "token"), (5, "residual"), (7, "token")]:
        wrong = changed(wrong, step, name, seq=1, digest="wrong")
    rng = random.Random(seed)
    write_trace(tmp_path, [rng.sample(records, 48) for records in [story(2), wrong, story(2)]])
    assert place(diff(tmp_path)) == (4, 1, "logits", [1])


def test_within_a_step_the_files_order_counts_and_not_seq(tmp_path):
    def records(digest):
        keys = [(1, 2, "later step"), (1, 1, "z.forward"), (0, 1, "a.gradient")]
        return [{"seq": q, "step": s, "name": name, "digest": digest} for q, s, name in keys]

    write_trace(tmp_path, [records("a"), records("a"), records("b")])
    assert place(diff(tmp_path)) == (1, 1, "z.forward", [2])


@pytest.mark.parametrize(
    ("digests", "ranks", "majority"),
    [("ab", [0, 1], False), ("aabb", [0, 1, 2, 3], False), ("bcaa", [0, 1], True)],
)
def test_a_tie_blames_nobody_in_particular(tmp_path, digests, ranks, majority):
    write_trace(tmp_path, [changed(story(), 2, "logits", digest=digest) for digest in digests])
    found = diff(tmp_path)
    assert (found["ranks"], found["majority"]) == (ranks, majority)


def test_two_runs(tmp_path):
    wrong = changed(story(), 5, "logits", digest="wrong")
    good = write_trace(tmp_path / "good", [story()])
    all_wrong = write_trace(tmp_path / "all", [wrong] * 3)
    split = write_trace(tmp_path / "split", [wrong, story()])
    diff(all_wrong, equal=True)
    assert place(diff(good, all_wrong)) == (5, 0, "logits", [0, 1, 2])
    for found in diff(good, split), diff(split, good):
        assert (found["ranks"], found["found"]["trace"]) == ([0], str(split))


@pytest.mark.parametrize(
    ("a", "b", "equal"),
    [
        (1, 1.0, True),
        ({"x": 1, "y": [2]}, {"y": [2], "x": 1}, True),
        (0, -0.0, False),
        (1, -1, False),
        (1, "1", False),
        (1, True, False),
        (2**63 + 1, 2**63, False),
        (0.1, 0.1 + 2**-56, False),
        ([1, 2], [2, 1], False),
        ("a\0b", "a\0c", False),
    ],
)
def test_values_compare_exactly(tmp_path, a, b, equal):
    diff(
        write_trace(tmp_path, [[{"step": 0, "name": "x", "value": value}] for value in (a, b)]),
        equal=equal,
    )


def edit(change):
    def damage(path):
        path.write_text("".join(change(path.read_text().splitlines(keepends=True))))

    return damage


def copy_to(name):
    return lambda path: path.with_name(name).write_text(path.read_text())


DAMAGE = {
    "the file is empty": edit(lambda lines: []),
    "the file is missing": lambda path: path.unlink(),
    "no end line": edit(lambda lines: lines[:-1]),
    "is cut off": edit(lambda lines: [*lines[:9], lines[9][:20]]),
    "no records": edit(lambda lines: [lines[0], lines[-1]]),
    "a record is missing from rank 1": edit(lambda lines: lines[:5] + lines[6:]),
    "an extra record on rank 1": edit(
        lambda lines: [*lines[:-1], '{"step": 9, "name": "x", "value": 1}\n', lines[-1]]
    ),
    "a duplicate record": edit(lambda lines: lines[:6] + lines[5:]),
    "follows the end line": edit(lambda lines: lines * 2),
    "the first line": edit(lambda lines: lines[1:]),
    "its first line says rank 1": copy_to("rank-2.jsonl"),
    "rank-01.jsonl is a duplicate": copy_to("rank-01.jsonl"),
    "rank-3.jsonl is a stray": copy_to("rank-3.jsonl"),
    "its world size is 4": edit(lambda lines: [lines[0].replace("3", "4"), *lines[1:]]),
    "its format is 2": edit(lambda lines: [lines[0].replace("1", "2", 1), *lines[1:]]),
    "line 3: not valid JSON": edit(lambda lines: [*lines[:2], "\0oops\n", *lines[2:]]),
    "a digest or a value": edit(lambda lines: [lines[0], '{"step": 9, "name": "x"}\n', *lines[1:]]),
    "longer than 16 MiB": edit(lambda lines: [lines[0], "x" * 40_000_000]),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_damaged_trace_never_passes(tmp_path, words):
    good = write_trace(tmp_path / "good", [story()] * 3)
    bad = write_trace(tmp_path / "bad", [story()] * 3)
    DAMAGE[words](bad / "rank-1.jsonl")
    assert words in diff(bad)["message"]
    assert {diff(*pair)["kind"] for pair in [(bad,), (good, bad), (bad, good)]} == {"incomplete"}


@pytest.mark.parametrize("words", [words for words in DAMAGE if "on rank" not in words])
def test_the_same_damage_on_both_sides_never_passes(tmp_path, words):
    DAMAGE[words](write_trace(tmp_path, [story()] * 3) / "rank-1.jsonl")
    diff(tmp_path, tmp_path)


def test_no_prefix_of_a_file_passes(tmp_path):
    path = write_trace(tmp_path, [[{"step": 0, "name": "x", "value": 12}]]) / "rank-0.jsonl"
    whole = path.read_bytes().rstrip()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        diff(tmp_path, equal=size == len(whole))


def test_nothing_is_not_equal_to_nothing(tmp_path):
    assert "no rank-R.jsonl" in diff(tmp_path, tmp_path)["message"]
    write_trace(tmp_path, [story()] * 2)
    assert "no records from step 8" in diff(tmp_path, "--from-step=8")["message"]


def test_a_wrong_value_is_reported_before_earlier_gaps(tmp_path):
    write_trace(tmp_path, [story()[3:], story(), story(), changed(story(), 6, "token", value=1)])
    DAMAGE["no end line"](tmp_path / "rank-1.jsonl")
    found = diff(tmp_path)
    assert (found["kind"], *place(found)) == ("value", 6, 0, "token", [3])
    assert "also, rank 1: no end line" in run("diff", tmp_path, status=1).stdout


def test_from_step(tmp_path):
    whole = write_trace(tmp_path / "whole", [story()])
    resumed = write_trace(tmp_path / "resumed", [story()[12:]])
    diff(whole, resumed, "--from-step=4", equal=True)
    assert place(diff(whole, resumed, "--from-step=3")) == (3, 0, "residual", [0])


def test_text_cannot_drive_the_terminal(tmp_path):
    text = "\x1b[2J\r\n\x9b\u202e\0é"
    write_trace(tmp_path, [story(), story(), changed(story(), 3, "token", value=text, text=text)])
    shown = run("diff", tmp_path, status=1).stdout
    assert r"[[\x1b[2J\x0d\n\u009b\u202e\x00é]]" in shown
    assert all(line.isprintable() for line in shown.split("\n"))
    assert text in diff(tmp_path)["found"]["text"]


def test_bad_usage(tmp_path):
    refused(["diff"], "one or two")
    refused(["diff", tmp_path, tmp_path, tmp_path], "one or two")
    refused(["diff", tmp_path / "absent"], "absent does not exist")


@pytest.mark.unsanitized
def test_memory_does_not_grow_with_the_ranks(tmp_path):
    """Each file alone is 5 MB, and the 16 that are read hold 1.6 million records."""
    records = [{"step": i // 50, "name": f"op{i % 50}", "digest": str(i)} for i in range(100_000)]
    write_trace(tmp_path, [records, records[::-1]] * 4)

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (32 << 20, 32 << 20))

    assert diff(tmp_path, tmp_path, equal=True, preexec_fn=limit)["records"] == 100_000


def test_the_engines_traces(tmp_path, tiny):
    def trace(name, *flags, **options):
        flags = [*EXACT, "--model", tiny, "--trace-level=op", "--max-new-tokens=6", *flags]
        run("generate", *flags, "--trace", tmp_path / name, **options)
        return tmp_path / name

    op = "model.layers.1.mlp.up_proj"
    good, wrong_shard = (
        trace("good"),
        trace("shard", f"--inject=flip,rank=1,step=5,op={op}", ranks=3),
    )
    diff(good, trace("three", "--prefill-chunk=2", ranks=3), equal=True)
    diff(wrong_shard, equal=True)
    assert place(diff(good, wrong_shard)) == (5, 0, op, [0, 1, 2])
    stopped = trace("copy", "--inject=flip,rank=1,step=5", ranks=3, status=1)
    assert place(diff(stopped)) == (5, 0, "logits", [1])
