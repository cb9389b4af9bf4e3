"""Tells a chat model from any other kind, using only its configuration files."""

import re
from typing import Any

from thermogate.adapters import Checkpoint

_WRITES_TEXT = re.compile(r"For(CausalLM|ConditionalGeneration|ImageTextToText)|LMHeadModel")
# By a pattern in the name of a model's class.
_OTHER_KINDS = {
    r"Classification$": "a classifier",
    r"Detection$|Segmentation$": "a detector",
    r"CTC$|^Whisper": "a speech model",
    r"MaskedLM$|(?<!LMHead)Model$": "an encoder, which writes no text",
}


def why_not_a_chat_model(checkpoint: Checkpoint) -> str | None:
    """The end of "this model is ...". `None` for a chat model, or if too few files are here."""
    try:
        config = checkpoint.read("config.json")
        has_tokenizer = bool(checkpoint.read("tokenizer_config.json"))
        has_template = bool(checkpoint.chat_template)
    except (ValueError, TypeError, AttributeError):
        return None
    if kind := _other_kind(config):
        return kind
    if config.get("architectures") and has_tokenizer and not has_template:
        return "a base model, with no chat template. Use its instruction-tuned version"
    return None


def _other_kind(config: dict[str, Any]) -> str | None:
    if "pretrained_cfg" in config:
        return 'a timm model. To run it, use provider = "python"'
    name = str(next(iter(config.get("architectures") or ()), ""))
    kind = next((kind for pattern, kind in _OTHER_KINDS.items() if re.search(pattern, name)), None)
    if not kind and config.get("is_encoder_decoder"):
        kind = "an encoder-decoder model"
    if not kind and name and not _WRITES_TEXT.search(name):
        kind = "of another kind"
    return f'{kind} ({name}). To run it, use provider = "python"' if kind else None
