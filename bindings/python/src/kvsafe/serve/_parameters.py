"""The bodies of requests. What is not named here is refused, by its own name."""

import re
import secrets
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
import pydantic_core
from pydantic import AfterValidator, BeforeValidator, Field

import kvsafe
from kvsafe.serve._errors import ApiError, invalid, unsupported

MAX_CHOICES = 128
MAX_MESSAGES = 4096
_MAX_FIELDS = 128
_MAX_CONTAINERS = 1 << 16

# With the last quote optional, a match never fails, and so the search takes linear time.
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def _at_most(limit: int) -> Any:
    return Field(max_length=limit, fail_fast=True)


def _bytes_at_most(limit: int) -> AfterValidator:
    def check(text: str) -> str:
        if (size := len(text.encode())) > limit:
            raise ValueError(f"it has {size} bytes, and the limit is {limit}")
        return text

    return AfterValidator(check)


def _entries_at_most(limit: int) -> BeforeValidator:
    """A mapping's own limit is checked last, after an error has been made for each entry."""

    def check(value: object) -> object:
        if isinstance(value, dict) and len(value) > limit:
            raise ValueError(f"it has {len(value)} entries, and the limit is {limit}")
        return value

    return BeforeValidator(check)


def _stop_list(value: object) -> object:
    listed = [value] if isinstance(value, str) else value
    return [each for each in listed if each != ""] if isinstance(listed, list) else listed


def _part_list(value: object) -> object:
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


def _prompt_list(value: object) -> object:
    is_one = isinstance(value, str) or (isinstance(value, list) and value and type(value[0]) is int)
    return [value] if is_one else value


_Off = Mapping[str, tuple[object, ...]]
_TokenId = Annotated[int, Field(ge=0, lt=2**31)]
_Count = Annotated[int, Field(ge=1, lt=2**63)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_TopCount = Annotated[int, Field(ge=0, le=20)]
_Bias = dict[
    Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]
]
_Prompt = Annotated[
    Annotated[str, pydantic.Tag("")]
    | Annotated[list[_TokenId], Field(fail_fast=True), pydantic.Tag("[]")],
    pydantic.Discriminator(lambda value: "" if isinstance(value, str) else "[]"),
]


class _Object(pydantic.BaseModel):
    """A null is the same as an absent field."""

    model_config = pydantic.ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    # Features that we lack, with the values that turn them off. Clients send those unasked.
    _OFF: ClassVar[_Off] = {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_idle_fields(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            raise ValueError("it must be an object")
        if len(fields) > _MAX_FIELDS:
            raise ValueError(f"it has {len(fields)} fields, and the limit is {_MAX_FIELDS}")
        return {
            name: value
            for name, value in fields.items()
            if value is not None and value not in cls._OFF.get(name, ())
        }


class StreamOptions(_Object):
    _OFF: ClassVar[_Off] = {"include_obfuscation": (False,)}

    include_usage: bool = False
    continuous_usage_stats: bool = False


class JsonSchema(_Object):
    name: str = ""
    description: str = ""
    strict: bool = True  # It is, either way.
    definition: dict[str, Any] = Field(default={"type": "object"}, alias="schema")


class ResponseFormat(_Object):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type 'json_schema' and the field 'json_schema' go together")
        return self

    @property
    def definition(self) -> dict[str, Any] | None:
        return None if self.type == "text" else (self.json_schema or JsonSchema()).definition


class Parameters(_Object):
    """What both endpoints take."""

    PROMPT_PARAM: ClassVar[str]

    _OFF: ClassVar[_Off] = {
        "best_of": (1,),
        "echo": (False,),
        "skip_special_tokens": (True,),
        "use_beam_search": (False,),
    }

    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    max_tokens: _Count | None = None
    response_format: ResponseFormat = ResponseFormat(type="text")

    temperature: Annotated[float, Field(ge=0, le=2)] = 1
    top_p: _Share = 1
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    frequency_penalty: _Penalty = 0
    presence_penalty: _Penalty = 0
    logit_bias: Annotated[_Bias, _entries_at_most(4096)] = {}
    stop: Annotated[
        list[Annotated[str, _bytes_at_most(256)]], _at_most(64), BeforeValidator(_stop_list)
    ] = []

    # These are not OpenAI's. They have the names and meanings that vLLM gives them.
    top_k: Annotated[int, Field(ge=-1, lt=2**32)] = 0
    min_p: _Share = 0
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] = 1
    stop_token_ids: Annotated[list[_TokenId], _at_most(128)] = []
    ignore_eos: bool = False
    min_tokens: Annotated[int, Field(ge=0)] = 0
    cache_salt: Annotated[str, _bytes_at_most(1024)] = ""

    # A label, which changes nothing. Only the API key decides the tenant.
    user: str = ""

    @classmethod
    def parse(cls, body: bytes) -> Self:
        # The parser holds the GIL, and so every stream, for longest on a mass of empty arrays.
        if _openings(body) > _MAX_CONTAINERS < _openings(_JSON_STRING.sub(b"", body)):
            message = f"the body has over {_MAX_CONTAINERS} arrays and objects"
            raise ApiError(400, "invalid_json", message)
        try:
            fields = pydantic_core.from_json(body, allow_inf_nan=False, cache_strings=False)
        except ValueError as error:
            raise ApiError(400, "invalid_json", f"the body is not JSON: {error}") from None
        try:
            return cls.model_validate(fields)
        except pydantic.ValidationError as error:
            raise _explain(error.errors(include_input=False)) from None

    @pydantic.model_validator(mode="after")
    def _check_min_tokens(self) -> Self:
        # Load generators send it beside `ignore_eos`, where it asks for nothing more.
        can_stop = self.stop or self.stop_token_ids or self.response_format.type != "text"
        if self.min_tokens and (can_stop or not self.ignore_eos):
            raise unsupported("min_tokens", "use 'ignore_eos', and nothing that stops a reply")
        if 0 < self.reply_tokens < self.min_tokens:
            raise invalid("min_tokens", f"it is over the reply's limit of {self.reply_tokens}")
        return self

    @property
    def top_count(self) -> int | None:
        """How many alternatives to list with each token. None: no log-probabilities at all."""
        raise NotImplementedError

    @property
    def reply_tokens(self) -> int:
        """The most in each choice. Zero: as many as fit."""
        raise NotImplementedError

    def options(self, vocab_size: int) -> kvsafe.RequestOptions:
        bias = {int(token): amount for token, amount in self.logit_bias.items()}
        for name, tokens in (("logit_bias", bias), ("stop_token_ids", self.stop_token_ids)):
            if (token := max(tokens, default=0)) >= vocab_size:
                raise invalid(name, f"token {token} is outside the vocabulary of {vocab_size}")
        return kvsafe.RequestOptions(
            max_tokens=self.reply_tokens,
            temperature=self.temperature,
            seed=secrets.randbits(64) if self.seed is None else self.seed,
            top_k=max(self.top_k, 0),
            # To the library zero is the default, which would keep every token instead of one.
            top_p=max(self.top_p, 1e-9),
            min_p=self.min_p,
            repetition_penalty=self.repetition_penalty,
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            logit_bias=bias,
            stop=self.stop or None,
            stop_tokens=self.stop_token_ids or None,
            ignore_eos=self.ignore_eos,
            top_logprobs=self.top_count or 0,
        )


class CompletionParameters(Parameters):
    PROMPT_PARAM = "prompt"

    _OFF: ClassVar[_Off] = {**Parameters._OFF, "suffix": ("",)}

    prompt: Annotated[
        list[_Prompt], Field(min_length=1), _at_most(MAX_CHOICES), BeforeValidator(_prompt_list)
    ]
    logprobs: _TopCount | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if (count := self.n * len(self.prompt)) > MAX_CHOICES:
            raise invalid("n", f"it makes {count} choices, and the limit is {MAX_CHOICES}")
        return self

    @property
    def top_count(self) -> int | None:
        return self.logprobs

    @property
    def reply_tokens(self) -> int:
        return self.max_tokens or 16


class TextPart(_Object):
    type: Literal["text"]
    text: str


class Message(_Object):
    # A client may send back a whole message that it was given.
    _OFF: ClassVar[_Off] = {"annotations": ([],), "tool_calls": ([],)}

    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[list[TextPart], _at_most(256), BeforeValidator(_part_list)]
    name: str | None = None

    def for_template(self) -> dict[str, str]:
        role = "system" if self.role == "developer" else self.role
        fields = {"role": role, "content": "\n".join(part.text for part in self.content)}
        return fields if self.name is None else fields | {"name": self.name}


class ChatParameters(Parameters):
    PROMPT_PARAM = "messages"

    _OFF: ClassVar[_Off] = {
        **Parameters._OFF,
        "function_call": ("none", "auto"),
        "functions": ([],),
        "modalities": (["text"],),
        "parallel_tool_calls": (False, True),
        "service_tier": ("auto", "default"),
        "store": (False,),
        "tool_choice": ("none", "auto"),
        "tools": ([],),
    }

    messages: Annotated[list[Message], Field(min_length=1), _at_most(MAX_MESSAGES)]
    max_completion_tokens: _Count | None = None
    logprobs: bool = False
    top_logprobs: _TopCount = 0
    chat_template_kwargs: Annotated[dict[str, bool], _entries_at_most(16)] = {}

    # More labels.
    metadata: Annotated[dict[str, str], _entries_at_most(16)] = {}
    prompt_cache_key: str = ""
    safety_identifier: str = ""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs", "it needs 'logprobs' to be true")
        return self

    @property
    def top_count(self) -> int | None:
        return self.top_logprobs if self.logprobs else None

    @property
    def reply_tokens(self) -> int:
        return min(filter(None, (self.max_completion_tokens, self.max_tokens)), default=0)


def _openings(text: bytes) -> int:
    return text.count(b"[") + text.count(b"{")


def _explain(errors: list[pydantic_core.ErrorDetails]) -> ApiError:
    # A feature that we lack often explains the rest: a call of a tool has no content.
    error = next((each for each in errors if each["type"] == "extra_forbidden"), errors[0])
    steps = [step for step in error["loc"] if step not in ("", "[]", "[key]")]
    param = "".join(f"[{it}]" if isinstance(it, int) else f".{it}" for it in steps)[1:]
    if error["type"] == "extra_forbidden":
        return unsupported(param)
    if error["type"] == "missing":
        return ApiError(400, "missing_required_parameter", f"'{param}' is required", param)
    problem = error["msg"].removeprefix("Value error, ")
    if not steps:
        return ApiError(400, "invalid_json", f"invalid body: {problem}")
    return invalid(param, problem[:1].lower() + problem[1:])
