"""Merges the installed catalogs, and finds the tier that a host belongs to."""

from thermogate.contracts.catalog import HostFacts, HostMatch
from thermogate.contracts.errors import PluginError
from thermogate.contracts.sizes import DeviceTier
from thermogate.registry.discovery import Plugin, Registry
from thermogate.registry.hooks import Kind


class Tiers:
    """All installed tiers. Raises `PluginError` if two catalogs disagree about a tier's size."""

    def __init__(self, registry: Registry) -> None:
        self.broken: list[PluginError] = []
        self._matches: list[tuple[DeviceTier, HostMatch]] = []
        known: dict[str, tuple[DeviceTier, str, Plugin]] = {}
        for plugin in registry.of_kind(Kind.CATALOGS):
            try:
                catalogs = plugin.offers()
            except PluginError as error:
                self.broken.append(error)
                continue
            for catalog in catalogs:
                for tier in catalog.tiers:
                    first, name, owner = known.setdefault(tier.name, (tier, catalog.name, plugin))
                    if first != tier:
                        raise PluginError(
                            f"the catalogs '{name}' from {owner.owner} and '{catalog.name}' from "
                            f"{plugin.owner} give the tier '{tier.name}' different sizes; rename "
                            "it in one, uninstall one, or leave one out of the task's plugins"
                        )
                    self._matches.append((tier, catalog.matches.get(tier.name, HostMatch())))
        self.all = [tier for tier, *_ in known.values()]

    def of_host(self, host: HostFacts) -> DeviceTier | None:
        """The closest match and, among equals, the largest tier that the host's memory covers."""
        ranked = [
            (-closeness, -tier.available_bytes, tier.name, tier)
            for tier, match in self._matches
            if tier.available_bytes <= host.memory_bytes and (closeness := match.closeness(host))
        ]
        return min(ranked, key=lambda entry: entry[:3])[3] if ranked else None
