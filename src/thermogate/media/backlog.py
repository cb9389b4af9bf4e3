"""Files that wait on disk for their turn, in order of arrival."""

import threading
from collections import deque

from msgspec import Struct

from thermogate.media.folders import Stamp

# Files are kept in memory up to this size, in case a camera overwrites or deletes them meanwhile.
_MAX_HELD_BYTES = 32 * 2**20


class File(Struct):
    """One version of a file. Its path follows it through renames."""

    path: str
    stamp: Stamp
    data: bytes | None = None
    retimed_ns: int | None = None
    """Its new modification time, if that alone was changed, as a copy does last."""

    def matches(self, stamp: Stamp | None) -> bool:
        """The inode is left out, as FAT and some network shares renumber theirs."""
        if stamp is None or stamp.size != self.stamp.size:
            return False
        return stamp.mtime_ns in (self.stamp.mtime_ns, self.retimed_ns)


class Backlog:
    """One thread puts files in, and another works through them. No file is ever dropped."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._files: deque[File] = deque()
        self._held_bytes = 0
        self._closed = False

    def has_room(self, size: int) -> bool:
        return not self._files or self._held_bytes + size <= _MAX_HELD_BYTES

    def put(self, file: File, data: bytes | None) -> None:
        """`data` is kept while there is room. Otherwise the file is read again at its turn."""
        with self._changed:
            if data and self.has_room(len(data)):
                file.data = data
                self._held_bytes += len(data)
            self._files.append(file)
            self._changed.notify()

    def first(self) -> File | None:
        """Wait for a file, which stays first until `finish`. `None` once closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._files or self._closed)
            return self._files[0] if self._files else None

    def finish(self, file: File) -> None:
        """Take out the file that `first` gave, if it is still there."""
        with self._changed:
            if self._files and self._files[0] is file:
                self._files.popleft()
                self._held_bytes -= len(file.data or b"")
                file.data = None

    def paths(self) -> list[str]:
        with self._changed:
            return [file.path for file in self._files]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
