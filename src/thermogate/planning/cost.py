"""A mode's time and memory for a call of any size, fitted to a few short ones."""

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
    """One rehearsal. All but the first three fields are for jobs whose requests have a size."""

    geometry: PreprocessingPlan | None
    """For an image."""
    latency_ms: Ms
    peak_bytes: Bytes
    size: CallSize | None = None
    output_tokens: int = 0
    idle_ms: Ms = 0
    """What it would have taken, had other programs left it the CPU."""
    reading_share: Annotated[float, Meta(ge=0, le=1)] | None = None
    """How much of that came before the first token, if the provider said."""
    is_ordinary: bool = True
    """Otherwise it only shows how cost grows, and no budget or memory need rests on it."""


_Sized = Sequence[tuple[CallSize, Measurement]]


class Cost:
    def __init__(self, calls: Sequence[Measurement]) -> None:
        sized = [(call.size, call) for call in calls if call.size]
        self._weights = fit_terms(_time_rows(sized), _RESOLUTION_MS)
        self._cached_ms = functools.lru_cache(16)(self._predict_ms)  # One call asks ten times.
        self.tokens_per_tile = _count_tokens_per_tile([size for size, _ in sized])
        self._memory: _Memory | _MemoryByPixels
        if all(size.is_pixels_only for size, _ in sized):
            self._memory = _MemoryByPixels(sized)
        else:
            self._memory = _Memory(sized, tiles_are_tokens=self.tokens_per_tile > 0)

    def ms(self, size: CallSize, output_tokens: int | None = None) -> float:
        """On an idle host, for an answer of this length or else one that reaches its cap."""
        written = size.max_output_tokens if output_tokens is None else output_tokens
        return self._cached_ms(size, written)

    def peak_bytes(self, size: CallSize) -> int:
        """The worker's, with no margin. What is cached takes as much as when it was read."""
        return self._memory.peak_bytes(size)

    def planned_bytes(self, size: CallSize) -> int:
        return with_margin(self.peak_bytes(size))

    def _predict_ms(self, size: CallSize, output_tokens: int) -> float:
        terms = _reading_terms(size) + _writing_terms(size, output_tokens)
        return sum(weight * term for weight, term in zip(self._weights, terms, strict=True))


def _count_tokens_per_tile(sizes: Sequence[CallSize]) -> float:
    """From the calls with the fewest tiles and the most, whose text is the same."""
    with_tiles = [size for size in sizes if size.tiles]
    few = min(with_tiles, key=lambda size: (size.tiles, size.input_tokens), default=CallSize())
    many = max(with_tiles, key=lambda size: (size.tiles, -size.input_tokens), default=few)
    if many.tiles == few.tiles:
        return few.input_tokens / max(1, few.tiles)
    return max(0, many.input_tokens - few.input_tokens) / (many.tiles - few.tiles)


def _reading_terms(size: CallSize) -> list[float]:
    """Each token also attends to all before it, so long inputs cost more than in proportion."""
    tokens, cached = size.input_tokens, size.cached_tokens
    tiles = size.tiles - size.cached_tiles
    return [1, tiles, size.pixel_bytes, tokens - cached, (tokens**2 - cached**2) / 2]


def _writing_terms(size: CallSize, output_tokens: int) -> list[float]:
    steps = max(0, output_tokens - 1)  # Reading the input gives the first token.
    return [steps, steps * (size.input_tokens + steps / 2)]


def _time_rows(calls: _Sized) -> list[Row]:
    rows: list[Row] = []
    for size in dict(calls):
        repeats = (call for each, call in calls if each == size)
        by_time = sorted(repeats, key=lambda call: call.idle_ms)
        call = by_time[(len(by_time) - 1) // 2]
        reading, writing = _reading_terms(size), _writing_terms(size, call.output_tokens)
        if call.reading_share is None:
            rows.append((reading + writing, call.idle_ms))
        else:
            reading_ms = call.idle_ms * call.reading_share
            rows.append((reading + [0] * len(writing), reading_ms))
            rows.append(([0.0] * len(reading) + writing, call.idle_ms - reading_ms))
    return rows


class _MemoryByPixels:
    """A function's peak: the line through those measured, which never falls as images grow."""

    def __init__(self, calls: _Sized) -> None:
        points = sorted((size.pixel_bytes, call.peak_bytes) for size, call in calls)
        highest = dict(points)
        self._sizes = list(highest)
        self._peaks = list(itertools.accumulate(highest.values(), max))
        # From a size well below the largest, as two that are close differ mostly by noise.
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


class _Memory:
    """A peak is the higher of two: that of the short calls, and a line that rises with tokens.

    A runtime may free its image encoder's buffers before it reads any token. Then they hide the
    tokens' memory in a short call, and add nothing to a long one. So the slope comes from text
    alone, and a longer call with an image shows how much of an image's memory stays.
    """

    def __init__(self, calls: _Sized, *, tiles_are_tokens: bool) -> None:
        highest: dict[tuple[int, int], int] = {}
        for size, call in calls:
            key = size.tiles, size.tokens
            highest[key] = max(highest.get(key, 0), call.peak_bytes - size.pixel_bytes)
        points = sorted((_Point(*key, peak) for key, peak in highest.items()), key=_by_tokens)
        fewest_tiles = min(point.tiles for point in points)
        plainest = [point for point in points if point.tiles == fewest_tiles]
        self._per_token = _slope(plainest if fewest_tiles == 0 else plainest[-2:])
        self._texts = [plainest[0], plainest[-1]] if fewest_tiles == 0 else points
        self._images = [point for point in points if point.tiles] or points

        few = min(self._images, key=lambda point: (point.tiles, point.tokens))
        many = max(self._images, key=lambda point: point.tiles)
        self._per_tile = self._excess(many, over=few) / max(1, many.tiles - few.tiles)
        self._staying_share = 1.0
        when_short = self._excess(few, over=self._texts[-1])
        if tiles_are_tokens and fewest_tiles == 0 and when_short:
            when_long = self._excess(self._images[-1], over=self._texts[-1])
            self._staying_share = min(1, 2 * when_long / when_short)  # Noise must not lower it.

    def peak_bytes(self, size: CallSize) -> int:
        *shorter, longest = self._images if size.tiles else self._texts
        line = longest.peak_bytes + self._per_token * (size.tokens - longest.tokens)
        line += self._staying_share * self._per_tile * (size.tiles - longest.tiles)
        floors = (each.peak_bytes + self._per_tile * (size.tiles - each.tiles) for each in shorter)
        floor = max(floors, default=0.0)
        if size.tiles > size.cached_tiles:  # What is cached stays while new tiles are encoded.
            floor += self._per_token * size.cached_tokens
        return round(max(line, floor)) + size.pixel_bytes

    def _excess(self, point: _Point, over: _Point) -> float:
        """By how much one peak is higher than another, beyond what their tokens explain."""
        explained = self._per_token * (point.tokens - over.tokens)
        return max(0, point.peak_bytes - over.peak_bytes - explained)


def _by_tokens(point: _Point) -> int:
    return point.tokens


def _slope(points: Sequence[_Point]) -> float:
    first, last = points[0], points[-1]
    return max(0, last.peak_bytes - first.peak_bytes) / max(1, last.tokens - first.tokens)
