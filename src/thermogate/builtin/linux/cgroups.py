"""The control groups that limit this process's memory: v2, v1, hybrid or none."""

import re
from pathlib import PurePosixPath

from msgspec import Struct

from thermogate.builtin.linux.tree import Tree

_UNLIMITED_FROM = 2**62  # v1 has no word for it, only a huge number.


class Layout(Struct, frozen=True):
    """The file names of one cgroup version."""

    membership: str
    mount: str
    mount_options: str
    limits: tuple[str, ...]
    usage: str
    inactive: str
    active: str
    mapped: str


V1 = Layout(
    "1:memory:",
    "sys/fs/cgroup/memory",
    "cgroup cgroup rw,memory",
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    "total_inactive_file",
    "total_active_file",
    "total_mapped_file",
)
V2 = Layout(
    "0::",
    "sys/fs/cgroup",
    "cgroup2 cgroup2 rw",
    ("memory.max", "memory.high"),
    "memory.current",
    "inactive_file",
    "active_file",
    "file_mapped",
)


class UnreadableError(Exception):
    """A file that sets or measures a limit can't be read, so the headroom is unknown."""


def read_fields(text: str, *names: str) -> list[int | None]:
    """Numbers from lines such as `Mapped:  12 kB` and `anon 34`."""
    found = (re.search(rf"\n{re.escape(name)}:? +(\d{{1,20}})\b", f"\n{text}") for name in names)
    return [int(match[1]) if match else None for match in found]


class Cgroups:
    """This process's group and each ancestor that it can see, innermost first."""

    def __init__(self, tree: Tree, membership: str) -> None:
        self._tree = tree
        self._seen: set[str] = set()
        # On a hybrid host there is a `0::/` line too, but memory is counted on v1.
        on_v1 = re.search(r"^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:(.*)$", membership, re.MULTILINE)
        on_v2 = re.search(r"^0::(.*)$", membership, re.MULTILINE)
        v1_mounted = not on_v2 and tree.exists(f"{V1.mount}/{V1.usage}")
        self.layout = V1 if on_v1 or v1_mounted else V2
        line = on_v1 or on_v2
        mount, inside = self._locate(PurePosixPath(line[1] if line else "/"))
        self.folders = [str(mount / level) for level in (inside, *inside.parents)]

    def _locate(self, group: PurePosixPath) -> tuple[PurePosixPath, PurePosixPath]:
        """The mount point, and the group's path inside it. A container mounts only a subtree."""
        mounts = []
        for line in (self._tree.text("proc/self/mountinfo") or "").splitlines():
            place, _, filesystem = line.partition(" - ")
            fields, kind = place.split(" "), filesystem.split(" ")
            has_memory = kind[0] == "cgroup" and "memory" in kind[-1].split(",")
            if len(fields) > 4 and (has_memory if self.layout is V1 else kind[0] == "cgroup2"):
                mounts.append((_unescape(fields[3]), _unescape(fields[4]).lstrip("/")))
        # The mount with the shortest root shows the most ancestors.
        mounts = sorted(mounts, key=lambda mount: len(mount[0])) or [("/", self.layout.mount)]
        for root, point in mounts:
            if group.is_relative_to(root) and ".." not in (inside := group.relative_to(root)).parts:
                return PurePosixPath(point), inside
        return PurePosixPath(mounts[0][1]), PurePosixPath()

    def headroom(self, folder: str) -> tuple[int, int] | None:
        """What is left under one level's limit, and that limit; `None` if it has none."""
        layout, tree = self.layout, self._tree
        limit = min(self._limit(f"{folder}/{name}") for name in layout.limits)
        # Only v1 tells of limits on ancestors that can't be seen.
        hides_ancestors = layout is V1 and folder == self.folders[-1]
        if limit >= _UNLIMITED_FROM and not hides_ancestors:
            return None
        inactive, active, mapped, inherited = read_fields(
            tree.text(f"{folder}/memory.stat") or "",
            layout.inactive,
            layout.active,
            layout.mapped,
            "hierarchical_memory_limit",
        )
        if hides_ancestors and inherited is not None:
            limit = min(limit, inherited)
        if limit >= _UNLIMITED_FROM:
            return None
        usage = tree.number(f"{folder}/{layout.usage}")
        if usage is None or usage < 0:
            raise UnreadableError(f"{layout.usage} can't be read")
        # A model's mapped weights look like cache, but dropping them would only stall the model.
        unmapped = max(0, (inactive or 0) + (active or 0) - (mapped or 0))
        return max(0, limit - max(0, usage - min(inactive or 0, unmapped))), limit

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


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)
