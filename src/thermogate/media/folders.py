"""Listing the inputs in files and folders, and telling one version of a file from another."""

import functools
import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from thermogate.contracts.errors import ConfigurationError

MAX_INPUTS = 1_000_000
STANDARD_INPUT = "-"
# Left in folders of photos by file managers, and never meant as inputs.
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
_HEAD_BYTES = 2**16
_HEAD_DIGEST_CHARS = 16
_FS_IOC_GETVERSION = 0x80087601


class Stamp(NamedTuple):
    """A file's size, time and inode, which change when it is written or replaced."""

    size: int
    mtime_ns: int
    inode: int

    @classmethod
    def of(cls, path: str) -> "Stamp | None":
        try:
            status = os.stat(path)
        except OSError:
            return None
        return cls(status.st_size, status.st_mtime_ns, status.st_ino)

    def __str__(self) -> str:
        """The form that a results file stores."""
        return f"{self.size}:{self.mtime_ns}"


def stamp_text(path: str) -> str:
    return str(Stamp.of(path) or "")


def head_digest(path: str) -> str | None:
    """A digest of the file's start, to tell apart files of the same size and time."""
    if not os.path.isfile(path):  # Opening a pipe could block for ever.
        return None
    try:
        with open(path, "rb") as stream:
            return hashlib.sha256(stream.read(_HEAD_BYTES)).hexdigest()[:_HEAD_DIGEST_CHARS]
    except OSError:
        return None


def file_id(path: str) -> str | None:
    """The file's inode and generation. A new file may reuse the inode, but not the generation."""
    if sys.platform != "linux" or not os.path.isfile(path):
        return None
    import fcntl

    try:
        with open(path, "rb") as stream:
            generation = fcntl.ioctl(stream, _FS_IOC_GETVERSION, bytes(8))
            inode = os.fstat(stream.fileno()).st_ino
    except OSError:  # This file system has none, as on a camera card.
        return None
    return f"{inode}:{generation.hex()}" if any(generation) else None


def find_inputs(paths: Iterable[str], ignore: Iterable[str] = ()) -> list[str]:
    """Each named file, and every file under each named folder in order of name, once each.

    Hidden files are skipped. No extension is, since a file's content decides its type.
    """
    resolve = functools.cache(os.path.realpath)
    own = [os.path.realpath(path) for path in ignore]
    seen = set()
    inputs = []
    for file in walk(paths):
        if (place := location(file, resolve)) not in seen and not is_among(file, own):
            seen.add(place)
            inputs.append(file)
        if len(inputs) > MAX_INPUTS:
            raise ConfigurationError(f"a batch must have at most {MAX_INPUTS:,} inputs")
    return inputs


def location(path: str, resolve: Callable[[str], str] = os.path.realpath) -> str:
    """The path with its folder resolved. Two links to one file keep different locations."""
    folder, name = os.path.split(path)
    return os.path.join(resolve(folder), name)


def is_among(path: str, real_paths: Iterable[str]) -> bool:
    name = os.path.basename(path)  # Comparing names first spares resolving every path.
    return any(real.endswith(name) and real == os.path.realpath(path) for real in real_paths)


def is_visible(path: str, root: str) -> bool:
    """Whether a path is under `root`, with nothing hidden on the way."""
    inside = os.path.join(root, "")
    steps = path.removeprefix(inside).split(os.sep)
    return path.startswith(inside) and not any(map(_is_clutter, steps))


def walk(roots: Iterable[str]) -> Iterator[str]:
    """The files under each root, by name. Links are followed, and each folder is listed once."""
    walked = set()
    for root in roots:
        pending = [root]
        while pending:
            path = pending.pop()
            try:
                names = os.listdir(path)
            except OSError:
                yield path  # A file, or something unreadable, which is then reported as such.
                continue
            real = os.path.realpath(path)
            is_alias = os.path.islink(path) and is_visible(real, os.path.realpath(root))
            if real not in walked and not is_alias:
                walked.add(real)
                pending += [
                    os.path.join(path, name)
                    for name in sorted(names, reverse=True)
                    if not _is_clutter(name)
                ]


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER
