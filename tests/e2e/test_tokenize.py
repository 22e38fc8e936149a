"""`lockstep tokenize` against the tokenizers, sentencepiece and tiktoken libraries."""

import base64
import json
import random
import shutil
import unicodedata

import pytest
import sentencepiece
import tiktoken
import tokenizers
from harness import EXACT, ROOT, generate, refused, run
from tiny_models import write_chain
from tiny_tokenizers import (
    LLAMA3_WORDS,
    MARK,
    added_token_flags,
    byte_level,
    llama3,
    metaspace,
    mixed_texts,
    qwen2,
    saved,
    split,
)
from tokenizers import pre_tokenizers

PUBLIC_STRINGS = 10_000


def tokenize(path, prompts, tmp_path, *flags):
    key = "prompt_ids" if "--decode" in flags else "prompt"
    file = tmp_path / "prompts.jsonl"
    file.write_text("".join(json.dumps({key: prompt}) + "\n" for prompt in prompts))
    output = run("tokenize", "--tokenizer", str(path), "--prompts", str(file), *flags).stdout
    return [json.loads(line) for line in output.split("\n")[:-1]]


def assert_each_equal(inputs, ours, theirs):
    for given, got, expected in zip(inputs, ours, theirs, strict=True):
        assert got == expected, ascii(given)[:300]


def random_ids(choices, count=1000):
    rng = random.Random(3)
    return [rng.choices(choices, k=rng.randrange(1, 9)) for _ in range(count)]


def check_json(path, tmp_path, count=3000):
    library = tokenizers.Tokenizer.from_file(str(path))
    added = library.get_added_tokens_decoder()
    texts = mixed_texts(count, 1, [token.content for token in added.values()][:8]) + long_words()
    plain = [library.encode(text, add_special_tokens=False).ids for text in texts]
    assert_each_equal(texts, tokenize(path, texts, tmp_path, "--no-special"), plain)

    # Unlike the library, we give text that starts with BOS no second one.
    framed = [library.encode(text).ids for text in texts]
    bos = library.encode("").ids[:1]
    framed = [ids[1:] if bos and ids[:2] == bos * 2 else ids for ids in framed]
    assert_each_equal(texts, tokenize(path, texts, tmp_path), framed)

    # The library's ByteFallback spoils valid bytes next to a broken one, so it gets none.
    byte_tokens = {library.token_to_id(f"<0x{byte:02X}>") for byte in range(128, 256)}
    choices = sorted(set(library.get_vocab().values()) - byte_tokens)
    lists = [ids for ids in framed if ids] + random_ids(choices) + random_ids(choices[:300])
    special = {number for number, token in added.items() if token.special}
    expected = [library.decode([each for each in ids if each not in special]) for ids in lists]
    assert_each_equal(lists, tokenize(path, lists, tmp_path, "--decode"), expected)


def long_words():
    """Words of many windows, among them runs whose tokens depend on where they start."""
    rng = random.Random(7)
    runs = ["".join(c * rng.randrange(900) for c in rng.choices(" =-a\n", k=9)) for _ in range(20)]
    return runs + ["".join(rng.choices(some, k=5000)) for some in ["ab", "etaoin", "e\u4f60\u03bb"]]


def check_sentencepiece(path, tmp_path, count=3000):
    library = sentencepiece.SentencePieceProcessor(model_file=str(path))
    texts = mixed_texts(count, 2) + long_words()
    encoded = [library.encode(text, add_bos=True) for text in texts]
    assert_each_equal(texts, tokenize(path, texts, tmp_path), encoded)

    joined = tokenize(path, ["<s>one</s> two"], tmp_path)
    assert joined == [[1, *library.encode("one"), 2, *library.encode(" two")]]

    lists = encoded + random_ids(range(len(library))) + random_ids(range(270))
    lists += random_ids([0, 1, *map(library.piece_to_id, [MARK, MARK + "a", "<0x20>"])], 200)
    expected = [library.decode(ids) for ids in lists]
    assert_each_equal(lists, tokenize(path, lists, tmp_path, "--decode"), expected)


STYLES = {
    "llama3": llama3,
    "qwen2": qwen2,
    "added_token_flags": added_token_flags,
    "digit_runs": lambda: byte_level(pre_tokenizers.Digits(individual_digits=False)),
    "literal_split": lambda: byte_level(pre_tokenizers.Split(".", "isolated")),
    "metaspace_first": lambda: metaspace("first", False, True, True),
    "metaspace_always": lambda: metaspace("always", True, False, False),
    "metaspace_never": lambda: metaspace("never", True, False, True),
}


@pytest.mark.parametrize("style", STYLES)
def test_assembled_tokenizer(style, tmp_path):
    check_json(saved(STYLES[style](), tmp_path), tmp_path)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_split_behavior(behavior, invert, tmp_path):
    # Merges learnt without the split show every cut.
    library = byte_level(split(r"\n"))
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    cuts = split(r"[\s\d]|\p{Han}+|e", behavior, invert)
    library.pre_tokenizer = pre_tokenizers.Sequence([cuts, to_bytes])
    check_json(saved(library, tmp_path), tmp_path, count=400)


@pytest.mark.unsanitized
def test_every_character_of_unicode_14(tmp_path):
    if unicodedata.unidata_version > "14.0.0":
        # A later Python does not tell a character's age, but has the tables of Unicode 3.2.
        category = unicodedata.ucd_3_2_0.category
    else:
        category = unicodedata.category
    characters = [chr(c) for c in range(0x20000) if category(chr(c)) not in ("Cn", "Cs", "Co")]
    texts = [
        "".join(f"a{c}\u0323a 1{c}  {c}." for c in characters[start : start + 200])
        for start in range(0, len(characters), 200)
    ]
    # Kept or removed, each character shows its class.
    library = qwen2()
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    cuts = split(r"\p{L}(?=\p{M})|(?<=1)\p{N}|\s(?=\.)", "removed")
    library.pre_tokenizer = pre_tokenizers.Sequence([cuts, to_bytes])
    expected = [encoding.ids for encoding in library.encode_batch(texts)]
    assert_each_equal(texts, tokenize(saved(library, tmp_path), texts, tmp_path), expected)


def test_long_runs(tmp_path):
    library = qwen2()
    letters = "".join(random.Random(4).choices("abcde", k=1_000_000))
    texts = [letters, " " * 100_000 + "a", "a" + "\u0301\u0323" * 50_000]
    expected = [encoding.ids for encoding in library.encode_batch(texts)]
    assert tokenize(saved(library, tmp_path), texts, tmp_path) == expected


def test_builtin(tmp_path):
    check_sentencepiece(ROOT / "assets/tokenizer.model", tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "bpe"},  # NFKC, collapsed spaces and no byte fallback
        {"model_type": "bpe", "add_dummy_prefix": False, "remove_extra_whitespaces": False},
        {"model_type": "bpe", "normalization_rule_name": "identity"},
        {
            "model_type": "bpe",
            "normalization_rule_name": "identity",
            "add_dummy_prefix": False,
            "user_defined_symbols": ["Hell", "ello", "Hello", MARK + "fox", "0"],
        },
    ],
)
def test_trained_sentencepiece(options, tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(mixed_texts(1500, 0)),
        model_prefix=str(tmp_path / "trained"),
        vocab_size=300,
        minloglevel=2,
        **options,
    )
    check_sentencepiece(tmp_path / "trained.model", tmp_path)


@pytest.mark.parametrize("name", ["llama2-style/tokenizer.model", "mistral-v1.model"])
@pytest.mark.unsanitized
def test_public_sentencepiece(name, shared_data, tmp_path):
    check_sentencepiece(shared_data / "tokenizers" / name, tmp_path, PUBLIC_STRINGS)


@pytest.mark.parametrize("name", ["llama2-style", "torchtitan"])
@pytest.mark.unsanitized
def test_public_json(name, shared_data, tmp_path):
    without_config = shutil.copy(shared_data / "tokenizers" / name / "tokenizer.json", tmp_path)
    check_json(without_config, tmp_path, PUBLIC_STRINGS)


def check_config_tokens(folder, tmp_path):
    library = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(folder)
    texts = mixed_texts(500, 5, [token.content for token in library.added_tokens_decoder.values()])
    encoded = library(texts, add_special_tokens=False).input_ids
    assert_each_equal(texts, tokenize(folder, texts, tmp_path, "--no-special"), encoded)
    lists = [ids for ids in encoded if ids]
    expected = library.backend_tokenizer.decode_batch(lists)
    assert_each_equal(lists, tokenize(folder, lists, tmp_path, "--decode"), expected)


@pytest.mark.unsanitized
def test_public_tokens_that_only_the_config_adds(shared_data, tmp_path):
    check_config_tokens(shared_data / "tokenizers/torchtitan", tmp_path)


def write_config(folder, **fields):
    fields["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(fields))


@pytest.mark.unsanitized
def test_tokens_that_only_the_config_adds(tmp_path):
    library = byte_level(reserved=["<old>"])
    library.add_special_tokens(["<both>"])
    saved(library, tmp_path)
    size, plain = library.get_vocab_size(), {"normalized": False, "special": True}
    tokens = {
        size + 1: plain | {"content": "<word>", "special": False, "lstrip": True},
        size: plain | {"content": "<new>", "rstrip": True},
        size - 1: plain | {"content": "<both>"},
        library.token_to_id("<old>"): plain | {"content": "<old>"},
    }
    write_config(tmp_path, added_tokens_decoder=tokens, eos_token="<new>")
    check_config_tokens(tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        ("json", {"added_tokens_decoder": {5: {"content": "<new>"}}}, ["<new>", "the id 5"]),
        ("json", {"added_tokens_decoder": {"5x": {"content": "a"}}}, ["5x", "not a token id"]),
        ("json", {"split_special_tokens": True}, ["split_special_tokens"]),
        ("model", {"added_tokens_decoder": {1024: {"content": "<new>"}}}, ["tokenizer.json"]),
        ("model", {"add_prefix_space": False}, ["add_prefix_space"]),
    ],
)
def test_configs_that_are_refused(kind, fields, words, tmp_path):
    if kind == "json":
        saved(byte_level(), tmp_path)
    else:
        shutil.copy(ROOT / "assets/tokenizer.model", tmp_path)
    write_config(tmp_path, **fields)
    refused(["tokenize", "--tokenizer", tmp_path], "tokenizer_config.json", *words)


def test_smollm(smollm, tmp_path):
    check_json(smollm / "tokenizer.json", tmp_path, PUBLIC_STRINGS)


def test_merges_that_reach_far_back(tmp_path):
    """Pairs merge from the right, so the first token depends on the last letter."""
    letters = [chr(0x4E00 + i) for i in range(3000)]
    merges = list(zip(letters, letters[1:], strict=False))[::-1]
    vocabulary = {token: i for i, token in enumerate(letters + list(map("".join, merges)))}
    library = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    library.decoder = tokenizers.decoders.Fuse()
    texts = ["".join(letters[:count]) for count in [256, 257, 1024, 1025, 2999, 3000]]
    expected = [encoding.ids for encoding in library.encode_batch(texts)]
    assert tokenize(saved(library, tmp_path), texts, tmp_path) == expected


SPECIALS = {"<|begin_of_text|>": 0, "<|end_of_text|>": 1, "<|reserved_special_token_1|>": 3}
SPECIALS |= {"<|start_header_id|>": 6, "<|end_header_id|>": 7, "<|eom_id|>": 8, "<|eot_id|>": 9}
SPECIALS |= {"<|reserved_special_token_245|>": 255}


def check_tiktoken(path, tmp_path, count=3000):
    lines = map(bytes.split, path.read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    special = {name: len(ranks) + number for name, number in SPECIALS.items()}
    library = tiktoken.Encoding(
        "", pat_str=LLAMA3_WORDS, mergeable_ranks=ranks, special_tokens=special
    )
    texts = mixed_texts(count, 8, SPECIALS) + long_words()
    plain = [library.encode(text, allowed_special="all") for text in texts]
    assert_each_equal(texts, tokenize(path, texts, tmp_path, "--no-special"), plain)
    assert tokenize(path, ["a"], tmp_path) == [[len(ranks), ranks[b"a"]]]

    lists = plain + random_ids(range(len(ranks))) + random_ids(range(256))
    expected = [library.decode([each for each in ids if each < len(ranks)]) for ids in lists]
    assert_each_equal(lists, tokenize(path, lists, tmp_path, "--decode"), expected)


def tiktoken_lines(tokens):
    return [base64.b64encode(token) + b" %d" % rank for rank, token in enumerate(tokens)]


BYTES = [bytes([byte]) for byte in range(256)]


def test_tiktoken_with_ranks_in_any_order(tmp_path):
    rng, text = random.Random(9), "".join(mixed_texts(1500, 0)).encode()
    starts = rng.choices(range(len(text)), k=9000)
    tokens = sorted({text[start : start + rng.randrange(1, 7)] for start in starts} | set(BYTES))
    rng.shuffle(tokens)
    path = tmp_path / "ranks.json"  # the name says nothing
    path.write_bytes(b"\n".join(tiktoken_lines(tokens)))
    check_tiktoken(path, tmp_path)


@pytest.mark.unsanitized
def test_public_tiktoken(shared_data, tmp_path):
    path = shared_data / "tokenizers/torchtitan/test_tiktoken.model"
    check_tiktoken(path, tmp_path, PUBLIC_STRINGS)


def test_tiktoken_as_a_models_own(tmp_path):
    model = write_chain(tmp_path, [97, 98, 256 + SPECIALS["<|eot_id|>"]], 512)
    lines = [b"\xef\xbb\xbf", *tiktoken_lines(BYTES)[::-1], b""]
    (model / "tokenizer.model").write_bytes(b"\r\n".join(lines))
    result = generate(*EXACT, "--model", model, "--prompt=a")
    assert result["responses"][0]["output_text"] == "b"
    assert result["metadata"]["eos_token_ids"] == [257, 264, 265]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ([b"YWI 256"], ["line 257", "base 64"]),
        ([b"", b"YWI= 256x"], ["line 258", "base 64"]),
        ([b"YWI= 99999999999"], ["line 257", "0 to 256"]),
        ([b"YWI= 255"], ["line 257", "two tokens have the id 255"]),
        ([b"YQ== 256"], ["line 257", "listed twice"]),
        ([b"YWI= 256"] * 100_000, ["cl100k_base"]),
    ],
)
def test_bad_tiktoken(more, words, tmp_path):
    (tmp_path / "ranks").write_bytes(b"\n".join(tiktoken_lines(BYTES) + more))
    refused(["tokenize", "--tokenizer", tmp_path / "ranks"], tmp_path / "ranks", *words)
