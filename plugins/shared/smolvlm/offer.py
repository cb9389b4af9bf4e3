"""SmolVLM as a mode, on a runtime that has a format of its own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from thermogate import ConfigurationError, PreprocessingPlan
from thermogate.adapters import Checkpoint, ModelSource, RuntimeOffer, thread_variants

from .shape import SmolVLMShape
from .tiles import Tiling


class ConvertedOffer(RuntimeOffer, ABC):
    """An offer whose `fetch` converts the checkpoint to the runtime's format."""

    takes_text = True

    def __init__(self, source: ModelSource, runtime: str, rank: int, split: bool | None) -> None:
        self.source = source
        self.rank = rank
        self.split = split
        self.adapts_detail = split is None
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

    def count_tiles(self, width: int, height: int, detail: str) -> int:
        return self.tiling().grid(width, height, detail).tile_count

    def count_tiles_for_print(self, width: int, height: int, legible_edge: int) -> int:
        return self.tiling().grid(width, height, "auto", legible_edge).tile_count
