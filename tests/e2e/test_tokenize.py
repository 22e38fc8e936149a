"""`lockstep tokenize` against the tokenizers and sentencepiece libraries."""

import json
import random
import unicodedata
from pathlib import Path

import pytest
from harness import run

sentencepiece = pytest.importorskip("sentencepiece")
tokenizers = pytest.importorskip("tokenizers")
decoders, normalizers = tokenizers.decoders, tokenizers.normalizers
pre_tokenizers, processors = tokenizers.pre_tokenizers, tokenizers.processors

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2_WORDS = LLAMA3_WORDS.replace("{1,3}", "")
MARK = "\u2581"

WORDS = ["Once", "upon", "a", "time", "the", "little", "fox", "Hello", "world"]
WORDS += ["it's", "I'LL", "we'Re", "don't", "x_1", "<0x41>", "<"]
ALPHABETS = [
    "abcdeEHT'",
    "0123456789",
    "\u0663\u0969\uff15\u00b2\u00bd\u2167",  # other numbers
    " ",
    " \t\r\n",
    " \n\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff",
    '.,!?-_()<>|"\\\0\x7f\xad\ufffd' + MARK,
    "\u00e9\u00df\u017f\u0130\u212b\u0120\u010a'",  # Latin that folds or looks byte-level
    "ea\u0301\u0323\u0327\u0345\u0344\u1dfa",  # combining marks
    "\u043f\u0440\u0438\u03bb\u03cc\u05e9\u05b8\u0645\u0631\u0915\u093c\u094d\u0e01\u0e34",
    "\u4f60\u597d\u4e16\u754c\u3053\u304b\u3099\u30fc\u3002\uf900\U00020000",
    "\uac00\ud55c\u1100\u1161\u11a7\u11a8",  # Hangul syllables and their parts
    "\U0001f600\U0001f469\U0001f3fd\u200d\u2764\ufe0f\U0001f1ef\U0010ffff",
]


def mixed_texts(count, seed, special=()):
    rng = random.Random(seed)

    def fragment():
        if rng.random() < 0.35:
            return rng.choice(["", " "]) + rng.choice(WORDS + list(special))
        return "".join(rng.choices(rng.choice(ALPHABETS), k=rng.choice([1, 1, 2, 3, 7])))

    return ["".join(fragment() for _ in range(rng.randrange(14))) for _ in range(count)]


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
    texts = mixed_texts(count, 1, [token.content for token in added.values()][:8])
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


def check_sentencepiece(path, tmp_path):
    library = sentencepiece.SentencePieceProcessor(model_file=str(path))
    texts = mixed_texts(3000, 2)
    encoded = [library.encode(text, add_bos=True) for text in texts]
    assert_each_equal(texts, tokenize(path, texts, tmp_path), encoded)

    joined = tokenize(path, ["<s>one</s> two"], tmp_path)
    assert joined == [[1, *library.encode("one"), 2, *library.encode(" two")]]

    lists = encoded + random_ids(range(len(library))) + random_ids(range(270))
    lists += random_ids([0, 1, *map(library.piece_to_id, [MARK, MARK + "a", "<0x20>"])], 200)
    expected = [library.decode(ids) for ids in lists]
    assert_each_equal(lists, tokenize(path, lists, tmp_path, "--decode"), expected)


def trained(normalizer, pre_tokenizer, decoder, alphabet=(), reserved=(), **options):
    """A small BPE tokenizer with these parts. It lacks the rarer characters."""
    library = tokenizers.Tokenizer(tokenizers.models.BPE(**options))
    library.normalizer, library.pre_tokenizer, library.decoder = normalizer, pre_tokenizer, decoder
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=1200,
        initial_alphabet=list(alphabet),
        limit_alphabet=len(alphabet) or 70,
        special_tokens=list(reserved),
        show_progress=False,
    )
    library.train_from_iterator(mixed_texts(1500, 0), trainer)
    # Reserved tokens stay in the vocabulary, but only as ordinary ones.
    return tokenizers.Tokenizer.from_str(
        json.dumps(json.loads(library.to_str()) | {"added_tokens": []})
    )


def byte_level(*splits, normalizer=None, **options):
    last = pre_tokenizers.ByteLevel(add_prefix_space=not splits, use_regex=not splits)
    pre_tokenizer = pre_tokenizers.Sequence([*splits, last])
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    return trained(normalizer, pre_tokenizer, decoders.ByteLevel(), alphabet, **options)


def split(pattern, behavior="isolated", invert=False):
    return pre_tokenizers.Split(tokenizers.Regex(pattern), behavior, invert)


def template(library, single, *names):
    library.add_special_tokens(list(names))
    special = [(name, library.token_to_id(name)) for name in names]
    return processors.TemplateProcessing(single=single, special_tokens=special)


def llama3():
    library = byte_level(split(LLAMA3_WORDS), reserved=["\u0120world", "123"], ignore_merges=True)
    # Without the later merges, ignore_merges alone reaches many tokens.
    parts = json.loads(library.to_str())
    del parts["model"]["merges"][400:]
    library = tokenizers.Tokenizer.from_str(json.dumps(parts))
    bos = template(library, "<|begin_of_text|> $A", "<|begin_of_text|>", "<|eot_id|>")
    library.post_processor = processors.Sequence([processors.ByteLevel(), bos])
    return library


def qwen2():
    library = byte_level(split(QWEN2_WORDS), normalizer=normalizers.NFC())
    library.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    library.add_tokens([tokenizers.AddedToken("<think>", normalized=False)])
    return library


def added_token_flags():
    library, token = byte_level(normalizer=normalizers.NFC()), tokenizers.AddedToken
    library.add_tokens(
        [
            token("[left]", lstrip=True, normalized=False),
            token("[right]", rstrip=True, normalized=False),
            token("[both]", lstrip=True, rstrip=True),
            token("fox", single_word=True),
            token("Hell", normalized=False),
            token("Hello", normalized=False),
            token("e\u0301 a"),
            token("  ", normalized=False),
        ]
    )
    return library


def metaspace(scheme, splits, byte_fallback, fuse_unk):
    pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=splits)
    decoder = decoders.Metaspace(prepend_scheme=scheme)
    if byte_fallback:
        steps = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()]
        decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    # Without 0xF0, emoji are unknown even with byte fallback.
    reserved = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(0xF0))]
    options = {"unk_token": "<unk>", "byte_fallback": byte_fallback, "fuse_unk": fuse_unk}
    library = trained(None, pre_tokenizer, decoder, reserved=reserved, **options)
    library.post_processor = template(library, "<s> $A </s>", "<s>", "</s>")
    return library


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


def saved(library, tmp_path):
    library.save(str(tmp_path / "tokenizer.json"))
    return tmp_path / "tokenizer.json"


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
    check_sentencepiece(Path(__file__).parents[2] / "assets/tokenizer.model", tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "bpe"},  # NFKC, collapsed spaces and no byte fallback
        {"model_type": "bpe", "add_dummy_prefix": False, "remove_extra_whitespaces": False},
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
def test_public_sentencepiece(name, shared_data, tmp_path):
    check_sentencepiece(shared_data / "tokenizers" / name, tmp_path)


@pytest.mark.parametrize("name", ["llama2-style", "torchtitan"])
def test_public_json(name, shared_data, tmp_path):
    check_json(shared_data / "tokenizers" / name / "tokenizer.json", tmp_path)


def test_smollm(smollm, tmp_path):
    check_json(smollm / "tokenizer.json", tmp_path)


def test_tiktoken_is_refused(shared_data):
    path = shared_data / "tokenizers/torchtitan/test_tiktoken.model"
    result = run("tokenize", "--tokenizer", str(path), "--prompt", "a", status=2)
    assert "tiktoken files are not supported" in result.stderr
