"""The serving layer: streams a model's reply to a prompt.

    python generate.py MODEL_FOLDER "Once upon a time"

Add a prefill node's HOST:PORT and the key file to have the prompt computed there. With --ids first,
it prints the tokens' ids in place of their text.
"""

import os
import sys
from contextlib import suppress

import kvsafe


def generate(
    model: str, prompt: str, address: str | None = None, key_file: str | None = None, *, ids: bool
) -> kvsafe.Outcome:
    network = None if key_file is None else kvsafe.Network(key_file)
    with (
        kvsafe.Tokenizer(model) as tokenizer,
        kvsafe.DecodeNode(model, network, tokenizer=tokenizer) as node,
    ):
        if address is not None:
            node.add_prefill(address)
        request = node.submit(tokenizer.encode(os.fsencode(prompt)), max_tokens=32)
        # A stream that does not finish raises. Here the caller reports that, from the outcome.
        with suppress(kvsafe.Error):
            for token in request:
                sys.stdout.buffer.write((f"{token.id}\n" if ids else token.text).encode())
                sys.stdout.flush()
        return request.wait()


def main(program: str, *arguments: str) -> int:
    if ids := arguments[:1] == ("--ids",):
        arguments = arguments[1:]
    if len(arguments) not in (2, 4):
        print(f"usage: {program} [--ids] MODEL_FOLDER PROMPT [HOST:PORT KEY_FILE]", file=sys.stderr)
        return 2
    try:
        outcome = generate(*arguments, ids=ids)
    except kvsafe.Error as error:
        print(error, file=sys.stderr)
        return 2
    print(f"\n{outcome.state}: {outcome.message}", file=sys.stderr)
    return 0 if outcome.finished else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv))
