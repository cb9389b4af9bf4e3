"""The frames of a video at regular times, decoded only as far as each needs.

Packets are cheap to read, and frames are costly to decode. So the packets' timestamps decide which
frame is on screen at each time, and the packets before its keyframe are never decoded.
"""

import math
import struct
from collections import deque
from collections.abc import Iterator
from typing import Any

from PIL import Image

from thermogate.contracts.errors import InvalidInputError
from thermogate.media.packets import FAILURES, Packet
from thermogate.task import Limits

# With keyframes further apart than this, packets are decoded as they come rather than kept.
_MAX_UNDECODED = 1000
_MAX_UNDECODED_BYTES = 32 * 2**20
# Once the decoder has given this many later frames, the wanted one counts as lost.
_MAX_REORDERING = 4
# Some packets hold no frame of their own, such as the second field of an interlaced one.
_NEAR_ENOUGH_MS = 100
_MAX_ASPECT_RATIO = 4
# By the signs of the display matrix's a, b, c and d.
_TRANSPOSES = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


class Video:
    """Iterate over `times`, and call `decode` for those that are wanted."""

    def __init__(
        self, track: Any, packets: Iterator[Packet], limits: Limits, keep_size: bool
    ) -> None:
        self._track = track
        self._decoder = track.codec_context
        if self._decoder.width * self._decoder.height > limits.max_pixels:
            raise InvalidInputError(
                f"the video's frames are too large: over {limits.max_pixels:,} pixels "
                "(limits.max_pixels)"
            )
        self._decoder.options = {"max_pixels": str(limits.max_pixels)}
        self._packets = packets
        self._max_edge = math.inf if keep_size else limits.max_edge
        self.last_read: Packet | None = None
        self.end_ms = 0.0
        """The end of the last frame that has been read."""
        self._has_ended = False
        self._failure: InvalidInputError | None = None
        self._undecoded: deque[Packet] = deque()
        self._undecoded_bytes = 0
        self._upcoming_ms: list[int] = []
        """The display times of the frames that have been read, and follow the current one."""
        self._current_ms = -1
        self._decoded: dict[int, Any] = {}
        self._is_damaged = False
        self._transpose: Image.Transpose | None = None
        self._knows_transpose = False

    def times(self, every_ms: float) -> Iterator[int]:
        """Each multiple of `every_ms` at which a new frame is on screen.

        Raises `InvalidInputError` after the last, if the rest of the video is missing.
        """
        step = 0
        while True:
            time_ms = round(step * every_ms)
            previous_ms = self._current_ms
            self._advance_to(time_ms)
            if self._has_ended and time_ms >= round(self.end_ms):
                break
            if self._current_ms != previous_ms:
                yield time_ms
            elif self._upcoming_ms and self.last_read:  # Skip ahead while one frame stays up.
                next_ms = min(*self._upcoming_ms, self.last_read.settled_ms)
                step = max(step, math.floor(next_ms / every_ms) - 1)
            elif self._has_ended:
                break
            step += 1
        if self._failure:
            raise self._failure

    def decode(self) -> Image.Image:
        """The frame on screen at the latest time: upright, and with square pixels."""
        wanted = self._current_ms
        while wanted not in self._decoded:
            later = sum(shown_ms > wanted for shown_ms in self._decoded)
            if later >= _MAX_REORDERING or not self._decode_next():
                break
        nearest = max((shown_ms for shown_ms in self._decoded if shown_ms <= wanted), default=None)
        tolerance_ms = 0 if self._is_damaged else _NEAR_ENOUGH_MS
        if nearest is None or wanted - nearest > tolerance_ms or self._decoded[nearest].is_corrupt:
            raise InvalidInputError("the frame is damaged")
        try:
            return self._to_image(self._decoded[nearest])
        except FAILURES:
            raise InvalidInputError("the frame's pixel format can't be converted") from None

    def _advance_to(self, time_ms: int) -> None:
        """Read until it is certain which frame is on screen then."""
        while True:
            if shown := [shown_ms for shown_ms in self._upcoming_ms if shown_ms <= time_ms]:
                self._current_ms = max(self._current_ms, *shown)
                self._upcoming_ms = [each for each in self._upcoming_ms if each > time_ms]
            is_certain = self._current_ms == time_ms or (
                self.last_read is not None and self.last_read.settled_ms > time_ms
            )
            if is_certain or not self._read():
                break
            if self._undecoded[-1].data.is_keyframe:
                self._skip_to_keyframe(time_ms)
            while (
                len(self._undecoded) > _MAX_UNDECODED
                or self._undecoded_bytes > _MAX_UNDECODED_BYTES
            ) and len(self._undecoded) > 1:
                self._decode_next()
        self._skip_to_keyframe(time_ms)

    def _read(self) -> bool:
        """Read one more packet. Returns false at the end."""
        try:
            packet = next(self._packets, None)
        except InvalidInputError as error:
            self._failure = error
            packet = None
        if packet is None:
            self._has_ended = True
            return False
        self.last_read = packet
        self._undecoded.append(packet)
        self._undecoded_bytes += packet.data.size
        if not packet.data.is_discard:
            self._upcoming_ms.append(packet.shown_ms)
            self.end_ms = max(self.end_ms, packet.shown_ms + packet.duration_ms)
        return True

    def _skip_to_keyframe(self, time_ms: int) -> None:
        """Drop the packets before the last keyframe that is shown by then."""
        skipped = 0
        for index, packet in enumerate(self._undecoded):
            if packet.shown_ms <= time_ms and packet.data.is_keyframe:
                skipped = index
        if not skipped:
            return
        if not self._decoder.is_open:  # The first packet may hold the codec's only parameters.
            self._decode_next()
            skipped -= 1
        for _ in range(skipped):
            self._undecoded_bytes -= self._undecoded.popleft().data.size
        self._decoder.flush_buffers()
        self._decoded.clear()

    def _decode_next(self) -> bool:
        """Decode one more packet. With none left, drain the decoder and return false."""
        data = None
        if self._undecoded or self._read():
            packet = self._undecoded.popleft()
            data = packet.data
            self._undecoded_bytes -= data.size
            data.pts = packet.shown_ms  # The frame comes out with this.
            data.dts = None
            is_unwanted = packet.shown_ms < self._current_ms - _NEAR_ENOUGH_MS
            self._decoder.skip_frame = "NONREF" if is_unwanted else "DEFAULT"
            if data.is_keyframe:
                self._is_damaged = False
        try:
            frames = self._decoder.decode(data)
        except FAILURES:
            self._is_damaged |= data is not None
            frames = []
        self._decoded |= {frame.pts: frame for frame in frames if frame.pts is not None}
        for passed in sorted(each for each in self._decoded if each <= self._current_ms)[:-1]:
            del self._decoded[passed]
        return data is not None

    def _to_image(self, frame: Any) -> Image.Image:
        aspect_ratio = float(
            self._track.sample_aspect_ratio or self._decoder.sample_aspect_ratio or 1
        )
        if not 1 / _MAX_ASPECT_RATIO <= aspect_ratio <= _MAX_ASPECT_RATIO:
            aspect_ratio = 1
        width = frame.width * max(aspect_ratio, 1)
        height = frame.height / min(aspect_ratio, 1)
        scale = min(1, self._max_edge / max(width, height))
        size = max(1, round(width * scale)), max(1, round(height * scale))
        plane = frame.reformat(*size, "rgb24", interpolation="BICUBIC").planes[0]
        image = Image.frombytes("RGB", size, plane, "raw", "RGB", plane.line_size)
        # Only once: a frame whose side data has been read stays until the garbage collector runs.
        if not self._knows_transpose:
            self._transpose = _find_transpose(frame)
            self._knows_transpose = True
        return image if self._transpose is None else image.transpose(self._transpose)


def _find_transpose(frame: Any) -> Image.Transpose | None:
    """How a player would rotate or mirror the frame, to the nearest quarter turn."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    scale = max(abs(a), abs(b), 1)
    return _TRANSPOSES.get(
        (round(a / scale), round(b / scale), round(c / scale), round(d / scale)),
    )
