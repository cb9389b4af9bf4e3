"""Results as CSV, which people open in a spreadsheet and may save again before they resume.

A spreadsheet rewrites numbers and dates, and people sort rows and move columns. So all that
resuming needs is in one cell of each row, as JSON, which a spreadsheet leaves alone.
"""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from thermogate.contracts.chat import ChatRequest
from thermogate.contracts.errors import ConfigurationError
from thermogate.contracts.fields import Fields
from thermogate.contracts.reasons import GateReason
from thermogate.engine.result import Result
from thermogate.reports.rows import MAX_ROW_BYTES, Provenance, Row, parse_provenance

_FIRST_COLUMNS = ("input", "page", "time_ms", "reason")
_LAST_COLUMNS = (
    "detail",
    "code",
    "mode",
    "latency_ms",
    "tiles",
    "truncated",
    "screened",
    "thermal",
    "synthetic",
)
_TEXT = "text"
_RESUME = "resume"
_OWN_COLUMNS = frozenset([*_FIRST_COLUMNS, *_LAST_COLUMNS, _TEXT, _RESUME])
# A schema's further properties get no column. They are still in `text`.
_MAX_PROPERTY_COLUMNS = 256
_DELIMITERS = ",;\t"  # A spreadsheet saves with the one that its locale uses.
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)*")


class Csv:
    """Has a column for each field, or for each top-level property of the schema."""

    def __init__(self, question: ChatRequest | Fields) -> None:
        self._headings = _choose_headings(_answer_names(question))
        self._answer_columns = list(self._headings.values())
        if not isinstance(question, Fields):
            self._answer_columns.append(_TEXT)
        self._columns = [*_FIRST_COLUMNS, *self._answer_columns, *_LAST_COLUMNS, _RESUME]
        self._delimiter = ","

    def read(self, path: Path) -> Iterator[Row]:
        """Later rows are written with the columns and the delimiter that the file has now."""
        csv.field_size_limit(MAX_ROW_BYTES)
        # A torn last row may end in the middle of a character.
        with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="") as stream:
            try:
                self._read_header(stream, path)
                yield from self._read_rows(stream, path)
            except csv.Error:
                raise _cannot_resume("it is not valid CSV", path) from None
        # Checked last, since "other fields" is the better message where the rows show that.
        for column in ("input", "reason", *self._answer_columns):
            if column not in self._columns:
                cause = f'it has no column "{column}"; put that back, or choose another file'
                raise _cannot_resume(cause, path)

    def header(self) -> bytes:
        # Without the byte order mark, Excel misreads all that isn't ASCII.
        return codecs.BOM_UTF8 + self._join(self._columns)

    def encode(self, result: Result, provenance: Provenance) -> bytes:
        cells = {name: getattr(result, name) for name in (*_FIRST_COLUMNS, _TEXT, *_LAST_COLUMNS)}
        answers = result.fields or result.value
        if isinstance(answers, dict):
            cells |= {heading: answers.get(name) for name, heading in self._headings.items()}
        stated = msgspec.structs.asdict(provenance)
        known = {name: value for name, value in stated.items() if value is not None}
        cells[_RESUME] = json.dumps(known, separators=(",", ":"))
        return self._join([_as_text(cells.get(column)) for column in self._columns])

    def _join(self, cells: Iterable[str]) -> bytes:
        """Every cell is quoted, since some spreadsheets also split at a semicolon or a tab."""
        line = io.StringIO()
        csv.writer(line, delimiter=self._delimiter, quoting=csv.QUOTE_ALL).writerow(cells)
        return line.getvalue().encode(errors="backslashreplace")

    def _read_header(self, stream: io.TextIOBase, path: Path) -> None:
        for delimiter in _DELIMITERS:
            stream.seek(0)
            columns = next(csv.reader(iter(stream.readline, ""), delimiter=delimiter), [])
            _encode_utf8("".join(columns), path)
            if _RESUME in columns:
                self._delimiter = delimiter
                self._columns = columns
                return
        cause = f'its first row must be the column names, with one named "{_RESUME}"'
        raise _cannot_resume(cause, path)

    def _read_rows(self, stream: io.TextIOBase, path: Path) -> Iterator[Row]:
        for number, (text, cells) in enumerate(_read_records(stream, self._delimiter), start=2):
            row = dict(zip(self._columns, cells, strict=False))
            provenance = parse_provenance(row.get(_RESUME, ""))
            is_complete = provenance is not None and len(cells) >= len(self._columns)
            if _is_torn(text, is_complete):
                return  # Its input runs again.
            if row.get(_RESUME) and not provenance:
                raise _cannot_resume(f"the {_RESUME} cell of row {number} has been changed", path)
            if provenance and provenance.reason != GateReason.READY and _is_filled_in(row):
                provenance = None
            raw = _encode_utf8(text, path)
            if not text.endswith(("\n", "\r")):
                raw += b"\r\n"
            yield Row(raw, provenance)


def _read_records(stream: io.TextIOBase, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Each row's text as it is in the file, and its cells. A row may span several lines."""
    lines: list[str] = []

    def record_lines() -> Iterator[str]:
        for line in iter(stream.readline, ""):
            lines.append(line)
            yield line

    for cells in csv.reader(record_lines(), delimiter=delimiter):
        yield "".join(lines), cells
        lines.clear()


def _is_torn(text: str, is_complete: bool) -> bool:
    """Whether this is the start of a row that a kill or a power cut left unfinished."""
    # Our own rows start with a quote. After a power cut, a file may end in zeros.
    if not text.startswith(('"', "\0")):
        return False
    ends_inside_quotes = text.count('"') % 2 == 1
    has_line_end = text.endswith(("\n", "\r"))
    return ends_inside_quotes or not (has_line_end or is_complete)


def _answer_names(question: ChatRequest | Fields) -> list[str]:
    if isinstance(question, Fields):
        return list(question.names)
    properties = (question.schema or {}).get("properties")
    return list(properties)[:_MAX_PROPERTY_COLUMNS] if isinstance(properties, dict) else []


def _choose_headings(names: Iterable[str]) -> dict[str, str]:
    """The column for each name: the name itself, or `field:NAME` if that is taken."""
    headings: dict[str, str] = {}
    for name in names:
        heading = _as_text(name)
        while not heading or heading in _OWN_COLUMNS or heading in headings.values():
            heading = f"field:{heading}"
        headings[name] = heading
    return headings


def _as_text(value: object) -> str:
    """A cell's content. A leading apostrophe stops a spreadsheet from running it as a formula."""
    if value is None:
        return ""
    text = str(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = text.replace("\0", "\ufffd")
    is_number = isinstance(value, int | float) or _NEGATIVE_NUMBER.fullmatch(text)
    return f"'{text}" if _FORMULA.match(text) and not is_number else text


def _is_filled_in(row: dict[str, str]) -> bool:
    """Whether a held row has an answer or a note, which only a person could have put there."""
    return any(cell for column, cell in row.items() if column not in _OWN_COLUMNS - {_TEXT})


def _encode_utf8(text: str, path: Path) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise _cannot_resume('it is not UTF-8; save it as "CSV UTF-8"', path) from None


def _cannot_resume(cause: str, path: Path) -> ConfigurationError:
    return ConfigurationError(f"the results can't be resumed, as {cause} ({path})")
