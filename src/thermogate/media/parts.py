"""Splitting an input into parts: an image is one, a document has pages, and a video has frames.

PyAV and PDFium are imported only when an input needs them.
"""

import contextlib
import functools
import io
import math
import os
import time
from collections.abc import Callable, Generator, Iterator
from typing import IO, TYPE_CHECKING

from msgspec import Struct

from thermogate.contracts.errors import InvalidInputError
from thermogate.contracts.rasters import ImageFile
from thermogate.media.images import ImageSource, source_name
from thermogate.media.kinds import Kind, kind_of
from thermogate.media.pages import Document, PageRenderer
from thermogate.media.streams import StreamInput
from thermogate.media.tiff_tags import is_document
from thermogate.task import Limits

if TYPE_CHECKING:
    from thermogate.media.pipes import PipedVideo
    from thermogate.media.video import Video

MAX_DOCUMENT_BYTES = 2 * 2**30
# A live frame is never stale before it has waited this long. So frames that arrive in one burst
# all run, if the engine is quick enough.
_GRACE_S = 0.25

Input = ImageSource | StreamInput
Place = tuple[int | None, int | None]
"""A part's `page` and `time_ms`."""
WHOLE_INPUT: Place = (None, None)


class Part(Struct, frozen=True):
    """An image, a page or a frame that has not been decoded yet."""

    load: Callable[[], ImageSource]
    """Decodes it, or raises `InvalidInputError`. Valid only until the next part is taken."""
    page: int | None = None
    time_ms: int | None = None
    arrived_at: float | None = None
    """When a live stream's frame was read, by `time.monotonic`."""
    is_stale: bool = False
    """Whether a live stream has a newer frame waiting."""

    @property
    def place(self) -> Place:
        return self.page, self.time_ms


def input_name(source: Input) -> str | None:
    return source.name if isinstance(source, StreamInput) else source_name(source)


class PartReader:
    """Reads one input at a time. Close it, to end the process that renders pages."""

    def __init__(self, limits: Limits, every_s: float = 1, *, keep_size: bool = False) -> None:
        """With `keep_size`, frames and TIFF pages are not scaled down to `limits.max_edge`."""
        self._limits = limits
        self._every_ms = 1000 * every_s
        self._keep_size = keep_size
        self._renderer = PageRenderer()

    def parts(self, source: Input) -> Generator[Part, None, None]:
        """At least one part. An input that can't be opened gives one that fails to load."""
        try:
            if isinstance(source, StreamInput):
                with contextlib.closing(source):
                    yield from self._split_stream(source)
            elif isinstance(source, str | bytes | os.PathLike):
                yield from self._split_file(source)
            else:
                yield Part(lambda: source)
        except InvalidInputError as error:
            yield _failed_part(str(error))
        except OSError as error:
            yield _failed_part(f"it can't be read: {error.strerror}")

    def close(self) -> None:
        self._renderer.close()

    def _split_file(self, file: ImageFile) -> Iterator[Part]:
        kind = kind_of(file)
        if kind is Kind.VIDEO:
            with _open(file) as stream:
                yield from self._split_video_file(stream)
        elif kind is Kind.PDF or (kind is Kind.TIFF and _is_tiff_document(file)):
            yield from self._split_document(file, kind)
        else:
            yield Part(lambda: file)

    def _split_stream(self, source: StreamInput) -> Iterator[Part]:
        if source.piped:
            yield from self._split_piped_video(source.piped)
        elif source.is_video:
            yield from self._split_video_file(source.rewind())
        else:
            yield from self._split_file(source.read_all(self._limits.max_file_bytes))

    def _split_document(self, file: ImageFile, kind: Kind) -> Iterator[Part]:
        limits = self._limits
        _check_document_size(file, kind, limits)
        count = self._renderer.open(Document.of(file, limits, self._keep_size))
        if count > limits.max_pages:
            raise InvalidInputError(
                f"the {kind.name} has too many pages: over {limits.max_pages:,} (limits.max_pages)"
            )
        is_numbered = kind is Kind.PDF or count > 1
        for page in range(1, count + 1):
            render = functools.partial(self._renderer.render, page)
            yield Part(render, page=page if is_numbered else None)

    def _split_video_file(self, stream: IO[bytes]) -> Iterator[Part]:
        from thermogate.media.packets import Demuxer
        from thermogate.media.video import Video

        with contextlib.closing(Demuxer(stream)) as demuxer:
            video = Video(demuxer.track, demuxer.packets(), self._limits, self._keep_size)
            yield from self._sample_frames(video, None)

    def _split_piped_video(self, piped: "PipedVideo") -> Iterator[Part]:
        from thermogate.media.video import Video

        video = Video(piped.track(), piped.packets(), self._limits, self._keep_size)
        yield from self._sample_frames(video, piped)

    def _sample_frames(self, video: "Video", piped: "PipedVideo | None") -> Iterator[Part]:
        next_ms = 0.0
        try:
            for time_ms in video.times(self._every_ms):
                next_ms = time_ms + self._every_ms
                if piped and piped.is_live and video.last_read:
                    arrived_at = video.last_read.read_at
                    has_waited = time.monotonic() - arrived_at > _GRACE_S
                    is_stale = has_waited and piped.newest_ms >= next_ms
                    yield Part(
                        video.decode, time_ms=time_ms, arrived_at=arrived_at, is_stale=is_stale
                    )
                else:
                    yield Part(video.decode, time_ms=time_ms)
        except InvalidInputError as error:
            yield _failed_part(str(error), time_ms=math.ceil(next_ms) or None)


def _failed_part(cause: str, time_ms: int | None = None) -> Part:
    def fail() -> ImageSource:
        raise InvalidInputError(cause)

    return Part(fail, time_ms=time_ms)


def _open(file: ImageFile) -> IO[bytes]:
    return io.BytesIO(file) if isinstance(file, bytes) else open(file, "rb")


def _is_tiff_document(file: ImageFile) -> bool:
    with _open(file) as stream:
        return is_document(stream)


def _check_document_size(file: ImageFile, kind: Kind, limits: Limits) -> None:
    """The default `max_file_bytes` is for files that are read whole, so documents get more."""
    size = len(file) if isinstance(file, bytes) else os.path.getsize(file)
    is_default = limits.max_file_bytes == Limits().max_file_bytes
    max_bytes = MAX_DOCUMENT_BYTES if is_default else limits.max_file_bytes
    if size > max_bytes:
        setting = "" if is_default else " (limits.max_file_bytes)"
        raise InvalidInputError(f"the {kind.name} is too large: over {max_bytes:,} bytes{setting}")
