"""Offers whose model is a set of files, run by some installed packages."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import importlib_metadata
from msgspec import Meta, Struct

from thermogate.adapters.checkpoint import Checkpoint
from thermogate.adapters.smolvlm import SmolVLMShape
from thermogate.adapters.source import ModelSource
from thermogate.adapters.threads import thread_variants, usable_cores
from thermogate.adapters.tiles import Tiling
from thermogate.contracts.errors import ConfigurationError
from thermogate.contracts.plugins import ProviderOffer
from thermogate.contracts.sizes import PreprocessingPlan

SMOLVLM_MODELS = {
    "HuggingFaceTB/SmolVLM-500M-Instruct": 10,
    "HuggingFaceTB/SmolVLM-256M-Instruct": 20,
}
"""The default image models, with the ranks that each runtime adds its own preference to."""


class VisionSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The options that every image runtime takes. Subclass it to add your own."""

    split: bool = False
    """Cut the image into tiles as well: it reads small print, and takes about ten times as long."""
    threads: Annotated[int, Meta(ge=1, le=256)] | None = None

    @property
    def thread_count(self) -> int:
        return self.threads or usable_cores()


class RuntimeOffer(ProviderOffer, ABC):
    packages: Sequence[str]
    """The distributions whose versions a record is bound to."""
    overhead_bytes: int = 0
    """The least that the runtime and one call take beyond the weights."""

    @property
    def runtime_version(self) -> str:  # type: ignore[override]
        return ", ".join(f"{name} {importlib_metadata.version(name)}" for name in self.packages)

    def unavailable(self) -> str | None:
        try:
            for name in self.packages:
                importlib_metadata.distribution(name)
        except importlib_metadata.PackageNotFoundError as error:
            return f"{error.name} is not installed"
        return None

    def least_bytes(self) -> int:
        return self.weight_bytes() + self.overhead_bytes


class ConvertedVisionOffer(RuntimeOffer, ABC):
    """SmolVLM on a runtime that has a format of its own, which `fetch` converts it to."""

    takes_text = True

    def __init__(self, source: ModelSource, runtime: str, rank: int, split: bool) -> None:
        self.source, self.rank, self.split = source, rank, split
        self.family = source.name + ("+split" if split else "")
        self.name = f"{self.family}+{runtime}"

    @abstractmethod
    def convert(self, checkpoint: Checkpoint, shape: SmolVLMShape, folder: Path) -> None: ...

    @abstractmethod
    def tiling(self) -> Tiling: ...

    def is_fetched(self) -> bool:
        return self.source.is_prepared()

    def fetch(self) -> None:
        checkpoint = Checkpoint(self.source.download())
        if not checkpoint.is_whole():
            raise ConfigurationError(
                f"{self.source.model} is neither a whole checkpoint with safetensors weights, nor "
                "a model that is converted already"
            )
        with self.source.preparing() as folder:
            self.convert(checkpoint, SmolVLMShape.of(checkpoint), folder)

    def variants(self) -> Sequence[Mapping[str, Any]]:
        return thread_variants()

    def geometry(self, width: int, height: int) -> PreprocessingPlan:
        return self.tiling().geometry(width, height)
