"""Flags, prompt files and outputs: good spellings work, and bad ones exit 2 with one message."""

import json
import os
import subprocess

import pytest
from harness import (
    EXACT,
    PROGRAM,
    bits,
    column,
    generate,
    ids,
    info,
    refused,
    run,
    score,
    write_requests,
)
from tiny_models import read_logits


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--temprature", 1], ["--temprature", "nearest is --temperature"]),
        (["-n", 8], ["mpirun -n"]),
        (["--seed 42"], ["two arguments"]),
        (["-seed", 1], ["nearest is --seed"]),
        (["--"], ["unknown flag"]),
        (["hello"], ["unexpected argument 'hello'"]),
        (["--prompt"], ["--prompt needs a value"]),
        (["--prompt", "--out"], ["--prompt needs a value"]),
        (["--deterministic=maybe"], ["true or false"]),
        (["--temperature", -1], ["--temperature", "'-1'"]),
        (["--temperature", "nan"], ["--temperature", "'nan'"]),
        (["--temperature", "0,7"], ["--temperature"]),
        (["--top-p", 1.5], ["--top-p"]),
        (["--top-k", 2.5], ["--top-k", "integer"]),
        (["--max-new-tokens", 10**30], ["--max-new-tokens"]),
        (["--batch-size", 0], ["--batch-size"]),
        (["--max-batch", 0], ["--max-batch"]),
        (["--prefill-chunk", 0], ["--prefill-chunk"]),
        (["--threads", 0], ["--threads"]),
        (["--timeout", 0], ["--timeout"]),
        (["--dtype", "f16"], ["bf16|f32"]),
        (["--arithmetic", "ieee"], ["--deterministic"]),
        (["--device", "cuda"], ["no GPU"]),
        (["--transport", "nccl"], ["nccl", "GPU"]),
        (["--trace-level", "op"], ["--trace DIR"]),
        (["--trace", "/dev/null/trace"], ["/dev/null"]),
        (["--save-logits", "/absent/logits"], ["/absent/logits"]),
        (["--save-logits", "."], ["not a regular file"]),
        (["--save-logits", ""], ["empty"]),
        (["--tokenizer", "/absent"], ["/absent"]),
        (["--config", "/absent.toml"], ["/absent.toml"]),
        (["--prompt-file", "/absent"], ["/absent"]),
        (["--prompts", "."], ["directory"]),
        (["--prompts", "/dev/null"], ["no requests"]),
        (["--prompt", "a\udcffb"], ["UTF-8"]),
        (["--prompt", "Hi", "--tokenizer", "none"], ["no tokenizer"]),
        (["--prompt-ids", ""], ["empty"]),
        (["--prompt-ids", "1,,2"], ["1,,2"]),
        (["--prompt-ids", "1,-2"], ["-2"]),
        (["--prompt-ids", "1.5"], ["integer"]),
        (["--prompt-ids", 2**31 - 1], [2**31 - 1, "vocabulary"]),
        (["--inject", "melt,rank=0"], ["melt", "seed|flip|nan|stall|kill"]),
        (["--inject", "flip"], ["rank=R"]),
        (["--inject", "flip,rank=1"], ["rank=R"]),
        (["--inject", "flip,rank=0,when=3"], ["when"]),
        (["--inject", "kill,rank=0,op=lm_head"], ["op="]),
    ],
    ids=ascii,
)
def test_bad_flags(flags, words, tmp_path):
    refused(["generate", *flags], *words, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_an_absent_instruction_set():
    isa = "avx2" if "neon" in info()["isa"] else "neon"
    refused(["generate", "--isa", isa], isa, "not available")


def test_commands():
    refused([], "--help")
    refused(["genrate"], "nearest is generate")
    assert run("--version").stdout == f"lockstep {info()['lockstep']}\n"
    for command in ["generate", "score", "tokenize", "info"]:
        assert command in run("--help").stdout
        assert f"Usage: lockstep {command}" in run(command, "--help").stdout
    assert run("generate", "--help", ranks=2).stdout == run("generate", "-h").stdout


def test_spellings_of_flags(tiny):
    plain = generate(*EXACT, "--model", tiny, "--max-new-tokens", 3, "--prompt-ids", "4,5")
    other = generate(*EXACT, f"--checkpoint={tiny}", "--max_new-tokens=3", "--prompt_ids", "[4, 5]")
    assert bits(other) == bits(plain)


def test_the_result_describes_the_run(tiny):
    args = [*EXACT, "--model", tiny, ids([1, 2, 3]), "--batch-size", 2, "--max-new-tokens", 5]
    metadata = generate(*args)["metadata"]
    expected = {"format": 1, "seed": "42", "deterministic": True, "arithmetic": "ieee"}
    expected |= {"input_n_tokens": 6, "generated_n_tokens": 10, "batch_size": 2, "dtype": "bf16"}
    assert {key: metadata[key] for key in expected} == expected

    def digest(*flags):
        return generate(*args, *flags)["metadata"]["settings_digest"]

    assert digest("--max-batch", 1, "--threads", 3) == metadata["settings_digest"]
    changes = [[], ["--seed=1"], ["--dtype=f32"], ["--top-k=9"], ["--ignore-eos"], [ids([1])]]
    assert len({digest(*flags) for flags in changes}) == len(changes)


def test_prompts_keep_their_order_and_text(tmp_path):
    (tmp_path / "text").write_text('two\n"lines"\t\0é\n', encoding="utf-8")
    lines = write_requests(tmp_path / "lines", [{"prompt": "c"}, {"prompt": "d"}])
    args = ["--prompt", "a", "--prompt-file", tmp_path / "text", "--prompts", lines, "--prompt=--e"]
    assert column(score(*args), "input_text") == ["a", 'two\n"lines"\t\0é\n', "c", "d", "--e"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_prompt_files_as_windows_saves_them(encoding, tmp_path):
    text = '{"prompt": "é\U0001f600", "top_k": null}\r\n\r\n {"prompt": "b", "seed": "7"} '
    (tmp_path / "in").write_bytes(text.encode(encoding))
    result = generate(*EXACT, "--prompts", tmp_path / "in", "--max-new-tokens", 1)
    assert column(result, "input_text") == ["é\U0001f600", "b"]
    assert column(result, "seed") == ["42", "7"]


def test_whole_numbers_may_have_a_point(tmp_path):
    path = write_requests(tmp_path / "in", [{"prompt_ids": [1.0, 5], "n": 2.0, "top_k": 40.0}])
    result = generate("--prompts", path, "--max-new-tokens", 1)
    assert (column(result, "input_ids"), column(result, "top_k")) == ([[1, 5]] * 2, [40] * 2)


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("Once upon a time", "not valid JSON"),
        ('[{"prompt": "a"},', "on each line"),
        ('{"prompt": "a",}', "trailing commas"),
        ('"text"', "must be an object"),
        ("[" * 5000, "not valid JSON"),
        ("{}", "exactly one"),
        ('{"prompt": "a", "prompt_ids": [1]}', "exactly one"),
        ('{"prompt": 5}', "must be a string"),
        ('{"prompt_ids": "1,2"}', "must be a list"),
        ('{"prompt_ids": [1, null]}', "token id"),
        ('{"prompt_ids": []}', "empty"),
        ('{"prompt_ids": [99999]}', "vocabulary"),
        (json.dumps({"prompt_ids": [1] * 70000}), "context"),
        ('{"prompt": "a", "max_tokens": 5}', '"max_new_tokens"'),
        ('{"prompt": "a", "n": 0}', "n must be"),
        ('{"prompt": "a", "n": 1.5}', "n must be"),
        ('{"prompt": "a", "seed": -1}', "seed"),
        ('{"prompt": "a", "seed": 18446744073709551616}', "64 bits"),
        ('{"prompt": "a", "temperature": -1}', "temperature"),
        ('{"prompt": "a", "top_p": "high"}', "top_p"),
        ('{"prompt": "a", "id": [1]}', "id must be"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_request_is_named_by_its_line(line, word, tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_text(f'{{"prompt": "fine", "n": 3}}\n\n{line}\n')
    refused(["generate", "--prompts", path], f"{path}, line 3", word)


def test_a_job_config_names_the_model(tmp_path):
    path = tmp_path / "job.toml"
    path.write_text('[model]\nname = "llama3"\nflavor = "debugmodel"\n')
    result = generate("--config", path, "--max-new-tokens", 1)
    assert result["metadata"]["model"] == "random:debugmodel"
    path.write_text("[model\n")
    refused(["generate", "--config", path], path, "TOML")


def test_saved_logits_replace_a_file_only_on_success(tiny, tmp_path):
    path, link = tmp_path / "logits", tmp_path / "link"
    path.write_text("old")
    link.symlink_to(path)
    args = ["generate", "--model", tiny, "--max-new-tokens", 4, "--save-logits"]
    run(*args, path, "--inject", "nan,rank=0,step=5", status=3)
    run(*args, path, "--inject", "kill,rank=0,step=5", status=-9)
    assert path.read_text() == "old"
    run(*args, link)
    assert read_logits(path).shape == [4, 259]
    assert sorted(tmp_path.iterdir()) == [link, path]


def test_output_that_cannot_be_written_breaks_the_run():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed_pipe, open("/dev/full", "wb") as full_disk:
        for sink in [closed_pipe, full_disk]:
            command = [PROGRAM, "generate", "--device=cpu"]
            done = subprocess.run(command, stdout=sink, stderr=subprocess.PIPE, check=False)
            assert done.returncode == 3
            assert done.stderr.count(b"cannot write to standard output") == 1
