"""The plugin hooks. Each kind of plugin has one hook, and one versioned entry-point group."""

from collections.abc import Iterable
from enum import StrEnum
from typing import TYPE_CHECKING

import pluggy

from thermogate.contracts.catalog import TierCatalog
from thermogate.contracts.clocks import ClockControl
from thermogate.contracts.plugins import Host, ProviderOffer, ScreenerOffer, Sensor
from thermogate.contracts.settings import Options

if TYPE_CHECKING:
    import click

PROJECT = "thermogate"
API_VERSION = "v1"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


class Kind(StrEnum):
    """The kinds of plugin."""

    SENSORS = "sensors"
    CLOCKS = "clocks"
    PROVIDERS = "providers"
    CATALOGS = "catalogs"
    SCREENERS = "screeners"
    COMMANDS = "commands"

    @property
    def group(self) -> str:
        return f"{PROJECT}.{API_VERSION}.{self}"

    @property
    def hook(self) -> str:
        return f"{PROJECT}_{self}"


@hookspec
def thermogate_sensors(host: Host, options: Options) -> Iterable[Sensor]:
    """Offer sensors for this host."""
    raise NotImplementedError


@hookspec
def thermogate_clocks(host: Host, options: Options) -> Iterable[ClockControl]:
    """Offer ways to limit this host's CPU clock speed."""
    raise NotImplementedError


@hookspec
def thermogate_providers(model: str | None, options: Options) -> Iterable[ProviderOffer]:
    """Offer the model that the task names. If `model` is `None`, offer the plugin's defaults."""
    raise NotImplementedError


@hookspec
def thermogate_screeners(model: str | None, options: Options) -> Iterable[ScreenerOffer]:
    """Offer a screener that uses the model that the task names, or else the plugin's default."""
    raise NotImplementedError


@hookspec
def thermogate_catalogs() -> Iterable[TierCatalog]:
    """Offer device tiers."""
    raise NotImplementedError


@hookspec
def thermogate_commands() -> Iterable["click.Command"]:
    """Offer a command. Its name must be the entry point's name."""
    raise NotImplementedError
