"""Rendering the pages of a PDF or a TIFF, in a child process.

A bad page can crash the renderer, draw for ever or allocate gigabytes. In a child process, that
costs only the page. It also keeps PDFium, which is not thread-safe, out of the user's program.
"""

import os
import struct
import subprocess
import sys
import time
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from thermogate.contracts.errors import InvalidInputError
from thermogate.contracts.rasters import ImageFile, Raster
from thermogate.task import Limits

PAGE_TIMEOUT_S = 20
_LENGTH = struct.Struct("!Q")


class Document(Struct, frozen=True):
    source: bytes
    """The file's bytes, or its path."""
    is_path: bool
    limits: Limits
    keep_size: bool
    """Whether a TIFF's pages keep their own size, even over `limits.max_edge`."""

    @classmethod
    def of(cls, file: ImageFile, limits: Limits, keep_size: bool) -> "Document":
        if isinstance(file, bytes):
            return cls(file, False, limits, keep_size)
        # Absolute, since the program may have changed directory since the renderer started.
        return cls(os.fsencode(Path(file).absolute()), True, limits, keep_size)


class Request(Struct, frozen=True):
    timeout_s: float
    open: Document | None = None
    page: int | None = None
    """The page to render, from the document that was opened last."""


class Reply(Struct, frozen=True):
    """Each is followed by a second message: the page as a PPM, or nothing."""

    error: str | None = None
    page_count: int = 0
    size: tuple[int, int] = (0, 0)


class PageRenderer:
    """Has one document open at a time. Its methods raise `InvalidInputError`."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._document: Document | None = None

    def open(self, document: Document) -> int:
        """Returns the number of pages."""
        self._document = document
        reply, _ = self._ask(Request(PAGE_TIMEOUT_S, open=document), "document")
        return reply.page_count

    def render(self, page: int) -> Raster:
        """A page of the open document, counted from 1."""
        if self._process is None and self._document:  # The last page ended the process.
            self.open(self._document)
        reply, ppm = self._ask(Request(PAGE_TIMEOUT_S, page=page), "page")
        return Raster(ppm, *reply.size)

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
        self._process = None

    def _ask(self, request: Request, subject: str) -> tuple[Reply, bytes]:
        process = self._process = self._process or _spawn()
        assert process.stdin
        assert process.stdout
        started = time.monotonic()
        try:
            send(process.stdin, msgspec.msgpack.encode(request))
            reply = msgspec.msgpack.decode(receive(process.stdout), type=Reply)
            ppm = receive(process.stdout)
        except (OSError, EOFError, msgspec.DecodeError):
            self.close()
            if time.monotonic() - started >= request.timeout_s:
                cause = f"it took over {request.timeout_s:g} s to render"
            else:
                cause = "it crashed the renderer, or needs too much memory"
            raise InvalidInputError(f"the {subject} is damaged or too complex: {cause}") from None
        if reply.error:
            raise InvalidInputError(reply.error)
        return reply, ppm


def send(pipe: IO[bytes], data: bytes) -> None:
    pipe.write(_LENGTH.pack(len(data)))
    pipe.write(data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    """One message. Raises `EOFError` if the other process has ended."""
    [size] = _LENGTH.unpack(_read_exactly(pipe, _LENGTH.size))
    return _read_exactly(pipe, size)


def _read_exactly(pipe: IO[bytes], size: int) -> bytes:
    data = pipe.read(size)
    if len(data) < size:
        raise EOFError
    return data


def _spawn() -> "subprocess.Popen[bytes]":
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        # So that glibc gives a page's buffers back to the system, for the model to use.
        "MALLOC_MMAP_THRESHOLD_": str(2**20),
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "thermogate.media.renderer"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # A decoder's complaints may quote the file.
        env=environment,
        start_new_session=True,  # So that Ctrl-C reaches the engine alone.
    )
