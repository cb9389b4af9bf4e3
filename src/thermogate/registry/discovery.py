"""Finds installed plugins. Their kind, API version and package are known without importing them.

This doesn't use pluggy's entry-point loader, which silently drops a duplicate name, stops at the
first import error, and ignores a misspelt hook.
"""

from collections.abc import Callable, Collection
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import importlib_metadata
import pluggy

from thermogate.contracts.catalog import TierCatalog, read_catalog
from thermogate.contracts.clocks import ClockControl
from thermogate.contracts.errors import ConfigurationError, PluginError
from thermogate.contracts.plugins import ProviderOffer, ScreenerOffer, Sensor
from thermogate.contracts.settings import Options
from thermogate.registry import hooks
from thermogate.registry.hooks import PROJECT, Kind

_T = TypeVar("_T")
_OFFER_TYPES: dict[str, type] = {
    Kind.SENSORS: Sensor,
    Kind.CLOCKS: ClockControl,
    Kind.PROVIDERS: ProviderOffer,
    Kind.SCREENERS: ScreenerOffer,
    Kind.CATALOGS: TierCatalog,
}
_REPAIR = "Repair, upgrade or uninstall that package"


class Plugin:
    """One plugin entry point. Its module is imported the first time that `offers` is called."""

    def __init__(self, entry_point: importlib_metadata.EntryPoint) -> None:
        self._entry_point = entry_point
        self.name: str = entry_point.name
        self.group: str = entry_point.group
        self.kind = self.group.rpartition(".")[2]
        self.matches_api_version = self.group in [kind.group for kind in Kind]
        self.duplicates: list[Plugin] = []
        """Other installed plugins with the same kind and name."""

    @cached_property
    def owner(self) -> str:
        """The distribution that installed it, with its version."""
        owner = self._entry_point.dist
        return f"{owner.name} {owner.version}" if owner else "an unknown package"

    @property
    def module(self) -> str:
        return str(self._entry_point.module)

    @property
    def summary(self) -> str:
        """The summary in its package's metadata. Reading it doesn't import the plugin."""
        owner = self._entry_point.dist
        return str(owner.metadata.get("Summary", "")) if owner else ""

    def offers(self, **arguments: Any) -> list[Any]:
        """Call the plugin's hook or, for a catalog that is a TOML file, read that file."""
        return self.ask(lambda: self._collect(arguments))

    def ask(self, function: Callable[[], _T]) -> _T:
        """Call a function that runs plugin code, turning unexpected errors into `PluginError`."""
        try:
            return function()
        except (ConfigurationError, PluginError):
            raise
        except (Exception, SystemExit) as error:
            raise self.broken(error) from error

    def broken(self, cause: BaseException | str, fix: str = _REPAIR) -> PluginError:
        """Make an error that names this plugin, its package, the cause and the fix."""
        if isinstance(cause, BaseException):
            cause = f"{type(cause).__name__}: {cause}"
        return PluginError(
            f"the {self.kind.removesuffix('s')} plugin '{self.name}' from {self.owner} is broken "
            f"({cause}). {fix}."
        )

    def _check_registration(self) -> None:
        if not self.matches_api_version:
            known = ", ".join(kind.group for kind in Kind)
            raise self.broken(
                f"it registers under {self.group}, but this version of thermogate reads {known}",
                f"Install a release of it that is for API {hooks.API_VERSION}, or uninstall it",
            )
        if self.duplicates:
            others = " and ".join(duplicate.owner for duplicate in self.duplicates)
            raise self.broken(
                f"{others} has a plugin of the same kind and name",
                "Uninstall one, or rename its entry point",
            )

    @cached_property
    def _hook(self) -> pluggy.HookCaller:
        # Each plugin gets its own manager, so that a broken one can't affect the others.
        manager = pluggy.PluginManager(PROJECT)
        manager.add_hookspecs(hooks)
        manager.register(self._entry_point.load(), self.name)
        name = Kind(self.kind).hook
        hook: pluggy.HookCaller = getattr(manager.hook, name)
        if not hook.get_hookimpls():
            raise self.broken(
                f"it has no function {name} marked with @thermogate.hookimpl",
                "Rename its hook to that, or uninstall the package",
            )
        manager.check_pending()
        return hook

    def _collect(self, arguments: dict[str, Any]) -> list[Any]:
        self._check_registration()
        if self.kind == Kind.CATALOGS and (self._entry_point.attr or "").endswith(".toml"):
            return [self._read_catalog(self._entry_point.attr)]
        self._check_accepted(self._hook, arguments)
        offers = [offer for batch in self._hook(**arguments) for offer in batch]
        expected = _offer_type(self.kind)
        for offer in offers:
            if not isinstance(offer, expected) or not getattr(offer, "name", None):
                raise self.broken(f"its hook must return a list of {expected.__name__}, with names")
        return offers

    def _read_catalog(self, name: str) -> TierCatalog:
        package = find_spec(self.module)
        for folder in (package.submodule_search_locations if package else None) or ():
            if Path(folder, name).is_file():
                try:
                    return read_catalog(Path(folder, name))
                except ConfigurationError as error:
                    raise self.broken(str(error), "Fix that file") from None
        raise self.broken(f"it has no file {self.module}/{name}")

    def _check_accepted(self, hook: pluggy.HookCaller, arguments: dict[str, Any]) -> None:
        """Refuse a task that sets `model` or `options` if the hook would silently ignore it."""
        accepted = {name for each in hook.get_hookimpls() for name in each.argnames}
        options = arguments.get("options", Options())
        for name, given in (("model", arguments.get("model")), ("options", options.values)):
            if given and name not in accepted:
                raise options.error(
                    f"{name} must be left out: the plugin '{self.name}' takes no {name}"
                )


def _offer_type(kind: str) -> type:
    if kind != Kind.COMMANDS:
        return _OFFER_TYPES[kind]
    import click  # Imported late, so that workers and library users don't pay for it.

    return click.Command


class Registry:
    """The installed plugins, sorted by kind and name so that install order never matters."""

    def __init__(self, allowed: Collection[str] | None = None) -> None:
        """If `allowed` is given, only the plugins that it names may be imported."""
        found = importlib_metadata.entry_points()
        plugins = [Plugin(entry) for entry in found if entry.group.startswith(f"{PROJECT}.")]
        current = {(each.kind, each.name) for each in plugins if each.matches_api_version}
        self.installed = sorted(
            # A package may register for several API versions. Keep only the entry for this one.
            (p for p in plugins if p.matches_api_version or (p.kind, p.name) not in current),
            key=lambda plugin: (plugin.kind, plugin.name),
        )
        self._allowed = allowed
        for plugin in self.installed:
            plugin.duplicates = [
                other
                for other in self.installed
                if other is not plugin and (other.group, other.name) == (plugin.group, plugin.name)
            ]

    def allows(self, plugin: Plugin) -> bool:
        return self._allowed is None or plugin.name in self._allowed

    def of_kind(self, kind: Kind) -> list[Plugin]:
        return [each for each in self.installed if each.kind == kind and self.allows(each)]

    def named(self, kind: Kind, name: str, key: str, source: str) -> Plugin:
        """Look up a plugin by name. `key` and `source` say where the task named it, for errors."""
        plugins = self.of_kind(kind)
        for plugin in plugins:
            if plugin.name == name:
                return plugin
        names = ", ".join(plugin.name for plugin in plugins) or "none"
        listed = "" if self._allowed is None else " and listed in plugins"
        raise ConfigurationError(
            f"{key} must be one of the {kind} installed{listed}: {names} ({source})"
        )
