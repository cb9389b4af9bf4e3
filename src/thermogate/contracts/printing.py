"""Formats values for display."""

import re

# Controls, direction overrides, and the surrogates that stand for undecodable bytes in a name.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape control characters, so that untrusted text is safe to print in a terminal."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def format_bytes(count: int) -> str:
    """A size in MiB or, from 10 GiB up, in GiB."""
    return f"{count / 2**30:,.1f} GiB" if count >= 10 * 2**30 else f"{count / 2**20:,.0f} MiB"
