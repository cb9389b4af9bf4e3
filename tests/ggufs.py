"""Real models as GGUF files, which are downloaded and converted once, into the usual cache."""

from pathlib import Path

import thermogate as tg
from thermogate_llamacpp import thermogate_providers

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def smollm_gguf() -> Path:
    return _converted(SMOLLM) / "model.gguf"


def smolvlm_ggufs(model: str = SMOLVLM) -> tuple[Path, Path]:
    """The model and its projector. Both models carry their chat templates."""
    folder = _converted(model)
    return folder / "model.gguf", folder / "mmproj.gguf"


def _converted(model: str) -> Path:
    [offer] = thermogate_providers(model, tg.Options())
    if not (offer.is_fetched() and _has_template(offer.source.folder / "model.gguf")):
        offer.fetch()
    return offer.source.folder


def _has_template(file: Path) -> bool:
    with open(file, "rb") as stream:
        return b"tokenizer.chat_template" in stream.read(2**22)
