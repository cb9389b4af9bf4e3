"""Asks a screener which ranges of a text are identifiers, and redacts them."""

from collections.abc import Iterable

from thermogate.contracts.calls import answers, infer_as
from thermogate.contracts.errors import ScreeningError
from thermogate.contracts.screening import Screener, ScreenRequest, ScreenResult

REDACTED = "[REDACTED]"
UNRESOLVED = "the screener could not decide what to redact"

TextRange = tuple[int, int]
"""The start and end offsets of part of a text."""


def merge(ranges: Iterable[TextRange]) -> list[TextRange]:
    """Sort the ranges, and merge those that touch or overlap."""
    merged: list[TextRange] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def redact(text: str, ranges: Iterable[TextRange]) -> str:
    """Replace each range of the text with `[REDACTED]`."""
    parts: list[str] = []
    done = 0
    for start, end in merge(ranges):
        parts += text[done:start], REDACTED
        done = end
    return "".join([*parts, text[done:]])


def ranges_of(result: ScreenResult) -> list[TextRange]:
    return merge((span.start, span.end) for span in result.spans)


def find_identifiers(screener: Screener, text: str, digest: str) -> list[TextRange]:
    """The ranges to redact in a complete text. Raises `ScreeningError` if in doubt."""
    result = ask_screener(screener, ScreenRequest(text), digest)
    if result.unresolved:
        raise ScreeningError(UNRESOLVED)
    return ranges_of(result)


def ask_screener(screener: Screener, request: ScreenRequest, digest: str) -> ScreenResult:
    """Call the screener, and check that the answer is its own and is for this request.

    Raises `ScreeningError` if it isn't, or if the screener fails.
    """
    try:
        result = infer_as(screener, request, digest)
    except Exception as error:
        # Raise outside this block: chaining this exception could leak the text in its message.
        why = f"raised {type(error).__name__}"
    else:
        if answers(result, request, digest):
            assert isinstance(result, ScreenResult)
            return result
        why = "is not the pinned one, or answered for other text"
    raise ScreeningError(f"the screener {why}")
