"""An input that comes from an open binary stream, such as standard input."""

import io
import re
from typing import IO, TYPE_CHECKING

from thermogate.contracts.errors import InvalidInputError
from thermogate.media.kinds import HEAD_BYTES, Kind, kind_of_head

if TYPE_CHECKING:
    from thermogate.media.pipes import PipedVideo

_CHUNK_BYTES = 2**16
# A camera may send images one after another, with no container. By the way that the first image
# starts, this is where a second one starts.
_NEXT_IMAGE = {
    b"\xff\xd8": re.compile(rb"\xff\xd9\0{0,32}\xff\xd8\xff"),
    b"\x89PNG": re.compile(rb"IEND.{4}\x89PNG", re.DOTALL),
    b"P6": re.compile(rb".P6\n\d+ \d+\n255\n", re.DOTALL),
}
_MAX_MATCH_BYTES = 64
_MAX_STREAMED_IMAGE_BYTES = 32 * 2**20


class StreamInput:
    """Creating one finds out what the stream holds, and starts to read ahead if it is piped video.

    `live` says whether that video is live. `None` leaves it to be judged by its pace.
    """

    def __init__(self, stream: IO[bytes], name: str | None = None, live: bool | None = None):
        self.name = name
        self._stream = stream
        self._read_some = getattr(stream, "read1", stream.read)
        self._head = bytearray()
        while len(self._head) < HEAD_BYTES and self._read_more():
            pass
        head = bytes(self._head[:HEAD_BYTES])
        kind = kind_of_head(head)
        is_multipart = head.startswith(b"--")  # As a network camera sends JPEGs.
        self.is_video = kind is Kind.VIDEO or is_multipart or self._has_second_image()
        self.piped: PipedVideo | None = None
        if self.is_video and not stream.seekable() and not _has_index_at_end(head):
            from thermogate.media import pipes

            self.piped = pipes.PipedVideo(bytes(self._head), self._read_some, live)

    def read_all(self, max_bytes: int) -> bytes:
        while len(self._head) <= max_bytes and self._read_more():
            pass
        if len(self._head) > max_bytes:
            raise InvalidInputError(
                f"it is too large: over {max_bytes:,} bytes (limits.max_file_bytes)"
            )
        data = bytes(self._head)
        self._head.clear()
        return data

    def rewind(self) -> IO[bytes]:
        """The stream, back at its start. For a video that `piped` isn't reading."""
        if not self._stream.seekable():
            raise InvalidInputError(
                "this MP4 has its index at the end, so it can't be read from a pipe; give the "
                "file's name, or redirect it with <"
            )
        self._stream.seek(-len(self._head), io.SEEK_CUR)
        return self._stream

    def close(self) -> None:
        """Stop reading. The stream itself stays open."""
        if self.piped:
            self.piped.close()

    def _read_more(self) -> bool:
        """Add whatever has arrived to the head. Returns false at the end of the stream."""
        chunk = self._read_some(_CHUNK_BYTES) or b""
        self._head += chunk
        return bool(chunk)

    def _has_second_image(self) -> bool:
        """Read until a second image starts, or the stream ends."""
        patterns = [each for start, each in _NEXT_IMAGE.items() if self._head.startswith(start)]
        # A phone's photo may have a preview or a depth map after it.
        is_photo = b"Exif\0\0" in self._head[:HEAD_BYTES]
        if not patterns or is_photo:
            return False
        searched = 0
        while not patterns[0].search(self._head, searched):
            searched = max(0, len(self._head) - _MAX_MATCH_BYTES)
            if len(self._head) > _MAX_STREAMED_IMAGE_BYTES or not self._read_more():
                return False
        return True


def _has_index_at_end(head: bytes) -> bool:
    """Whether an MP4's frames (`mdat`) come before its index (`moov`)."""
    at = 0
    while head[at + 4 : at + 8] in (b"ftyp", b"free", b"wide", b"skip", b"uuid"):
        at += max(8, int.from_bytes(head[at : at + 4]))
    return head[at + 4 : at + 8] == b"mdat"
