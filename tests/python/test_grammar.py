"""llguidance steers a real model to JSON that fits a schema, through the C ABI."""

import json

import llguidance

import kvsafe

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "age": {"type": "integer", "minimum": 18, "maximum": 99},
        "pets": {"type": "array", "items": {"enum": ["cat", "dog"]}, "minItems": 1, "maxItems": 3},
    },
    "required": ["name", "age", "pets"],
    "additionalProperties": False,
}


def test_replies_fit_the_schema_and_their_neighbour_is_exact(distilgpt2):
    words = llguidance.LLTokenizer((distilgpt2 / "tokenizer.json").read_text())
    grammar = llguidance.LLMatcher.grammar_from_json_schema(
        SCHEMA, defaults={"whitespace_flexible": False}
    )
    with (
        kvsafe.Tokenizer(distilgpt2) as tokenizer,
        kvsafe.DecodeNode(distilgpt2, tokenizer=tokenizer, context_tokens=128) as node,
    ):
        prompt = tokenizer.encode("A person, as JSON: ")
        alone = node.generate(prompt, max_tokens=20)
        neighbour = node.submit(prompt, max_tokens=20)
        guided = [
            node.submit(prompt, use_masks=True, temperature=1, seed=seed) for seed in range(4)
        ]
        matchers = {request: llguidance.LLMatcher(words, grammar) for request in guided}
        for request, matcher in matchers.items():
            request.set_mask(matcher.compute_bitmask())

        while any(request.outcome is None for request in guided):
            for request in matchers.keys() & node.poll(None):
                matcher = matchers[request]
                for token in request.take():
                    assert matcher.consume_token(token.id), matcher.get_error()
                    request.set_mask(matcher.compute_bitmask())
        neighbour.result()

    assert (neighbour.tokens, neighbour.logprobs) == (alone.tokens, alone.logprobs)
    assert len({request.text for request in guided}) > 1
    for request in guided:
        assert request.result().reason is kvsafe.Code.STOP
        person = json.loads(request.text)
        assert list(person) == SCHEMA["required"]
        assert len(person["name"]) <= 12
        assert person["age"] in range(18, 100)
        assert 1 <= len(person["pets"]) <= 3
        assert set(person["pets"]) <= {"cat", "dog"}
