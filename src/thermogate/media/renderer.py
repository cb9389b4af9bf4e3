"""The process that renders pages for `PageRenderer`. It ends when its standard input closes."""

import contextlib
import faulthandler
import io
import sys
from pathlib import Path
from typing import IO, Protocol

import msgspec
from msgspec.structs import replace

from thermogate.contracts.errors import InvalidInputError
from thermogate.contracts.rasters import Raster
from thermogate.media.kinds import HEAD_BYTES, Kind, kind_of_head
from thermogate.media.pages import Document, Reply, Request, receive, send

_MAX_MEMORY_BYTES = 2 * 2**30


class _Pages(Protocol):
    page_count: int

    def render(self, page: int) -> Raster: ...


class _Server:
    def __init__(self) -> None:
        self._stream: IO[bytes] = io.BytesIO()
        self._pages: _Pages | None = None

    def answer(self, request: Request) -> tuple[Reply, bytes]:
        subject = "document" if request.open else "page"
        try:
            if request.open:
                self._pages = self._open(request.open)
                return Reply(page_count=self._pages.page_count), b""
            assert self._pages
            assert request.page
            raster = self._pages.render(request.page)
            return Reply(size=(raster.width, raster.height)), raster.ppm
        except InvalidInputError as error:
            cause = str(error)
        except MemoryError:
            cause = f"the {subject} needs too much memory to render"
        except Exception:  # Decoders raise many types, and some of their messages quote the file.
            cause = f"the {subject} is damaged"
        return Reply(error=cause), b""

    def _open(self, document: Document) -> _Pages:
        self._stream.close()
        if document.is_path:
            self._stream = open(document.source, "rb")  # noqa: SIM115
        else:
            self._stream = io.BytesIO(document.source)
        kind = kind_of_head(self._stream.read(HEAD_BYTES))
        self._stream.seek(0)
        if kind is Kind.TIFF:
            from thermogate.media.tiff import TiffDocument

            limits = document.limits
            if document.keep_size:
                limits = replace(limits, max_edge=limits.max_pixels)
            return TiffDocument(self._stream, limits)
        from thermogate.media.pdf import PdfDocument

        return PdfDocument(self._stream, document.limits)


def _limit_resources() -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the page.
        with contextlib.suppress(ValueError):  # A lower limit is in force already.
            resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
        with contextlib.suppress(OSError):  # If the kernel must kill, let it be this process.
            Path("/proc/self/oom_score_adj").write_text("1000")


def main() -> None:
    _limit_resources()
    server = _Server()
    with contextlib.suppress(EOFError):
        while True:
            request = msgspec.msgpack.decode(receive(sys.stdin.buffer), type=Request)
            # This timer ends the process even inside native code, and even if the parent is gone.
            faulthandler.dump_traceback_later(request.timeout_s, exit=True)
            reply, ppm = server.answer(request)
            faulthandler.cancel_dump_traceback_later()
            send(sys.stdout.buffer, msgspec.msgpack.encode(reply))
            send(sys.stdout.buffer, ppm)
            del ppm  # Or the idle process would keep a page's memory.


if __name__ == "__main__":
    main()
