"""Finds a checkpoint, and reads what the library leaves to its host."""

import json
from pathlib import Path
from typing import Any

from kvsafe.serve._errors import SetupError

# Repositories often hold the same weights in several other formats.
_FILES = [
    "config.json",
    "generation_config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
]


def fetch_model(name: str, revision: str | None = None) -> Path:
    """The folder `name`, or else the cached download of that model from Hugging Face."""
    if Path(name).is_dir():
        if revision:
            raise SetupError(f"{name} is a folder, so it has no revision {revision}")
        return Path(name)

    import huggingface_hub  # It is slow to import, and a folder has no need of it.

    try:
        folder = huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=_FILES)
    except Exception as error:  # The client's failures have no common base.
        cause = str(error).strip().partition("\n")[0]
        raise SetupError(f"{name} is not a folder, and cannot be downloaded: {cause}") from error
    return Path(folder)


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        # The text of a UnicodeError quotes a byte, and the file may hold keys.
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise SetupError(f"cannot read {path}: {cause}") from None


def read_settings(path: Path) -> dict[str, Any]:
    """One of a checkpoint's JSON files. An absent one is empty."""
    try:
        settings = json.loads(read_text(path)) if path.exists() else {}
    except ValueError as error:
        raise SetupError(f"{path} is not JSON: {error}") from error
    if not isinstance(settings, dict):
        raise SetupError(f"{path} must hold a JSON object")
    return settings


def stop_tokens(model: Path) -> list[int]:
    tokens: list[int] = []
    for name in ("generation_config.json", "config.json"):
        listed = read_settings(model / name).get("eos_token_id")
        tokens += [listed] if isinstance(listed, int) else listed or []
    return list(dict.fromkeys(tokens))


def special_spellings(model: Path) -> set[str]:
    """How the special tokens are written."""
    listed = read_settings(model / "tokenizer.json").get("added_tokens") or []
    table = read_settings(model / "tokenizer_config.json").get("added_tokens_decoder") or {}
    added = [*listed, *table.values()]
    return {token["content"] for token in added if token.get("special") and token["content"]}
