"""Reads kernel files under a root folder. A failed read returns `None`, never a default value."""

import glob
import os
import re
import sys
from pathlib import Path

# Discovery must never block. Reading a temperature may, and the engine puts a timeout on that.
_NONBLOCK = getattr(os, "O_NONBLOCK", 0)
_MAX_BYTES = 2**24


def read_number(path: str, base: int = 10) -> int:
    """Read a file that holds one integer. Raises `OSError` or `ValueError`.

    This opens the file each time, so that a sensor which is unplugged or renumbered is noticed.
    It uses `os.read` because a file object turns EAGAIN into `None` or a `TypeError`.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return int(os.read(descriptor, 32), base)
    finally:
        os.close(descriptor)


class Tree:
    """The `sys` and `proc` folders under a root folder. All paths are relative to that root."""

    def __init__(self, root: Path) -> None:
        self._root = os.path.join(root, "")
        self.is_linux = root != Path("/") or sys.platform.startswith("linux")

    def absolute(self, path: str) -> str:
        return self._root + path

    def exists(self, path: str) -> bool:
        return os.path.lexists(self._root + path)

    def find(self, pattern: str) -> list[str]:
        """The paths that match a glob, in natural order: zone 2 comes before zone 10."""
        found = (path.replace(os.sep, "/") for path in glob.glob(pattern, root_dir=self._root))
        return sorted(found, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(9), path))

    def text(self, path: str) -> str | None:
        data = b""
        try:
            descriptor = os.open(self._root + path, os.O_RDONLY | _NONBLOCK)
            try:
                while len(data) < _MAX_BYTES and (chunk := os.read(descriptor, 2**16)):
                    data += chunk
            finally:
                os.close(descriptor)
        except (OSError, ValueError):
            return None
        return os.fsdecode(data).strip("\0 \r\n\t") or None

    def number(self, path: str) -> int | None:
        text = self.text(path) or ""
        return int(text) if re.fullmatch(r"-?[0-9]{1,20}", text) else None


class RecordingTree(Tree):
    """A `Tree` that records the files it reads. One that can't be read is recorded as empty."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.files: dict[str, str] = {}

    def text(self, path: str) -> str | None:
        text = super().text(path)
        if text is not None or self.exists(path):
            self.files[path] = f"{text}\n" if text else ""
        return text
