"""A mode's plan for one request, from figures measured here, measured elsewhere, or declared."""

import dataclasses
import functools
import io
import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, NoReturn

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace
from PIL import Image

from thermogate.backends.worker.memory import resident_and_peak
from thermogate.contracts.chat import ChatFeature, ChatImage, ChatRequest, Detail
from thermogate.contracts.errors import ConfigurationError, RefusedError, RequestRefusedError
from thermogate.contracts.events import Observer
from thermogate.contracts.outcome import MAX_MODES
from thermogate.contracts.plugins import ProviderOffer
from thermogate.contracts.settings import read_settings, read_toml
from thermogate.contracts.sizes import VLM_TIER_MOBILE_V1, CallSize, DeviceTier, PreprocessingPlan
from thermogate.jobs import CHAT
from thermogate.jobs.chat import count_tiles, useful_edge, within_context
from thermogate.jobs.functions import limits_for_function, size_of_call
from thermogate.media.images import Footprint, Photo, footprint_of
from thermogate.media.legibility import legible_edge
from thermogate.modes.mode import Mode
from thermogate.modes.records import Record
from thermogate.modes.selection import Selector
from thermogate.planning.estimate import estimate_peak, total_tiles
from thermogate.planning.fit import cover_peaks, with_margin
from thermogate.planning.plan import VLMExecutionPlan, plan_vlm_execution
from thermogate.planning.policy import VLMExecutionPolicy
from thermogate.task import Limits, Task

_TOKENS_AROUND_A_MESSAGE = 8


class PlannedImage:
    """A file, or only a size. A file is decoded only if a mode's tiles depend on its print."""

    def __init__(self, source: str | tuple[int, int], task: Task) -> None:
        """Raises `InvalidInputError` if the task wouldn't take it."""
        self._source = source
        self._limits = task.limits
        self.footprint = self._footprint_under(task.limits)
        self.function_footprint = self._footprint_under(limits_for_function(task))
        """As a function gets it, which is at full size by default."""

    @functools.cached_property
    def legible_edge(self) -> int | None:
        """As in `ChatImage`, or `None` if there is no file to measure."""
        if not isinstance(self._source, str):
            return None
        pixels = Photo(self._source, self._limits).decode()
        return legible_edge(Image.open(io.BytesIO(pixels.data)))

    def _footprint_under(self, limits: Limits) -> Footprint:
        if isinstance(self._source, str):
            return Photo(self._source, limits).footprint
        return footprint_of(self._source, limits)


class Subject(Struct, frozen=True):
    """The request to plan for."""

    images: Sequence[PlannedImage]
    request: ChatRequest
    has_named_images: bool = True
    """False if the user gave no image. The largest allowed is planned, or none for a text model."""


class GpuPlan(Struct, frozen=True):
    model: str
    peak_bytes: int
    spare_bytes: int
    """Out of what was available when the mode qualified. Negative if it doesn't fit."""


class ModePlan(Struct, frozen=True):
    plan: VLMExecutionPlan
    engine_bytes: int = 0
    """How much of the total is the engine's process, and not the worker."""
    size: CallSize | None = None
    predicted_ms: float | None = None
    """If the answer reaches its cap."""
    gpu: GpuPlan | None = None
    """For a mode on a GPU with memory of its own. `plan` covers only the RAM."""


class Origin(Struct, frozen=True):
    """Where a mode's figures were measured."""

    hardware: str
    tier: str | None
    on_this_host: bool
    qualified_at: str
    synthetic: bool

    @classmethod
    def of(cls, record: Record, tier: str | None, *, on_this_host: bool) -> "Origin":
        return cls(
            record.binding.hardware, tier, on_this_host, record.qualified_at, record.synthetic
        )


class MeasuredMode:
    """A mode with its record. Its plans count every thermogate process."""

    def __init__(
        self, name: str, task: Task, record: Record, origin: Origin, mode: Mode | None = None
    ) -> None:
        """Without an installed `mode`, every image is assumed to tile like the largest measured."""
        self.name = name
        self.origin = origin
        self._task = task
        self._record = record
        self._offer = mode.offer if mode else _Recorded(record)
        self._weight_bytes = mode.plugin.ask(mode.offer.weight_bytes) if mode else 0
        # This process has imported what a running engine has, and so is the same size.
        self._engine_bytes = resident_and_peak()[0]

    def plan(self, subject: Subject, tiers: Sequence[DeviceTier]) -> ModePlan:
        """Raises `RequestRefusedError` if the request is beyond the model's context."""
        record = self._record
        inputs = self._images_taken(subject)
        is_function = self._offer.is_function
        footprints = [each.function_footprint if is_function else each.footprint for each in inputs]
        images = [self._as_sent(each, len(inputs)) for each in inputs]
        tiles = sum(count_tiles(self._offer, image) for image in images)
        pixel_bytes = sum(3 * image.width * image.height for image in images)
        geometry = self._geometry(images, tiles)
        size = None
        if record.ordinary_size:
            if is_function:
                size = size_of_call(images)
            else:
                size = self._estimate_size(subject.request, tiles, pixel_bytes)
            peaks = [(geometry, record.cost.planned_bytes(size))]
        else:
            peaks = [
                (call.geometry, with_margin(call.peak_bytes))
                for call in record.calls
                if call.geometry
            ]
        peaks = [(each, max(peak, with_margin(record.load_peak_bytes))) for each, peak in peaks]
        policy = cover_peaks(tiers, peaks, self._weight_bytes, self._task.limits.max_output_bytes)
        worker_bytes = estimate_peak(policy, geometry).total_bytes or 0
        # The engine holds the pixels during a call. It decodes between calls, when the worker is
        # at rest, so decoding counts only by as much as it outgrows a call.
        at_rest = with_margin(record.resident_bytes)
        decode_bytes = max((footprint.decode_bytes for footprint in footprints), default=0)
        smallest_bytes = min((3 * image.width * image.height for image in images), default=0)
        other_images_bytes = pixel_bytes - smallest_bytes
        image_bytes = max(pixel_bytes, at_rest + other_images_bytes + decode_bytes - worker_bytes)
        engine_bytes = self._engine_bytes + image_bytes
        overhead = policy.runtime_overhead_bytes + engine_bytes
        policy = dataclasses.replace(policy, runtime_overhead_bytes=overhead)
        predicted_ms = round(record.cost.ms(size), 1) if size else None
        plan = plan_vlm_execution(policy, geometry)
        return ModePlan(plan, engine_bytes, size, predicted_ms, self._plan_gpu(size))

    def _plan_gpu(self, size: CallSize | None) -> GpuPlan | None:
        gpu, cost = self._record.gpu, self._record.gpu_cost
        if gpu is None or cost is None:
            return None
        peak_bytes = cost.planned_bytes(size)
        return GpuPlan(gpu.model, peak_bytes, (gpu.available_bytes or 0) - peak_bytes)

    def _images_taken(self, subject: Subject) -> Sequence[PlannedImage]:
        if not self._offer.takes_images:
            if subject.has_named_images:
                raise RequestRefusedError("it is a text model, and takes no image")
            return []
        if self._offer.is_function and len(subject.images) > 1:
            raise RequestRefusedError("it is a function, and takes one image at a time")
        return subject.images

    def _as_sent(self, image: PlannedImage, count: int) -> ChatImage:
        detail = self._task.detail
        if self._offer.is_function:
            return ChatImage(None, detail, *image.function_footprint.size, "unread")
        size = image.footprint.size
        edge = useful_edge(size, detail, self._offer, count)
        width, height = (-(-side * edge // max(size)) for side in size)
        sent = ChatImage(None, detail, width, height, "unread")
        if detail != "auto" or not self._offer.adapts_detail:
            return sent
        if image.legible_edge is None:  # It may be a document.
            return replace(sent, detail="high")
        return replace(sent, legible_edge=image.legible_edge)

    def _geometry(self, images: Sequence[ChatImage], tiles: int) -> PreprocessingPlan:
        if not images:
            return PreprocessingPlan(1, 1, 1)
        first = self._offer.geometry(images[0].width, images[0].height)
        if total_tiles(first) == tiles:
            return first
        # Side by side, as several images fit no grid.
        return PreprocessingPlan(tiles * first.stride, first.stride, first.stride)

    def _estimate_size(self, request: ChatRequest, tiles: int, pixel_bytes: int) -> CallSize:
        """Estimate the request's size from the record and the offer, as no model is loaded."""
        ordinary, cost = self._record.ordinary_size, self._record.cost
        assert ordinary
        text_tokens = sum(map(self._offer.count_tokens, request.texts))
        if request.schema is not None:  # A provider may show it to the model.
            text_tokens += self._offer.count_tokens(msgspec.json.encode(request.schema).decode())
        template_tokens = _TOKENS_AROUND_A_MESSAGE * len(request.messages)
        size = CallSize(
            tiles=tiles,
            pixel_bytes=pixel_bytes,
            input_tokens=round(cost.tokens_per_tile * tiles) + text_tokens + template_tokens,
            max_output_tokens=min(request.max_output_tokens, self._task.limits.max_output_tokens),
            context_tokens=ordinary.context_tokens,
        )
        return within_context(size)


class _Recorded(ProviderOffer):
    """A substitute for the offer of a mode that isn't installed, built from its record."""

    takes = (ChatFeature.DETAIL,)

    def __init__(self, record: Record) -> None:
        self._record = record
        self.takes_images = any(call.geometry for call in record.calls)
        self.is_function = record.ordinary_size is not None and record.ordinary_size.is_pixels_only

    def geometry(self, width: int, height: int) -> PreprocessingPlan:
        if self.is_function:
            return super().geometry(width, height)
        calls = [call for call in self._record.calls if call.is_ordinary]
        return max((call.geometry for call in calls if call.geometry), key=total_tiles)

    def count_tiles(self, width: int, height: int, detail: Detail) -> int:
        if detail == "high":
            raise RequestRefusedError("--detail high needs the mode installed, to count its tiles")
        return super().count_tiles(width, height, detail)

    def metadata(self) -> NoReturn:
        raise NotImplementedError

    def load(self) -> NoReturn:
        raise NotImplementedError


def own_modes(task: Task, observer: Observer, tier: str | None) -> list[MeasuredMode]:
    """The task's image modes that have a record on this host, whose tier is given."""
    modes = []
    for mode in Selector(task, observer).recorded(CHAT):
        origin = Origin.of(mode.record, tier, on_this_host=not mode.record.imported)
        modes.append(MeasuredMode(mode.name, task, mode.record, origin, mode))
    if not modes:
        raise ConfigurationError(
            "no mode has been measured. Give --factors or --records, or run: "
            + task.command("qualify")
        )
    return modes


def exported_modes(task: Task, file: Path) -> list[MeasuredMode]:
    """The image modes of another device's export."""
    from thermogate.modes.fleet import read_export

    try:
        export, _ = read_export(file)
    except RefusedError as refusal:
        raise ConfigurationError(f"--records is refused, as {refusal} ({file})") from None
    modes = [
        MeasuredMode(record.mode, task, record, Origin.of(record, export.tier, on_this_host=False))
        for record in (entry.record for entry in export.entries)
        if record.ordinary_size or any(call.geometry for call in record.calls)
    ]
    if not modes:
        raise ConfigurationError(f"--records must hold a record of an image or text mode ({file})")
    return modes


class DeclaredMode(Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of a factors file. Nothing is added to what it declares."""

    name: Annotated[str, Meta(min_length=1, max_length=128)]
    tile_size: int
    tile_overlap: int = 0
    frames: int = 1
    parameter_count: int | None = None
    weight_bytes_per_parameter: int | None = None
    model_bytes: int | None = None
    activation_bytes_per_pixel: int | None = None
    cache_bytes_per_tile: int | None = None
    output_bytes: int | None = None
    runtime_overhead_bytes: int = 0

    def __post_init__(self) -> None:
        self._plan((1, 1), 1, [VLM_TIER_MOBILE_V1])

    @property
    def origin(self) -> None:
        return None

    def plan(self, subject: Subject, tiers: Sequence[DeviceTier]) -> ModePlan:
        """Several images count as that many frames of the largest."""
        largest = max((image.footprint.size for image in subject.images), key=math.prod)
        return ModePlan(self._plan(largest, len(subject.images), tiers))

    def _plan(
        self, size: tuple[int, int], count: int, tiers: Sequence[DeviceTier]
    ) -> VLMExecutionPlan:
        factors = asdict(self)
        for name in ("name", "tile_size", "tile_overlap", "frames"):
            del factors[name]
        geometry = PreprocessingPlan(*size, self.tile_size, self.tile_overlap, self.frames * count)
        return plan_vlm_execution(VLMExecutionPolicy(tuple(tiers), **factors), geometry)


class _FactorsFile(Struct, frozen=True, forbid_unknown_fields=True):
    modes: Annotated[tuple[DeclaredMode, ...], Meta(min_length=1, max_length=MAX_MODES)]
    version: Literal[1] = 1


def read_factors(file: str | PathLike[str]) -> tuple[DeclaredMode, ...]:
    return read_settings(read_toml(file, "the factors file"), _FactorsFile, str(file)).modes
