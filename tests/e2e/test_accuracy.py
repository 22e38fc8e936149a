"""`lockstep accuracy`, with the standard library alone. See also test_accuracy_pytorch.py."""

import csv
import json
import math
import random
import re
import struct

import pytest
from families import FAMILIES, write_family
from harness import ids, info, read_trace, refused, run, the_error
from tiny_models import NORM, random_weights, write_model

SMALL = ["--batch-size", 1, "--seq-len", 12]
SPREAD = ["tensor_parallel", "data_parallel", "parallel_generator"]
ALONE = [
    "ieee",
    "fast",
    "fast_generator",
    "autotuned",
    "sm90",
    "float8",
    "float8_rowwise",
    "float8_rowwise_gw_hp",
]
SMALL_GRADIENT = "grad.model.layers.1.self_attn.q_proj.weight"


def statuses(done):
    table = done.stdout.split("\nname ")[1].split("\n\n")[0]
    return dict(line.split()[:2] for line in table.splitlines()[1:])


def accuracy(*args, **options):
    return run("accuracy", *args, **options)


def test_every_candidate_passes_on_the_built_in_model(tmp_path):
    done = accuracy(
        "--seq-len", 24, "--output", tmp_path / "out.csv", "--trace", tmp_path / "trace", ranks=3
    )
    assert statuses(done) == dict.fromkeys(ALONE + SPREAD, "pass")
    trace = read_trace(tmp_path / "trace")
    assert read_trace(tmp_path / "trace", rank=2) == trace
    # Each mode is really on.
    assert len({trace[0, 1, f"{name}.{SMALL_GRADIENT}"] for name in ["ieee", *ALONE[4:]]}) == 5
    assert trace[0, 1, "parallel_generator.logits"] != trace[0, 1, "fast_generator.logits"]
    with open(tmp_path / "out.csv") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:4] == ["dev", "name", "batch_size", "accuracy"]
    assert {row["name"]: row["accuracy"] for row in rows} == statuses(done)
    assert all(0 < float(row["error"]) < float(row["limit"]) for row in rows)
    for label in "lockstep", "build", "MPI":
        assert info()[label] in done.stdout and info()[label] in rows[-1]["versions"]


def test_candidates_that_cannot_run_are_named():
    done = accuracy(*SMALL)
    assert list(statuses(done)) == ALONE
    assert all(f"left out: {name} needs several ranks" in done.stderr for name in SPREAD)


def test_a_model_that_a_candidate_refuses(tiny):
    done = accuracy("--model", tiny, *SMALL, ranks=2)
    assert statuses(done) == dict.fromkeys(ALONE[:5] + SPREAD, "pass")
    assert done.stderr.count("multiples of 16") == 3
    refused(["accuracy", "--model", tiny, *SMALL, "--only", "float8"], "multiples of 16")


@pytest.mark.parametrize("family", FAMILIES)
def test_every_activation_of_every_family_is_near_fp64(tmp_path, family):
    prompts = [ids(range(3, 153)), ids([7, 7, 9]), ids(range(3, 143))]
    model = write_family(tmp_path, family)
    done = accuracy("--model", model, *prompts, "--dtype", "f32", "--verbose", ranks=2)
    errors = [float(text) for text in re.findall(r"RMSE[^:]*: ([^,;]*)", done.stdout)]
    assert len(errors) == done.stdout.count("(F32 [") > 200
    assert max(errors) < 2e-5


@pytest.mark.parametrize(
    ("op", "place"),
    [
        ("model.layers.1.mlp.up_proj", "model.layers.1.mlp.down_proj"),
        ("backward.model.layers.0.self_attn.v_proj", "backward.model.layers.0.input_layernorm"),
        (SMALL_GRADIENT, SMALL_GRADIENT),
    ],
)
@pytest.mark.parametrize("fault", ["flip,bit=30", "nan"])
def test_a_failure_names_where_the_error_starts(tiny, op, place, fault):
    fault += f",rank=0,op={op}"
    job = ["--model", tiny, *SMALL, "--dtype", "f32", "--only", "fast", "--inject", fault]
    done = accuracy(*job, status=1)
    assert statuses(done) == {"ieee": "pass", "fast": "fail_accuracy"}
    assert re.search(r"\(res-fp64\): .*, \(ref-fp64\): .*; multiplier \d+, toler", done.stdout)
    assert f"the error first jumps at {place}," in done.stdout


def test_a_wrong_float8_gradient_breaks_its_bound():
    done = accuracy(
        *SMALL, "--only=float8", f"--inject=flip,rank=0,bit=30,op={SMALL_GRADIENT}", status=1
    )
    assert re.search(rf"{SMALL_GRADIENT} .*; bound 0.8\n  1 of", done.stdout)


def test_a_fault_on_another_rank_reaches_the_report(tiny):
    fault = f"nan,rank=1,op={SMALL_GRADIENT}"
    job = ["--model", tiny, *SMALL, "--only", "data_parallel", "--inject", fault]
    assert f"first jumps at {SMALL_GRADIENT}" in accuracy(*job, ranks=2, status=1).stdout


def test_the_reference_has_a_bound_of_its_own():
    done = accuracy(*SMALL, "--only", "fast", "--reference-bound", 1e-4, status=1)
    assert statuses(done) == {"ieee": "fail_accuracy", "fast": "pass"}
    assert "bound 0.0001" in done.stdout


def test_an_error_that_creeps_past_its_bound_is_no_jump():
    done = accuracy(*SMALL, "--only", "ieee", "--reference-bound", 2.5e-3, status=1)
    assert "the error first exceeds its limit at" in done.stdout


@pytest.mark.parametrize("length", [31, 32])
def test_few_targets_get_a_warning(length):
    done = accuracy("--only=ieee", "--batch-size=1", "--seq-len", length)
    assert ("only 31 targets" in done.stderr) == ("warning" in done.stderr) == (length == 31)


def test_a_reference_that_does_not_repeat():
    done = accuracy(*SMALL, "--only", "ieee", "--inject", "flip,rank=0,bit=0", status=1)
    assert statuses(done) == {"ieee": "eager_two_runs_differ"}
    assert "first at logits" in done.stdout


def test_a_candidate_that_breaks_has_a_status():
    done = accuracy(*SMALL, "--only", "fast_generator", "--inject", "nan,rank=0", status=1)
    assert statuses(done) == {"ieee": "pass", "fast_generator": "fail_to_run"}
    assert "not finite" in done.stdout


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_fp64_run_that_overflows(tmp_path, ranks):
    weights = random_weights()
    weights[NORM].values[3] = math.inf
    done = accuracy("--model", write_model(tmp_path, weights), *SMALL, ranks=ranks, status=1)
    assert set(statuses(done).values()) == {"fp64_failed"}
    assert "element 3 of activation.model.norm is infinite" in done.stdout
    assert "cosine" not in done.stdout


def test_an_fp64_run_that_lacks_memory():
    done = accuracy("--model", "random:70B", "--seq-len", 8000, status=1)
    assert set(statuses(done).values()) == {"fp64_failed"}
    assert re.search(r"out of memory: it needs [\d.]+ GB, and [\d.]+ GB are free", done.stdout)


def test_cosine_needs_no_fp64(tmp_path):
    done = accuracy(*SMALL, "--cosine", "--only", "sm90", "--save", tmp_path)
    assert "cosine similarity" in done.stdout
    assert {path.stem for path in tmp_path.iterdir()} == {"ieee", "sm90"}
    accuracy(*SMALL, "--cosine", "--only", "fast", "--inject", "flip,rank=0,bit=30", status=1)


CODES = {"F64": "d", "F32": "f", "F16": "e", "I64": "q"}
RNG = random.Random(0)
GOLDEN = [RNG.gauss(0, 1) for _ in range(2000)]
NOISE = [RNG.gauss(0, 1e-3) for _ in GOLDEN]


def noisy(times, scale=1.0, count=2000):
    return [scale * (x + times * noise) for x, noise in zip(GOLDEN[:count], NOISE, strict=False)]


def write_file(path, tensors, dtype):
    """A tensor is a list, or a pair of a dtype and a list."""
    header, data = {}, b""
    for name, tensor in tensors.items():
        kind, values = tensor if isinstance(tensor, tuple) else (dtype, tensor)
        stored = struct.pack(f"<{len(values)}{CODES[kind]}", *values)
        offsets = [len(data), len(data) + len(stored)]
        header[name] = {"dtype": kind, "shape": [len(values)], "data_offsets": offsets}
        data += stored
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


@pytest.fixture
def files(tmp_path):
    """The flags for three files, each given as its tensors or as the one tensor `x`."""

    def write(golden, reference, result, dtype="F32"):
        sets = {"golden": golden, "reference": reference, "result": result}
        return [
            f"--{name}={write_file(tmp_path / name, tensors, 'F64' if name == 'golden' else dtype)}"
            for name, given in sets.items()
            for tensors in [given if isinstance(given, dict) else {"x": given}]
        ]

    return write


@pytest.mark.parametrize(
    ("times", "count", "dtype", "flags", "status"),
    [
        (1.99, 2000, "F32", [], 0),
        (2.03, 2000, "F32", [], 1),
        (2.95, 999, "F32", [], 0),
        (3.05, 999, "F32", [], 1),
        (2.9, 2000, "F16", [], 0),
        (3.2, 2000, "F16", [], 1),
        (2.9, 2000, "F32", ["--tolerance", 0.01], 0),
        (3.1, 2000, "F32", ["--tolerance", 0.01], 1),
        (4.9, 2000, "F32", ["--tolerance", 0.02], 0),
        (9, 2000, "F32", ["--multiplier", 10], 0),
        (12, 2000, "F32", ["--multiplier", 10], 1),
    ],
)
def test_the_edges_of_the_rule(files, times, count, dtype, flags, status):
    three = files(*(noisy(level, count=count) for level in (0, 1, times)), dtype)
    accuracy(*three, *flags, status=status)


@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1e200])
def test_the_scale_of_a_tensor_does_not_matter(files, scale):
    golden, reference = noisy(0, scale), noisy(1, scale)
    accuracy(*files(golden, reference, noisy(1.5, scale), "F64"))
    accuracy(*files(golden, reference, noisy(12, scale), "F64"), status=1)
    done = accuracy(*files(golden, reference, [0] * 2000, "F64"), status=1)
    assert "(res-fp64): 1.000e+00" in done.stdout


def test_a_golden_of_zeros_allows_no_tolerance(files):
    accuracy(*files([0, 0], [0, 0], [0, 0]))
    accuracy(*files([0, 0], [0, 0], [0, 1e-20]), status=1)


def test_values_that_are_not_finite(files):
    def outcome(*three):
        return list(statuses(accuracy(*files(*three), status=1)).values())

    assert outcome([1, 2], [1, 2], [1, math.nan]) == ["pass", "fail_accuracy"]
    assert outcome([1, 2], [1, math.inf], [1, 2.01]) == ["fail_accuracy", "pass"]
    assert outcome([1, 2], [1, math.inf], [1, 3]) == ["fail_accuracy", "fail_accuracy"]
    assert outcome([1, -math.inf], [1, 2], [1, 2]) == ["fp64_failed", "fp64_failed"]


def test_a_useless_reference_excuses_nothing(files):
    done = accuracy(*files([1, 2], [0, 0], [0, 0]), status=1)
    assert statuses(done) == {"reference": "fail_accuracy", "result": "fail_accuracy"}
    done = accuracy(*files([1, 2], [0, 0], [1, 2]), "--reference-bound", 2, status=1)
    assert "it is all zeros" in done.stdout


def test_cosine_is_used_only_on_request(files):
    three = files(noisy(0), noisy(1), noisy(1, scale=2))
    accuracy(*three, status=1)
    assert statuses(accuracy(*three[1:], "--cosine")) == {"result": "pass"}
    for result in noisy(200), [0] * 2000:
        accuracy(*files(noisy(0), noisy(1), result), "--cosine", status=1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"x": None}, "the result lacks it"),
        ({"y": [1]}, "only the result has it"),
        ({"x": [1, 2, 3]}, "differs: F32 [3]"),
        ({"x": ("F16", [1, 2])}, "differs: F16 [2]"),
        ({"ids": ("I64", [5, 7])}, "not equal to the reference"),
    ],
)
def test_a_result_of_another_form_fails(files, change, words):
    tensors = {"x": [1, 2], "ids": ("I64", [5, 6])}
    accuracy(*files(tensors, tensors, tensors))
    result = {name: tensor for name, tensor in (tensors | change).items() if tensor}
    assert words in accuracy(*files(tensors, tensors, result), status=1).stdout


def test_layers_count_in_numbers_not_letters(files):
    names = sorted(f"layers.{layer}" for layer in range(12))
    right = dict.fromkeys(names, [1])
    wrong = right | {"layers.10": [3], "layers.2": [2]}
    assert "first jumps at layers.2," in accuracy(*files(right, right, wrong), status=1).stdout


@pytest.mark.parametrize(
    ("result", "known", "verdict", "status"),
    [
        (2, "result,pass", "PASS", 0),
        (3, "result,fail_accuracy", "XFAIL", 0),
        (3, "result,pass", "FAIL: accuracy=fail_accuracy, expected=pass", 1),
        (3, "result,OOM", "FAIL: accuracy=fail_accuracy, expected=OOM", 1),
        (2, "result,fail_accuracy", "IMPROVED: accuracy=pass, expected=fail_accuracy", 1),
        (2, "", "MISSING_EXPECTED: accuracy=pass, expected=none", 1),
        (2, "result,pass\nresult2,pass", "MISSING_ACCURACY: accuracy=none, expected=pass", 1),
    ],
)
def test_known_statuses(files, tmp_path, result, known, verdict, status):
    path = tmp_path / "known.csv"
    path.write_text(f"name,accuracy,graph_breaks\n\n\nreference,pass,0\n\n\n{known}\n")
    done = accuracy(*files([2], [2], [result]), "--expected", path, status=status)
    assert done.stdout.splitlines()[-1][36:] == verdict
    assert "reference".ljust(36) + "PASS\n" in done.stdout


def test_an_output_serves_as_the_list(files, tmp_path):
    three, path = files([2], [2], [3]), tmp_path / "out.csv"
    accuracy(*three, "--output", path, status=1)
    assert "XFAIL" in accuracy(*three, "--expected", path).stdout


@pytest.mark.parametrize(
    "data",
    [
        "name,accuracy\r\nreference,pass\r\nresult,pass".encode("utf-8-sig"),
        "name\taccuracy\r\nreference\tpass\r\nresult\tpass\r\n".encode("utf-16"),
        b"\nAccuracy;Name\rpass;reference\r;\rpass ; result\r",
        b"sep=;\r\nname;accuracy\r\nreference;Pass\r\nresult;PASS\r\n",
        b'note,"name",accuracy\n"a ""b"",\nc",reference,"pass"\n5" disk,result,pass\n',
    ],
)
def test_lists_as_spreadsheets_save_them(files, tmp_path, data):
    (tmp_path / "known.csv").write_bytes(data)
    accuracy(*files([2], [2], [2]), "--expected", tmp_path / "known.csv")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n", "it is empty"),
        ("name,status\n", "line 1: the header has no column 'accuracy'"),
        ("name,accuracy\na,pass\n\na,OOM\n", "line 4: 'a' is listed twice"),
        ('name,accuracy\n"a,pass\nb,pass\n', "line 2: a quote is never closed"),
        ("name,accuracy\n,pass\n", "line 2: the name is missing"),
    ],
)
def test_bad_lists(tmp_path, text, words):
    (tmp_path / "known.csv").write_text(text)
    refused(["accuracy", "--expected", tmp_path / "known.csv"], "known.csv", words)


def test_bad_usage(files, tmp_path):
    three = files([1], [1], [1])
    refused(["accuracy", *three[1:]], "--golden FILE is missing")
    refused(["accuracy", *three, "--model", "builtin"], "take the place of a model")
    refused(["accuracy", "--only", "fsat"], "the nearest is fast")
    refused(["accuracy", "--only", "data_parallel"], "needs several ranks")
    refused(["accuracy", "--seq-len", 100_000], "do not fit the context")
    refused(["accuracy", ids([1, 2])], "it takes 3")
    refused(["accuracy", *files({"y": [1]}, [1], [1])], "reference lacks y")
    refused(["accuracy", *files([1, 2], [1], [1])], "x is F64 [2] in", "but F32 [1] in")
    refused(["accuracy", *files({}, {}, {})], "no floating-point tensor")
    the_error(accuracy("--output", tmp_path / "absent/out.csv", status=None), "absent/out.csv")
