"""Deciding what may run and what may be released. No I/O: clock and readings are passed in."""
