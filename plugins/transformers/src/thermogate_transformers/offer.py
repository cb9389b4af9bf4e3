"""One model as a mode: what the engine can know about it before it is loaded."""

import os
import re
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from thermogate import (
    LocalProviderMetadata,
    Options,
    PreprocessingPlan,
    ProviderOffer,
    RuntimeBackend,
    VLMProvider,
)
from thermogate_transformers import checkpoint, tiling

_RUNTIME = ("torch", "transformers", "thermogate-transformers")
# torch and transformers take about 370 MiB before any weights, and one tile's call about 80.
_LEAST_OVERHEAD_BYTES = 400 * 2**20


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    split: bool = False
    """Cut the image into tiles as well: it reads small print, and takes about ten times as long."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"


class TransformersOffer(ProviderOffer):
    def __init__(self, model: str, rank: int, settings: Settings, options: Options) -> None:
        self._checkpoint = checkpoint.Checkpoint(model, options)
        self._split = settings.split
        self._dtype = fastest_dtype() if settings.dtype == "auto" else settings.dtype
        self.name = self._checkpoint.name + ("+split" if settings.split else "")
        self.rank = rank

    @property
    def runtime_version(self) -> str:  # type: ignore[override]
        return ", ".join(f"{package} {version(package)}" for package in _RUNTIME)

    def unavailable(self) -> str | None:
        try:
            _ = self.runtime_version
        except PackageNotFoundError as error:
            return f"{error.name} is not installed"
        return None

    def is_fetched(self) -> bool:
        return self._checkpoint.find() is not None

    def fetch(self) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        self._checkpoint.download()

    def metadata(self) -> LocalProviderMetadata:
        return LocalProviderMetadata(
            RuntimeBackend.TORCH,
            checkpoint.model_digest(self._folder, self._dtype),
            checkpoint.preprocessing_digest(self._folder, self._split),
        )

    def geometry(self, width: int, height: int) -> PreprocessingPlan:
        if tiling.is_tiled(self._image_settings):
            return tiling.tiled_geometry(self._image_settings, width, height, self._split)
        return super().geometry(width, height)

    def weight_bytes(self) -> int:
        return checkpoint.parameter_count(self._folder) * (4 if self._dtype == "float32" else 2)

    def least_bytes(self) -> int:
        return self.weight_bytes() + _LEAST_OVERHEAD_BYTES

    def load(self) -> VLMProvider:
        os.environ["HF_HUB_OFFLINE"] = "1"
        # Threads that spin for long make one competing process slow a call 2.5 times, not 1.7.
        os.environ.setdefault("GOMP_SPINCOUNT", "300")
        from thermogate_transformers.provider import TransformersProvider

        tiled = tiling.is_tiled(self._image_settings)
        return TransformersProvider(self._folder, self.metadata(), self._dtype, self._split, tiled)

    @cached_property
    def _folder(self) -> Path:
        if folder := self._checkpoint.find():
            return folder
        raise FileNotFoundError(f"the files of {self.name} are not on this host")

    @cached_property
    def _image_settings(self) -> dict[str, Any]:
        return checkpoint.image_settings(self._folder)


def fastest_dtype() -> str:
    """bfloat16 halves the memory, but is several times slower where the processor emulates it."""
    cpuinfo = Path("/proc/cpuinfo")
    native = cpuinfo.exists() and re.search(rb"\b(avx512_|amx_)?bf16\b", cpuinfo.read_bytes())
    return "bfloat16" if native else "float32"
