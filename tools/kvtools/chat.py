"""Puts a user's message into the form that an instruction-tuned checkpoint expects."""

import json
from pathlib import Path

from jinja2.sandbox import ImmutableSandboxedEnvironment


def chat_prompt(model: Path, message: str) -> str | None:
    """The prompt, with all of its special tokens, or None if the model has no chat template."""
    config_file, template_file = model / "tokenizer_config.json", model / "chat_template.jinja"
    config = json.loads(config_file.read_text("utf-8")) if config_file.exists() else {}
    template = config.get("chat_template")
    if template_file.exists():
        template = template_file.read_text("utf-8")
    elif isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    if not template:
        return None

    special_tokens = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in config.items()
        if name.endswith("_token") and token
    }
    # A template is a downloaded program, hence the sandbox.
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    return environment.from_string(template).render(
        messages=[{"role": "user", "content": message}],
        add_generation_prompt=True,
        **special_tokens,
    )
