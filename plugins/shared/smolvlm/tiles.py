"""The tiles that SmolVLM and Idefics3 make of an image."""

import io
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from msgspec import Struct

from thermogate import ChatImage, PreprocessingPlan

if TYPE_CHECKING:
    from PIL import Image

_MAX_EDGE = 4096  # The processor's own ceiling, whatever its settings say.
_AROUND = "<fake_token_around_image>"


class Grid(NamedTuple):
    """The tiles that come before an image's overview. There are none where one tile is all."""

    columns: int = 0
    rows: int = 0

    @property
    def tile_count(self) -> int:
        return self.columns * self.rows + 1

    @property
    def marks(self) -> list[str]:
        """The control text before each tile and, last, that which closes the image."""
        cells = [
            ("\n" if row and not column else "") + f"{_AROUND}<row_{row + 1}_col_{column + 1}>"
            for row in range(self.rows)
            for column in range(self.columns)
        ]
        overview = ("\n\n" if cells else "") + f"{_AROUND}<global-img>"
        return [*cells, overview, _AROUND]


class Tiling(Struct, frozen=True):
    tile: int
    longest_edge: int | None
    """What an image is scaled to, up or down, before it is cut. `None` leaves it as it is."""
    split: bool | None = None
    """What `auto` detail gets: all tiles, one, or with `None` as many as its print needs."""

    @classmethod
    def of(cls, settings: Mapping[str, Any], split: bool | None) -> Self | None:
        """From an image processor's settings, if it is one that makes such tiles."""
        if not str(settings.get("image_processor_type")).startswith(("Idefics3", "SmolVLM")):
            return None
        edge = settings["size"]["longest_edge"] if settings.get("do_resize", True) else None
        return cls(settings["max_image_size"]["longest_edge"], edge, split)

    def grid(self, width: int, height: int, detail: str = "auto", legible_edge: int = 0) -> Grid:
        """How an image of this size is cut. `legible_edge` is as in `ChatImage`."""
        if detail == "auto" and self.split is not None:
            detail = "high" if self.split else "low"
        if detail == "low" or (detail == "auto" and not legible_edge):
            return Grid()
        long, short = max(width, height), min(width, height)
        if self.longest_edge:
            edge = min(self.longest_edge, _MAX_EDGE)
            if detail == "auto":
                edge = min(edge, legible_edge)
            scaled = int(edge / (width / height) if width >= height else edge * (width / height))
            long, short = edge, max(1, scaled + scaled % 2)
        along = -(-long // self.tile)
        across = max(1, -(-(along * self.tile * short // long) // self.tile))
        if along * across == 1:
            return Grid()
        return Grid(along, across) if width >= height else Grid(across, along)

    def grid_of(self, image: ChatImage) -> Grid:
        return self.grid(image.width, image.height, image.detail, image.legible_edge)

    def geometry(self, width: int, height: int) -> PreprocessingPlan:
        """The tiles side by side in one strip, since the overview fits no grid."""
        strip = self.grid(width, height).tile_count * self.tile
        return PreprocessingPlan(strip, self.tile, self.tile)

    def cut(self, image: ChatImage) -> Iterator["Image.Image"]:
        """Row by row, then the overview. Each is made when asked for, so only one is in memory."""
        from PIL import Image

        whole = Image.open(io.BytesIO(image.pixels.data))
        whole = whole if whole.mode == "RGB" else whole.convert("RGB")  # type: ignore[assignment]
        columns, rows = self.grid_of(image)
        boxes = [
            (column / columns, row / rows, (column + 1) / columns, (row + 1) / rows)
            for row in range(rows)
            for column in range(columns)
        ]
        width, height = whole.size
        size, how = (self.tile, self.tile), Image.Resampling.LANCZOS
        for left, top, right, bottom in boxes:
            yield whole.resize(
                size, how, (left * width, top * height, right * width, bottom * height)
            )
        overview = whole.resize(size, how)
        del whole  # Before the model works, and has a peak of its own.
        yield overview
