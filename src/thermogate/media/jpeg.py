"""What JPEG needs beyond Pillow: decoding in little memory, and files with no end marker.

Some cameras and scanners leave the marker out of a file that holds every pixel. Adding the marker
isn't enough: libjpeg would then accept a truncated file too, and paint the missing part grey.
"""

import io
import math
import re
from collections.abc import Iterator

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

START = b"\xff\xd8"
_END = b"\xff\xd9"
_START_OF_SCAN = b"\xff\xda"
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
# A decoder that still needs data reads this as pixels, whichever restart marker it expects next.
_FILLER = b"".join(bytes(range(0x55, 0xFF)) + bytes([0xFF, 0xD0 + n]) for n in range(8))
_COEFFICIENTS = 64
_DRAFT_SHARE = 0.9


def draft(image: JpegImageFile, max_edge: int) -> None:
    """Decode at 1/2, 1/4 or 1/8 size, which is almost free, if that leaves nearly `max_edge`."""
    scale = _DRAFT_SHARE * max_edge / max(image.size)
    image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))


def coefficient_bytes(image: JpegImageFile) -> int:
    """A progressive file's decoder keeps every coefficient, whatever size it decodes at."""
    if "progressive" not in image.info:
        return 0
    blocks = [across * down for _, across, down, _ in image.layer]
    return 2 * image.width * image.height * sum(blocks) // max(blocks)


def lacks_end(data: bytes) -> bool:
    """Whether this is a JPEG with no end marker. A phone may put a video after the marker."""
    if not data.startswith(START) or data.endswith(_END):
        return False
    return all(marker != _END for marker, _ in _segments(data))


def load_without_end(data: bytes, max_edge: int) -> Image.Image:
    """Decode a JPEG that has no end marker. Raises `EOFError` if any pixel is missing.

    It is decoded with and without filler at its end. If the two differ, the filler was needed.
    """
    data = data.rstrip(b"\xff")  # The marker's first byte may be there.
    plain, filled = (JpegImageFile(io.BytesIO(data + end)) for end in (_END, _FILLER + _END))
    draft(plain, max_edge)
    draft(filled, max_edge)
    if not _has_every_scan(data, plain) or plain.tobytes() != filled.tobytes():
        raise EOFError
    return plain


def _has_every_scan(data: bytes, image: JpegImageFile) -> bool:
    """Whether the scans cover each coefficient of each component, down to its last bit."""
    covered: set[tuple[int, int]] = set()
    for marker, header in _segments(data):
        if marker == _START_OF_SCAN:
            is_partial = "progressive" in image.info
            first, last, bits = header[-3:] if is_partial else (0, _COEFFICIENTS - 1, 0)
            if bits & 0x0F == 0:
                covered |= {(each, n) for each in header[1:-3:2] for n in range(first, last + 1)}
    return len(covered) == image.layers * _COEFFICIENTS


def _segments(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each marker, with the header that follows it."""
    position = 0
    while found := _MARKER.search(data, position):
        start = found.end()
        position = start + int.from_bytes(data[start : start + 2])
        yield found[0], data[start + 2 : position]
