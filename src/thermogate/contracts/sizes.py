"""The sizes that plugins tell the planner: a device's memory, and an image's tiles."""

import re

from msgspec import Struct
from msgspec.structs import replace

from thermogate.contracts.checks import MAX_MEMORY_BYTES, check_whole
from thermogate.contracts.errors import VLMResourcePlannerError

MAX_DEVICE_TIERS = 64

_TIER_NAME = re.compile(r"[a-z][a-z0-9]*([._-][a-z0-9]+)*")


def check_size(field: str, value: object, low: int, high: int = MAX_MEMORY_BYTES) -> None:
    check_whole(field, value, low, high, VLMResourcePlannerError)


class DeviceTier(Struct, frozen=True):
    """A class of device. Its name appears in reports: never name one after a patient or a site."""

    name: str
    memory_budget_bytes: int
    reserved_bytes: int = 0

    def __post_init__(self) -> None:
        name = self.name
        if not isinstance(name, str) or len(name) > 64 or not _TIER_NAME.fullmatch(name):
            raise VLMResourcePlannerError(
                "name must be at most 64 lower-case letters and digits, joined by . _ or -, "
                "and start with a letter"
            )
        check_size("memory_budget_bytes", self.memory_budget_bytes, 1)
        check_size("reserved_bytes", self.reserved_bytes, 0, self.memory_budget_bytes - 1)

    @property
    def available_bytes(self) -> int:
        return self.memory_budget_bytes - self.reserved_bytes


VLM_TIER_MOBILE_V1 = DeviceTier("mobile.v1", 6 * 2**30, 2**30)
VLM_TIER_DESKTOP_V1 = DeviceTier("desktop.v1", 32 * 2**30, 4 * 2**30)


class PreprocessingPlan(Struct, frozen=True):
    """The pixels and tiles that a model is given."""

    width: int
    height: int
    tile_size: int
    tile_overlap: int = 0
    frames: int = 1

    def __post_init__(self) -> None:
        check_size("width", self.width, 1)
        check_size("height", self.height, 1)
        check_size("tile_size", self.tile_size, 1)
        check_size("tile_overlap", self.tile_overlap, 0, self.tile_size - 1)
        check_size("frames", self.frames, 1)

    @property
    def stride(self) -> int:
        return self.tile_size - self.tile_overlap

    @property
    def tiles_x(self) -> int:
        return -(-self.width // self.stride)

    @property
    def tiles_y(self) -> int:
        return -(-self.height // self.stride)

    @property
    def tile_count(self) -> int:
        return self.tiles_x * self.tiles_y


class CallSize(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the time and memory of a call depend on."""

    tiles: int = 0
    pixel_bytes: int = 0
    """The size of the decoded images that are sent to the worker."""
    input_tokens: int = 0
    """If the provider can't count tokens, this is the text's size in bytes: an upper bound."""
    max_output_tokens: int = 1
    cached_images: int = 0
    cached_tiles: int = 0
    cached_tokens: int = 0
    context_tokens: int | None = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.max_output_tokens

    @property
    def is_pixels_only(self) -> bool:
        """Whether it is a function's call, which reads no tile or token."""
        return not self.tiles and not self.input_tokens and self.max_output_tokens == 1

    def with_cap(self, max_output_tokens: int) -> "CallSize":
        return replace(self, max_output_tokens=max_output_tokens)
