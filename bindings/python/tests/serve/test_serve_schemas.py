"""Replies fit a JSON schema, or say that they do not."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import openai
import pydantic
import pytest
from serve_rig import HELLO, HELLO_TOKENS, PATIENCE_S, greedy

from kvsafe.serve._vocabulary import MAX_SCHEMA_OBJECTS, Grammar


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]
    age: int = pydantic.Field(ge=1, le=30)


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=6)
    pets: list[Pet] = pydantic.Field(min_length=1, max_length=2)


def fitting(schema):
    wrapped = {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}
    return {"response_format": wrapped, "max_tokens": 200}


def chain(length, link):
    links = {str(at): link({"$ref": f"#/$defs/{at + 1}"}) for at in range(length)}
    return {"$defs": links | {str(length): {"const": 1}}, "$ref": "#/$defs/0"}


def test_the_clients_own_parser_accepts_each_choice(rig):
    reply = rig.client.chat.completions.parse(
        model="toy", messages=HELLO, response_format=Owner, n=3, seed=1
    )
    owners = [choice.message.parsed for choice in reply.choices]
    assert all(isinstance(owner, Owner) for owner in owners)
    assert len({owner.name for owner in owners}) == 3


def test_a_streamed_completion_fits_and_ends_even_with_ignore_eos(rig):
    fields = fitting(Owner.model_json_schema()) | {"stream": True, "ignore_eos": True}
    choices = [chunk.choices[0] for chunk in rig.complete(**fields)]
    Owner.model_validate_json("".join(choice.text for choice in choices))
    assert choices[-1].finish_reason == "stop"


def test_json_mode_gives_an_object(rig):
    rig.say(len(HELLO_TOKENS), b'["a": 1} and more')
    choice = rig.chat(response_format={"type": "json_object"}, max_tokens=50).choices[0]
    assert (json.loads(choice.message.content), choice.finish_reason) == ({"a": 1}, "stop")


@pytest.mark.parametrize("text", ["<|im_end|>", "a<|im_start|>b"])
@pytest.mark.parametrize("keyword", ["const", "pattern"])
def test_a_special_tokens_spelling_in_a_schema_stays_text(rig, keyword, text):
    demand = text if keyword == "const" else f"^{re.escape(text)}$"
    choice = rig.chat(**fitting({"type": "string", keyword: demand})).choices[0]
    assert (choice.message.content, choice.finish_reason) == (json.dumps(text), "stop")


def test_a_value_that_is_cut_short_says_length(rig):
    with pytest.raises(openai.LengthFinishReasonError):
        rig.client.chat.completions.parse(
            model="toy", messages=HELLO, response_format=Owner, max_tokens=5
        )


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        ({"type": "nonsense"}, "nonsense"),
        ({"type": "integer", "minimum": 5, "maximum": 1}, "minimum"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "string", "pattern": "("}, "cannot be enforced"),
        ({"$ref": "#/nowhere"}, "nowhere"),
        ({"$ref": "#"}, "cannot be enforced"),
        ({"x-guidance": {"lenient": True}}, "x-guidance"),
        ({"const": "x" * (128 << 10)}, "the limit is 131072"),
        ({"prefixItems": [{}] * MAX_SCHEMA_OBJECTS}, "the limit is 4096"),
        ("a string", "dictionary"),
        (chain(60, lambda ref: {"anyOf": [ref | {"minimum": 0}, ref | {"maximum": 9}]}), "large"),
    ],
    ids=range(11),
)
def test_a_bad_schema_is_a_400_before_the_stream_starts(rig, schema, problem):
    with pytest.raises(openai.BadRequestError, match=problem) as caught:
        rig.chat(stream=True, **fitting(schema))
    assert caught.value.param.startswith("response_format")


@pytest.mark.parametrize("fields", [{"type": "json_schema"}, {"type": "regex"}], ids=str)
def test_a_bad_format_is_a_400(rig, fields):
    with pytest.raises(openai.BadRequestError, match="response_format"):
        rig.chat(response_format=fields)


def test_the_deepest_schema_that_is_allowed_does_not_overflow_a_stack(rig):
    schema = chain(MAX_SCHEMA_OBJECTS - 3, lambda ref: ref)
    assert rig.chat(**fitting(schema)).choices[0].message.content == "1"


def test_a_slow_mask_holds_up_no_other_stream_and_a_stuck_one_is_an_error(rig, monkeypatch):
    entered, leave = threading.Event(), threading.Event()
    advance = Grammar.advance

    def slowly_and_wrongly(self, _):
        entered.set()
        assert leave.wait(PATIENCE_S)
        advance(self, ord("?"))

    monkeypatch.setattr(Grammar, "advance", slowly_and_wrongly)
    with ThreadPoolExecutor() as threads:
        guided = threads.submit(lambda: list(rig.chat(stream=True, **fitting({"const": 123}))))
        assert entered.wait(PATIENCE_S)
        text = "".join(chunk.choices[0].text for chunk in rig.complete(stream=True))
        leave.set()
        assert text == greedy(b"Once upon", 16)
        assert guided.exception().code == "grammar"
