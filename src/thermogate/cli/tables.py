"""Text tables for the terminal.

A table that fits is padded here, using rich's character widths. rich's own `Table` takes tens of
milliseconds to import, so it is loaded only when cells must wrap to fit the terminal.
"""

import shutil
import sys
from collections.abc import Iterable, Sequence

import click
from rich.cells import cell_len

from thermogate.contracts.printing import printable

_GAP = "   "


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Lay out a table. A heading that starts with `>` aligns its column to the right."""
    align_right = [heading.startswith(">") for heading in headings]
    names = [heading.removeprefix(">") for heading in headings]
    table = [[printable(cell) for cell in row] for row in (names, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    total_width = sum(widths) + len(_GAP) * (len(widths) - 1)

    # Rows are never wrapped in a pipe or a file, so that grep sees each one whole.
    terminal_width = shutil.get_terminal_size().columns
    if sys.stdout.isatty() and total_width > terminal_width:
        return _format_wrapped(table, align_right, terminal_width)

    header, *body = (_GAP.join(map(_pad, row, widths, align_right)).rstrip() for row in table)
    return "\n".join([click.style(header, bold=True), "-" * total_width, *body])


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    click.echo(format_table(headings, rows))


def _pad(cell: str, width: int, align_right: bool) -> str:
    padding = " " * (width - cell_len(cell))
    return padding + cell if align_right else cell + padding


def _format_wrapped(table: list[list[str]], align_right: list[bool], width: int) -> str:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Table

    names, *rows = table
    layout = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, is_right in zip(names, align_right, strict=True):
        layout.add_column(name, justify="right" if is_right else "left", overflow="fold")
    for row in rows:
        layout.add_row(*row)
    # Cells hold users' text, which must not be read as markup or emoji codes.
    console = Console(width=width, markup=False, emoji=False, highlight=False)
    with console.capture() as capture:
        console.print(layout)
    return capture.get().removesuffix("\n")
