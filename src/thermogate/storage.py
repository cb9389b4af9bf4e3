"""File helpers: the state folder, atomic writes, and cached digests of large files."""

import codecs
import contextlib
import hashlib
import hmac
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec
import platformdirs

from thermogate.contracts.digests import digest_of
from thermogate.contracts.errors import ConfigurationError

_MIN_CACHED_FILE_BYTES = 2**20


def state_dir() -> Path:
    """The folder for records: `THERMOGATE_HOME`, or else the user's state directory."""
    return Path(os.environ.get("THERMOGATE_HOME") or platformdirs.user_state_dir("thermogate"))


@contextlib.contextmanager
def replacing(path: Path, *, shared: bool = False) -> Iterator[IO[bytes]]:
    """Write a file atomically: `path` is replaced only if the `with` block succeeds.

    An existing file keeps its permissions. A new one is private to its owner, unless `shared`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".tmp")
    try:
        with open(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            os.fsync(descriptor)
        if shared:
            os.chmod(temporary, 0o644)
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def save_state(name: str, record: msgspec.Struct) -> None:
    """Save a record as JSON in the state folder."""
    with _explaining_save_errors(), replacing(state_dir() / name) as temporary:
        temporary.write(msgspec.json.format(msgspec.json.encode(record)) + b"\n")


def keyed_digest(*parts: object) -> str:
    """Like `digest_of`, but safe for content that could be guessed from its hash, such as names.

    It is an HMAC whose key stays in the state folder, so it differs from one host to another.
    """
    return hmac.new(_host_key(), digest_of(*parts).encode(), "sha256").hexdigest()


def _host_key() -> bytes:
    from filelock import FileLock

    path = state_dir() / "digest.key"
    if not path.is_file():
        with _explaining_save_errors(), FileLock(path.with_suffix(".lock")):
            if not path.is_file():  # Another process may have made it while this one waited.
                with replacing(path) as temporary:
                    temporary.write(secrets.token_bytes(32))
    return path.read_bytes()


@contextlib.contextmanager
def _explaining_save_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigurationError(
            f"a record can't be saved under {state_dir()}: {error.strerror}. Set THERMOGATE_HOME "
            "to a folder that can be written"
        ) from None


def numbered_lines(path: Path, max_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Yield each non-blank line with its number. One longer than `max_bytes` comes in pieces."""
    with open(path, "rb") as stream:
        for number, raw in enumerate(iter(lambda: stream.readline(max_bytes), b""), start=1):
            line = raw.removeprefix(codecs.BOM_UTF8)
            if line.strip():
                yield number, line


def forget_cached_pages(path: Path) -> None:
    """Drop a file from the page cache, so that it doesn't count against a cgroup's memory limit."""
    if sys.platform == "linux":
        with open(path, "rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def forget_digests() -> None:
    """Clear the digest cache. A failing disk can corrupt a file without changing its timestamps."""
    shutil.rmtree(state_dir() / "digests", ignore_errors=True)


def digest_file(path: Path) -> str:
    """A file's SHA-256. A large file is hashed again only when its inode, size or times change."""
    stat = path.stat()
    if stat.st_size < _MIN_CACHED_FILE_BYTES:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    # A program can put a file's mtime back, but not its ctime.
    stamp = digest_of(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    cache_file = state_dir() / "digests" / digest_of(os.fsencode(path.resolve()))
    with contextlib.suppress(OSError, ValueError):
        cached_stamp, digest = cache_file.read_text().split()
        if cached_stamp == stamp and len(digest) == len(stamp):
            return digest
    with open(path, "rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    forget_cached_pages(path)
    # If the state folder is read-only, the file is just hashed again next time.
    with contextlib.suppress(OSError), replacing(cache_file) as temporary:
        temporary.write(f"{stamp} {digest}".encode())
    return digest
