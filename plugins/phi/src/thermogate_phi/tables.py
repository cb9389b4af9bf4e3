"""Detects tables in text (CSV, TSV, Markdown or aligned columns), and each column's kind."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from thermogate_phi.labels import Field, field_of

# Group 1 matches a separator. The other alternatives skip quoted text that may contain one.
_SEPARATORS = (
    re.compile(r"(\|)"),
    re.compile(r"(\t)"),
    re.compile(r'(?<![^, ])"[^"]*"?|(,)'),
    re.compile(r'(?<![^; ])"[^"]*"?|(;)'),
    re.compile(r"(?<=\S)( {2,})(?=\S)"),
)
# Without a header, a comma is a separator only if no space follows and it isn't as in 1,000.
_BARE_SEPARATOR = re.compile(r'"[^"]*"|\b\d{1,3}(?:,\d{3})+\b(?!,)|([,;])(?! )')
# A CSV table ends after this many lines that don't fit it. They may be one long quoted cell.
_MAX_MISFIT_LINES = 30
_QUOTING = _SEPARATORS[2:4]
_OPEN_QUOTE = re.compile(r'[,;] ?"[^"]*$')
_HEADING = re.compile(r"""[ "*]*(?:[A-Za-z#][\w #%/().'-]{0,39})?[ "*]*""")
_RULE = re.compile(r"[ \t|:+=-]*")


class Cell(NamedTuple):
    start: int
    end: int
    field: Field | None


class _Header(NamedTuple):
    line: str
    separator: re.Pattern[str]
    fields: list[Field | None]


class Tables:
    """The cells, headings and column separators of all the tables in a text."""

    def __init__(self, plain: str, earlier_header: str = "") -> None:
        """If the text may start in the middle of a table, `earlier_header` is its header line."""
        self.cells: list[Cell] = []
        self.headings: list[Cell] = []
        self.separators: list[tuple[int, int]] = []
        self._headers = [(0, earlier_header)]
        header = _read_header(earlier_header, earlier_header)
        lines = [line for line in re.finditer(".+", plain) if not _RULE.fullmatch(line[0])]
        misfits = 0
        for number, line in enumerate(lines):
            is_last = number == len(lines) - 1
            is_cut = is_last or bool(_OPEN_QUOTE.search(line[0]))
            if header and _fits(header, line[0], may_be_cut=is_cut, is_next=not misfits):
                self._add(line, header, self.headings if line[0] == header.line else self.cells)
                misfits = 0
                continue
            new_header = None if is_last else _read_header(line[0], lines[number + 1][0])
            if new_header:
                header = new_header
                misfits = 0
                self._headers.append((line.start(), line[0]))
                self._add(line, header, self.headings)
            else:
                misfits += 1
                if header and misfits > (_MAX_MISFIT_LINES if header.separator in _QUOTING else 1):
                    header = None
                    self._headers.append((line.start(), ""))
                bare = list(_separators(_BARE_SEPARATOR, line[0], line.start()))
                if len(bare) > 1:
                    self.separators += bare
        characters = list(plain)
        for start, _ in self.separators:
            characters[start] = "|"
        self.marked = "".join(characters)
        """The text with each separator replaced by "|", so that no rule reads across columns."""

    def header_at(self, offset: int) -> str:
        """The header line of the table at this offset, or "" outside a table."""
        return [line for start, line in self._headers if start <= offset][-1]

    def _add(self, line: re.Match[str], header: _Header, cells: list[Cell]) -> None:
        separators = list(_separators(header.separator, line[0], line.start()))
        self.separators += separators
        starts = [line.start(), *(end for _, end in separators)]
        ends = [*(start for start, _ in separators), line.end()]
        cells += map(Cell, starts, ends, header.fields)


def _separators(pattern: re.Pattern[str], line: str, offset: int = 0) -> Iterator[tuple[int, int]]:
    for match in pattern.finditer(line):
        if match[1]:
            yield offset + match.start(), offset + match.end()


def _fits(header: _Header, line: str, *, may_be_cut: bool, is_next: bool = True) -> bool:
    """Whether a line is a row of this table.

    `may_be_cut` allows too few cells. `is_next` means that the previous line was part of the table.
    """
    count = 1 + len(list(_separators(header.separator, line)))
    is_prose = ", " in line and "," in header.line and ", " not in header.line
    if is_prose and not is_next and not re.search(r",\S", line):
        return False
    return count == len(header.fields) or (
        may_be_cut and 1 < count < len(header.fields) and not is_prose
    )


def _read_header(line: str, next_line: str) -> _Header | None:
    """Parse a line as a table's header, if it looks like one and the next line fits it."""
    for separator in _SEPARATORS:
        headings = _split(separator, line)
        if len(headings) < 2 or not all(map(_is_heading, headings)):
            continue
        header = _Header(line, separator, list(map(field_of, headings)))
        named = [each for each in headings if each.strip()]
        row = [each for each in _split(separator, next_line) if each.strip()]
        # A two-column form has its labels down the first column, and no header.
        is_form = len(named) == 2 and not field_of(named[1]) and bool(field_of(named[0]))
        is_form = is_form and bool(row) and bool(field_of(row[0]))
        is_list = (
            ", " in line and sum(each not in (None, Field.CLINICAL) for each in header.fields) < 2
        )
        if named and not is_form and not is_list and _fits(header, next_line, may_be_cut=True):
            return header
    return None


def _is_heading(cell: str) -> bool:
    return bool(_HEADING.fullmatch(cell.strip())) and len(cell.split()) <= 4


def _split(separator: re.Pattern[str], line: str) -> list[str]:
    edges = [0, *(at for pair in _separators(separator, line) for at in pair), len(line)]
    return [line[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
