"""Removes each guard from a scratch copy of the tree, and shows which tests notice."""

import sys


class MutateError(Exception):
    """The experiment could not be run, so it says nothing about the guard."""


def say(message: str) -> None:
    """Progress and errors. Standard output is for the results."""
    print(f"mutate: {message}", file=sys.stderr, flush=True)
