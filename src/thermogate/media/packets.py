"""A video's compressed frames, on a timeline that starts at zero and has no jumps."""

import itertools
import time
from collections.abc import Iterator
from typing import IO, Any

import av
from msgspec import Struct

from thermogate.contracts.errors import InvalidInputError

# Formats with no container, and so no timestamps.
_UNTIMED = ("h264", "hevc", "mjpeg", "mpjpeg", "jpeg_pipe", "png_pipe", "ppm_pipe")
# Never a playlist or a script, which FFmpeg would follow to other files or to the network.
_TIMED = ("mov", "matroska", "avi", "mpegts", "mpeg", "flv", "ogg", "asf", "ivf", "nut")
_FORMATS = ",".join([*_TIMED, *_UNTIMED, "yuv4mpegpipe"])
# Before av 19, which needs Python 3.12, a tag that isn't UTF-8 is an error without this option.
LENIENT_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)
FAILURES = (av.FFmpegError, EOFError, OSError, ValueError)

_DEFAULT_FPS = 25
_LIVE_ANALYSIS_US = 300_000  # FFmpeg's own default delays a live stream by five seconds.
# Beyond these, a jump in the timestamps is a restarted clock, or two recordings joined.
_MAX_STEP_BACK_MS = 1000
_MAX_STEP_FORWARD_MS = 60_000
_MAX_SHORTFALL_MS = 1000


class Packet(Struct):
    """One compressed frame. Packets come in decoding order, which may not be display order."""

    data: Any
    shown_ms: int
    settled_ms: float
    """No later packet is shown before this."""
    duration_ms: float
    read_at: float


class Demuxer:
    """Reads the main video track. Its methods raise `InvalidInputError`."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._is_seekable = stream.seekable()
        options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
        if not self._is_seekable:
            options["analyzeduration"] = str(_LIVE_ANALYSIS_US)
        try:
            self._container: Any = av.open(stream, "r", options=options, **LENIENT_TAGS)
        except FAILURES:
            raise InvalidInputError(
                "it is not an image or a video in a format that is read, or it is truncated or "
                "corrupt"
            ) from None
        self.track = self._container.streams.best("video")
        if self.track is None or av.stream.Disposition.attached_pic in self.track.disposition:
            raise InvalidInputError("it is not an image, and has no video track")
        if self.track.codec_context is None:
            raise InvalidInputError("the video is in a codec that can't be decoded")
        self._format = self._container.format.name.split(",")[0]
        self.has_timestamps = self._format not in _UNTIMED

    def packets(self) -> Iterator[Packet]:
        """From the first keyframe on. Raises at the end if the video stops before it should."""
        end_ms = 0.0
        try:
            for packet in self._on_timeline():
                end_ms = max(end_ms, packet.shown_ms + packet.duration_ms)
                yield packet
            is_whole = end_ms > 0 and end_ms + _MAX_SHORTFALL_MS >= self._declared_ms()
        except FAILURES:
            is_whole = False
        if not is_whole:
            raise InvalidInputError(
                f"the video is truncated or corrupt after {end_ms / 1000:.1f} s"
            )

    def close(self) -> None:
        self._container.close()

    def _on_timeline(self) -> Iterator[Packet]:
        tick_ms = 1000 * float(self.track.time_base)
        usual_ms = 1000 / float(self.track.guessed_rate or _DEFAULT_FPS)
        may_jump = self._format in ("mpegts", "mpeg")
        max_step_ms = _MAX_STEP_FORWARD_MS if may_jump else float("inf")
        offset_ms: float | None = None
        last_ms = end_ms = 0.0
        all_packets = (data for data in self._container.demux(self.track) if data.size)
        for data in itertools.dropwhile(lambda data: not data.is_keyframe, all_packets):
            duration_ms = (data.duration or 0) * tick_ms or usual_ms
            stamp = data.dts if data.pts is None else data.pts
            if stamp is None or not self.has_timestamps:
                shown_ms = settled_ms = end_ms
            else:
                if offset_ms is None:
                    # A trimmed MP4 starts with frames that are decoded, but never shown.
                    first = (self.track.start_time or 0) if data.is_discard else stamp
                    offset_ms = -first * tick_ms
                elif data.dts is not None:
                    step_ms = data.dts * tick_ms + offset_ms - last_ms
                    if not -_MAX_STEP_BACK_MS <= step_ms <= max_step_ms:
                        offset_ms = end_ms - stamp * tick_ms
                shown_ms = stamp * tick_ms + offset_ms
                if data.dts is None:
                    settled_ms = shown_ms - _MAX_STEP_BACK_MS
                else:
                    settled_ms = data.dts * tick_ms + offset_ms
            last_ms = settled_ms
            end_ms = max(end_ms, shown_ms + duration_ms)
            yield Packet(data, round(shown_ms), settled_ms, duration_ms, time.monotonic())

    def _declared_ms(self) -> float:
        """How long the header says that the track is, or 0 if that can't be relied on."""
        track = self.track
        if self._format == "mov":
            return 1000 * float((track.duration or 0) * track.time_base)
        if not self._is_seekable:  # A writer on a pipe can't go back to correct its header.
            return 0
        if self._format == "avi" and track.frames < 2**30:
            return 1000 * float(track.frames * track.time_base)
        if self._format == "matroska":
            return _matroska_end_ms(self._container, track) - (track.start_time or 0) * (
                1000 * float(track.time_base)
            )
        return 0


def _matroska_end_ms(container: Any, track: Any) -> float:
    """The container's duration may be that of a longer track, so a track's own tag comes first."""
    if tag := track.metadata.get("DURATION"):
        hours, minutes, seconds = map(float, tag.split(":"))
        return 1000 * (3600 * hours + 60 * minutes + seconds)
    return (container.duration or 0) / 1000 if len(container.streams) == 1 else 0
