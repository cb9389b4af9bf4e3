"""Decides which calls may run and which results may be released.

Nothing here does I/O: the caller passes in the clock and the sensor readings.
"""
