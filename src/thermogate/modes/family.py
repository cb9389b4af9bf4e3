"""A model's runtimes and variants, and the stored choice that tuning made among them."""

import contextlib
from typing import Any, Literal

import msgspec
from msgspec import Struct

from thermogate.contracts.digests import digest_of
from thermogate.device.hardware import describe_hardware
from thermogate.modes.mode import Mode
from thermogate.storage import save_state, state_dir


class _Choice(Struct, frozen=True):
    version: Literal[1]
    hardware: str
    provider: str
    options: dict[str, Any]

    @classmethod
    def of(cls, mode: Mode) -> "_Choice":
        return cls(1, describe_hardware(), mode.plugin.name, mode.tuned_options)


class Family:
    """Interchangeable modes that run the same model. A ladder uses one of them."""

    def __init__(self, runtimes: list[Mode]) -> None:
        self.runtimes = runtimes
        """One mode for each runtime, preferred first."""

    def is_fetched(self) -> bool:
        return any(mode.is_fetched() for mode in self.runtimes)

    def variants(self) -> list[Mode]:
        return [variant for mode in self.runtimes for variant in mode.variants()]

    def chosen(self) -> Mode:
        """The variant that tuning chose, or else the first runtime that has been fetched."""
        return self.tuned() or next(each for each in self.runtimes if each.is_fetched())

    def tuned(self) -> Mode | None:
        with contextlib.suppress(OSError, ValueError, RecursionError):
            choice = msgspec.json.decode((state_dir() / self._file()).read_bytes(), type=_Choice)
            for variant in self.variants():
                if _Choice.of(variant) == choice and variant.is_fetched():
                    return variant
        return None

    def choose(self, variant: Mode) -> None:
        save_state(self._file(), _Choice.of(variant))

    def _file(self) -> str:
        offers = [(each.plugin.name, each.offer.name) for each in self.runtimes]
        return f"tuned/{digest_of(offers, self.runtimes[0].task_digest)[:16]}.json"
