"""A KV connector for vLLM, which guards every request's blocks and verifies every hand-off."""

from kvsafe.vllm._connector import KVSafeConnector
from kvsafe.vllm._scheduler import AsyncScheduler, Scheduler

__all__ = ["AsyncScheduler", "KVSafeConnector", "Scheduler"]
