"""The base of an offer whose runtime takes any chat model, SmolVLM among them."""

from abc import ABC, abstractmethod
from functools import cached_property

from thermogate import ChatFeature, Detail, PreprocessingPlan
from thermogate.adapters import RuntimeOffer

from .tiles import Tiling
from .untiled import count_nominal_tiles, scaled_size


class AnyModelOffer(RuntimeOffer, ABC):
    """Counts tiles exactly for SmolVLM and Idefics3, and from the image's size for other models."""

    takes = frozenset(ChatFeature)
    takes_text = True
    split: bool | None

    @abstractmethod
    def read_tiling(self) -> Tiling | None:
        """The model's tiling, from its files. `None` unless it is SmolVLM or Idefics3."""

    @cached_property
    def tiling(self) -> Tiling | None:
        return self.read_tiling()

    @cached_property
    def adapts_detail(self) -> bool:  # type: ignore[override]
        return self.split is None and self.is_fetched() and self.tiling is not None

    def geometry(self, width: int, height: int) -> PreprocessingPlan:
        if self.tiling:
            return self.tiling.geometry(width, height)
        return super().geometry(*scaled_size(width, height, "auto", self.split))

    def count_tiles(self, width: int, height: int, detail: Detail) -> int:
        if self.tiling:
            return self.tiling.grid(width, height, detail).tile_count
        return count_nominal_tiles(scaled_size(width, height, detail, self.split))

    def count_tiles_for_print(self, width: int, height: int, legible_edge: int) -> int:
        assert self.tiling  # Or it would not adapt its detail.
        return self.tiling.grid(width, height, "auto", legible_edge).tile_count
