"""Telling documents and video from images, by a file's first bytes."""

import os
import re
from enum import Enum, auto

HEAD_BYTES = 1024

# Some programs put text before a PDF's header. An image's header would have a zero byte by then.
_PDF = re.compile(rb"[^\0]*?%PDF-\d")
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_STILL_BRANDS = re.compile(rb"heic|heix|mif1|msf1|avif|avis|crx ")
_VIDEO = re.compile(
    rb"""
      ....(ftyp|moov|mdat|wide)     # MP4, QuickTime
    | \x1aE\xdf\xa3                 # Matroska, WebM
    | RIFF....AVI
    | (....)?G.{187}(....)?G.{187}(....)?G   # MPEG transport stream, with or without time codes
    | \0\0\x01\xba                  # MPEG program stream
    | \0\0\0\x01                    # H.264 or H.265 with no container
    | \x30\x26\xb2\x75              # Windows Media
    | FLV\x01 | OggS | DKIF | YUV4MPEG2 | nut/
    """,
    re.DOTALL | re.VERBOSE,
)
# Their pixels start early, and could look like a transport stream.
_UNCOMPRESSED_IMAGE = re.compile(rb"BM|P\d\s|GIF8")


class Kind(Enum):
    IMAGE = auto()
    """Or anything unknown, which the image decoder then refuses."""
    TIFF = auto()
    PDF = auto()
    VIDEO = auto()


def kind_of_head(head: bytes) -> Kind:
    if head.startswith(_TIFF):
        return Kind.TIFF
    if _UNCOMPRESSED_IMAGE.match(head):
        return Kind.IMAGE
    if _PDF.match(head):
        return Kind.PDF
    if head[4:8] == b"ftyp" and _STILL_BRANDS.search(head[: int.from_bytes(head[:4])]):
        return Kind.IMAGE
    return Kind.VIDEO if _VIDEO.match(head) else Kind.IMAGE


def kind_of(source: object) -> Kind:
    """The kind of a path or of a file's bytes. What can't be read counts as an image."""
    if isinstance(source, bytes):
        return kind_of_head(source[:HEAD_BYTES])
    # Only a regular file is opened, since opening a pipe could block for ever.
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):
        return Kind.IMAGE
    # By its first bytes, this is one JPEG.
    if os.fspath(source).lower().endswith((".mjpeg", ".mjpg")):
        return Kind.VIDEO
    try:
        with open(source, "rb", buffering=0) as stream:
            return kind_of_head(stream.read(HEAD_BYTES))
    except OSError:
        return Kind.IMAGE
