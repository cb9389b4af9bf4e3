"""One model as a mode: what the engine can know about it before it is loaded."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from thermogate import (
    ConfigurationError,
    LocalProviderMetadata,
    Options,
    PluginError,
    Provider,
    RuntimeBackend,
)
from thermogate.adapters import (
    Checkpoint,
    ModelSource,
    VisionSettings,
    Weights,
    thread_variants,
)
from thermogate_transformers.kinds import why_not_a_chat_model
from thermogate_transformers.smolvlm.any_model import AnyModelOffer
from thermogate_transformers.smolvlm.defaults import REVISIONS
from thermogate_transformers.smolvlm.tiles import Tiling

CPUINFO = Path("/proc/cpuinfo")
_FOR_A_GGUF = 'For a GGUF, use provider = "llamacpp"'


class Settings(VisionSettings, frozen=True):
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"


class TransformersOffer(AnyModelOffer):
    """A checkpoint, used in place with no conversion."""

    packages = ("torch", "transformers", "thermogate-transformers")
    overhead_bytes = 400 * 2**20

    def __init__(self, model: str, rank: int, settings: Settings, options: Options) -> None:
        self._options = options
        if model.lower().endswith(".gguf"):
            raise options.error(f"model must be a safetensors checkpoint. {_FOR_A_GGUF}")
        self._source = ModelSource("transformers", model, options, revision=REVISIONS.get(model))
        if self._source.local and not self.is_fetched():
            raise self._incomplete(self._source.local)
        self._settings = settings
        self.split = settings.split
        self._dtype = fastest_dtype() if settings.dtype == "auto" else settings.dtype
        self.name = self._source.name + ("+split" if settings.split else "")
        self.family = self.name
        self.rank = rank

    @cached_property
    def takes_images(self) -> bool:  # type: ignore[override]
        return self._source.find() is None or bool(self._checkpoint.image_settings)

    def is_fetched(self) -> bool:
        """Damaged files count as here, so that the user is told of the damage."""
        folder = self._source.find()
        if folder is None:
            return False
        checkpoint = Checkpoint(folder)
        if kind := why_not_a_chat_model(checkpoint):
            raise self._options.error(
                f"model must be a chat model, but {self._source.name} is {kind}"
            )
        return checkpoint.is_whole() or self._is_damaged()

    def fetch(self) -> None:
        folder = self._source.download()
        if not self.is_fetched():
            raise self._incomplete(folder)

    def variants(self) -> list[Mapping[str, Any]]:
        """Options for tuning to try. bfloat16 is never tried on a CPU that emulates it."""
        other = [{"dtype": "float32"}] if fastest_dtype() == "bfloat16" else []
        return [*other, *thread_variants()]

    def metadata(self) -> LocalProviderMetadata:
        self._source.verify()
        return LocalProviderMetadata(
            RuntimeBackend.TORCH,
            self._checkpoint.model_digest(self._dtype),
            self._checkpoint.preprocessing_digest(self.split),
        )

    def count_tokens(self, text: str) -> int:
        from tokenizers import Tokenizer

        file = self._checkpoint.folder / "tokenizer.json"
        if not file.is_file():
            return len(text.encode())
        return len(Tokenizer.from_file(str(file)).encode(text, add_special_tokens=False))

    def read_tiling(self) -> Tiling | None:
        return Tiling.of(self._checkpoint.image_settings, self.split)

    def weight_bytes(self) -> int:
        return Weights(self._checkpoint).parameter_count * (4 if self._dtype == "float32" else 2)

    def load(self) -> Provider:
        os.environ["HF_HUB_OFFLINE"] = "1"
        # Threads that spin for long make one competing process slow a call 2.5 times, not 1.7.
        os.environ.setdefault("GOMP_SPINCOUNT", "300")
        from thermogate_transformers.provider import TransformersProvider

        return TransformersProvider(
            self._checkpoint,
            self.metadata(),
            dtype=self._dtype,
            threads=self._settings.thread_count,
            split=self.split,
            tiling=self.tiling,
        )

    def _incomplete(self, folder: Path) -> ConfigurationError:
        missing = Checkpoint(folder).find_missing()
        problem = f"model must be a whole checkpoint, but {self._source.name} lacks {missing}"
        may_be_gguf = not any(folder.glob("*.safetensors"))
        return self._options.error(f"{problem}. {_FOR_A_GGUF}" if may_be_gguf else problem)

    def _is_damaged(self) -> bool:
        try:
            self._source.verify()
        except PluginError:
            return True
        return False

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        if folder := self._source.find():
            return Checkpoint(folder)
        raise FileNotFoundError(f"the files of {self.name} are not on this host")


def fastest_dtype() -> str:
    """bfloat16 halves the memory, but is several times slower where the CPU emulates it."""
    native = CPUINFO.exists() and re.search(rb"\b(avx512_|amx_)?bf16\b", CPUINFO.read_bytes())
    return "bfloat16" if native else "float32"
