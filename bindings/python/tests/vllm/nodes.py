"""Drives engines in other processes."""

import functools
import multiprocessing
import random
import time
from contextlib import suppress

import engine

BLOCK_TOKENS = 32
VOCAB_SIZE = 301
# Far less than an offer's life, so that none ends by expiring unnoticed.
PATIENCE_S = 60
FOR_DECODE = {"do_remote_decode": True, "do_remote_prefill": False}
# vLLM's CPU kernel for rotary embeddings misreads MLA's queries, by how many tokens a step has.
MLA = {
    "attention_backend": "CPU_MLA",
    "block_size": 16,
    "compilation_config": {"custom_ops": ["all", "-rotary_embedding"]},
}
# The model runner that GPUs use. Its Triton kernels are interpreted, so its steps are slow.
GPU_RUNNER = {"environment": {"KVSAFE_VLLM_GPU_RUNNER": "1"}, "async_scheduling": True}

# Importing vLLM takes far longer than starting a small engine, so it is done once.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        "engine",
        "vllm.v1.worker.cpu_worker",
        "vllm.v1.worker.cpu.standalone_model_runner",
        "vllm.model_executor.models.transformers",
        "transformers.models.llama.modeling_llama",
        "kvsafe.vllm",
    ]
)


class EngineError(Exception):
    pass


class Node:
    """Has the methods of `engine.Engine`. `call` runs any function on that engine."""

    def __init__(self, options):
        self._connection, theirs = _PROCESSES.Pipe()
        self.process = _PROCESSES.Process(target=engine.serve, args=(theirs, options))
        self.process.start()
        theirs.close()
        self._receive()

    def _receive(self):
        if not self._connection.poll(5 * PATIENCE_S):
            self.kill()
            raise EngineError("the engine hangs")
        error, result = self._connection.recv()
        if error is not None:
            self.kill()
            raise EngineError(error)
        return result

    def call(self, function, *arguments, **keywords):
        self._connection.send((function, arguments, keywords))
        return self._receive()

    def __getattr__(self, name):
        return functools.partial(self.call, name)

    def run_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, "the engine makes no progress"
            self.step()

    def finish(self, name):
        self.run_until(lambda: self.reply(name).end is not None)
        return self.reply(name)

    def answer(self, name, *arguments, **keywords):
        self.submit(name, *arguments, **keywords)
        return self.finish(name)

    def offer(self, name, prompt, **fields):
        """A proxy's first request. Returns the parameters for its second."""
        params = self.answer(name, prompt, max_tokens=1, params=dict(FOR_DECODE), **fields).params
        self.step(3)
        return params

    def settle(self):
        self.run_until(self.is_idle)

    def kill(self):
        self.process.kill()
        self.process.join()

    def stop(self):
        """Returns the exit code, or None if it had to be killed."""
        with suppress(OSError):
            self._connection.send(None)
        self.process.join(PATIENCE_S)
        code = self.process.exitcode
        self.kill()
        return code


def prompt_of(length, seed=0):
    return random.Random(seed).choices(range(2, VOCAB_SIZE), k=length)
