"""Where the recordings in an audio file begin and end, going by its own structure.

FFmpeg stops silently at the end that a header declares, even if more audio follows. It is also
silent about a truncated file.
"""

import io
import re
from collections.abc import Iterator
from typing import IO, Any, Literal

SIGNATURE = re.compile(rb"(RIFF|RF64)....WAVE|FORM....AIF|....ftyp|OggS\0|fLaC|\x1aE\xdf\xa3", re.S)
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_OGG_FIRST_PAGE = 2
_OGG_LAST_PAGE = 4
_SEGMENT = b"\x18\x53\x80\x67"
_CLUSTER = b"\x1f\x43\xb6\x75"
# A recorder that writes to a pipe can't go back to its header, and leaves about 2 or 4 GiB there.
_UNKNOWN_SIZES = range(2**31 - 2**16, 2**31 + 1), range(2**32 - 2**16, 2**32)


class Recording(io.RawIOBase):
    """A byte range of a file that FFmpeg can read as a file of its own."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file = file
        self._start = start
        self._position = 0
        self.size = size
        self.is_cut = False
        self.outgrew_header = False

    def peek(self, offset: int, count: int) -> bytes:
        self._file.seek(self._start + min(offset, self.size))
        return self._file.read(max(0, min(count, self.size - offset)))

    def readinto(self, buffer: Any) -> int:
        data = self.peek(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True


def recordings(file: IO[bytes]) -> Iterator[Recording]:
    """The file's recordings: several if files were concatenated. The last may be only junk."""
    start = 0
    size = file.seek(0, io.SEEK_END)
    while start < size:
        recording = Recording(file, start, size - start)
        end = _declared_end(recording) or recording.size
        recording.is_cut = end > recording.size
        rest = recording.peek(end, 64)
        if len(rest) < 64 or rest.startswith(_TAGS):
            end = recording.size
        elif recording.peek(0, 4) == b"RIFF" and not SIGNATURE.match(rest):
            recording.outgrew_header = True  # Its recorder stopped before it could update the size.
            end = recording.size
        recording.size = end
        yield recording
        start += end


def _declared_end(recording: Recording) -> int | None:
    """The offset at which the recording says that it ends, or `None` if it doesn't say."""
    head = recording.peek(0, 28)
    # RF64 and Wave64 are the two kinds of WAV that can be over 4 GiB.
    if head.startswith(b"RF64"):
        size = int.from_bytes(head[20:], "little")
        return size + 8 if 0 < size < 2**62 else None
    if head.startswith(b"riff"):
        size = int.from_bytes(head[16:24], "little")
        return size if 0 < size < 2**62 else None
    if head.startswith(b"caff"):
        return _end_of_caf(recording)
    if head.startswith((b"RIFF", b"FORM")):
        return _end_of_chunks(recording, "little" if head.startswith(b"RIFF") else "big")
    if head.startswith(b"OggS"):
        return _end_of_pages(recording)
    if head.startswith(b"\x1aE\xdf\xa3"):
        return _end_of_elements(recording)
    return _end_of_boxes(recording) if head[4:8] == b"ftyp" else None


def _end_of_chunks(recording: Recording, byte_order: Literal["little", "big"]) -> int | None:
    """WAV and AIFF. After the declared samples come more chunks, or undeclared samples."""
    at = 12
    is_past_samples = False
    while _CHUNK_NAME.fullmatch(name := recording.peek(at, 4)) and name not in (b"RIFF", b"FORM"):
        size = int.from_bytes(recording.peek(at + 4, 4), byte_order)
        if any(size in sizes for sizes in _UNKNOWN_SIZES) and not is_past_samples:
            return None
        if is_past_samples and at + 8 + size > recording.size:
            break
        is_past_samples |= name in (b"data", b"SSND")
        at += 8 + size
        if size % 2 and recording.peek(at, 1) == b"\0":  # Some writers leave the padding out.
            at += 1
    return at if is_past_samples else None


def _end_of_caf(recording: Recording) -> int | None:
    at = 8
    while _CHUNK_NAME.match(header := recording.peek(at, 12)) and not header.startswith(b"caff"):
        if (size := int.from_bytes(header[4:], signed=True)) < 0:
            return None
        at += 12 + size
    return at


def _end_of_pages(recording: Recording) -> int | None:
    """Ogg. Each stream in it has a first page and a last."""
    at = open_streams = 0
    while len(header := recording.peek(at, 27)) == 27:
        if not header.startswith(b"OggS"):
            return None  # Damage in the middle, which decoding finds.
        at += 27 + header[26] + sum(recording.peek(at + 27, header[26]))
        open_streams += bool(header[5] & _OGG_FIRST_PAGE) - bool(header[5] & _OGG_LAST_PAGE)
        if not open_streams:
            return at
    return recording.size + 1


def _end_of_elements(recording: Recording) -> int | None:
    """WebM and Matroska. A browser leaves the sizes of the outer elements unknown."""
    at = 0
    while (header := recording.peek(at, 12)) and not (at and SIGNATURE.match(header)):
        header = header.ljust(12, b"\x01")
        name_length = 9 - header[0].bit_length()
        size_length = 9 - header[name_length].bit_length()
        if name_length > 4 or size_length > 8:
            return None
        unknown = 2 ** (7 * size_length) - 1
        size = int.from_bytes(header[name_length : name_length + size_length]) & unknown
        at += name_length + size_length
        if size != unknown or not header.startswith((_SEGMENT, _CLUSTER)):
            at += size
    return at


def _end_of_boxes(recording: Recording) -> int | None:
    """MP4 and M4A."""
    at = 0
    while (header := recording.peek(at, 16)) and not (at and SIGNATURE.match(header)):
        size = int.from_bytes(header[:4])
        size = int.from_bytes(header[8:]) if size == 1 else size
        if size < 8 or not _CHUNK_NAME.fullmatch(header[4:8]):
            return None
        at += size
    return at
