"""Video on a pipe, and whether it is live.

A camera can't send video faster than it happens, and a file that is piped in comes as fast as it is
read. So a thread reads ahead of the engine, and measures the video's lead over the clock. While the
lead grows, or once the thread is far ahead, it is a file. When the lead has stopped growing for a
second, it is live. No frame is dropped until then.
"""

import io
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from thermogate.contracts.errors import InvalidInputError
from thermogate.media.packets import Demuxer, Packet

_MAX_AHEAD_MS = 30_000
_MAX_AHEAD_BYTES = 128 * 2**20
_JITTER_S = 0.25
_CLOCK_DRIFT = 0.02  # A camera's clock may run this much faster than ours.
_STEADY_S = 0.5
# Video with no timestamps is live if it comes more slowly than this.
_MAX_CAMERA_FPS = 150


class Pace:
    """Judges whether a video is live, from when each frame arrives. It does no I/O."""

    def __init__(self) -> None:
        self._best_lead_s = -math.inf
        self._best_at = 0.0
        self._best_video_s = 0.0
        self._steady_since: float | None = None
        self.is_live = False

    def observe(self, video_s: float, now: float) -> None:
        lead_s = video_s - now
        # The video must move on too, since a file may come in bursts with stalls between them.
        is_steady = now - self._best_at >= _STEADY_S and video_s > self._best_video_s
        tolerance_s = _JITTER_S + _CLOCK_DRIFT * (now - self._best_at)
        if lead_s > self._best_lead_s + tolerance_s:
            self._best_lead_s = lead_s
            self._best_at = now
            self._best_video_s = video_s
            self._steady_since = None
        elif is_steady and self._steady_since is None:
            self._steady_since = now
        self.is_live = self._steady_since is not None and now - self._steady_since >= _STEADY_S


class PipedVideo:
    """Starts to read at once. Its methods raise `InvalidInputError`."""

    def __init__(self, head: bytes, read_some: Callable[[int], bytes], live: bool | None) -> None:
        """`head` has been read already. `live` overrides the judgement of the video's pace."""
        self._known_live = live
        self._pace = Pace()
        self._changed = threading.Condition()
        self._waiting: deque[Packet] = deque()
        self._waiting_bytes = 0
        self._track: Any = None
        self._failure: Exception | None = None
        self._has_ended = False
        self._is_closed = False
        self.newest_ms = 0.0
        """How far the video has arrived."""
        pipe = _Rejoined(head, read_some)
        threading.Thread(target=self._run, args=[pipe], name="thermogate-pipe", daemon=True).start()

    @property
    def is_live(self) -> bool:
        return self._pace.is_live if self._known_live is None else self._known_live

    def track(self) -> Any:
        """Wait for the video's header."""
        with self._changed:
            self._changed.wait_for(lambda: self._track or self._has_ended or self._is_closed)
        if self._track is None:
            raise self._failure or InvalidInputError("it was closed before any video came")
        return self._track

    def packets(self) -> Iterator[Packet]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._has_ended or self._is_closed)
                if not self._waiting:
                    break
                packet = self._waiting.popleft()
                self._waiting_bytes -= packet.data.size
                self._changed.notify_all()
            yield packet
        if self._failure:
            raise self._failure

    def close(self) -> None:
        """Stop reading, and end any wait for a packet. Any thread may call it."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _run(self, pipe: Any) -> None:
        try:
            demuxer = Demuxer(pipe)
            self._track = demuxer.track
            packets = demuxer.packets()
            if not demuxer.has_timestamps:
                packets = self._timed_by_arrival(packets)
            for count, packet in enumerate(packets):
                video_s = packet.settled_ms / 1000
                if not demuxer.has_timestamps:
                    video_s = count / _MAX_CAMERA_FPS
                self._pace.observe(video_s, packet.read_at)
                if not self._put(packet):
                    break
        except Exception as error:
            self._failure = error
        finally:
            with self._changed:
                self._has_ended = True
                self._changed.notify_all()

    def _put(self, packet: Packet) -> bool:
        """Blocks while too much is waiting. False once closed."""
        with self._changed:
            if self._is_full() and not self.is_live:
                self._known_live = False  # From now on, its pace is the engine's.
            self._changed.wait_for(lambda: not self._is_full() or self._is_closed)
            self._waiting.append(packet)
            self._waiting_bytes += packet.data.size
            self.newest_ms = packet.settled_ms
            self._changed.notify_all()
            return not self._is_closed

    def _is_full(self) -> bool:
        if self._waiting_bytes > _MAX_AHEAD_BYTES:
            return True
        if self.is_live or not self._waiting:
            return False
        return self.newest_ms - self._waiting[0].settled_ms > _MAX_AHEAD_MS

    def _timed_by_arrival(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """A camera's real rate is seldom the one that FFmpeg assumes, so the clock is used."""
        started_at = None
        last_ms = -1
        for packet in packets:
            started_at = packet.read_at if started_at is None else started_at
            if self.is_live:
                packet.shown_ms = round(1000 * (packet.read_at - started_at))
            last_ms = packet.shown_ms = max(packet.shown_ms, last_ms + 1)
            packet.settled_ms = last_ms
            yield packet


class _Rejoined(io.RawIOBase):
    """A stream with its head put back. A read returns whatever has come, however little."""

    def __init__(self, head: bytes, read_some: Callable[[int], bytes]) -> None:
        self._head = head
        self._read_some = read_some

    def read(self, size: int = -1, /) -> bytes:
        if not self._head:
            return self._read_some(size) or b""
        data = self._head[:size]
        self._head = self._head[size:]
        return data

    def readable(self) -> bool:
        return True
