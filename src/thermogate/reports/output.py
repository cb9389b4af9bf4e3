"""A batch's results file, which an interrupted batch can be resumed from."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import filelock

from thermogate.contracts.chat import ChatRequest
from thermogate.contracts.digests import digest_of
from thermogate.contracts.errors import ConfigurationError, ThermogateError
from thermogate.contracts.fields import Fields
from thermogate.engine.result import Result
from thermogate.media.folders import (
    STANDARD_INPUT,
    Stamp,
    file_id,
    head_digest,
    location,
    stamp_text,
)
from thermogate.reports.questions import DIGEST_CHARS, question_digests
from thermogate.reports.resume import EarlierResults
from thermogate.reports.rows import Format, JsonLines, Provenance
from thermogate.reports.spreadsheet import Csv
from thermogate.storage import replacing
from thermogate.task import Task


class OutputFile:
    """JSON Lines or CSV. Each row is written whole or not at all, and no released one is lost."""

    def __init__(
        self,
        path: Path,
        task: Task,
        question: ChatRequest | Fields,
        inputs: Sequence[str],
        *,
        resume: bool,
    ) -> None:
        self._path = path
        self._digests = question_digests(task, question)
        self._ladder: dict[str, str] = {}
        self._screener: str | None = None
        self._descriptor: int | None = None
        # Taken now, so that a file which is edited while it runs is run again on resuming.
        self._stamps = {name: stamp_text(name) for name in inputs}
        _check_writable(path)
        self._lock = _acquire_lock(path)
        try:
            self._has_rows = path.exists() and path.stat().st_size > 0
            if self._has_rows and not resume:
                raise ConfigurationError(
                    f"{path} already holds results. Add --resume to continue that batch, or "
                    "choose another file"
                )
            self._format: Format = Csv(question) if _is_csv(path) else JsonLines()
            self.earlier = EarlierResults(path, self._stamps, self._digests)
            for row in self._format.read(path) if self._has_rows else ():
                self.earlier.add(row)
        except BaseException:
            self._lock.release()
            raise

    def use_models(
        self, digests: Mapping[str, str], screener: str | None, *, may_mix: bool
    ) -> str | None:
        """Take the models that answer from now on, and compare them with the earlier results'.

        Returns anything that a person should be told.
        """
        self._ladder = {name: digest[:DIGEST_CHARS] for name, digest in digests.items()}
        self._screener = screener and screener[:DIGEST_CHARS]
        return self.earlier.compare_models(self._ladder, self._screener, may_mix=may_mix)

    def write(self, result: Result, stamp: Stamp | None = None) -> None:
        """`stamp` is that of the content that ran, if the file may have changed since."""
        row = self._format.encode(result, self._provenance(result, stamp))
        try:
            descriptor = self._open()
            if not os.fstat(descriptor).st_size:
                row = self._format.header() + row
            _append_whole(descriptor, row)
            # What took a model's time should outlast a power cut.
            if result.latency_ms is not None:
                os.fsync(descriptor)
        except OSError as error:
            raise ThermogateError(
                f"--output can't be written: {error.strerror}. The results so far are kept; fix "
                f"that, then add --resume ({self._path})"
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._lock.release()

    def _provenance(self, result: Result, stamp: Stamp | None) -> Provenance:
        name = result.input or ""
        file = os.devnull if name == STANDARD_INPUT else name
        return Provenance(
            input=name,
            page=result.page,
            time_ms=result.time_ms,
            reason=result.reason,
            mode=result.mode,
            path=location(file),
            stamp=str(stamp or self._stamps.get(file) or stamp_text(file)),
            head_digest=head_digest(file) if result.ready else None,
            # A watched file that is written again is the next picture, and no edit of the last.
            file_id=None if stamp else file_id(file),
            prompt_digest=self._digests[0],
            ladder=self._ladder,
            screener=self._screener,
        )

    def _open(self) -> int:
        """Opened at the first result, so that a run which fails before then changes nothing."""
        if self._descriptor is not None:
            if not os.fstat(self._descriptor).st_nlink:
                raise ThermogateError(
                    f"--output was removed or replaced during the run ({self._path})"
                )
            return self._descriptor
        if self._has_rows:
            with replacing(self._path.resolve()) as draft:
                draft.write(self._format.header())
                draft.writelines(self.earlier.take_kept_rows())
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
        self._descriptor = os.open(self._path, flags, 0o666)
        return self._descriptor


def _check_writable(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise ConfigurationError(f"--output must be a regular file ({path})")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ConfigurationError(f"--output can't be written; check its folder ({path})")


def _acquire_lock(path: Path) -> filelock.BaseFileLock:
    # Not on the file, which resuming replaces, nor beside it, where it would be left behind.
    name = f"thermogate-{digest_of(os.fsencode(path.resolve()))[:16]}.lock"
    lock = filelock.FileLock(Path(tempfile.gettempdir(), name), timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise ConfigurationError(f"--output is in use by another run ({path})") from None
    return lock


def _is_csv(path: Path) -> bool:
    """By its name, unless it already holds JSON Lines."""
    if path.suffix.lower() != ".csv":
        return False
    if not path.exists():
        return True
    with open(path, "rb") as stream:
        return stream.read(1) != b"{"


def _append_whole(descriptor: int, data: bytes) -> None:
    end = os.fstat(descriptor).st_size
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except BaseException:
        if data:
            os.ftruncate(descriptor, end)
        raise
