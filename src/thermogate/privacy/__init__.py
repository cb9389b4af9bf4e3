"""Releases text only after a screener has checked it for identifiers.

Nothing here does I/O: the caller passes in the screener and the clock.
"""
