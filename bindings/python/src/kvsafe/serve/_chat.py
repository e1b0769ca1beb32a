"""Turns messages into a prompt, by a checkpoint's chat template.

Nothing is escaped in the messages, since a template that trims, cuts or joins them could put a
special token together again. Instead the template's own special tokens are marked before it runs,
and only those count.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

import kvsafe
from kvsafe.serve._checkpoint import read_settings, read_text, special_spellings
from kvsafe.serve._errors import SetupError, invalid

Message = Mapping[str, str]

# It goes before a special token. No UTF-8 decodes to a lone surrogate, so no message can forge it.
_MARK = "\ud800"
# This goes before the start of one, which what follows may complete: `<|{{ role }}|>`.
_START_MARK = "\ud801"
_MARKS = re.compile(f"[{_MARK}{_START_MARK}]")


class _Generation(Extension):
    """`{% generation %}` shows a trainer where the replies are, and changes no text."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


class _RefusalError(Exception):
    """The template itself says what is wrong with the messages."""


def _refuse(message: str) -> NoReturn:
    raise _RefusalError(message)


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _environment() -> jinja2.Environment:
    """What transformers offers a template. That is a downloaded program, hence the sandbox."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda layout: datetime.now().strftime(layout)
    return environment


def _longest_of(spellings: Iterable[str]) -> str:
    ordered = sorted(spellings, key=len, reverse=True)
    return "|".join(map(re.escape, ordered)) or "(?!)"


def find_template(model: Path) -> str | None:
    """The source of a checkpoint's template, if it has one."""
    if (file := model / "chat_template.jinja").exists():
        return read_text(file)
    template = read_settings(model / "tokenizer_config.json").get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    return template or None


def _named_tokens(model: Path, special_ids: Mapping[str, int]) -> dict[str, str]:
    """`bos_token` and the like. Older checkpoints give those only as ids, in config.json."""
    config = read_settings(model / "config.json")
    named: dict[str, Any] = {
        name: spelling
        for name in ("bos_token", "eos_token")
        for spelling, token in special_ids.items()
        if token == config.get(f"{name}_id")
    }
    for file in ("special_tokens_map.json", "tokenizer_config.json"):
        for name, token in read_settings(model / file).items():
            if name.endswith("_token"):
                named[name] = token.get("content") if isinstance(token, dict) else token
    return {name: token for name, token in named.items() if isinstance(token, str)}


class ChatTemplate:
    def __init__(self, source: str, model: Path, tokenizer: kvsafe.Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._ids = {it: tokenizer.encode(it, bare=True)[-1] for it in special_spellings(model)}
        self._special_ids = set(self._ids.values())

        self._starts = {it[:end] for it in self._ids for end in range(1, len(it))}
        whole, start = _longest_of(self._ids), _longest_of(self._starts)
        self._whole = re.compile(whole)
        self._whole_or_start = re.compile(rf"{whole}|(?:{start})\Z")
        self._completed = re.compile(f"{_START_MARK}({whole})")

        tokens = _named_tokens(model, self._ids)
        self._variables = {name: self._mark(self._whole, token) for name, token in tokens.items()}

        environment = _environment()
        try:
            tree = environment.parse(source)
            self._mark_tree(tree)
            self._template = environment.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            raise SetupError(f"line {error.lineno} of the chat template: {error}") from error

    def _mark(self, pattern: re.Pattern[str], text: str) -> str:
        return pattern.sub(
            lambda it: (_START_MARK if it[0] in self._starts else _MARK) + it[0], text
        )

    def _mark_tree(self, parent: nodes.Node) -> None:
        # Only text that something may follow can hold just the start of a token.
        joins = isinstance(parent, nodes.Output | nodes.Add | nodes.Concat)
        pattern = self._whole_or_start if joins else self._whole
        for node in parent.iter_child_nodes():
            if isinstance(node, nodes.TemplateData):
                node.data = self._mark(pattern, node.data)
            elif isinstance(node, nodes.Const) and isinstance(node.value, str):
                node.value = self._mark(pattern, node.value)
            self._mark_tree(node)

    def encode(
        self, messages: Sequence[Message], switches: Mapping[str, bool] | None = None
    ) -> list[int]:
        """The prompt for the assistant's next turn. `switches` are variables of the template's."""
        marked = self._render(messages, switches or {})
        # What the template completes must not depend on what the messages say.
        if completed := self._completed.findall(marked):
            blank = self._render(list(map(_blanked, messages)), switches or {})
            if completed != self._completed.findall(blank):
                raise invalid("messages", "they would complete a special token of the template's")

        opening, turns = self._cut(marked)
        text = opening + "".join(special + rest for special, rest in turns)
        if tokens := self._encode_if_only(text, [special for special, _ in turns]):
            return tokens

        # A message spells a special token. Cutting the text can move a tokenizer's leading space,
        # so each piece keeps the token before it where it can.
        tokens = self._literal(opening)
        for special, rest in turns:
            together = self._encode_if_only(special + rest, [special])
            tokens += together or [self._ids[special], *self._literal(rest)]
        return tokens

    def _render(self, messages: Sequence[Message], switches: Mapping[str, bool]) -> str:
        for message in messages:
            if any(map(_MARKS.search, message.values())):
                raise invalid("messages", "they are not valid Unicode")
        given = {
            "messages": messages,
            "add_generation_prompt": True,
            "tools": None,
            "documents": None,
            **self._variables,
        }
        if taken := switches.keys() & given.keys():
            raise invalid("chat_template_kwargs", f"the server sets '{min(taken)}' itself")
        try:
            return self._template.render({**given, **switches})
        except _RefusalError as refusal:
            problem = _MARKS.sub("", str(refusal))
            raise invalid("messages", f"the chat template refuses them: {problem}") from None
        except Exception as error:  # A template can raise whatever Python can.
            problem = f"the chat template fails on them with {type(error).__name__}"
            raise invalid("messages", problem) from None

    def _cut(self, marked: str) -> tuple[str, list[tuple[str, str]]]:
        """The text before the first special token, and then each with the text after it."""
        opening, *pieces = _MARKS.split(marked)
        turns = [("", [opening])]
        for piece in pieces:
            if found := self._whole.match(piece):
                turns.append((found[0], [piece[found.end() :]]))
            else:
                turns[-1][1].append(piece)
        (_, opening), *rest = ((special, "".join(texts)) for special, texts in turns)
        return opening, rest

    def _encode_if_only(self, text: str, specials: list[str]) -> list[int] | None:
        tokens = self._tokenizer.encode(text, bare=True)
        found = [token for token in tokens if token in self._special_ids]
        return tokens if found == [self._ids[it] for it in specials] else None

    def _literal(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, bare=True, literal=True)


def _blanked(message: Message) -> Message:
    """A message of the same shape, with none of the client's words. A role is from a fixed list."""
    return {
        name: "\ufffd" if name != "role" and text.strip() else text
        for name, text in message.items()
    }
