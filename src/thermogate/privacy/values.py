"""Redacts identifiers inside a JSON value, keeping it valid JSON."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from thermogate.privacy.spans import REDACTED, TextRange, redact


class ScreenedValue:
    """A JSON value written out as `text` for the screener, in lines such as "name: Ann Lee".

    The key gives the screener context for its value. Keys are screened too, except `known_keys`,
    which came from the caller's schema and not from the model.
    """

    def __init__(self, value: object, known_keys: Collection[str]) -> None:
        self._value = value
        self._known_keys = known_keys
        self._leaf_ranges: list[TextRange] = []
        self.text = ""
        self._map_leaves(value, "", self._append_line)

    def redactions(self, found: Sequence[TextRange]) -> Iterator[object]:
        """Yield versions of the value with these ranges of `text` redacted, least lossy first.

        A schema may reject `[REDACTED]` in place of a number or a pattern, but allow null. So later
        versions replace redacted numbers, and then redacted strings too, with null.
        """
        for null_types in ((), (int, float), (int, float, str)):
            yield self._redact(found, null_types)

    def _redact(self, found: Sequence[TextRange], null_types: tuple[type, ...]) -> object:
        leaf_ranges = iter(self._leaf_ranges)

        def change(leaf: object, label: str | None) -> object:
            start, end = next(leaf_ranges)
            inside = [
                (max(low - start, 0), high - start)
                for low, high in found
                if low < end and high > start
            ]
            if not inside:
                return leaf
            if isinstance(leaf, null_types) and label is not None:
                return None
            return redact(leaf, inside) if isinstance(leaf, str) else REDACTED

        return self._map_leaves(self._value, "", change)

    def _append_line(self, leaf: object, label: str | None) -> object:
        self.text += f"{label.replace('_', ' ')}: " if label else ""
        start = len(self.text)
        self.text += leaf if isinstance(leaf, str) else json.dumps(leaf)
        self._leaf_ranges.append((start, len(self.text)))
        self.text += "\n"
        return leaf

    def _map_leaves(
        self, value: Any, label: str, change: Callable[[Any, str | None], Any]
    ) -> object:
        """Copy a value, replacing each leaf with `change(leaf, its key)`.

        Keys that are not known are replaced with `change(key, None)`.
        """
        if isinstance(value, list):
            return [self._map_leaves(item, label, change) for item in value]
        if isinstance(value, dict):
            rebuilt: dict[str, object] = {}
            for key, item in value.items():
                name = key if key in self._known_keys else change(key, None)
                if name in rebuilt:  # Two keys were redacted to the same text.
                    name = f"{name} {len(rebuilt) + 1}"
                rebuilt[name] = self._map_leaves(item, key, change)
            return rebuilt
        return value if value is None or isinstance(value, bool) else change(value, label)
