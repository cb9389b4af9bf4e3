"""Offers whose model is a set of files, run by some installed packages."""

from abc import ABC
from collections.abc import Sequence
from typing import Annotated

import importlib_metadata
from msgspec import Meta, Struct

from thermogate.adapters.threads import usable_cores
from thermogate.contracts.plugins import ProviderOffer


class VisionSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The options that every image runtime takes. Subclass it to add your own."""

    split: bool | None = None
    """For `auto` detail: `True` is the model's full tiling, `False` one tile, `None` as needed."""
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
