#!/usr/bin/env python3
"""Measures `lockstep tokenize` against the libraries that define its results, in CPU seconds."""

import argparse
import json
import os
import random
import re
import resource
import string
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import sentencepiece
import tokenizers
from measuring import Contest, Row, parse_options, run, verdict

MEGABYTE = 1_000_000


def write_large_tokenizer(path: Path, size: int) -> None:
    """A byte-level tokenizer with random merges, of about the token lengths of a real one."""
    rng, alphabet = random.Random(0), sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: number for number, token in enumerate(alphabet)}
    parts, merges = [*string.ascii_letters, "\u0120"], []
    while len(vocabulary) < size:
        left, right = rng.choice(parts), rng.choice(parts)
        if left + right not in vocabulary:
            vocabulary[left + right] = len(vocabulary)
            parts += [left + right] * (len(left + right) <= 4)
            merges.append((left, right))
    library = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    library.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    library.decoder = tokenizers.decoders.ByteLevel()
    library.save(str(path))


def our_seconds(contest: Contest, tokenizer: Path, text: str, scratch: Path) -> float:
    """The whole process: starting, loading, encoding and printing."""
    (scratch / "prompt").write_text(text, encoding="utf-8")
    flags = ["--tokenizer", tokenizer, "--prompt-file", scratch / "prompt"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(contest.bin / "lockstep", "tokenize", *flags)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def their_seconds(tokenizer: Path, text: str) -> float:
    """Encoding alone. The library is loaded afresh, since it remembers words."""
    encode: Callable[[list[str]], object]
    if tokenizer.suffix == ".json":
        encode = tokenizers.Tokenizer.from_file(str(tokenizer)).encode_batch_fast
    else:
        encode = sentencepiece.SentencePieceProcessor(str(tokenizer), num_threads=1).encode
    start = time.process_time()
    encode([text])
    return time.process_time() - start


def encoding_rows(contest: Contest, tokenizer: Path, prose: str, scratch: Path) -> Iterator[Row]:
    ours = partial(our_seconds, contest, tokenizer, scratch=scratch)
    theirs = partial(their_seconds, tokenizer)
    name = "/".join(tokenizer.parts[-2:])
    word = re.sub("[^A-Za-z]", "", prose)
    for work, source in [("prose", prose), ("one word", word)]:
        text = (source * (MEGABYTE // len(source) + 1))[:MEGABYTE]
        turns = contest.take_turns(partial(ours, ""), partial(ours, text), partial(theirs, text))
        empty, one, other = map(min, turns)
        measured = f"{one - empty:.2f} against {other:.2f} s"
        yield Row(f"{name}: 1 MB of {work}", "as fast", measured, verdict(one - empty <= other))
        growth = (ours(text * 10) - empty) / (one - empty)
        yield Row(f"{name}: ten times that", "under 15x", f"{growth:.1f}x", verdict(growth < 15))


def rows(contest: Contest, paths: list[Path], prose: str, scratch: Path) -> Iterator[Row]:
    large = scratch / "tokenizer.json"
    write_large_tokenizer(large, 150_000)
    (seconds,) = map(min, contest.take_turns(partial(our_seconds, contest, large, "", scratch)))
    merges = len(json.loads(large.read_bytes())["model"]["merges"])
    work = f"Loading 150,000 tokens and {merges:,} merges, {large.stat().st_size / 1e6:.1f} MB"
    yield Row(work, "under 0.2 s", f"{seconds:.3f} s", verdict(seconds < 0.2))
    for path in paths:
        yield from encoding_rows(contest, path, prose, scratch)


def main() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="prose, which is repeated to a megabyte")
    parser.add_argument("tokenizers", type=Path, nargs="*", help="*.json or SentencePiece models")
    options = parse_options(parser, repeats=3)
    contest = Contest(options.bin, 1, options.repeats)
    with tempfile.TemporaryDirectory() as scratch:
        prose = options.text.read_text(encoding="utf-8-sig")
        contest.print_table(rows(contest, options.tokenizers, prose, Path(scratch)))


if __name__ == "__main__":
    main()
