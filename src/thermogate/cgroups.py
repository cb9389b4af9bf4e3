"""Finds a process's cgroup folders on a cgroup v2, v1 or hybrid host."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple


class Cgroups(NamedTuple):
    version: int
    folders: list[str]
    """The process's cgroup and its visible ancestors, innermost first, with no leading slash."""


def find_cgroups(controller: str, membership: str, mountinfo: str) -> Cgroups:
    """Find the cgroups of a controller, such as `cpu` or `memory`.

    `membership` is the text of `/proc/self/cgroup`, and `mountinfo` of `/proc/self/mountinfo`.
    """
    # A hybrid host also has a v2 line (`0::/`), but a controller that is on v1 isn't on v2.
    on_v1 = re.search(rf"(?m)^\d+:(?:[^:]*,)?{controller}(?:,[^:]*)?:(.*)$", membership)
    line = on_v1 or re.search(r"(?m)^0::(.*)$", membership)
    mounts = []
    for entry in mountinfo.splitlines():
        mount, _, filesystem = entry.partition(" - ")
        mount_fields = mount.split(" ")
        filesystem_fields = filesystem.split(" ")
        filesystem_type = filesystem_fields[0]
        if on_v1:
            matches = filesystem_type == "cgroup" and controller in filesystem_fields[-1].split(",")
        else:
            matches = filesystem_type == "cgroup2"
        if matches and len(mount_fields) > 4:
            root, point = map(_unescape, mount_fields[3:5])
            mounts.append((root, point.lstrip("/")))
    default_point = f"sys/fs/cgroup/{controller}" if on_v1 else "sys/fs/cgroup"
    group = PurePosixPath(line[1] if line else "/")
    point, inside = _locate(group, mounts or [("/", default_point)])
    return Cgroups(1 if on_v1 else 2, [str(point / level) for level in (inside, *inside.parents)])


def _locate(group: PurePosixPath, mounts: list[tuple[str, str]]) -> tuple[str, PurePosixPath]:
    """The mount point, and the group's path inside it. A container mounts only a subtree."""
    # The mount with the shortest root shows the most ancestors.
    mounts = sorted(mounts, key=lambda mount: len(mount[0]))
    for root, point in mounts:
        if group.is_relative_to(root):
            inside = group.relative_to(root)
            if ".." not in inside.parts:
                return point, inside
    return mounts[0][1], PurePosixPath()


def _unescape(field: str) -> str:
    """Decode the octal escapes that mountinfo uses for spaces and other special characters."""
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)
