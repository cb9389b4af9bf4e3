"""Reading kernel files under a root. A failed read is `None`, never a default."""

import glob
import os
import re
import sys
from pathlib import Path

# Describing a sensor must never wait. Reading one may, and the engine bounds that.
_NONBLOCK = getattr(os, "O_NONBLOCK", 0)
_MAX_BYTES = 2**24


def read_number(path: str, base: int = 10) -> int:
    """A file's one integer. Raises `OSError` or `ValueError`.

    This opens the file each time, so that a sensor which is unplugged or renumbered is noticed.
    It uses `os.read` since a file object turns EAGAIN into `None` or a `TypeError`.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return int(os.read(descriptor, 32), base)
    finally:
        os.close(descriptor)


class Tree:
    """`sys` and `proc` under some root. Paths are relative to it."""

    def __init__(self, root: Path) -> None:
        self._root = os.path.join(root, "")
        self.is_linux = root != Path("/") or sys.platform.startswith("linux")

    def absolute(self, path: str) -> str:
        return self._root + path

    def exists(self, path: str) -> bool:
        return os.path.lexists(self._root + path)

    def find(self, pattern: str) -> list[str]:
        """Matching paths, with zone 2 before zone 10."""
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
    """A tree that keeps what it has read, for a capture. A failed read is an empty file."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.files: dict[str, str] = {}

    def text(self, path: str) -> str | None:
        text = super().text(path)
        if text is not None or self.exists(path):
            self.files[path] = f"{text}\n" if text else ""
        return text
