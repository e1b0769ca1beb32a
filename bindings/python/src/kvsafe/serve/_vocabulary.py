"""What needs each token's bytes: log-probabilities, and replies that fit a JSON schema."""

import json
from pathlib import Path
from typing import Any, Self

import llguidance

from kvsafe.serve._checkpoint import read_text, stop_tokens
from kvsafe.serve._errors import invalid

# llguidance recurses once for each subschema on a path, with no check of its stack, and takes time
# that is quadratic in an object's properties. A thread that compiles a schema needs this stack.
MAX_SCHEMA_BYTES = 128 << 10
MAX_SCHEMA_OBJECTS = 4096
STACK_BYTES = 128 << 20

_LIMITS = llguidance.LLParserLimits(max_lexer_states=50_000, verbose_errors=False)

# Where a schema leaves no choice of text, llguidance would force the tokenizer's own tokens for it.
# For a special token's spelling that is the special token, which gives no text, or ends the reply.
_UNFORCED = {"lark_grammar": '%llguidance {"no_forcing": true}\nstart: @schema'}


class Grammar:
    """One reply's place in a schema. `mask` says which tokens may come next, unless it is stuck."""

    def __init__(self, matcher: llguidance.LLMatcher, mask: bytes | None) -> None:
        self._matcher = matcher
        self.mask = mask

    def copy(self) -> Self:
        return type(self)(self._matcher.deep_copy(), self.mask)

    def advance(self, token: int) -> None:
        """Blocks, mostly without the GIL."""
        self._matcher.consume_token(token)
        mask = self._matcher.compute_bitmask()
        self.mask = None if self._matcher.is_error() else mask


class Vocabulary:
    """Raises ValueError for a tokenizer that llguidance cannot use."""

    def __init__(self, model: Path, size: int) -> None:
        source = read_text(model / "tokenizer.json")
        self._words = llguidance.LLTokenizer(source, size, stop_tokens(model) or None)
        self.stop_tokens: list[int] = self._words.eos_tokens

    def bytes_of(self, token: int) -> bytes:
        """A special token gives its name."""
        return self._words.decode_bytes([token])

    def is_special(self, token: int) -> bool:
        return self._words.is_special_token(token)

    def compile(self, schema: dict[str, Any]) -> Grammar:
        """Blocks, mostly without the GIL."""
        text = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
        for count, limit, unit in (
            (len(text.encode()), MAX_SCHEMA_BYTES, "bytes"),
            (text.count("{"), MAX_SCHEMA_OBJECTS, "objects"),
        ):
            if count > limit:
                problem = f"the schema has {count} {unit}, and the limit is {limit}"
                raise invalid("response_format", problem)
        if "x-guidance" in schema:
            raise invalid("response_format", "the keyword 'x-guidance' is not supported")

        try:
            # Given a choice of white space, a model can go on choosing it for ever.
            grammar = llguidance.LLMatcher.grammar_from_json_schema(
                text,
                {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "},
            )
        except ValueError as error:
            raise invalid("response_format", str(error)) from None
        (compiled,) = json.loads(grammar)["grammars"]
        grammar = json.dumps({"grammars": [_UNFORCED, compiled | {"name": "schema"}]})
        matcher = llguidance.LLMatcher(self._words, grammar, log_level=0, limits=_LIMITS)
        mask = matcher.compute_bitmask()
        if matcher.is_error():
            problem = matcher.get_error().partition("\n")[0]
            raise invalid("response_format", f"the schema cannot be enforced: {problem}")
        return Grammar(matcher, mask)
