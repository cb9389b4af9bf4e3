"""Releasing only text that a screener has cleared. No I/O: the screener and clock are passed in."""
