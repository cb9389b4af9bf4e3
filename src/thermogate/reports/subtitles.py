"""Formats a transcript's passages as lines of text, or as SRT and WebVTT cues."""

from typing import Literal

from thermogate.contracts.printing import printable
from thermogate.engine.passage import Passage

_OPEN_GAP_MS = 5000
"""How long to show a gap that has no end time."""
_VTT_ESCAPES = {ord("&"): "&amp;", ord("<"): "&lt;", ord(">"): "&gt;"}
# SRT has no escapes, but players interpret <tags> and {codes}, so use similar-looking characters.
_SRT_ESCAPES = {ord("<"): "\u2039", ord(">"): "\u203a", ord("{"): "(", ord("}"): ")"}


def format_words(passage: Passage) -> str:
    """A passage as one line: its text, or a description of the gap."""
    if passage.text is not None:
        return printable(" ".join(passage.text.split()))
    end = "the end" if passage.end_ms is None else _timestamp(passage.end_ms)
    return f"[gap from {_timestamp(passage.start_ms)} to {end}: {passage.reason}]"


def format_cue(passage: Passage, kind: Literal["srt", "vtt"], number: int) -> str:
    """Format a passage as one subtitle cue. `number` counts from 1.

    In a file, put a blank line after each cue, and start WebVTT with its `WEBVTT` header.
    """
    decimal_mark = "," if kind == "srt" else "."
    escapes = _SRT_ESCAPES if kind == "srt" else _VTT_ESCAPES
    start_ms = passage.start_ms
    end_ms = start_ms + _OPEN_GAP_MS if passage.end_ms is None else passage.end_ms
    end_ms = max(end_ms, start_ms + 1)
    times = f"{_timestamp(start_ms, decimal_mark)} --> {_timestamp(end_ms, decimal_mark)}"
    cue = f"{times}\n{format_words(passage).translate(escapes)}\n"
    return f"{number}\n{cue}" if kind == "srt" else cue


def _timestamp(ms: int, decimal_mark: str = ".") -> str:
    seconds, ms = divmod(ms, 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{ms:03}"
