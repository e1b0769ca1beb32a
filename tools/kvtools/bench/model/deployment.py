"""Nodes as an operator would run them: `kvsafe` processes, given one request at a time."""

import contextlib
import json
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kvtools import harness
from kvtools.bench.shape import Model
from kvtools.namespaces import Host


@dataclass(frozen=True)
class Deployment:
    model: Model
    decode: "subprocess.Popen[str]"
    prefill: harness.PrefillProcess | None

    @property
    def pids(self) -> list[int]:
        return [self.decode.pid, *([self.prefill.process.pid] if self.prefill else [])]

    def request(self, prompt_tokens: int, max_tokens: int = 1) -> dict[str, Any]:
        """Returns the result that the command prints."""
        assert self.decode.stdout
        line = {"tokens": self.model.fresh_prompt(prompt_tokens), "max_tokens": max_tokens}
        print(json.dumps(line), file=self.decode.stdin, flush=True)
        if not (answer := self.decode.stdout.readline()):
            raise harness.HarnessError(f"the decode node exited with status {self.decode.wait()}")
        result: dict[str, Any] = json.loads(answer)
        if result["state"] != "finished":
            raise harness.HarnessError(f"a request was {result['state']}: {result['message']}")
        if self.prefill and not result["kv_bytes_verified"]:
            raise harness.HarnessError("a request took no KV from the prefill node")
        return result


def _decode(
    model: Model, launcher: Sequence[str] = (), **options: object
) -> contextlib.AbstractContextManager["subprocess.Popen[str]"]:
    flags = harness.flags(model=model.folder, requests="-", json=True, ignore_eos=True, **options)
    process = harness.spawn("generate", *flags, launcher=launcher, stdin=subprocess.PIPE)
    return harness.killed_after(process)


@contextlib.contextmanager
def local(model: Model, **options: object) -> Iterator[Deployment]:
    """One node that computes its own prompts."""
    with _decode(model, (), **options) as decode:
        yield Deployment(model, decode, None)


@contextlib.contextmanager
def disaggregated(
    model: Model, hosts: tuple[Host, Host] | None = None, **options: object
) -> Iterator[Deployment]:
    """A prefill node and a decode node: on `hosts`, in that order, or else on loopback."""
    address = hosts[0].address if hosts else "127.0.0.1"
    launchers = [host.launcher for host in hosts] if hosts else [[], []]
    with (
        harness.temporary_key() as key,
        harness.PrefillProcess(
            model.folder, key, listen=f"{address}:0", launcher=launchers[0], **options
        ) as prefill,
        _decode(model, launchers[1], prefill=prefill.address, key_file=key, **options) as node,
    ):
        yield Deployment(model, node, prefill)
