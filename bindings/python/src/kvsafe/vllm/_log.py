"""The connector's log. It is named under vLLM's, so that it gets vLLM's handlers."""

import logging

logger = logging.getLogger("vllm.kvsafe")
