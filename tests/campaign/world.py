"""What is really so on a lane's device, in memory that all of its processes share."""

import ctypes
import mmap
from enum import IntEnum

MARKER = "Xyzzy-Plugh"
IDENTIFIER = "5550188"
MAX_INPUTS = 2**20
BUDGET = {"max_latency_ms": 1000, "max_queue_ms": 1000, "max_output_age_ms": 1400}

Fault = IntEnum(
    "Fault",
    """kill hang throw leak misanswer
    hot blind broken frozen stuck flap
    slow backwards suspend stop warm
    full_disk kill_parent kill_paused corrupt_record twin idle_kill linger dawdle""",
)
SENSOR_FAULTS = (Fault.hot, Fault.blind, Fault.broken, Fault.frozen, Fault.stuck, Fault.flap)


class World(ctypes.Structure):
    _fields_ = (
        ("clock_offset_s", ctypes.c_double),
        ("sensor_fault", ctypes.c_int),
        ("bad_reads_left", ctypes.c_int),  # Counted only once the spoilt result has been written.
        ("output_bytes", ctypes.c_long),
        ("warm_reads_left", ctypes.c_int),
        ("doomed", ctypes.c_int),  # A worker whose engine is to be killed once it has paused it.
        ("cap_at_kill_khz", ctypes.c_int),
        ("server", ctypes.c_int),  # The process id of the marathon's `thermogate serve`.
        ("leaker", ctypes.c_int),
        ("leaked_mib", ctypes.c_int),
        ("calls_under_a_hold", ctypes.c_int),
        ("plan", ctypes.c_ubyte * MAX_INPUTS),  # By input. A fault is cleared as it strikes.
    )

    @classmethod
    def open(cls, path):
        with open(path, "a+b") as file:
            if not file.tell():
                file.truncate(ctypes.sizeof(cls))
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))


def in_letters(number):
    """Digits would be redacted."""
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))


def stamped(number):
    """Three bytes that are never all zero, to start an image or a recording with."""
    return (number | 2**23).to_bytes(3)


def number_of(data):
    return int.from_bytes(data[:3]) & ~(2**23)
