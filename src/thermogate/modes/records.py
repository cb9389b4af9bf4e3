"""Qualification records, and the folder that keeps them."""

import contextlib
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from thermogate.contracts.digests import digest_of
from thermogate.contracts.errors import RefusedError, ThermogateError
from thermogate.contracts.sizes import CallSize
from thermogate.contracts.vision import MAX_OUTPUT_TOKENS
from thermogate.planning.cost import Bytes, Cost, Measurement, Ms
from thermogate.planning.fit import with_margin
from thermogate.planning.gpu import GpuCost, GpuRecord
from thermogate.storage import save_state, state_dir

_TICK_MS = 20


class NoRecordError(ThermogateError):
    """A mode has no valid record on this host. The message says why."""


class Binding(Struct, frozen=True):
    """What a record's figures depend on. When any of it changes, the record is stale."""

    hardware: str
    runtime: str
    model_digest: str
    preprocessing_digest: str
    task_digest: str


_CHANGES = {
    "hardware": "the hardware has changed, or its CPU quota",
    "runtime": "the runtime's version has changed",
    "model_digest": "the weights have changed, or a function's source",
    "preprocessing_digest": "the preprocessing has changed",
    "task_digest": "the task's limits, options or checks have changed",
}


class Imported(Struct, frozen=True):
    """The signature and expiry of a record that came from a reference device."""

    signed_by: Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]
    expires_at: Annotated[datetime, Meta(tz=True)]

    def why_invalid(self) -> str | None:
        if datetime.now(UTC) >= self.expires_at:
            return f"its imported record expired on {self.expires_at:%Y-%m-%d}"
        if not trusted_key_file(self.signed_by).is_file():
            return "the key that signed its imported record is no longer trusted"
        return None


def trusted_key_file(fingerprint: str) -> Path:
    return state_dir() / "trusted" / f"{fingerprint}.pub"


class Record(Struct, frozen=True, kw_only=True, dict=True):
    """One mode's measurements on this host. It holds no image, prompt or output."""

    version: Literal[1, 2]
    """In format 1, no call has a size, and the largest request was among them."""
    mode: str
    binding: Binding
    qualified_at: str
    load_ms: Ms
    load_peak_bytes: Bytes
    resident_bytes: Bytes
    """The RAM that the worker holds between calls."""
    calls: tuple[Measurement, ...]
    worst_thermal: Literal["nominal", "fair", "serious"] | None
    """The worst state under which a call met the budget; `None` where heat is unmonitored."""
    synthetic: bool
    failure: str | None = None
    """Why the mode did not qualify: too slow for the budget, or a check failed."""
    retired: str | None = None
    """Why a later run gave the mode up, which makes this record stale."""
    imported: Imported | None = None
    max_output_tokens: Annotated[int, Meta(ge=1)] = MAX_OUTPUT_TOKENS
    """Lower only for a provider that failed when it was given a high cap."""
    gpu: GpuRecord | None = None

    def __post_init__(self) -> None:
        if not self.calls and not self.failure:
            raise ValueError("calls must not be empty")

    @property
    def digest(self) -> str:
        gpu = self.gpu or msgspec.UNSET  # Left out, so that stored records keep their digests.
        return digest_of(msgspec.structs.replace(self, imported=None, gpu=gpu))

    @cached_property
    def cost(self) -> Cost:
        """The cost model. It requires an `ordinary_size`."""
        return Cost(self.calls)

    @cached_property
    def gpu_cost(self) -> GpuCost | None:
        """`None` unless the mode ran on a GPU with memory of its own."""
        if self.gpu is None or self.gpu.available_bytes is None or not self.calls:
            return None
        return GpuCost(self.gpu, self.calls)

    @property
    def ordinary_size(self) -> CallSize | None:
        return self.calls[0].size if self.calls else None

    @property
    def slowest_ms(self) -> float:
        return max((call.latency_ms for call in self._ordinary_calls), default=0)

    @property
    def typical_ms(self) -> float:
        """The latency of one large image with a short prompt, which is the usual request."""
        calls = self._ordinary_calls
        largest = max(calls, key=lambda call: call.geometry.tile_count if call.geometry else 0)
        return min(call.latency_ms for call in calls if call.geometry == largest.geometry)

    @property
    def expected_ms(self) -> float:
        """The latency that the default budget is derived from."""
        return self.cost.ms(self.ordinary_size) if self.ordinary_size else self.slowest_ms

    @cached_property
    def contention(self) -> float:
        """The worst slowdown that other programs caused during its calls, as a factor."""
        sized = (call for call in self.calls if call.size)
        return max(((c.latency_ms + _TICK_MS) / (c.idle_ms + _TICK_MS) for c in sized), default=1)

    @property
    def peak_bytes(self) -> int:
        return max(self.load_peak_bytes, self._call_peak_bytes)

    @property
    def load_need_bytes(self) -> int:
        """The available RAM needed to load the mode and make an ordinary call."""
        return with_margin(self.peak_bytes)

    @property
    def call_need_bytes(self) -> int:
        """The available RAM needed for an ordinary call, once the mode is loaded."""
        return max(0, with_margin(self._call_peak_bytes) - self.resident_bytes)

    def covers(self, size: CallSize) -> bool:
        """Whether calls at least this large were measured: in tiles and tokens, or in pixels."""
        sizes = [call.size for call in self.calls if call.size]
        if size.is_pixels_only:
            return any(size.pixel_bytes <= each.pixel_bytes for each in sizes)
        has_tiles = any(size.tiles <= each.tiles for each in sizes)
        return has_tiles and any(size.input_tokens <= each.input_tokens for each in sizes)

    @property
    def _ordinary_calls(self) -> list[Measurement]:
        return [call for call in self.calls if call.is_ordinary]

    @property
    def _call_peak_bytes(self) -> int:
        fitted = self.cost.peak_bytes(self.ordinary_size) if self.ordinary_size else 0
        return max([fitted, *(call.peak_bytes for call in self._ordinary_calls)])


class RecordFile:
    """The file of one mode's record for one task. Each task has its own."""

    def __init__(self, plugin: str, offer: str, binding: Binding) -> None:
        self.binding = binding
        self._name = (
            f"qualifications/{digest_of(plugin, offer)[:16]}/{binding.task_digest[:16]}.json"
        )
        self._path = state_dir() / self._name

    def read(self) -> Record:
        """The stored record. Raises `NoRecordError` if it is missing or stale."""
        record = self._read_matching()
        if record.retired:
            raise NoRecordError(f"a run gave it up, as {record.retired}")
        if record.imported and (why := record.imported.why_invalid()):
            raise NoRecordError(why)
        return record

    def write(self, record: Record) -> None:
        save_state(self._name, record)

    def adopt(self, record: Record) -> None:
        """Store another device's record. Raises `RefusedError` if it isn't valid on this one."""
        theirs, ours = record.binding, self.binding
        if theirs.runtime != ours.runtime:
            raise RefusedError(f"it was measured on {theirs.runtime}, and this has {ours.runtime}")
        if theirs != ours:
            part = "weights" if theirs.model_digest != ours.model_digest else "preprocessing"
            raise RefusedError(f"it was measured with other {part}: the digests differ")
        with contextlib.suppress(NoRecordError):
            own = self._read_matching()
            if failure := own.retired or own.failure:
                raise RefusedError(f"on this device {failure}, so it must be qualified here")
        self.write(record)

    def _read_matching(self) -> Record:
        try:
            record = msgspec.json.decode(self._path.read_bytes(), type=Record)
        except (FileNotFoundError, NotADirectoryError):
            for_other_tasks = any(self._path.parent.glob("*.json"))
            why = _CHANGES["task_digest"] if for_other_tasks else "it has no record on this host"
            raise NoRecordError(why) from None
        except (OSError, ValueError, RecursionError):
            raise NoRecordError("its record can't be read") from None
        for field, change in _CHANGES.items():
            if getattr(record.binding, field) != getattr(self.binding, field):
                raise NoRecordError(change)
        return record
