"""A real memory limit: a cgroup v1 group under this process's own."""

import os
import re
from pathlib import Path
from typing import Self

from support import MIB

SKIPPED = "Skipped: this needs a cgroup v1 memory group that it may write to."


def own_group() -> Path | None:
    """This process's memory group, if groups may be made in it."""
    own = re.search(r":memory:/(.*)", Path("/proc/self/cgroup").read_text())
    folder = Path("/sys/fs/cgroup/memory", own[1]) if own else None
    return folder if folder and os.access(folder, os.W_OK) else None


class MemoryGroup:
    """The group exists within a `with` block."""

    def __init__(self, limit_mib: int) -> None:
        self._folder = own_group() / f"thermogate-{os.getpid()}"
        self._limit_mib = limit_mib

    def __enter__(self) -> Self:
        self._folder.mkdir()
        (self._folder / "memory.limit_in_bytes").write_text(str(self._limit_mib * MIB))
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.rmdir()

    def join(self) -> None:
        """Move the calling process into it. Give this to `subprocess` as `preexec_fn`."""
        (self._folder / "cgroup.procs").write_text(str(os.getpid()))

    def count_kills(self) -> int:
        control = (self._folder / "memory.oom_control").read_text()
        return int(re.search(r"oom_kill (\d+)", control)[1])
