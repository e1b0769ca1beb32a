"""The command itself, in real processes."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import openai
import pytest
from safetensors.numpy import load_file, save_file
from serve_rig import (
    HELLO,
    PATIENCE_S,
    VOCAB_SIZE,
    Wire,
    client_for,
    eventually,
    http_for,
    write_tokenizer,
)

import kvsafe
from kvtools import harness

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(kvsafe.__file__).parents[1])}
ENDLESS = {"prompt": "x", "max_tokens": 10**6, "ignore_eos": True, "stream": True}
KEY, NEW_KEY = "sk-first-0123456789", "sk-second-0123456789"


@pytest.fixture(scope="module")
def checkpoint(tiny_checkpoint, tmp_path_factory):
    """The tiny Llama, with a vocabulary of bytes."""
    folder = tmp_path_factory.mktemp("served")
    write_tokenizer(folder)
    config = json.loads((tiny_checkpoint / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": VOCAB_SIZE}))
    weights, random = load_file(tiny_checkpoint / "model.safetensors"), np.random.default_rng(0)
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        weights[name] = random.normal(size=(VOCAB_SIZE, config["hidden_size"])).astype(np.float32)
    save_file(weights, folder / "model.safetensors")
    return folder


class Command(ExitStack):
    def __init__(self, model, *flags, prelude=""):
        """Each of its Python processes runs `prelude` first."""
        super().__init__()
        site = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (site / "sitecustomize.py").write_text(textwrap.dedent(prelude))
        path = os.pathsep.join([str(site), ENVIRONMENT["PYTHONPATH"]])
        self._log = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory()))
        words = [model, "--port", 0, "--threads", 1, *flags]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "kvsafe.serve", *map(str, words)],
            env=ENVIRONMENT | {"TMPDIR": str(self.scratch), "PYTHONPATH": path},
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            start_new_session=True,
        )
        self.enter_context(self.process)
        self.callback(self.process.kill)
        self.name = str(model)

    def wait_until_listening(self, key=KEY):
        self.url = self.process.stdout.readline().removeprefix("listening on ").strip()
        assert self.url.startswith("http://127.0.0.1:"), self.log()
        self.port = int(self.url.rpartition(":")[2])
        self.client = self.enter_context(client_for(self.port, key))
        self.http = self.enter_context(http_for(self.port))
        return self

    def complete(self, prompt="Once upon a time", **fields):
        return self.client.completions.create(model=self.name, prompt=prompt, **fields)

    def start_endless_stream(self):
        wire = Wire(self.port).post(ENDLESS)
        self.callback(wire.close)
        wire.read_until(b"data: ")
        return wire

    def log(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode()

    def processes(self):
        """Those alive in its session."""
        found = set()
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, _, _, session = stat.read_text().rpartition(")")[2].split()[:4]
                if int(session) == self.process.pid and state != "Z":
                    found.add(int(stat.parent.name))
        return found

    def prefill_pid(self):
        (pid,) = self.processes() - {self.process.pid}
        return pid

    def ends_with(self, status):
        assert self.process.wait(PATIENCE_S) == status, self.log()
        eventually(lambda: not self.processes())
        assert "Traceback" not in self.log()
        assert not list(self.scratch.iterdir())


def test_a_real_model_by_its_name_gives_the_librarys_tokens_across_two_processes(
    real_checkpoint, tmp_path
):
    (tmp_path / "chat.jinja").write_text("{{ bos_token }}Q: {{ messages[-1].content }}\nA:")
    flags = "--chat-template", tmp_path / "chat.jinja", "--pool-tokens", 1024
    with Command(harness.DISTILGPT2, *flags) as command:
        tokenizer = kvsafe.Tokenizer(real_checkpoint)
        with kvsafe.DecodeNode(real_checkpoint, tokenizer=tokenizer, threads=1) as node:
            prompt = tokenizer.encode("<|endoftext|>Q: Hello\nA:")
            expected = node.generate(prompt, max_tokens=8, temperature=1, seed=3)

        chat = command.wait_until_listening().client.chat.completions
        asked = {"model": harness.DISTILGPT2, "messages": HELLO, "seed": 3}
        choice = chat.create(**asked, max_tokens=8, logprobs=True).choices[0]
        assert choice.message.content == expected.text
        assert [entry.logprob for entry in choice.logprobs.content] == expected.logprobs

        schema = {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 2}
        wrapped = {"type": "json_schema", "json_schema": {"name": "pair", "schema": schema}}
        pair = json.loads(chat.create(**asked, response_format=wrapped).choices[0].message.content)
        assert list(map(type, pair)) == [bool, bool]

        assert (
            'kvsafe_transfer_bytes_total{direction="verified"} 0\n'
            not in command.http.get("/metrics").text
        )
        assert command.client.models.retrieve(harness.DISTILGPT2).max_model_len == 1024
        assert command.prefill_pid()
        command.process.terminate()
        command.ends_with(0)


def test_ctrl_c_lets_a_request_finish_its_prefill_and_its_reply(checkpoint):
    with Command(checkpoint) as command:
        prefill = command.wait_until_listening().prefill_pid()
        stream = command.complete("x" * 3000, stream=True, extra_body={"ignore_eos": True})
        os.kill(prefill, signal.SIGTERM)  # As systemd would.
        os.kill(prefill, signal.SIGSTOP)
        os.killpg(command.process.pid, signal.SIGINT)
        eventually(lambda: "draining" in command.log())
        os.kill(prefill, signal.SIGCONT)
        assert list(stream)[-1].choices[0].finish_reason == "length"
        command.ends_with(0)


def test_sigterm_fails_a_stream_that_outlasts_the_drain(checkpoint):
    with Command(checkpoint, "--drain-timeout-ms", 50, "--no-prefill-node") as command:
        wire = command.wait_until_listening().start_endless_stream()
        assert command.processes() == {command.process.pid}
        command.process.terminate()
        last_event = wire.read_to_end().rpartition(b"data: ")[2]
        assert b'"code":"shutting_down"' in last_event
        command.ends_with(0)


def test_a_second_signal_ends_it_at_once(checkpoint):
    with Command(checkpoint, "--drain-timeout-ms", 10**6) as command:
        wire = command.wait_until_listening().start_endless_stream()
        command.process.terminate()
        eventually(lambda: "draining" in command.log())
        command.process.terminate()
        command.ends_with(-signal.SIGTERM)
        assert b"[DONE]" not in wire.read_to_end()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=str)
def test_the_prefill_node_ends_with_a_server_that_is_still_starting(checkpoint, number):
    never_loads = """
        import threading, kvsafe
        kvsafe.PrefillNode = lambda *_, **__: threading.Event().wait()
    """
    with Command(checkpoint, prelude=never_loads) as command:
        eventually(lambda: len(command.processes()) == 2)
        command.process.send_signal(number)
        command.ends_with(-number)


def test_even_a_frozen_prefill_node_ends_with_a_server_that_is_killed(checkpoint):
    with Command(checkpoint) as command:
        prefill = command.wait_until_listening().prefill_pid()
        os.kill(prefill, signal.SIGSTOP)
        eventually(lambda: "stopped" in Path(f"/proc/{prefill}/status").read_text())
        command.process.kill()
        command.ends_with(-signal.SIGKILL)


def test_the_server_ends_with_an_error_if_its_prefill_node_dies(checkpoint):
    with Command(checkpoint) as command:
        os.kill(command.wait_until_listening().prefill_pid(), signal.SIGKILL)
        command.ends_with(1)
        assert "the prefill node's process ended with status -9" in command.log()


def test_the_server_ends_with_an_error_if_a_step_never_does(checkpoint):
    stuck = f"""
        import threading, numpy, kvsafe
        from kvsafe.serve import _supervise

        def run(_):
            print("stuck", flush=True)
            threading.Event().wait()

        layout = kvsafe.Layout([kvsafe.Plane.adopt(numpy.zeros((4, 16, 1), "f"), "page token")])
        sizes = dict(vocab_size={VOCAB_SIZE}, context_tokens=64)
        runner = kvsafe.Runner(run=run, layout=layout, model_id="x", **sizes)
        real = kvsafe.DecodeNode
        kvsafe.DecodeNode = lambda *_, tokenizer, **__: real(runner, tokenizer=tokenizer)
        _supervise._EXIT_PATIENCE_S = 0.1
    """
    flags = "--no-prefill-node", "--drain-timeout-ms", 1
    with Command(checkpoint, *flags, prelude=stuck) as command:
        wire = Wire(command.wait_until_listening().port).post(ENDLESS)
        command.callback(wire.close)
        assert command.process.stdout.readline() == "stuck\n"
        command.process.terminate()
        command.ends_with(1)
        assert b"[DONE]" not in wire.read_to_end()


def test_more_choices_than_a_tenant_may_ever_have_are_not_worth_a_retry(checkpoint):
    with Command(checkpoint, "--no-prefill-node", "--tenant-max-requests", 2) as command:
        assert len(command.wait_until_listening().complete(n=2).choices) == 2
        with pytest.raises(openai.BadRequestError, match="a tenant may have 2"):
            command.complete(n=3)


def test_keys_can_be_changed_and_the_log_holds_no_key_or_text(checkpoint, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text(f"alice {KEY}\n")
    with Command(checkpoint, "--api-keys", keys, "--context", 256) as command:
        command.wait_until_listening()
        reply = command.complete("SECRET", user="SECRET", logit_bias={"90": 100}, stop="SECRET")
        assert reply.choices[0].text == "Z" * 16
        schema = {"type": "json_schema", "json_schema": {"schema": {"type": "SECRET"}}}
        for body in (
            {"SECRET": 1},
            {"model": "SECRET"},
            {"prompt": "SECRET" * 50},
            {"response_format": schema},
        ):
            with pytest.raises(openai.APIStatusError):
                command.complete(extra_body=body, extra_query={"key": KEY})
        assert command.http.get("/SECRET", headers={"Host": "proxy.test"}).status_code == 404

        keys.write_text(f"alice {NEW_KEY}\n")
        command.process.send_signal(signal.SIGHUP)
        eventually(lambda: "read again" in command.log())
        with pytest.raises(openai.AuthenticationError):
            command.complete()
        assert command.client.with_options(api_key=NEW_KEY).models.list().data
        command.process.terminate()
        command.ends_with(0)

        assert f"request {reply.id.removeprefix('cmpl-')}: ok" in command.log()
        for secret in ("SECRET", "ZZZ", KEY, NEW_KEY, "alice"):
            assert secret not in command.log()


def test_remote_prefill_nodes_serve_it_and_an_absent_or_short_one_is_reported(checkpoint, key):
    options = {"threads": 1, "context": 256}
    with (
        harness.PrefillProcess(
            checkpoint, key, pool_tokens=128, allow_short_pool=True, **options
        ) as short,
        socket.socket() as absent,
    ):
        absent.bind(("127.0.0.1", 0))
        away = f"127.0.0.1:{absent.getsockname()[1]}"
        flags = "--prefill", short.address, "--prefill", away, "--key-file", key, "--context", 256
        with Command(checkpoint, *flags) as command:
            command.wait_until_listening()
            assert command.processes() == {command.process.pid}
            assert f"{short.address} will reject prompts of over 128 tokens" in command.log()
            assert f"going on without the prefill node at {away}" in command.log()
            replies = [command.complete("x" * 100, max_tokens=1) for _ in range(2)]
            assert [it.usage.prompt_tokens_details.cached_tokens for it in replies] == [0, 96]
        assert short.stop()["kv_bytes_sent_total"] > 0


def test_a_prefill_node_with_another_key_stops_it_from_starting(checkpoint, key, tmp_path):
    kvsafe.generate_key(tmp_path / "other")
    with (
        harness.PrefillProcess(checkpoint, key, threads=1) as prefill,
        Command(checkpoint, "--prefill", prefill.address, "--key-file", tmp_path / "other") as it,
    ):
        it.ends_with(2)
        assert "key" in it.log().splitlines()[-1]


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--prefill", "127.0.0.1:1"], "--prefill and --key-file go together"),
        (["--no-prefill-node", "--transport", "tcp"], "--transport needs a prefill node"),
        (["--max-body-bytes", 0], "it must be from 1"),
        (["--api-keys", "absent"], "cannot read absent"),
        (["--context", 512, "--pool-tokens", 128], "128"),
        (["--prefill-device", "abacus"], "the prefill node did not start: "),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_bad_setup_is_explained_in_a_line(checkpoint, flags, problem):
    with Command(checkpoint, *flags) as command:
        command.ends_with(2)
        assert problem in command.log().splitlines()[-1]


def test_beyond_loopback_it_needs_a_decision_about_keys():
    # With no model it could never listen there, whatever became of the check.
    with Command("/absent", "--host", "0.0.0.0") as command:
        command.ends_with(2)
        assert "give --api-keys, or --no-api-keys" in command.log()


@pytest.mark.parametrize("flags", [[], ["--no-api-keys"]], ids=["by default", "when asked"])
def test_on_loopback_with_no_keys_it_refuses_a_strangers_name(checkpoint, flags):
    with Command(checkpoint, "--no-prefill-node", *flags) as command:
        get = command.wait_until_listening().http.get
        assert get("/v1/models").status_code == 200
        assert get("/v1/models", headers={"Host": "rebound.test"}).status_code == 403


def test_it_knows_its_version(python):
    assert python("-m", "kvsafe.serve", "--version") == f"kvsafe-serve {kvsafe.version()}\n"


def test_a_model_that_is_nowhere_is_named():
    with Command("/absent/model") as command:
        command.ends_with(2)
        assert "/absent/model is not a folder, and cannot be downloaded" in command.log()


def test_a_port_in_use_is_found_before_the_model_is_sought():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with Command("/absent", "--port", port) as command:
            command.ends_with(2)
            assert f"cannot listen on 127.0.0.1 port {port}" in command.log()


def test_a_log_that_nobody_reads_holds_nothing_up_and_counts_what_it_drops():
    program = f"""
        import logging
        from kvsafe.serve import _log
        _log._FLUSH_PATIENCE_S = {PATIENCE_S}
        log = _log.start_log(logging.INFO)
        for _ in range(5000):
            logging.warning("x" * 100)
        print("done", flush=True)
        log.flush()
        logging.warning("last")
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = ["timeout", str(PATIENCE_S), sys.executable, "-c", textwrap.dedent(program)]
    with subprocess.Popen(command, env=ENVIRONMENT, **pipes) as process:
        assert process.stdout.readline() == "done\n"
        log = process.stderr.read()
    dropped = sum(map(int, re.findall(r"\((\d+) lines were dropped", log)))
    assert 0 < dropped == 5000 - log.count("x" * 100)


def test_without_the_extra_it_gives_a_hint_of_one_line(checkpoint):
    bare = [sys.executable, "-S", "-m", "kvsafe.serve", checkpoint]
    result = subprocess.run(bare, env=ENVIRONMENT, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert "kvsafe[serve]" in line


def test_the_benchmark_runs_and_finds_the_same_replies_on_both_sides(checkpoint, python):
    sizes = harness.flags(model=checkpoint, streams=2, tokens=4, turns=1, threads=1, json=True)
    output = python("-m", "kvtools.bench.server", *sizes, PYTHONPATH=str(harness.ROOT / "tools"))
    row = json.loads(output)
    assert row["unit"] == "tokens/s"
    assert row["ratio"] == row["ours"] / row["peer"] > 0
