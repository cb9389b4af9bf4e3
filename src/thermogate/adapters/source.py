"""Where a model comes from, where a converted copy of it is kept, and whether that is intact."""

import contextlib
import fnmatch
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import platformdirs

from thermogate.adapters.integrity import MANIFEST, Manifest, damaged_downloads, write_manifest
from thermogate.contracts.digests import digest_of
from thermogate.contracts.errors import PluginError
from thermogate.contracts.settings import Options
from thermogate.storage import digest_file

# No pickled weights and no Python: loading either would run code from the download.
_CHECKPOINT_FILES = ["*.safetensors", "*.json", "*.jinja", "*.txt", "*.model"]
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")


class ModelSource:
    """What a task's `model` names: a folder if there is one, or else a repository on the hub."""

    def __init__(
        self,
        plugin: str,
        model: str,
        options: Options,
        prepared_files: Sequence[str] = (),
        *,
        revision: str | None = None,
        downloads: Sequence[str] | None = None,
    ) -> None:
        """A folder with a file for each pattern in `prepared_files` is used as it is.

        Otherwise the converted copy is kept in the user's cache, in a folder called `plugin`.
        `revision` pins a hub model to a commit. `downloads` are the patterns of the files to take
        from the hub, where those are not a safetensors checkpoint's.
        """
        self.model = model
        self.local = options.path(model) if options.path(model).is_dir() else None
        self.name = Path(os.path.normpath(self.local or model)).name
        if not self.local and not _HUB_NAME.fullmatch(model):
            raise options.error(
                "model must be a folder that exists, or a hub name such as owner/model"
            )
        self.revision = None if self.local else revision
        self._prepared_files = prepared_files
        self._downloads = downloads
        self._task_file = options.source
        self.folder = self.local or Path()
        if not (self.local and self.is_prepared()):
            # A folder whose files have changed since it was converted is not the same source.
            files = sorted(self.local.iterdir()) if self.local else []
            stamps = [(file.name, file.stat().st_mtime_ns) for file in files if file.is_file()]
            key = digest_of(os.fsencode(self.local or model), repr(stamps))[:12]
            root = os.environ.get("THERMOGATE_MODELS") or platformdirs.user_cache_dir("thermogate")
            self.folder = Path(root, plugin, f"{self.name}-{key}")

    def is_prepared(self) -> bool:
        """Whether there is a converted copy, intact or not. `verify` tells which."""
        listed = Manifest(self.folder).digests
        return all(
            any(self.folder.glob(pattern)) or fnmatch.filter(listed, pattern)
            for pattern in self._prepared_files
        )

    def find(self) -> Path | None:
        """The unconverted model's folder, if it is on this host. Never uses the network."""
        with contextlib.suppress(FileNotFoundError):
            return self.local or self._snapshot(self._downloads, offline=True)
        return None

    def download(self) -> Path:
        """The unconverted model's folder, after downloading any missing or damaged files."""
        folder = self.local or self._snapshot(self._downloads)
        if not self.local and (damaged := damaged_downloads(folder)):
            try:
                self._snapshot(damaged, force=True)
            except ValueError as error:  # huggingface_hub raises this when it is offline.
                raise PluginError(
                    f"the download in {folder} is damaged, and the hub can't be reached. Fetch "
                    "again with a network connection"
                ) from error
        self._require_intact(folder)
        return folder

    def verify(self) -> None:
        """Raise a `PluginError` that says how to repair the files, unless they are intact.

        They are the converted copy or, for a runtime that has no `prepared_files`, the original.
        """
        folder = self.folder if self._prepared_files else self.find()
        if folder is None or not folder.is_dir():
            raise PluginError(f"{self.name} is not on this host. {self._advice(folder)}")
        self._require_intact(folder)
        if self._prepared_files and folder != self.local:
            manifest = Manifest(folder)
            if not manifest.exists:
                problem = f"may be damaged: it has no {MANIFEST} to be checked against"
            elif self.revision and manifest.revision not in (None, self.revision):
                problem = f"was not converted from revision {self.revision}"
            else:
                return
            raise PluginError(f"the model in {folder} {problem}. {self._advice(folder)}")

    def digest(self, names: Iterable[str]) -> str:
        """Verify the converted model, and return a digest of the named files that it has."""
        self.verify()
        files = (self.folder / name for name in names)
        return digest_of({file.name: digest_file(file) for file in files if file.is_file()})

    @contextlib.contextmanager
    def preparing(self) -> Iterator[Path]:
        """A temporary folder to convert into. It replaces `folder`, unless the block fails."""
        from filelock import FileLock

        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder.parent, prefix=".") as scratch:
            draft = Path(scratch, "model")
            draft.mkdir()
            yield draft
            write_manifest(draft, self.revision)
            with FileLock(self.folder.parent / ".lock"):  # Another fetch may finish at this moment.
                if self.folder != self.local:
                    shutil.rmtree(self.folder, ignore_errors=True)
                draft.rename(self.folder)

    def _snapshot(
        self, patterns: Sequence[str] | None, *, offline: bool = False, force: bool = False
    ) -> Path:
        """Without `patterns`, the top-level checkpoint. The plugin must install huggingface-hub."""
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import snapshot_download

        folder = snapshot_download(
            self.model,
            revision=self.revision,
            allow_patterns=list(patterns or _CHECKPOINT_FILES),
            ignore_patterns=None if patterns else ["*/*"],
            local_files_only=offline,
            force_download=force,
        )
        return Path(folder)

    def _require_intact(self, folder: Path) -> None:
        faults = Manifest(folder).faults(self._prepared_files)
        faults += [f"{name} is not as it was published" for name in damaged_downloads(folder)]
        if faults:
            raise PluginError(
                f"the model in {folder} is damaged ({'; '.join(faults[:3])}). "
                f"{self._advice(folder)}"
            )

    def _advice(self, folder: Path | None) -> str:
        if self.local and folder == self.local:
            return f"Copy the folder again or, if you changed it on purpose, delete its {MANIFEST}"
        task = ["--task", self._task_file] if os.path.isfile(self._task_file) else []
        return f"To repair it, run: {shlex.join(['thermogate', 'fetch', *task])}"
