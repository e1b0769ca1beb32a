"""The model that is served, and how a request's body becomes work for its node."""

import logging
import time
from array import array
from dataclasses import dataclass
from pathlib import Path

import kvsafe
from kvsafe.serve._chat import ChatTemplate
from kvsafe.serve._errors import ApiError, invalid, unsupported
from kvsafe.serve._formats import ChatFormat, CompletionFormat, Format, Setting
from kvsafe.serve._parameters import ChatParameters, CompletionParameters, Parameters
from kvsafe.serve._vocabulary import Grammar, Vocabulary

_log = logging.getLogger("kvsafe.serve")

# The pool bounds the replies that are running, but not the choices that wait for their siblings.
_MAX_HELD_TOKENS = 1 << 20


@dataclass(frozen=True)
class Choice:
    """One request to the node."""

    prompt: "array[int]"
    options: kvsafe.RequestOptions
    grammar: Grammar | None


@dataclass(frozen=True)
class Order:
    """All that a client has asked for. The choices of each prompt are neighbours."""

    choices: list[Choice]
    choices_per_prompt: int
    stream: bool
    format: Format


class Model:
    def __init__(
        self, name: str, folder: Path, node: kvsafe.DecodeNode, chat: ChatTemplate | None
    ) -> None:
        assert node.tokenizer is not None
        self.name = name
        self.node = node
        self._tokenizer = node.tokenizer
        self._chat = chat
        self.card = {
            "id": name,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "kvsafe",
            "max_model_len": node.info.context_tokens,
        }
        self._vocabulary: Vocabulary | None = None
        try:
            self._vocabulary = Vocabulary(folder, node.info.vocab_size)
        except ValueError as error:
            _log.warning("logprobs and JSON output will be refused: llguidance says %s", error)

    def check_name(self, name: str | None) -> None:
        if name not in (None, self.name):
            message = f"this server has the model '{self.name}', and not '{name}'"
            raise ApiError(404, "model_not_found", message, "model")

    def prepare(self, kind: type[Parameters], body: bytes, tenant: str, reply_id: str) -> Order:
        """Blocks while it parses, tokenizes and compiles."""
        asked = kind.parse(body)
        self.check_name(asked.model)
        options = asked.options(self.node.info.vocab_size)
        options["scope"] = kvsafe.Scope(tenant, salt=asked.cache_salt)
        words = None if asked.top_count is None else self._vocabulary_for("logprobs")

        def setting(prompts: list[list[int]]) -> Setting:
            return Setting(reply_id, self.name, sum(map(len, prompts)), asked.stream_options, words)

        reply_format: Format
        if isinstance(asked, ChatParameters):
            prompts = [self._chat_prompt(asked)]
            reply_format = ChatFormat(setting(prompts))
        else:
            assert isinstance(asked, CompletionParameters)
            prompts = [self._plain_prompt(prompt) for prompt in asked.prompt]
            lengths = [len(prompt) if isinstance(prompt, str) else 0 for prompt in asked.prompt]
            starts = [length for length in lengths for _ in range(asked.n)]
            reply_format = CompletionFormat(setting(prompts), starts)

        self._check_size(asked, asked.n * len(prompts))

        grammar = None
        if (schema := asked.response_format.definition) is not None:
            vocabulary = self._vocabulary_for("response_format")
            grammar = vocabulary.compile(schema)
            # A complete value allows only these, so they must end it even with `ignore_eos`.
            options["stop_tokens"] = [*asked.stop_token_ids, *vocabulary.stop_tokens]
            options["use_masks"] = True

        choices = [
            Choice(prompt, _reseeded(options, number), grammar and grammar.copy())
            for prompt in (array("I", tokens) for tokens in prompts)
            for number in range(asked.n)
        ]
        return Order(choices, asked.n, asked.stream, reply_format)

    def _check_size(self, asked: Parameters, choices: int) -> None:
        context = self.node.info.context_tokens
        held = choices * min(asked.reply_tokens or context, context) * (1 + (asked.top_count or 0))
        if choices > 1 and held > _MAX_HELD_TOKENS:
            raise invalid(
                "max_tokens",
                f"{choices} choices could list {held} tokens, with their alternatives, and the"
                f" limit is {_MAX_HELD_TOKENS}",
            )

    def _vocabulary_for(self, param: str) -> Vocabulary:
        if self._vocabulary is None:
            raise unsupported(param, "this model's tokenizer does not allow it")
        return self._vocabulary

    def _plain_prompt(self, prompt: str | list[int]) -> list[int]:
        return self._tokenizer.encode(prompt, literal=True) if isinstance(prompt, str) else prompt

    def _chat_prompt(self, asked: ChatParameters) -> list[int]:
        if self._chat is None:
            advice = "the model has no chat template, so use /v1/completions, or --chat-template"
            raise unsupported("messages", advice)
        messages = [message.for_template() for message in asked.messages]
        return self._chat.encode(messages, asked.chat_template_kwargs)


def _reseeded(options: kvsafe.RequestOptions, number: int) -> kvsafe.RequestOptions:
    return {**options, "seed": (options["seed"] + number) % 2**64}
