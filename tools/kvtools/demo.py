"""Shows a model answering across two processes, and an oversized prompt doing no harm."""

import argparse
import os
import re
import shutil
import signal
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kvsafe
from kvsafe.serve._chat import ChatTemplate, find_template
from kvsafe.serve._errors import SetupError
from kvtools import harness

CONTEXT_TOKENS = 1024
REPLY_TOKENS = 80
INDENT = "   "
WIDTH = min(shutil.get_terminal_size().columns, 100) - 1

BOLD, DIM, RED, GREEN, CYAN = 1, 2, 31, 32, 36


@dataclass(frozen=True)
class Tenant:
    name: str
    question: str
    opening: str  # For a model that can only continue a text.


TENANTS = (
    Tenant("alice", "Why is the sky blue?", "The old lighthouse keeper climbed the stairs and"),
    Tenant("bob", "Write a two-line poem about the sea.", "Scientists announced on Monday that"),
)


class FalseClaimError(Exception):
    pass


def paint(text: str, style: int) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR")
    return text if plain else f"\x1b[{style}m{text}\x1b[0m"


def heading(text: str) -> None:
    print(f"\n{paint(text, BOLD)}\n", flush=True)


def say(text: str, label: str = "", style: int = DIM) -> None:
    """Prints a paragraph, with a label hanging to its left."""
    margin = INDENT + " " * len(label)
    paragraph = textwrap.fill(text, WIDTH, initial_indent=margin, subsequent_indent=margin)
    print(INDENT + paint(label, style) + paragraph.removeprefix(margin), flush=True)


def claim(holds: bool, text: str) -> None:
    if not holds:
        raise FalseClaimError(text)
    say(text, "ok  ", GREEN)


def stream(request: kvsafe.Request, label: str) -> None:
    """Prints a reply as it arrives, flowed into one paragraph."""
    print(INDENT + paint(label, CYAN), end="", flush=True)
    margin = column = len(INDENT + label)
    shown = 0
    for _ in request:
        # A model's output must not be able to drive the terminal.
        text = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", request.text).strip()
        piece, shown = text[shown:], len(text)
        # The rest of a word is yet to come, so leave room for a long one.
        if piece.startswith(" ") and column > WIDTH - 14:
            print("\n" + " " * margin, end="")
            piece, column = piece[1:], margin
        print(piece, end="", flush=True)
        column += len(piece)
    print(" ..." if request.result().reason is kvsafe.Code.LENGTH else "")


@dataclass(frozen=True)
class Demo:
    model: Path
    context_tokens: int
    key_file: Path
    tokenizer: kvsafe.Tokenizer
    decode: kvsafe.DecodeNode

    def start_prefill(self, **options: Any) -> harness.PrefillProcess:
        return harness.PrefillProcess(
            self.model, self.key_file, context=self.context_tokens, **options
        )

    def prompt_of(self, tenant: Tenant) -> tuple[str, list[int]]:
        """What the tenant says, and the prompt's tokens."""
        if source := find_template(self.model):
            chat = ChatTemplate(source, self.model, self.tokenizer)
            return tenant.question, chat.encode([{"role": "user", "content": tenant.question}])
        return tenant.opening + " ...", self.tokenizer.encode(tenant.opening)

    def answer(self, tenant: Tenant) -> tuple[int, bool]:
        """Returns the KV bytes verified, and whether a local run gives the same reply."""
        words, prompt = self.prompt_of(tenant)
        options = kvsafe.RequestOptions(
            scope=kvsafe.Scope(tenant.name), max_tokens=REPLY_TOKENS, temperature=0.5, seed=1
        )
        say(words, f"{tenant.name + ':':8}", CYAN)
        request = self.decode.submit(prompt, **options)
        stream(request, f"{'model:':8}")
        verified = request.result().kv_bytes_verified

        first, *rest = request.reply
        figures = [f"first token in {first.elapsed_s * 1000:.0f} ms"]
        if rest:
            figures.append(f"{len(rest) / (rest[-1].elapsed_s - first.elapsed_s):.0f} tokens/s")
        figures.append(f"{verified:,} KV bytes verified")
        print(f"{INDENT}{'':8}{paint(', '.join(figures), DIM)}\n", flush=True)

        options["prefill"] = kvsafe.PREFILL_LOCAL
        local = self.decode.generate(prompt, **options)
        same = (request.tokens, request.logprobs) == (local.tokens, local.logprobs)
        return verified, same

    def serve_two_tenants(self) -> None:
        heading("1. Two processes share a model")
        with self.start_prefill() as prefill:
            self.decode.add_prefill(prefill.address)
            harness.wait_until(lambda: self.decode.stats().peers_connected, timeout_s=60)
            say(
                f"process {prefill.process.pid} computes prompts, at {prefill.address}", "prefill  "
            )
            say(f"process {os.getpid()} pulls their KV, verifies it and replies", "decode   ")

            heading("2. Two tenants get their replies")
            verified, same = zip(*map(self.answer, TENANTS), strict=True)
            totals = prefill.stop()

        sent = totals["kv_bytes_sent_total"]
        claim(0 < sent == sum(verified), f"decode verified all {sent:,} KV bytes that prefill sent")
        claim(all(same), "both replies are bit for bit those of a single process")
        harness.wait_until(lambda: self.decode.stats().requests_active == 0, timeout_s=60)
        in_use = totals["pages_in_use"] + self.decode.stats().pages_in_use
        claim(in_use == 0, "every page is back in its pool, on both nodes")

    def reject_oversized_prompt(self) -> None:
        heading("3. A prompt that fits decode, but not prefill")
        pool_tokens, prompt_tokens = self.context_tokens // 2, self.context_tokens * 3 // 4
        say(
            f"A new prefill node advertises {self.context_tokens:,} tokens of context, but its pool"
            f" holds {pool_tokens:,}. An engine that lets a longer prompt through would send"
            " part of its KV, and decode over pages that still hold other tenants' data."
        )
        print()
        prompt = (self.tokenizer.encode("and so on ") * prompt_tokens)[:prompt_tokens]
        with self.start_prefill(pool_tokens=pool_tokens, allow_short_pool=True) as prefill:
            number = self.decode.add_prefill(prefill.address)
            before = self.decode.stats()
            say(f"(a prompt of {prompt_tokens:,} tokens)", f"{'carol:':10}", CYAN)
            request = self.decode.submit(prompt, scope=kvsafe.Scope("carol"), prefill=number)
            end = request.wait()
            say(end.message, f"{end.state.name:10}", RED)
            print()
            totals = prefill.stop()
            after = self.decode.stats()

        refusals = totals["requests_rejected_total"]
        claim(
            end.state is kvsafe.State.REJECTED and not request.tokens and refusals == 1,
            "the prefill node rejected the request, and decode generated nothing",
        )
        pages, size = totals["pages_allocated_total"], totals["kv_bytes_sent_total"]
        claim(pages == size == 0, f"prefill allocated {pages} pages and sent {size} KV bytes")
        pages = after.pages_allocated_total - before.pages_allocated_total
        size = after.kv_bytes_verified_total - before.kv_bytes_verified_total
        claim(pages == size == 0, f"decode allocated {pages} pages and took in {size} KV bytes")


def choose_model(name: str | None) -> tuple[str, Path]:
    if not name:
        print(f"Fetching {harness.SMOLLM2} (270 MB, the first time only)", flush=True)
        try:
            return harness.SMOLLM2, harness.fetch_model(harness.SMOLLM2)
        except harness.HarnessError as error:
            print(f"{error}\nTrying {harness.DISTILGPT2} instead", flush=True)
            name = harness.DISTILGPT2
    return name, harness.fetch_model(name)


def run(model_name: str | None) -> None:
    name, model = choose_model(model_name)
    print(f"Loading {name}", flush=True)
    with kvsafe.Tokenizer(model) as tokenizer, harness.temporary_key() as key_file:
        context = min(CONTEXT_TOKENS, harness.context_tokens(model))
        with kvsafe.DecodeNode(
            model, kvsafe.Network(key_file), tokenizer=tokenizer, context_tokens=context
        ) as decode:
            demo = Demo(model, context, key_file, tokenizer, decode)
            demo.serve_two_tenants()
            demo.reject_oversized_prompt()

    heading("Try a prompt of your own")
    command = os.path.relpath(harness.COMMAND)
    print(f"{INDENT}{command} generate --prompt 'Once upon a time' --max-tokens 60 \\")
    print(f"{INDENT}  --model {model}")


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("model", nargs="?", help="a checkpoint folder, or a name on Hugging Face")
    model_name = parser.parse_args(arguments).model
    try:
        run(model_name)
    except FalseClaimError as error:
        print(f"demo: a bug in libkvsafe: it is not true that {error}", file=sys.stderr)
        return 1
    except (kvsafe.Error, harness.HarnessError, SetupError, OSError) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\ndemo: interrupted; both nodes have stopped", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main(sys.argv[1:]))
