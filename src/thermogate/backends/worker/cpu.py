"""A process's use of the CPU."""

import contextlib
import os
import time
from pathlib import Path


def used_and_waited_s() -> tuple[float, float]:
    """How long this process's threads have run, and have waited while others had the CPU.

    Only Linux reports the second. Elsewhere it is 0.
    """
    _, waited_s = used_and_waited_by(os.getpid())
    return time.process_time(), waited_s


def used_and_waited_by(pid: int) -> tuple[float, float]:
    """The same for any process, without its ended threads. Both are 0 except on Linux."""
    used_ns = waited_ns = 0
    with contextlib.suppress(OSError):  # The process may end meanwhile, and so may a thread.
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                used, waited, _ = (thread / "schedstat").read_bytes().split()
                used_ns += int(used)
                waited_ns += int(waited)
    return used_ns / 1e9, waited_ns / 1e9
