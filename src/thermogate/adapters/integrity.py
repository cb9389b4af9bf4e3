"""Detects damaged model files. A model with zeroed weights would still load, and answer wrongly."""

import fnmatch
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from thermogate.storage import digest_file

MANIFEST = "thermogate.sha256"
"""A folder's digests, in the format of `sha256sum`."""


def write_manifest(folder: Path, revision: str | None) -> None:
    lines = [f"# revision {revision}\n"] if revision else []
    for file in sorted(filter(Path.is_file, folder.rglob("*"))):
        with open(file, "rb") as stream:  # Flush it, or a power cut could damage a listed file.
            os.fsync(stream.fileno())
        lines.append(f"{digest_file(file)}  {file.relative_to(folder)}\n")
    (folder / MANIFEST).write_text("".join(lines), encoding="utf-8")


class Manifest:
    """The digests and revision in a folder's manifest. Both are empty if it has none."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.exists = (folder / MANIFEST).is_file()
        text = (folder / MANIFEST).read_text("utf-8", errors="replace") if self.exists else ""
        entries = re.findall(r"(?m)^([0-9a-f]{64}) [ *](?:\./)?([^\0\n]+)$", text)
        self.digests = {name: digest for digest, name in entries if name != MANIFEST}
        self.revision = next(iter(re.findall(r"(?m)^# revision (\S+)$", text)), None)

    def faults(self, patterns: Sequence[str]) -> list[str]:
        """Describe each changed or missing file, and each unlisted one that matches `patterns`."""
        faults = []
        for name, digest in self.digests.items():
            try:
                if digest_file(self._folder / name) != digest:
                    faults.append(f"{name} has changed")
            except FileNotFoundError:
                faults.append(f"{name} is missing")
            except OSError as error:
                faults.append(f"{name} can't be read: {error.strerror}")
        if self.exists:
            names = [name for name in os.listdir(self._folder) if not name.startswith(".")]
            loaded = {name for pattern in patterns for name in fnmatch.filter(names, pattern)}
            faults += [f"{name} is not in {MANIFEST}" for name in sorted(loaded - {*self.digests})]
        return faults


def damaged_downloads(folder: Path) -> list[str]:
    """The downloads whose content doesn't match the digest that names their blob in the cache."""
    is_download = folder.parent.name == "snapshots"
    links = sorted(folder.rglob("*") if is_download else folder.iterdir())
    return [link.relative_to(folder).as_posix() for link in links if _is_damaged_blob(link)]


def _is_damaged_blob(link: Path) -> bool:
    blob = link.readlink() if link.is_symlink() else link
    if blob.parent.name != "blobs" or not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", blob.name):
        return False
    try:
        if digest_file(link) == blob.name:
            return False
        # The hub names a small file by its git object hash instead.
        header = b"blob %d\0" % link.stat().st_size
        algorithm = hashlib.sha1 if len(blob.name) == 40 else hashlib.sha256
        with open(link, "rb") as stream:
            return hashlib.file_digest(stream, lambda: algorithm(header)).hexdigest() != blob.name
    except OSError:
        return True
