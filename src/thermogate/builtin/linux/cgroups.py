"""Reads the memory limits of this process's cgroups, on cgroup v2, v1 or a hybrid host."""

import re

from msgspec import Struct

from thermogate.builtin.linux.tree import Tree
from thermogate.cgroups import find_cgroups

_UNLIMITED_FROM = 2**62  # v1 shows "no limit" as a huge number.


class Layout(Struct, frozen=True):
    """The file names of one cgroup version."""

    membership: str
    mount: str
    mount_options: str
    limits: tuple[str, ...]
    usage: str
    cache: tuple[str, ...]
    """The lines of `memory.stat` that add up to the page cache."""
    busy: tuple[str, ...]
    """The lines for the part of the cache that is mapped, dirty or being written back."""


V1 = Layout(
    membership="1:memory:",
    mount="sys/fs/cgroup/memory",
    mount_options="cgroup cgroup rw,memory",
    limits=("memory.limit_in_bytes",),
    usage="memory.usage_in_bytes",
    cache=("total_inactive_file", "total_active_file"),
    busy=("total_mapped_file", "total_dirty", "total_writeback"),
)
V2 = Layout(
    membership="0::",
    mount="sys/fs/cgroup",
    mount_options="cgroup2 cgroup2 rw",
    limits=("memory.max", "memory.high"),
    usage="memory.current",
    cache=("inactive_file", "active_file"),
    busy=("file_mapped", "file_dirty", "file_writeback"),
)


class UnreadableError(Exception):
    """A file that sets or measures a limit can't be read, so the headroom is unknown."""


def read_fields(text: str, *names: str) -> list[int | None]:
    """Parse the named numbers from lines such as `Mapped:  12 kB` and `anon 34`."""
    found = (re.search(rf"\n{re.escape(name)}:? +(\d{{1,20}})\b", f"\n{text}") for name in names)
    return [int(match[1]) if match else None for match in found]


class MemoryGroups:
    """This process's memory cgroup and its visible ancestors, innermost first."""

    def __init__(self, tree: Tree, membership: str) -> None:
        self._tree = tree
        self._seen: set[str] = set()
        if not membership and tree.exists(f"{V1.mount}/{V1.usage}"):
            membership = f"{V1.membership}/"
        mountinfo = tree.text("proc/self/mountinfo") or ""
        version, self.folders = find_cgroups("memory", membership, mountinfo)
        self.layout = V1 if version == 1 else V2
        self.fakes_meminfo = " /proc/meminfo " in mountinfo
        """Whether `meminfo` shows a container's figures, as under LXC, and not the host's."""

    def headroom(self, folder: str) -> tuple[int, int] | None:
        """The bytes left under one cgroup's limit, and that limit, or `None` if it has no limit."""
        layout = self.layout
        tree = self._tree
        limit = min(self._limit(f"{folder}/{name}") for name in layout.limits)
        # Only v1 reports the limits of ancestors that aren't visible.
        hides_ancestors = layout is V1 and folder == self.folders[-1]
        if limit >= _UNLIMITED_FROM and not hides_ancestors:
            return None
        stat = tree.text(f"{folder}/memory.stat") or ""
        [inherited] = read_fields(stat, "hierarchical_memory_limit")
        if hides_ancestors and inherited is not None:
            limit = min(limit, inherited)
        if limit >= _UNLIMITED_FROM:
            return None
        usage = tree.number(f"{folder}/{layout.usage}")
        if usage is None or usage < 0:
            raise UnreadableError(f"{layout.usage} can't be read")
        # A model's mapped weights count as cache, but evicting them would stall the model.
        reclaimable = max(0, _total(stat, layout.cache) - _total(stat, layout.busy))
        return max(0, limit - max(0, usage - reclaimable)), limit

    def _limit(self, path: str) -> int:
        text = self._tree.text(path)
        if text is None and path not in self._seen and not self._tree.exists(path):
            return _UNLIMITED_FROM  # The controller is off at this level.
        self._seen.add(path)
        if text == "max":
            return _UNLIMITED_FROM
        if not re.fullmatch(r"[0-9]{1,20}", text or ""):
            raise UnreadableError(f"{path.rpartition('/')[2]} can't be read")
        return int(text or "")


def _total(stat: str, names: tuple[str, ...]) -> int:
    return sum(size or 0 for size in read_fields(stat, *names))
