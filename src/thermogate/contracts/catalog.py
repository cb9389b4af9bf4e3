"""Tier catalogs: a fleet's device classes, and the facts that match a host to one."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from os import PathLike
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from thermogate.contracts.checks import check_label, check_type, freeze_items
from thermogate.contracts.errors import ContractError
from thermogate.contracts.settings import read_settings, read_toml
from thermogate.contracts.sizes import MAX_DEVICE_TIERS, DeviceTier

_Pattern = Annotated[str, Meta(min_length=1, max_length=256)]
_Patterns = _Pattern | Annotated[tuple[_Pattern, ...], Meta(max_length=64)]


class HostFacts(Struct, frozen=True, kw_only=True):
    """Describes a host's hardware without identifying the host. An unknown fact is empty."""

    board: str = ""
    compatible: tuple[str, ...] = ()
    processor: str = ""
    machine: str = ""
    system: str = ""
    memory_bytes: int = 0


class HostMatch(Struct, frozen=True, forbid_unknown_fields=True):
    """Case-insensitive glob patterns. For each field given, the host must match one of them."""

    board: _Patterns = ()
    compatible: _Patterns = ()
    processor: _Patterns = ()
    machine: _Patterns = ()
    system: _Patterns = ()

    def closeness(self, host: HostFacts) -> int:
        """The number of fields given, if the host matches them all, and otherwise 0."""
        asked = {fact: patterns for fact, patterns in asdict(self).items() if patterns}
        fits = all(_fits(getattr(host, fact), patterns) for fact, patterns in asked.items())
        return len(asked) if fits else 0


class TierCatalog(Struct, frozen=True):
    """A named set of tiers. `matches` says, by tier name, which hosts belong to one."""

    name: str
    tiers: tuple[DeviceTier, ...]
    matches: Mapping[str, HostMatch] = {}

    def __post_init__(self) -> None:
        check_label("name", self.name)
        names = [tier.name for tier in freeze_items(self, "tiers", DeviceTier)]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ContractError(f"tiers must have unique names, but '{twice}' comes twice")
        for name, match in self.matches.items():
            check_type("matches", match, HostMatch)
            if name not in names:
                raise ContractError("matches must name only the catalog's own tiers")


class _TierEntry(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    memory_mib: Annotated[int, Meta(ge=1, le=2**30)]
    reserved_mib: Annotated[int, Meta(ge=0)] = 0
    match: HostMatch = HostMatch()

    def __post_init__(self) -> None:
        if self.reserved_mib >= self.memory_mib:
            raise ContractError("reserved_mib must be less than memory_mib")
        self.as_tier()

    def as_tier(self) -> DeviceTier:
        return DeviceTier(self.name, self.memory_mib * 2**20, self.reserved_mib * 2**20)


class _CatalogFile(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    tiers: Annotated[tuple[_TierEntry, ...], Meta(min_length=1, max_length=MAX_DEVICE_TIERS)]
    version: Literal[1] = 1

    def __post_init__(self) -> None:
        self.as_catalog()

    def as_catalog(self) -> TierCatalog:
        tiers = tuple(entry.as_tier() for entry in self.tiers)
        return TierCatalog(self.name, tiers, {entry.name: entry.match for entry in self.tiers})


def read_catalog(file: str | PathLike[str]) -> TierCatalog:
    """A catalog from its TOML file. Raises `ConfigurationError`."""
    return read_settings(read_toml(file, "the catalog"), _CatalogFile, str(file)).as_catalog()


def _fits(facts: str | tuple[str, ...], patterns: str | tuple[str, ...]) -> bool:
    return any(
        fact and fnmatchcase(fact.casefold(), pattern.strip().casefold())
        for fact in _listed(facts)
        for pattern in _listed(patterns)
    )


def _listed(texts: str | tuple[str, ...]) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else texts
