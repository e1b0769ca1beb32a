"""OpenAI's shapes for a reply, whole or as events."""

import codecs
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from kvsafe import Token
from kvsafe.serve._parameters import StreamOptions
from kvsafe.serve._vocabulary import Vocabulary

Json = Mapping[str, Any]

# JSON has no infinity, and this is what OpenAI writes instead.
_LEAST_LOGPROB = -9999.0
# Events are ASCII, since some clients split lines at U+2028 and the like.
_ENCODER = json.JSONEncoder(separators=(",", ":"))


class Usage(NamedTuple):
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int

    def as_json(self) -> Json:
        counts = _counts(self.prompt_tokens, self.completion_tokens)
        return {**counts, "prompt_tokens_details": {"cached_tokens": self.cached_tokens}}


def _counts(prompt: int, completion: int) -> Json:
    total = prompt + completion
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total}


class Setting(NamedTuple):
    """What a format knows before the reply starts."""

    reply_id: str
    model: str
    prompt_tokens: int
    stream_options: StreamOptions
    vocabulary: Vocabulary | None  # Given if the reply has log-probabilities.


class Finished(NamedTuple):
    """A choice that is complete and verified."""

    tokens: list[Token]
    reason: str


def event(payload: Json) -> str:
    return f"data: {_ENCODER.encode(payload)}\n\n"


class Format(ABC):
    """The shapes of one reply."""

    _ID_PREFIX: ClassVar[str]
    _WHOLE_OBJECT: ClassVar[str]
    _CHUNK_OBJECT: ClassVar[str]

    def __init__(self, setting: Setting) -> None:
        self._head = {
            "id": self._ID_PREFIX + setting.reply_id,
            "object": self._CHUNK_OBJECT,
            "created": int(time.time()),
            "model": setting.model,
        }
        self._vocabulary = setting.vocabulary
        self._streams_usage = setting.stream_options.include_usage
        self._streams_counts = setting.stream_options.continuous_usage_stats
        self._prompt_tokens = setting.prompt_tokens
        self._streamed_tokens = 0

    @abstractmethod
    def _whole_text(self, text: str) -> Json:
        """The fields of a choice that hold its text."""

    @abstractmethod
    def _piece(self, text: str | None) -> Json:
        """Those of a chunk. The last has None."""

    @abstractmethod
    def _logprobs(self, index: int, tokens: Sequence[Token], vocabulary: Vocabulary) -> Json:
        """Those of a choice's next tokens."""

    def opening(self, index: int) -> str:
        """The events before a choice's first token."""
        return ""

    def token_writer(self, index: int) -> Callable[[Token], str]:
        """Makes the event for each of a choice's tokens."""

        def in_full(token: Token) -> str:
            self._streamed_tokens += 1
            return self._chunk(self._choice(index, self._piece(token.text), [token]))

        if self._vocabulary or self._streams_counts:
            return in_full
        # Only the text differs from one to the next, so the rest is serialised once.
        before, _, after = self._chunk(self._choice(index, self._piece("@"))).rpartition('"@"')
        quote = json.encoder.encode_basestring_ascii
        return lambda token: f"{before}{quote(token.text)}{after}"

    def closing(self, choices: Sequence[Finished], usage: Usage) -> str:
        """The events that tell a client of success."""
        events = [
            self._chunk(self._choice(index, self._piece(None), reason=choice.reason))
            for index, choice in enumerate(choices)
        ]
        if self._streams_usage:
            events.append(event({**self._head, "choices": [], "usage": usage.as_json()}))
        return "".join(events) + "data: [DONE]\n\n"

    def whole(self, choices: Sequence[Finished], usage: Usage) -> bytes:
        """Blocks, for long with many log-probabilities. Unlike `encode`, it shares the GIL."""
        listed = [
            self._choice(index, self._whole_text("".join(it.text for it in tokens)), tokens, reason)
            for index, (tokens, reason) in enumerate(choices)
        ]
        fields = {"object": self._WHOLE_OBJECT, "choices": listed, "usage": usage.as_json()}
        return "".join(_ENCODER.iterencode(self._head | fields)).encode()

    def _choice(
        self, index: int, text: Json, tokens: Sequence[Token] = (), reason: str | None = None
    ) -> Json:
        words = self._vocabulary
        logprobs = self._logprobs(index, tokens, words) if words and tokens else None
        return {"index": index, **text, "logprobs": logprobs, "finish_reason": reason}

    def _chunk(self, choice: Json) -> str:
        usage: Json = {"usage": None} if self._streams_usage else {}
        if self._streams_counts:
            usage = {"usage": _counts(self._prompt_tokens, self._streamed_tokens)}
        return event({**self._head, "choices": [choice], **usage})


class ChatFormat(Format):
    _ID_PREFIX = "chatcmpl-"
    _WHOLE_OBJECT = "chat.completion"
    _CHUNK_OBJECT = "chat.completion.chunk"

    def opening(self, index: int) -> str:
        delta = {"role": "assistant", "content": "", "refusal": None}
        return self._chunk(self._choice(index, {"delta": delta}))

    def _whole_text(self, text: str) -> Json:
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def _piece(self, text: str | None) -> Json:
        return {"delta": {} if text is None else {"content": text}}

    def _logprobs(self, index: int, tokens: Sequence[Token], vocabulary: Vocabulary) -> Json:
        def entry(token: int, logprob: float) -> Json:
            data = vocabulary.bytes_of(token)
            logprob = max(logprob, _LEAST_LOGPROB)
            return {"token": _spell(data), "logprob": logprob, "bytes": list(data)}

        content = [
            {**entry(it.id, it.logprob), "top_logprobs": [entry(*top) for top in it.top_logprobs]}
            for it in tokens
        ]
        return {"content": content, "refusal": None}


class _Cursor:
    """Counts the characters of a text, whose tokens can end inside one."""

    def __init__(self, offset: int) -> None:
        self._offset = offset
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def step_over(self, data: bytes) -> int:
        start = self._offset
        self._offset += len(self._decoder.decode(data))
        return start


class CompletionFormat(Format):
    _ID_PREFIX = "cmpl-"
    _WHOLE_OBJECT = _CHUNK_OBJECT = "text_completion"

    def __init__(self, setting: Setting, prompt_lengths: Sequence[int]) -> None:
        """Each choice's offsets start at the number of characters in its prompt."""
        super().__init__(setting)
        self._cursors = [_Cursor(length) for length in prompt_lengths]

    def _whole_text(self, text: str) -> Json:
        return {"text": text}

    def _piece(self, text: str | None) -> Json:
        return {"text": text or ""}

    def _logprobs(self, index: int, tokens: Sequence[Token], vocabulary: Vocabulary) -> Json:
        def spell(token: int) -> str:
            return _spell(vocabulary.bytes_of(token), "bytes:")

        def alternatives(token: Token) -> dict[str, float]:
            # The chosen token is always among them. Of two with one spelling, the likelier stays.
            listed: dict[str, float] = {}
            for each, logprob in (*token.top_logprobs, (token.id, token.logprob)):
                listed.setdefault(spell(each), max(logprob, _LEAST_LOGPROB))
            return listed

        def offset(token: Token) -> int:
            is_silent = not token.text and vocabulary.is_special(token.id)
            return self._cursors[index].step_over(
                b"" if is_silent else vocabulary.bytes_of(token.id)
            )

        return {
            "tokens": [spell(token.id) for token in tokens],
            "token_logprobs": [max(token.logprob, _LEAST_LOGPROB) for token in tokens],
            "top_logprobs": [alternatives(token) for token in tokens],
            "text_offset": [offset(token) for token in tokens],
        }


def _spell(data: bytes, prefix: str = "") -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return prefix + "".join(f"\\x{byte:02x}" for byte in data)
