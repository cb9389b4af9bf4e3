"""The cost model: a mode's time and memory for a call of any size, fitted to a few short calls."""

import bisect
import functools
import itertools
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from thermogate.contracts.sizes import CallSize, PreprocessingPlan
from thermogate.planning.fit import with_margin
from thermogate.planning.least_squares import Row, fit_terms

Bytes = Annotated[int, Meta(ge=0, le=2**60)]
Ms = Annotated[float, Meta(ge=0, le=1e12)]

_RESOLUTION_MS = 20
# A worker holds the three bytes of each pixel that it was sent, and Pillow's four.
_LEAST_BYTES_PER_PIXEL_BYTE = 7 / 3


class Measurement(Struct, frozen=True, omit_defaults=True):
    """One call made during qualification. Only a priced job's has a `size` and an `idle_ms`."""

    geometry: PreprocessingPlan | None
    """How its image was tiled, if it had one."""
    latency_ms: Ms
    peak_bytes: Bytes
    size: CallSize | None = None
    output_tokens: int = 0
    idle_ms: Ms = 0
    """Its estimated latency with no other program using the CPU."""
    reading_share: Annotated[float, Meta(ge=0, le=1)] | None = None
    """The fraction of that time spent on prefill (before the first token), if the provider said."""
    is_ordinary: bool = True
    """False for a call that only shows how cost grows with size, and sets no budget."""
    gpu_peak_bytes: Bytes = 0
    gpu_resident_bytes: Bytes = 0
    """What it still held of the GPU's memory afterwards."""


_SizedCalls = Sequence[tuple[CallSize, Measurement]]


class Cost:
    """Predicts a call's time and peak memory from its size."""

    def __init__(self, calls: Sequence[Measurement]) -> None:
        sized = [(call.size, call) for call in calls if call.size]
        self._weights = fit_terms(_time_rows(sized), _RESOLUTION_MS)
        self._cached_ms = functools.lru_cache(16)(self._predict_ms)  # Used ten times a call.
        self.tokens_per_tile = _count_tokens_per_tile([size for size, _ in sized])
        self._memory: _MemoryByTokens | _MemoryByPixels
        if all(size.is_pixels_only for size, _ in sized):
            self._memory = _MemoryByPixels(sized)
        else:
            self._memory = _MemoryByTokens(sized, tiles_are_tokens=self.tokens_per_tile > 0)

    def ms(self, size: CallSize, output_tokens: int | None = None) -> float:
        """The latency on an idle host, for this many output tokens or else the request's cap."""
        tokens = size.max_output_tokens if output_tokens is None else output_tokens
        return self._cached_ms(size, tokens)

    def peak_bytes(self, size: CallSize) -> int:
        """The worker's peak, with no margin. Cached input counts as much as new input."""
        return self._memory.peak_bytes(size)

    def planned_bytes(self, size: CallSize) -> int:
        return with_margin(self.peak_bytes(size))

    def _predict_ms(self, size: CallSize, output_tokens: int) -> float:
        terms = _prefill_terms(size) + _decode_terms(size, output_tokens)
        return sum(weight * term for weight, term in zip(self._weights, terms, strict=True))


def _count_tokens_per_tile(sizes: Sequence[CallSize]) -> float:
    """Compare the calls with the fewest and the most tiles, which have the same text."""
    with_tiles = [size for size in sizes if size.tiles]
    few = min(with_tiles, key=lambda size: (size.tiles, size.input_tokens), default=CallSize())
    many = max(with_tiles, key=lambda size: (size.tiles, -size.input_tokens), default=few)
    if many.tiles == few.tiles:
        return few.input_tokens / max(1, few.tiles)
    return max(0, many.input_tokens - few.input_tokens) / (many.tiles - few.tiles)


def _prefill_terms(size: CallSize) -> list[float]:
    """Attention makes the cost of the input quadratic in its length."""
    tokens, cached = size.input_tokens, size.cached_tokens
    tiles = size.tiles - size.cached_tiles
    return [1, tiles, size.pixel_bytes, tokens - cached, (tokens**2 - cached**2) / 2]


def _decode_terms(size: CallSize, output_tokens: int) -> list[float]:
    steps = max(0, output_tokens - 1)  # Prefill gives the first token.
    return [steps, steps * (size.input_tokens + steps / 2)]


def _time_rows(calls: _SizedCalls) -> list[Row]:
    """The rows to fit, from the median call of each size."""
    rows: list[Row] = []
    for size in dict(calls):
        repeats = (call for each, call in calls if each == size)
        by_time = sorted(repeats, key=lambda call: call.idle_ms)
        call = by_time[(len(by_time) - 1) // 2]
        prefill = _prefill_terms(size)
        decode = _decode_terms(size, call.output_tokens)
        if call.reading_share is None:
            rows.append((prefill + decode, call.idle_ms))
        else:
            prefill_ms = call.idle_ms * call.reading_share
            rows.append((prefill + [0] * len(decode), prefill_ms))
            rows.append(([0.0] * len(prefill) + decode, call.idle_ms - prefill_ms))
    return rows


class _MemoryByPixels:
    """A function's peak, interpolated between the measured ones. It never falls as images grow."""

    def __init__(self, calls: _SizedCalls) -> None:
        points = sorted((size.pixel_bytes, call.peak_bytes) for size, call in calls)
        highest = dict(points)
        self._sizes = list(highest)
        self._peaks = list(itertools.accumulate(highest.values(), max))
        # Take the slope over a wide range of sizes: two close ones differ mostly by noise.
        half = max(0, bisect.bisect_right(self._sizes, self._sizes[-1] // 2) - 1)
        self._slope_beyond = max(self._slope(half, -1), _LEAST_BYTES_PER_PIXEL_BYTE)

    def peak_bytes(self, size: CallSize) -> int:
        above = bisect.bisect_left(self._sizes, size.pixel_bytes)
        if above == 0:
            return self._peaks[0]
        below = above - 1
        slope = self._slope(below, above) if above < len(self._sizes) else self._slope_beyond
        return round(self._peaks[below] + slope * (size.pixel_bytes - self._sizes[below]))

    def _slope(self, low: int, high: int) -> float:
        rise = self._peaks[high] - self._peaks[low]
        return rise / max(1, self._sizes[high] - self._sizes[low])


class _Point(Struct, frozen=True):
    tiles: int
    tokens: int
    peak_bytes: int
    """Without the request's own pixels."""


class _MemoryByTokens:
    """A chat model's peak: that of the short calls or a line that rises with tokens, if higher.

    A runtime may free its image encoder's buffers before prefill. Those buffers then set the peak
    of a short call, and add nothing to a long one. So the slope per token comes from calls with
    text alone, and a long call with an image shows how much of the image's memory is retained.
    """

    def __init__(self, calls: _SizedCalls, *, tiles_are_tokens: bool) -> None:
        highest: dict[tuple[int, int], int] = {}
        for size, call in calls:
            key = size.tiles, size.tokens
            highest[key] = max(highest.get(key, 0), call.peak_bytes - size.pixel_bytes)
        points = sorted((_Point(*key, peak) for key, peak in highest.items()), key=_by_tokens)
        fewest_tiles = min(point.tiles for point in points)
        least_tiled = [point for point in points if point.tiles == fewest_tiles]
        self._per_token = _slope(least_tiled if fewest_tiles == 0 else least_tiled[-2:])
        self._texts = [least_tiled[0], least_tiled[-1]] if fewest_tiles == 0 else points
        self._images = [point for point in points if point.tiles] or points

        few = min(self._images, key=lambda point: (point.tiles, point.tokens))
        many = max(self._images, key=lambda point: point.tiles)
        self._per_tile = self._unexplained_bytes(many, over=few) / max(1, many.tiles - few.tiles)
        self._retained_share = 1.0
        when_short = self._unexplained_bytes(few, over=self._texts[-1])
        if tiles_are_tokens and fewest_tiles == 0 and when_short:
            when_long = self._unexplained_bytes(self._images[-1], over=self._texts[-1])
            self._retained_share = min(1, 2 * when_long / when_short)  # Noise must not lower it.

    def peak_bytes(self, size: CallSize) -> int:
        *shorter, longest = self._images if size.tiles else self._texts
        line = longest.peak_bytes + self._per_token * (size.tokens - longest.tokens)
        line += self._retained_share * self._per_tile * (size.tiles - longest.tiles)
        floors = (each.peak_bytes + self._per_tile * (size.tiles - each.tiles) for each in shorter)
        floor = max(floors, default=0.0)
        if size.tiles > size.cached_tiles:  # The cache stays while new tiles are encoded.
            floor += self._per_token * size.cached_tokens
        return round(max(line, floor)) + size.pixel_bytes

    def _unexplained_bytes(self, point: _Point, over: _Point) -> float:
        """How much higher one peak is than another, beyond what their tokens explain."""
        explained = self._per_token * (point.tokens - over.tokens)
        return max(0, point.peak_bytes - over.peak_bytes - explained)


def _by_tokens(point: _Point) -> int:
    return point.tokens


def _slope(points: Sequence[_Point]) -> float:
    first, last = points[0], points[-1]
    return max(0, last.peak_bytes - first.peak_bytes) / max(1, last.tokens - first.tokens)
