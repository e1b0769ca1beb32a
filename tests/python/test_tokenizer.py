"""Token ids and text are those of the `tokenizers` library."""

import json
import random
import re

import pytest
import tokenizers
from transformers import AutoTokenizer

import checkpoints
import kvsafe
import vocabularies
from kvtools import harness
from support import PROSE

TEXTS = {
    "empty": "",
    "prose": PROSE,
    "contractions": "I'm sure they'll say it's Bob's, but WE'VE won; don't ask 'why'.",
    "code": 'def f(x):\n\tif x >= 0x1F:  # why?\n        return {"a": [1, 2.5e-3]}\r\n};\n',
    "numbers": "3.14159 1,000,000 2024-02-29 x86_64 ½ ² ٣٤٥ Ⅻ",
    "cjk": "東京は晴れです。今天天气很好、我们去公园吧。한국어 문장도 있습니다.",
    "other_scripts": "Привет, мир! مرحبا بالعالم नमस्ते दुनिया สวัสดี",
    "accents": "naïve café, and cafe\u0301 decomposed",
    "emoji": "ok 👍🏽 👨\u200d👩\u200d👧\u200d👦 🇯🇵🇧🇷 ❤\ufe0f🙂🙂🙂",
    "whitespace": "  a   b\t\tc \n\n\n d \r\n \u00a0\u2003\u3000e\u0085\u2028 \u180e f" + " " * 70,
    "only_whitespace": " \n" * 40,
    "controls": "a\x00b\x01\x1b[0m\x1c\x1f\x7f\ufeff\ufffd\U0010ffff",
    "special_tokens": "<|endoftext|>a <|im_start|>user\nhi <|im_end|> <|endoftext <|im_end|>",
    "added_tokens": "<s>a</s> <s> [INST] b [/INST]<unk><think> <think>c \n<l> <r>\t d<w> <w> x y",
    "marks": "▁a ▁ ▁▁b▁ <0x41><0x0A> Ġc",
    "cases": "getHTTPUrl ǅungla ʰA中B ÀÉ\u0301x \u0301A a/b;\n//c I'LL",
    "long_word": "ab" * 5000,
}

# It leaves many characters of the texts without a token.
CORPUS = [TEXTS[kind] for kind in ("prose", "contractions", "code", "cjk", "whitespace", "cases")]


@pytest.fixture(scope="module", params=["distilgpt2", "smollm2", *vocabularies.SHAPES])
def folder(request, tmp_path_factory):
    if request.param not in vocabularies.SHAPES:
        return request.getfixturevalue(request.param)
    return vocabularies.write(tmp_path_factory.mktemp(request.param), request.param, CORPUS)


@pytest.fixture(scope="module")
def ours(folder):
    with kvsafe.Tokenizer(folder) as tokenizer:
        yield tokenizer


def load_reference(folder):
    """A reply continues its prompt, so its text is what follows that of a first token."""
    reference = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    first, decode = reference.token_to_id("a"), reference.decode
    reference.reply = lambda ids: decode([first, *ids]).removeprefix("a")
    return reference


@pytest.fixture(scope="module")
def theirs(folder):
    return load_reference(folder)


@pytest.mark.parametrize("kind", TEXTS)
def test_ids_and_their_text_match(ours, theirs, kind):
    ids = theirs.encode(TEXTS[kind]).ids
    assert ours.encode(TEXTS[kind]) == ids
    assert ours.decode(ids) == theirs.reply(ids)


def test_ids_match_on_a_large_source_file(ours, theirs):
    text = (harness.ROOT / "include/kvsafe.h").read_text()
    assert ours.encode(text) == theirs.encode(text).ids


def test_ids_match_on_random_splices(ours, theirs):
    rng = random.Random(1)
    sources = [text for text in TEXTS.values() if text]
    for _ in range(2000):
        text = "".join(
            source[rng.randrange(len(source)) :][: rng.randint(1, 14)]
            for source in rng.choices(sources, k=6)
        )
        ids = theirs.encode(text).ids
        assert ours.encode(text) == ids, ascii(text)
        assert ours.decode(ids) == theirs.reply(ids), ascii(text)


def test_literal_text_yields_no_special_token(ours, folder):
    theirs = load_reference(folder)
    theirs.encode_special_tokens = True
    text = TEXTS["special_tokens"] + TEXTS["added_tokens"]
    assert ours.encode(text, literal=True) == theirs.encode(text).ids != ours.encode(text)

    # `tokenizers` finds one in its vocabulary where it is a whole word.
    special = {id_: each for id_, each in theirs.get_added_tokens_decoder().items() if each.special}
    special.pop(theirs.token_to_id("<unk>"), None)
    for token in special.values():
        ids = ours.encode(f"{token.content}\n{token.content}\nthe", bare=True, literal=True)
        assert not special.keys() & ids


@pytest.mark.parametrize("shape", ["qwen3", "llama2_fine_tune"])
def test_a_fine_tunes_folder_gives_the_ids_of_transformers(tmp_path, shape):
    """Training left its truncation and padding behind, and only the config has the new tokens."""
    saved = load_reference(vocabularies.write(tmp_path, shape, CORPUS))
    saved.enable_truncation(5)
    saved.enable_padding(length=999)
    saved.save(str(tmp_path / "tokenizer.json"))
    size = saved.get_vocab_size()
    table = {
        saved.token_to_id("<think>"): {"content": "<think>", "normalized": False, "rstrip": True},
        size + 1: {"content": "<|im_end|>", "special": True},
        size: {"content": "<|im_start|>", "normalized": False},
    }
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "added_tokens_decoder": table}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))

    text = TEXTS["special_tokens"] + TEXTS["added_tokens"]
    ids = AutoTokenizer.from_pretrained(tmp_path).encode(text)
    assert {size, size + 1} < set(ids)
    with kvsafe.Tokenizer(tmp_path) as ours:
        assert ours.encode(text) == ids


def reply_to_any_ids(reference, ids):
    """One bad byte makes `tokenizers` replace a whole run of byte tokens. We keep the rest."""
    if "ByteFallback" not in str(reference.decoder):
        return reference.reply(ids)
    matches = [re.fullmatch("<0x(..)>", reference.id_to_token(token)) for token in ids]
    return b"".join(
        bytes.fromhex(match[1]) if match else reference.reply([token]).encode()
        for token, match in zip(ids, matches, strict=True)
    ).decode(errors="replace")


def test_text_matches_for_ids_that_split_characters(ours, theirs):
    rng = random.Random(2)
    # The first few hundred ids are the single bytes.
    for limit in (min(300, theirs.get_vocab_size()), theirs.get_vocab_size()):
        for _ in range(1000):
            ids = rng.choices(range(limit), k=8)
            assert ours.decode(ids) == reply_to_any_ids(theirs, ids), ids


@pytest.mark.parametrize(
    "text", [b"\xff", b"a\xc3", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]
)
def test_invalid_utf8_is_refused(distilgpt2, text):
    with kvsafe.Tokenizer(distilgpt2) as ours, pytest.raises(kvsafe.Error) as raised:
        ours.encode(text)
    assert raised.value.code is kvsafe.Code.INVALID_PROMPT


def test_streamed_text_is_whole_characters_and_adds_up(real_model):
    """The package decodes each event's text strictly, so half a character would raise."""
    theirs = load_reference(real_model)
    with (
        kvsafe.Tokenizer(real_model) as ours,
        kvsafe.DecodeNode(real_model, tokenizer=ours) as node,
    ):
        requests = [
            node.submit(ours.encode(text), max_tokens=length, temperature=temperature, seed=length)
            for text in ("🙂🦊🙂🦊🙂🦊🙂🦊", TEXTS["cjk"])
            # Some replies must end inside a character, and some hold bytes that form none.
            for length, temperature in ((1, 0), (2, 0), (23, 0), (24, 1.5))
        ]
        assert all(request.wait().finished for request in requests)

    for request in requests:
        assert request.text == theirs.decode(request.tokens)
    pieces = [theirs.decode([token]) for request in requests for token in request.tokens]
    assert any("\ufffd" in piece for piece in pieces), "no token split a character"


def test_a_reply_keeps_the_space_that_joins_it_to_its_prompt(tmp_path, generate):
    theirs = load_reference(vocabularies.write(tmp_path, "llama2", CORPUS))
    checkpoints.write(tmp_path, checkpoints.llama(vocab_size=theirs.get_vocab_size()))
    requests = [{"prompt": "Hello", "temperature": 2, "seed": seed} for seed in range(40)]
    results = generate(tmp_path, requests, max_tokens=6).results

    assert {result["prompt_tokens"] for result in results} == {len(theirs.encode("Hello"))}
    for result in results:
        assert result["text"] == reply_to_any_ids(theirs, result["tokens"])
    assert any(result["text"].startswith(" ") for result in results)
