"""A folder as a source of inputs.

File system events find new files quickly, and scans find those that events miss. There is no event
for a renamed parent, a mount, a linked subfolder, another machine's write, or a subfolder beyond
the system's limit on watches. So this is the only part of thermogate that polls while idle.
"""

import contextlib
import os
import queue
import stat
import sys
import threading
import time
from collections.abc import Iterable
from typing import Self

from watchdog import events
from watchdog.observers import Observer

from thermogate.contracts.errors import ConfigurationError, InvalidInputError, ThermogateError
from thermogate.media.arrivals import Arrivals
from thermogate.media.backlog import Backlog, File
from thermogate.media.folders import Stamp
from thermogate.media.images import read_file
from thermogate.media.kinds import Kind, kind_of

_CHECK_EVERY_S = 2
_GONE_AFTER_S = 6
# The share of one core that scans may take, so that a large folder is scanned less often.
_IDLE_SHARE = 0.002
_BUSY_SHARE = 0.1
_EVENTS = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileAttribEvent),
    *(events.FileClosedEvent, events.FileMovedEvent, events.FileDeletedEvent),
    *(events.DirCreatedEvent, events.DirMovedEvent, events.DirDeletedEvent, events.EventsLostEvent),
]


class FolderWatch(events.FileSystemEventHandler):
    """Puts each new file under a folder into `backlog`, once it has been written."""

    def __init__(self, folder: str, max_file_bytes: int, ignore: Iterable[str] = ()) -> None:
        self.backlog = Backlog()
        self.failure: Exception | None = None
        """Why the watch ended by itself. The backlog is closed then."""
        self._folder = folder
        self._max_file_bytes = max_file_bytes
        self._lock = threading.Lock()
        self._arrivals = Arrivals(folder, self.backlog, max_file_bytes, ignore)
        self._events: queue.SimpleQueue[events.FileSystemEvent | None] = queue.SimpleQueue()
        self._observing = contextlib.ExitStack()
        self._thread = threading.Thread(target=self._run, name="thermogate-watch", daemon=True)
        self._stopped = False
        self._real_folder = ""
        self._identity: tuple[str, int, int] | None = None
        self._found_at = self._scanned_at = time.monotonic()
        self._scan_cost_s = 0.0
        self._needs_scan = False

    def __enter__(self) -> Self:
        self._attach()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self._events.put(None)
        self._thread.join()

    def read(self, file: File) -> bytes | str:
        """The bytes of a file in the backlog, as they arrived. Raises `InvalidInputError`.

        For a document or a video that was too large to keep in memory, it returns the path.
        """
        if file.data:
            return file.data
        with self._lock:
            if self._arrivals.is_misplaced(file):
                self._arrivals.scan()  # It may have been renamed a moment ago.
            if file.matches(Stamp.of(file.path)):
                if kind_of(file.path) is not Kind.IMAGE:
                    return file.path
                data = read_file(file.path, self._max_file_bytes)
                if file.matches(Stamp.of(file.path)):
                    return data
        raise InvalidInputError("it was removed or overwritten before its turn came")

    def undone(self) -> list[str]:
        """Once the watch has ended, the files that arrived and have not had their turn."""
        with self._lock:
            if _identify(self._folder):
                self._arrivals.scan()
            return self.backlog.paths() + self._arrivals.unsettled()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        self._events.put(event)

    def _run(self) -> None:
        try:
            with self._observing:
                received: list[events.FileSystemEvent | None] = []
                while not self._stopped:
                    with self._lock:
                        wake_at = self._update(filter(None, received))
                    received = []
                    with contextlib.suppress(queue.Empty):
                        received.append(
                            self._events.get(timeout=max(wake_at - time.monotonic(), 0))
                        )
                    received += [self._events.get() for _ in range(self._events.qsize())]
        except Exception as error:  # End the watch, rather than miss files in silence.
            self.failure = error
        finally:
            self.backlog.close()

    def _update(self, received: Iterable[events.FileSystemEvent]) -> float:
        """Bring the backlog up to date. Returns the time of the next update, if no event comes."""
        for event in received:
            self._arrivals.handle_event(
                event, self._name(event.src_path), self._name(event.dest_path)
            )
            self._needs_scan |= event.is_directory
            if isinstance(event, events.DirDeletedEvent) and event.src_path == self._real_folder:
                self._identity = None  # One made in its place may get the same inode.
        if not self._attach():
            return time.monotonic() + _CHECK_EVERY_S / 10
        if time.monotonic() >= self._scan_at():
            started_s = time.thread_time()
            self._arrivals.scan()
            self._scan_cost_s = time.thread_time() - started_s
            self._scanned_at = time.monotonic()
            self._needs_scan = False
        return min(self._arrivals.settle(), self._scan_at(), time.monotonic() + _CHECK_EVERY_S)

    def _scan_at(self) -> float:
        if self._needs_scan:
            return self._scanned_at + self._scan_cost_s / _BUSY_SHARE
        return self._scanned_at + max(self._scan_cost_s / _IDLE_SHARE, _CHECK_EVERY_S)

    def _attach(self) -> bool:
        """Watch the folder that the path leads to now. Returns false if there is none."""
        identity = _identify(self._folder)
        if identity is None:
            self._identity = None
            if time.monotonic() - self._found_at > _GONE_AFTER_S:
                raise ThermogateError(
                    f"the watched folder has gone, or can no longer be read ({self._folder})"
                )
            return False
        self._found_at = time.monotonic()
        if identity != self._identity:
            self._identity = identity
            self._needs_scan = True
            self._observe(identity[0])
        return True

    def _observe(self, real_folder: str) -> None:
        self._observing.close()
        self._real_folder = real_folder
        # So that a file moved in from outside is known to be whole.
        options = {"generate_full_events": True} if sys.platform == "linux" else {}
        observer = Observer(**options)
        self._observing.callback(observer.stop)
        try:
            observer.schedule(self, real_folder, recursive=True, event_filter=_EVENTS)
            observer.start()
        except FileNotFoundError:
            self._identity = None  # It has gone again already.
        except OSError as error:
            self._observing.close()
            raise ConfigurationError(
                f"the folder can't be watched: {error.strerror} ({self._folder})"
            ) from None

    def _name(self, reported: str | bytes) -> str:
        """An event's path, under the folder as it was given. Empty if it is not under it."""
        path, inside = os.fsdecode(reported), os.path.join(self._real_folder, "")
        return os.path.join(self._folder, path[len(inside) :]) if path.startswith(inside) else ""


def _identify(folder: str) -> tuple[str, int, int] | None:
    with contextlib.suppress(OSError):
        status = os.stat(folder)
        if stat.S_ISDIR(status.st_mode) and os.access(folder, os.R_OK):
            return os.path.realpath(folder), status.st_dev, status.st_ino
    return None
