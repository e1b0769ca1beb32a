"""Small tokenizers, trained by `tokenizers` itself, in the shape of each family's real one."""

import json
import re
from functools import partial

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

_LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN_SPLIT = _LLAMA3_SPLIT.replace("{1,3}", "")
_TEKKEN_SPLIT = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_SPECIAL = ["<unk>", "<s>", "</s>"]


def _train(tokenizer, corpus, **options):
    trainer = trainers.BpeTrainer(vocab_size=700, show_progress=False, **options)
    tokenizer.train_from_iterator(corpus, trainer)


def _finish(tokenizer, template, *, normalized=False):
    """Adds a token of each kind, as chat models and fine-tunes do, and returns the document."""
    tokenizer.add_special_tokens([*_SPECIAL, "[INST]", "[/INST]"])
    tokenizer.add_tokens(
        [
            AddedToken("<think>", normalized=normalized),
            AddedToken("<l>", normalized=normalized, lstrip=True),
            AddedToken("<r>", normalized=normalized, rstrip=True),
            AddedToken("<w>", normalized=normalized, single_word=True),
            AddedToken("x y", normalized=True),
        ]
    )
    steps = [processors.ByteLevel(trim_offsets=False)]
    if template:
        ids = [(name, tokenizer.token_to_id(name)) for name in _SPECIAL]
        steps.append(processors.TemplateProcessing(single=template, special_tokens=ids))
    tokenizer.post_processor = processors.Sequence(steps)
    return json.loads(tokenizer.to_str())


def _byte_level(corpus, split, template=None, *, nfc=False, ignore_merges=True, special=()):
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    if nfc:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(split), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    _train(tokenizer, corpus, initial_alphabet=alphabet, special_tokens=list(special))
    return _finish(tokenizer, template)


def _sentencepiece(corpus, metaspace=None, *, byte_count=256, phrases=False, normalized=False):
    """With no `metaspace`, a normalizer marks spaces. With `phrases`, merges cross them."""
    trained = Tokenizer(models.BPE())
    trained.normalizer = normalizers.Replace(" ", "▁")
    if not phrases:
        trained.pre_tokenizer = pre_tokenizers.Split(Regex("▁*[^▁]*"), "isolated")
    fallback = [f"<0x{byte:02X}>" for byte in range(byte_count)]
    _train(trained, corpus, special_tokens=_SPECIAL + fallback)

    # A new tokenizer, in which the bytes are not added tokens.
    model = json.loads(trained.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer = Tokenizer(
        models.BPE(model["vocab"], merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    if metaspace is None:
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(**metaspace)
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    return _finish(tokenizer, "<s> $A", normalized=normalized)


def _with_string_merges(document):
    document["model"]["merges"] = [" ".join(pair) for pair in document["model"]["merges"]]
    return document


def _oldest_metaspace(corpus):
    document = _sentencepiece(corpus, {}, byte_count=0, phrases=True)
    step = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
    document["model"] |= {"byte_fallback": False, "fuse_unk": False}
    return _with_string_merges(document | {"pre_tokenizer": step, "decoder": step})


def _converted_by_transformers_5(corpus):
    """It doubles a leading mark, and keeps SentencePiece's user-defined pieces whole."""
    tokenizer = Tokenizer.from_str(json.dumps(_sentencepiece(corpus, {"split": False})))
    tokenizer.model.ignore_merges = True
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Replace(" ", "▁"), normalizers.Replace(Regex(r"\A▁"), "▁▁")]
    )
    pieces = Regex("|".join(map(re.escape, ["[1,", "the", "東京", "th", "\n"])))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [tokenizer.pre_tokenizer, pre_tokenizers.Split(pieces, "isolated")]
    )
    return json.loads(tokenizer.to_str())


def _metaspace(scheme, *, split=False, **options):
    return partial(_sentencepiece, metaspace={"prepend_scheme": scheme, "split": split}, **options)


SHAPES = {
    "llama2": lambda corpus: _with_string_merges(_sentencepiece(corpus)),
    "llama2_fine_tune": partial(_sentencepiece, normalized=True),
    "llama3": partial(_byte_level, split=_LLAMA3_SPLIT, template="<s> $A"),
    "mistral": _metaspace("first"),
    "mistral_fine_tune": _metaspace("first", normalized=True),
    "mistral_converted": _converted_by_transformers_5,
    "mistral_nemo": partial(_byte_level, split=_TEKKEN_SPLIT, template="<s> $A", special=_SPECIAL),
    "qwen2": lambda corpus: _with_string_merges(SHAPES["qwen3"](corpus)),
    "qwen3": partial(_byte_level, split=_QWEN_SPLIT, nfc=True, ignore_merges=False),
    "glm4": partial(_byte_level, split=_LLAMA3_SPLIT, template="</s> <s> $A"),
    "metaspace_always": _metaspace("always", phrases=True),
    "metaspace_never_split": _metaspace("never", split=True, phrases=True),
    "metaspace_oldest": _oldest_metaspace,
    "some_bytes_missing": _metaspace("first", split=True, byte_count=0xE0),
}


def write(folder, shape, corpus):
    (folder / "tokenizer.json").write_text(json.dumps(SHAPES[shape](corpus)))
    return folder
