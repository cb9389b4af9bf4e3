"""The processes below one process, at any depth."""

import contextlib
import os
import sys
from collections import defaultdict

_MAX_PASSES = 10


class ProcessTree:
    """The descendants of `root`. Create this before that process starts any, then set `root`."""

    root: int

    def __init__(self) -> None:
        self._finder = _ParentFinder()

    def descendants(self) -> list[int]:
        """Their ids, parents first."""
        children = defaultdict(list)
        for pid, parent in self._finder.parents().items():
            children[parent].append(pid)
        found = list(children[self.root])
        for pid in found:
            found.extend(children.pop(pid, ()))
        return found

    def send_signal(self, number: int) -> None:
        """Signal them all, and then any that they started meanwhile."""
        signalled: set[int] = set()
        for _ in range(_MAX_PASSES):
            new = [pid for pid in self.descendants() if pid not in signalled]
            if not new:
                return
            for pid in new:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)
            signalled.update(new)


if sys.platform == "linux":

    class _ParentFinder:
        """Skips the processes that are older than itself, so a search takes under a millisecond."""

        def __init__(self) -> None:
            self._older = _list_processes()

        def parents(self) -> dict[int, int]:
            parents = {}
            for pid, _ in _list_processes() - self._older:
                with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
                    after_name = stat.read().rpartition(b")")[2]
                    parents[pid] = int(after_name.split()[1])
            return parents

    def _list_processes() -> set[tuple[int, int]]:
        """Each id with its inode, which tells a new process from an old one of the same id."""
        with os.scandir("/proc") as entries:
            return {(int(each.name), each.inode()) for each in entries if each.name.isdigit()}

else:
    import psutil

    class _ParentFinder:
        def parents(self) -> dict[int, int]:
            return {each.pid: each.info["ppid"] for each in psutil.process_iter(["ppid"])}
