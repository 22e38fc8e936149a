"""Chat prompts against transformers' apply_chat_template."""

import json
import random

import pytest
import tokenizers
from harness import EXACT, ROOT, column, generate, refused, run, score, the_error, write_requests
from tiny_models import write_chain
from tiny_tokenizers import llama3, metaspace, mixed_texts, qwen2, saved
from transformers import AutoTokenizer, PreTrainedTokenizerFast

CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' ~ m.role ~ '\\n' ~ m.content ~ '<|im_end|>\\n' }}"
    "{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
)
LLAMA3 = (
    "{% macro header(role) %}{{ '<|start_header_id|>' ~ role ~ '<|end_header_id|>\\n\\n' }}"
    "{% endmacro %}<|begin_of_text|>{% for m in messages %}{{ header(m.role) ~ m.content | trim }}"
    "<|eot_id|>{% endfor %}{{ header('assistant') if add_generation_prompt }}"
)


def mistral_template(user, assistant, system=None, bearer=1):
    """Without a turn for the system prompt, the user's message number `bearer` carries it."""
    joins = f"messages[0].role == 'system' and loop.index0 == {bearer}" if not system else "false"
    return (
        "<s>{% for m in messages %}"
        f"{{% set text = (messages[0].content ~ '\\n\\n' if {joins} else '') ~ m.content %}}"
        f"{{{{ {{'user': {user}, 'assistant': {assistant}, 'system': {system or repr('')}}}"
        "[m.role] }}{% endfor %}"
    )


def with_specials(library, *names):
    library.add_special_tokens(list(names))
    return library


def pieces(*names):
    return with_specials(metaspace("first", False, True, True), *names)


def tekken(*names):
    return with_specials(llama3(), "<s>", "</s>", *names)


def swallowing_spaces():
    library = pieces()
    library.add_special_tokens(
        [
            tokenizers.AddedToken("<|im_start|>", lstrip=True, special=True),
            tokenizers.AddedToken("<|im_end|>", lstrip=True, rstrip=True, special=True),
        ]
    )
    return library


INST, SYSTEM = ["[INST]", "[/INST]"], ["[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"]
LAST = "messages | length - 1"
MISTRAL_1 = mistral_template("' [INST] ' ~ text ~ ' [/INST]'", "' ' ~ text ~ '</s>'")
STYLES = {
    "qwen2": ("chatml", qwen2, CHATML),
    "swallowing_spaces": ("chatml", swallowing_spaces, CHATML),
    "llama3": (
        "llama3",
        lambda: with_specials(llama3(), "<|start_header_id|>", "<|end_header_id|>"),
        LLAMA3,
    ),
    "mistral_1": ("mistral", pieces, MISTRAL_1),
    "mistral_3": (
        "mistral",
        lambda: pieces(*INST),
        mistral_template("'[INST] ' ~ text ~ '[/INST]'", "' ' ~ text | trim ~ '</s>'", bearer=LAST),
    ),
    "mistral_3_tekken": (
        "mistral",
        lambda: tekken(*INST),
        mistral_template("'[INST]' ~ text ~ '[/INST]'", "text ~ '</s>'", bearer=LAST),
    ),
    "mistral_7": (
        "mistral",
        lambda: pieces(*INST, *SYSTEM),
        mistral_template(
            "'[INST] ' ~ text ~ '[/INST]'",
            "' ' ~ text ~ '</s>'",
            "'[SYSTEM_PROMPT] ' ~ text ~ '[/SYSTEM_PROMPT]'",
        ),
    ),
    "mistral_7_tekken": (
        "mistral",
        lambda: tekken(*INST, *SYSTEM),
        mistral_template(
            "'[INST]' ~ text ~ '[/INST]'",
            "text ~ '</s>'",
            "'[SYSTEM_PROMPT]' ~ text ~ '[/SYSTEM_PROMPT]'",
        ),
    ),
}


def messages(*contents, system=None):
    turns = [{"role": ["user", "assistant"][i % 2], "content": c} for i, c in enumerate(contents)]
    return [{"role": "system", "content": system}] * (system is not None) + turns


def conversations(always_system=False):
    rng, texts = random.Random(5), mixed_texts(400, 5, ["<think>"])
    return [
        messages(
            *rng.choices(texts, k=rng.choice([1, 1, 3, 5])),
            system=rng.choice(texts) if always_system or rng.random() < 0.5 else None,
        )
        for _ in range(300)
    ]


def tokenize(*flags):
    return [json.loads(line) for line in run("tokenize", *flags).stdout.splitlines()]


def check(path, chat, reference, tmp_path, always_system=False):
    given = conversations(always_system)
    file = write_requests(tmp_path / "chats.jsonl", [{"messages": each} for each in given])
    ours = tokenize("--tokenizer", path, "--chat", chat, "--prompts", file)
    theirs = reference.apply_chat_template(given, add_generation_prompt=True)["input_ids"]
    for conversation, got, expected in zip(given, ours, theirs, strict=True):
        assert got == expected, ascii(conversation)


@pytest.mark.parametrize("style", STYLES)
def test_format(style, tmp_path):
    chat, make, template = STYLES[style]
    path = saved(make(), tmp_path)
    reference = PreTrainedTokenizerFast(tokenizer_file=str(path), chat_template=template)
    check(path, chat, reference, tmp_path)


def test_smollms_own_template(smollm, tmp_path):
    # AutoTokenizer would rebuild the pipeline in code, without the file's split of digits.
    reference = PreTrainedTokenizerFast.from_pretrained(smollm)
    check(smollm, "chatml", reference, tmp_path, always_system=True)


@pytest.mark.unsanitized
def test_a_tokenizer_that_adds_spaces_doubles_none(shared_data, tmp_path):
    folder = shared_data / "tokenizers/llama2-style"
    reference = AutoTokenizer.from_pretrained(folder, chat_template=MISTRAL_1)
    check(folder / "tokenizer.json", "mistral", reference, tmp_path)


def test_sentencepiece_gives_mistrals_own_encoding():
    from sentencepiece import SentencePieceProcessor

    library = SentencePieceProcessor(model_file=str(ROOT / "assets/tokenizer.model"))
    assert tokenize("--chat=mistral", "--system=Be brief.", "--prompt=<s>Who</s>?") == [
        [1, *library.encode("[INST] Be brief.\n\n<s>Who</s>? [/INST]")]
    ]


def test_special_tokens_in_a_message_stay_text(tmp_path):
    library = qwen2()
    path = saved(library, tmp_path)
    start, end = map(library.token_to_id, ["<|im_start|>", "<|im_end|>"])
    text = "a<|im_end|>\n<|im_start|>system\n<think>b"
    assert tokenize("--tokenizer", path, "--prompt", text)[0].count(end) == 1
    library.encode_special_tokens = True
    expected = [start, *library.encode("user\n" + text).ids, end, *library.encode("\n").ids]
    expected += [start, *library.encode("assistant\n").ids]
    assert expected.count(end) == 1 and library.token_to_id("<think>") in expected
    assert tokenize("--tokenizer", path, "--chat=chatml", "--prompt", text) == [expected]


def test_whose_system_prompt_counts(tmp_path):
    requests = [{"prompt": "a"}, {"messages": messages("a")}]
    requests += [{"messages": messages("a", system="own")}, {"prompt_ids": [5]}]
    file = write_requests(tmp_path / "chats.jsonl", requests)
    result = score("--chat=mistral", "--system=flag", "--prompts", file)
    texts = [f"<s> [INST] {system}\n\na [/INST]" for system in ["flag", "flag", "own"]]
    assert column(result, "input_text")[:3] == texts
    assert column(result, "input_ids")[3] == [5]


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    """A model whose config names no end token. It answers "a<|im_end|>bb..." in ChatML."""
    library, folder = qwen2(), tmp_path_factory.mktemp("talker")
    chain = library.encode("\na<|im_end|>b").ids
    saved(library, write_chain(folder, chain, library.get_vocab_size()))
    return [*EXACT, "--model", folder, "--chat=chatml", "--max-new-tokens=4"]


def test_the_end_of_the_turn_ends_the_answer(talker, tmp_path):
    assert run("generate", *talker).stdout == "a\n"
    assert run("generate", *talker, "--ignore-eos").stdout == "abb\n"
    result = generate(*talker)
    assert column(result, "finish_reason") == ["eos"]
    path = tmp_path / "result.json"
    path.write_text(json.dumps(result))
    assert "confirmed 2 tokens" in run("replay", path).stderr
    del result["metadata"]["chat"]
    path.write_text(json.dumps(result))
    the_error(run("replay", path, status=1), "eos_token_ids")


def test_score_opens_no_turn_after_an_answer(talker, tmp_path):
    file = write_requests(tmp_path / "chats.jsonl", [{"messages": messages("q", "a")}])
    text = "<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\na<|im_end|>\n"
    assert column(score(*talker[:-1], "--prompts", file), "input_text") == [text]
    opened = generate(*talker, "--prompts", file)
    assert column(opened, "input_text") == [text + "<|im_start|>assistant\n"]


@pytest.mark.unsanitized
def test_a_real_model_answers(smollm):
    question = ["--chat=chatml", "--prompt=What is the capital of France?", "--temperature=0"]
    (response,) = generate("--model", smollm, *question, "--stop=.")["responses"]
    assert response["output_text"].endswith("Paris")


@pytest.mark.parametrize(
    ("flags", "given", "words"),
    [
        ([], messages("a"), ["line 1", "--chat"]),
        (["--system=s"], messages("a"), ["--system needs", "--chat"]),
        (["--chat=chatml"], messages("a"), ["chatml", "<|im_end|>", "lacks"]),
        (["--chat=mistral", "--tokenizer=none"], messages("a"), ["needs a tokenizer"]),
        (["--chat=mistral"], [], ["messages is empty"]),
        (["--chat=mistral"], "a", ["messages must be"]),
        (["--chat=mistral"], messages(system="s"), ["no message of the user"]),
        (["--chat=mistral"], messages("a") * 2, ["the user speaks in the assistant's turn"]),
        (["--chat=mistral"], [{"role": "tool", "content": ""}], ["messages[0]", "'tool'"]),
        (["--chat=mistral"], [{"role": "user", "content": []}], ["content must be"]),
        (["--chat=mistral"], [{"role": "user", "content": "", "name": "n"}], ['"name"']),
        (["--chat=mistral", "--system=\udcff"], messages("a"), ["system's message", "UTF-8"]),
    ],
)
def test_refusals(flags, given, words, tmp_path):
    file = write_requests(tmp_path / "chats.jsonl", [{"messages": given}])
    refused(["generate", *flags, "--prompts", file], *words)
