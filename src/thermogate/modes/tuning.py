"""Qualifying the variants of a mode on this host, to find the fastest."""

from collections.abc import Sequence
from typing import NamedTuple

from thermogate.contracts.errors import HeldError, PluginError
from thermogate.modes.mode import Mode
from thermogate.modes.qualification import Qualifier


class Comparison(NamedTuple):
    fastest: Mode | None
    failures: dict[Mode, str | None]
    """For each variant, why it didn't qualify, if it didn't."""


def compare(qualifier: Qualifier, variants: Sequence[Mode]) -> Comparison:
    """Qualify each variant, and pick the fastest of those that pass."""
    failures: dict[Mode, str | None] = dict.fromkeys(variants)
    for variant in variants:
        try:
            if variant.is_fetched():
                qualifier.qualify(variant)
            else:
                fetch = variant.task.command("fetch")
                failures[variant] = f"it is not on this host; to try it, run: {fetch} --tune"
        except (HeldError, PluginError) as error:
            failures[variant] = str(error)
    qualified = [variant for variant in variants if not failures[variant]]
    fastest = min(qualified, key=lambda variant: variant.record.typical_ms, default=None)
    return Comparison(fastest, failures)
