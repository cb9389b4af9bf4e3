"""A row of a results file, and the JSON Lines format for it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from thermogate.contracts.errors import ConfigurationError
from thermogate.engine.result import Result
from thermogate.storage import numbered_lines

MAX_ROW_BYTES = 2**24
_LINE_START = b'{"input":'


class Provenance(Struct, kw_only=True):
    """All that resuming needs to know of a row: what was read, what was asked, and by what."""

    input: str
    page: int | None = None
    time_ms: int | None = None
    reason: str
    mode: str | None = None
    path: str
    stamp: str
    head_digest: str | None = None
    file_id: str | None = None
    prompt_digest: str
    ladder: dict[str, str] = {}
    screener: str | None = None


class Row(Struct):
    raw: bytes
    """As it is in the file, with its line ending."""
    provenance: Provenance | None
    """`None` for a row that a person has added or filled in. Such a row is always kept."""


class Format(Protocol):
    """How rows are laid out in a results file."""

    def read(self, path: Path) -> Iterator[Row]:
        """Raises `ConfigurationError` if the file can't be resumed."""

    def header(self) -> bytes:
        """What comes before the first row."""

    def encode(self, result: Result, provenance: Provenance) -> bytes: ...


class JsonLines:
    def read(self, path: Path) -> Iterator[Row]:
        for number, raw in numbered_lines(path, MAX_ROW_BYTES):
            if provenance := parse_provenance(raw):
                yield Row(raw.rstrip() + b"\n", provenance)
                continue
            is_last = not raw.endswith(b"\n") and len(raw) < MAX_ROW_BYTES
            if is_last and _LINE_START.startswith(raw.rstrip(b"\0")[: len(_LINE_START)]):
                return  # A power cut tore the last line. Its input runs again.
            raise ConfigurationError(
                f"line {number} is not a result that thermogate wrote, so this file can't be "
                f"resumed; fix that line or choose another file ({path})"
            )

    def header(self) -> bytes:
        return b""

    def encode(self, result: Result, provenance: Provenance) -> bytes:
        line: dict[str, Any] = msgspec.structs.asdict(result) | msgspec.structs.asdict(provenance)
        return json.dumps(line).encode() + b"\n"


def parse_provenance(text: str | bytes) -> Provenance | None:
    try:
        # Not `msgspec.json`, which refuses the escapes that stand for a name's undecodable bytes.
        return msgspec.convert(json.loads(text), Provenance)
    except (ValueError, RecursionError):
        return None
