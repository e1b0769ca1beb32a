"""Runs the vLLM connector's tests, in a Python environment of their own."""
