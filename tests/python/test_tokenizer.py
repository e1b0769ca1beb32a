"""Token ids and text are those of the `tokenizers` library."""

import random

import pytest
import tokenizers

from kvtools import abi, harness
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
    "long_word": "ab" * 5000,
}


@pytest.fixture(scope="module")
def ours(real_model):
    with abi.Tokenizer(real_model) as tokenizer:
        yield tokenizer


def load_reference(model):
    return tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))


@pytest.fixture(scope="module")
def theirs(real_model):
    return load_reference(real_model)


@pytest.mark.parametrize("kind", TEXTS)
def test_ids_and_their_text_match(ours, theirs, kind):
    ids = theirs.encode(TEXTS[kind]).ids
    assert ours.encode(TEXTS[kind]) == ids
    assert ours.decode(ids) == theirs.decode(ids)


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
        assert ours.encode(text) == theirs.encode(text).ids, ascii(text)


def test_literal_text_yields_no_special_token(ours, real_model):
    theirs = load_reference(real_model)
    theirs.encode_special_tokens = True
    text = TEXTS["special_tokens"]
    assert ours.encode(text, abi.TOKENIZE_LITERAL) == theirs.encode(text).ids != ours.encode(text)


def test_text_matches_for_ids_that_split_characters(ours, theirs):
    rng = random.Random(2)
    # The first few hundred ids are the single bytes.
    for limit in (300, theirs.get_vocab_size()):
        for _ in range(1000):
            ids = rng.choices(range(limit), k=8)
            assert ours.decode(ids) == theirs.decode(ids), ids


@pytest.mark.parametrize(
    "text", [b"\xff", b"a\xc3", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]
)
def test_invalid_utf8_is_refused(ours, text):
    with pytest.raises(abi.KvsafeError) as raised:
        ours.encode(text)
    assert raised.value.reason == "invalid_prompt"


def test_streamed_text_is_whole_characters_and_adds_up(real_model, ours, theirs):
    """Request.record() decodes each event's text strictly, so half a character would raise."""
    with abi.DecodeNode(real_model, tokenizer=ours) as node:
        requests = [
            node.submit(ours.encode(text), max_tokens=length, temperature=temperature, seed=length)
            for text in ("🙂🦊🙂🦊🙂🦊🙂🦊", TEXTS["cjk"])
            # Some replies must end inside a character, and some hold bytes that form none.
            for length, temperature in ((1, 0), (2, 0), (23, 0), (24, 1.5))
        ]
        node.poll_until(lambda: all(request.end for request in requests))

    for request in requests:
        assert request.state == "finished"
        assert request.text == theirs.decode(request.tokens)
    pieces = [theirs.decode([token]) for request in requests for token in request.tokens]
    assert any("\ufffd" in piece for piece in pieces), "no token split a character"
