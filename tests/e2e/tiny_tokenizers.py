"""Seeded strings of mixed scripts, and small tokenizers in the styles of the model families."""

import json
import random

import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers, processors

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


def saved(library, tmp_path):
    library.save(str(tmp_path / "tokenizer.json"))
    return tmp_path / "tokenizer.json"
