"""Finding the files under a folder that are new, and whose writers have finished them."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Iterable
from enum import Enum, auto

from msgspec import Struct
from watchdog import events

from thermogate.contracts.errors import InvalidInputError
from thermogate.media.backlog import Backlog, File
from thermogate.media.folders import Stamp, is_among, is_visible, walk
from thermogate.media.images import looks_unfinished, read_file
from thermogate.media.kinds import Kind, kind_of

_DRAFT_SUFFIXES = (".tmp", ".temp", ".part", ".partial", ".crdownload", ".download", "~")
_MISSING_KEPT = 100_000
_MAX_READ_WHOLE_BYTES = 8 * 2**20  # A larger document or video is read from disk, a part at a time.


class _Writer(Enum):
    """What is known of a file's writer. Only Linux reports that it has closed the file."""

    CLOSED = auto()
    UNKNOWN = auto()
    MAY_REOPEN = auto()
    OPEN = auto()


# How long a file must stay unchanged before it counts as finished.
_QUIET_S = {_Writer.CLOSED: 0.02, _Writer.UNKNOWN: 1, _Writer.MAY_REOPEN: 3, _Writer.OPEN: 60}


class _Arrival(Struct):
    stamp: Stamp
    writer: _Writer
    changed_ns: int
    due_at: float


class Arrivals:
    """Puts each version of a file into the backlog once, however often it is seen or renamed.

    It takes events and scans in any order. Only one thread at a time may use it.
    """

    def __init__(
        self, folder: str, backlog: Backlog, max_file_bytes: int, ignore: Iterable[str]
    ) -> None:
        self._folder = folder
        self._backlog = backlog
        self._max_file_bytes = max_file_bytes
        self._ignore = [os.path.realpath(path) for path in ignore]
        self._known = {path: File(path, stamp) for path, stamp in self._list().items()}
        self._settling: dict[str, _Arrival] = {}
        # Known files that are no longer at their paths, and may have been renamed.
        self._missing: dict[Stamp, list[File]] = {}

    def handle_event(self, event: events.FileSystemEvent, source: str, target: str) -> None:
        """`source` and `target` are the event's paths, or empty if outside the folder."""
        if isinstance(event, events.DirMovedEvent) and not target:
            self._forget_folder(source)
        elif isinstance(event, events.FileMovedEvent):
            self._handle_move(source, target)
        elif isinstance(event, events.FileDeletedEvent):
            self._handle_move(source, "")
        elif isinstance(event, events.FileClosedEvent):
            self._handle_write(source, _Writer.CLOSED)
        elif isinstance(event, events.FileAttribEvent):
            self._handle_retiming(source)
        elif isinstance(event, events.FileModifiedEvent):
            self._handle_write(source, _Writer.OPEN if sys.platform == "linux" else _Writer.UNKNOWN)
        elif isinstance(event, events.FileCreatedEvent) and source not in self._settling:
            stamp = Stamp.of(source)
            is_open = sys.platform == "linux" and stamp and not stamp.size
            self._start_settling(source, _Writer.OPEN if is_open else _Writer.UNKNOWN)

    def scan(self) -> None:
        """Compare what is known with what is on disk."""
        stamps = self._list()
        for path, file in list(self._known.items()):
            if not file.matches(stamps.get(path)):
                self._mark_missing(path)
        for path, stamp in stamps.items():
            is_known = path in self._known or self._follow_rename(path, stamp)
            if not is_known and path not in self._settling:
                self._start_settling(path, _Writer.UNKNOWN)

    def settle(self) -> float:
        """Put the files that are due into the backlog. Returns the time when the next is due."""
        now = time.monotonic()
        for path, arrival in sorted(self._settling.items(), key=lambda item: item[1].changed_ns):
            if arrival.due_at <= now:
                del self._settling[path]
                self._add_if_finished(path, arrival)
            elif arrival.writer in (_Writer.CLOSED, _Writer.UNKNOWN):
                return arrival.due_at  # Keep the order. The rest wait a second at most.
        return min((each.due_at for each in self._settling.values()), default=math.inf)

    def is_misplaced(self, file: File) -> bool:
        """Whether a file has left its path, and no event or scan has shown that yet."""
        return self._known.get(file.path) is file and not file.matches(Stamp.of(file.path))

    def unsettled(self) -> list[str]:
        """New files that have not reached the backlog."""
        return [path for path in self._settling if self._is_new(path, Stamp.of(path))]

    def _list(self) -> dict[str, Stamp]:
        found = ((path, Stamp.of(path)) for path in walk([self._folder]))
        return {path: stamp for path, stamp in found if stamp and self._is_input(path)}

    def _is_input(self, path: str) -> bool:
        is_draft = path.lower().endswith(_DRAFT_SUFFIXES)
        return not is_draft and is_visible(path, self._folder) and not is_among(path, self._ignore)

    def _is_new(self, path: str, stamp: Stamp | None) -> bool:
        if stamp is None or (os.path.isdir(path) and os.access(path, os.R_OK)):
            return False  # A link to a folder is announced as a file.
        file = self._known.get(path)
        if file and file.matches(stamp) and file.stamp.inode == stamp.inode:
            return False
        return not self._follow_rename(path, stamp)

    def _start_settling(self, path: str, writer: _Writer) -> None:
        self._settling.pop(path, None)
        if self._is_input(path) and (stamp := Stamp.of(path)):
            with contextlib.suppress(OSError):
                due_at = time.monotonic() + _QUIET_S[writer]
                self._settling[path] = _Arrival(stamp, writer, os.lstat(path).st_ctime_ns, due_at)

    def _handle_write(self, path: str, writer: _Writer) -> None:
        if file := self._known.get(path):
            file.retimed_ns = None
        arrival = self._settling.get(path)
        stamp = Stamp.of(path)
        # Setting only the time of modification is reported as a write, with no close to follow.
        if arrival and stamp and arrival.writer is _Writer.CLOSED:
            writer = _Writer.CLOSED if stamp.size == arrival.stamp.size else writer
        self._start_settling(path, writer)

    def _handle_retiming(self, path: str) -> None:
        """Handle a change to only a file's times or mode, which is a copy's last step."""
        if not (stamp := Stamp.of(path)):
            return
        if path in self._settling:
            self._settling[path].stamp = stamp
        elif file := self._known.get(path):
            file.retimed_ns = stamp.mtime_ns

    def _handle_move(self, source: str, target: str) -> None:
        writer = self._settling.pop(source).writer if source in self._settling else _Writer.CLOSED
        if target:
            self._mark_missing(source)
            if stamp := Stamp.of(target):
                self._follow_rename(target, stamp)
            self._start_settling(target, writer)
        else:
            self._known.pop(source, None)  # If it comes back, it counts as new.

    def _forget_folder(self, folder: str) -> None:
        """Handle a folder that was moved out. If it comes back, its files count as new."""
        for path in [path for path in self._known if is_visible(path, folder)]:
            del self._known[path]
        for files in self._missing.values():
            files[:] = [file for file in files if not is_visible(file.path, folder)]

    def _mark_missing(self, path: str) -> None:
        if file := self._known.pop(path, None):
            stamp = file.stamp._replace(mtime_ns=file.retimed_ns or file.stamp.mtime_ns)
            self._missing.setdefault(stamp, []).append(file)
            if len(self._missing) > _MISSING_KEPT:
                del self._missing[next(iter(self._missing))]

    def _follow_rename(self, path: str, stamp: Stamp) -> bool:
        """If this is a known file that was renamed, update its path and return true."""
        if not (files := self._missing.get(stamp)):
            return False
        file = self._known[path] = files.pop(0)
        file.path = path
        return True

    def _add_if_finished(self, path: str, arrival: _Arrival) -> None:
        if not (stamp := Stamp.of(path)) or not self._is_new(path, stamp):
            return
        # A file that has waited long behind others must be finished, and needs no check.
        is_overdue = time.monotonic() > arrival.due_at + _QUIET_S[_Writer.MAY_REOPEN]
        is_final = is_overdue or arrival.writer is _Writer.MAY_REOPEN
        data = None
        is_image = kind_of(path) is Kind.IMAGE
        may_read = is_image or stamp.size <= _MAX_READ_WHOLE_BYTES
        if may_read and (not is_final or self._backlog.has_room(stamp.size)):
            with contextlib.suppress(InvalidInputError):  # Its result will say what is wrong.
                data = read_file(path, self._max_file_bytes)
        if Stamp.of(path) != stamp or stamp != arrival.stamp:
            self._start_settling(
                path, _Writer.OPEN if arrival.writer is _Writer.OPEN else _Writer.UNKNOWN
            )
        elif not is_final and (not stamp.size or _may_be_unfinished(data, is_image)):
            self._start_settling(path, _Writer.MAY_REOPEN)
        else:
            file = self._known[path] = File(path, stamp)
            self._backlog.put(file, data)


def _may_be_unfinished(data: bytes | None, is_image: bool) -> bool:
    """A PDF has an end marker, and so do most images. A video has none, so it always may be."""
    if not is_image and kind_of(data) is not Kind.TIFF:
        return not (data and data.rstrip().endswith(b"%%EOF"))
    return bool(data and looks_unfinished(data))
