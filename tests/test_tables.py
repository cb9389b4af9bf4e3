"""The tables that commands print."""

import sys

import click
import pytest
from rich.cells import cell_len

from thermogate.cli.tables import format_table

HEADINGS = ("Name", ">Size")


def lines_of(rows):
    return click.unstyle(format_table(HEADINGS, rows)).splitlines()


@pytest.fixture
def narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda self: True, raising=False)


def test_wide_and_combining_characters_stay_aligned():
    assert lines_of([("領収書.png", "1"), ("cafe\u0301.png", "22")]) == [
        "Name         Size",
        "-----------------",
        "領収書.png      1",
        "cafe\u0301.png       22",
    ]


def test_a_row_is_not_wrapped_in_a_pipe():
    assert len(lines_of([("long name " * 50, "1")])) == 3


@pytest.mark.usefixtures("narrow_terminal")
def test_a_long_cell_wraps_to_the_terminal_and_loses_nothing():
    lines = lines_of([("領収書" * 20, "1")])
    assert max(map(cell_len, lines)) <= 30
    assert "".join(lines).count("書") == 20


@pytest.mark.usefixtures("narrow_terminal")
@pytest.mark.parametrize("padding", ["", " word" * 20])
def test_markup_and_control_codes_are_shown_as_text(padding):
    text = "".join(lines_of([("[red]a :smile: \x1b[2J" + padding, "1")]))
    for shown in ("[red]a", ":smile:", "\\x1b[2J"):
        assert shown in text
