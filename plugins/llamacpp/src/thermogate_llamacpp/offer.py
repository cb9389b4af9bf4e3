"""One GGUF model as a mode: where its files are, and what is known before it is loaded."""

import glob
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import thermogate as tg
from thermogate.adapters import (
    Checkpoint,
    ModelSource,
    VisionSettings,
    thread_variants,
)
from thermogate_llamacpp.files import GgufFiles, model_name, split_names
from thermogate_llamacpp.smolvlm.any_model import AnyModelOffer
from thermogate_llamacpp.smolvlm.defaults import REVISIONS
from thermogate_llamacpp.smolvlm.tiles import Tiling

_PLUGIN = "llamacpp"


class Settings(VisionSettings, frozen=True):
    file: str | None = None
    """The model's file, within the hub repository or the folder that `model` names."""
    projector: str | None = None
    """A vision model's mmproj file: a path or, for a hub repository, a file in it."""
    chat_template: str | None = None
    """A Jinja file, to use in place of the model's own template."""


class LlamaOffer(AnyModelOffer):
    packages = ("llama-cpp-python", "thermogate-llamacpp")
    overhead_bytes = 50 * 2**20

    def __init__(self, model: str, rank: int, options: tg.Options) -> None:
        self._options = options
        self._settings = options.read(Settings)
        self.split = self._settings.split
        self._file = self._settings.file
        if self._file is None and _names_a_file(model, options):
            self._file = options.path(model).name
            model = str(options.path(model).parent)
        self.source = self._make_source(model)
        name = model_name(Path(self._file)) if self._file else self.source.name
        self.family = name + ("+split" if self.split else "")
        self.name = f"{self.family}+{_PLUGIN}"
        self.rank = rank

    @cached_property
    def takes_images(self) -> bool:  # type: ignore[override]
        return not self.is_fetched() or self._files.projector is not None

    def is_fetched(self) -> bool:
        if self._file is None:
            return self.source.is_prepared()
        folder = self.source.find()
        if folder is None or self.source.local:
            return folder is not None
        return all((folder / name).is_file() for name in self._hub_files())

    def fetch(self) -> None:
        folder = self.source.download()
        if self._file is None:
            self._convert(Checkpoint(folder))
        elif not self.is_fetched():
            missing = [name for name in self._hub_files() if not (folder / name).is_file()]
            raise self._options.error(f"model {self.source.model} has no file {missing[0]}")

    def metadata(self) -> tg.LocalProviderMetadata:
        self.source.verify()
        weights = tg.digest_of(*map(tg.digest_file, self._files.all))
        return tg.LocalProviderMetadata(
            _PLUGIN, weights, tg.digest_of(self.tiling, self.split, self._template)
        )

    def variants(self) -> Sequence[Mapping[str, Any]]:
        return thread_variants()

    def read_tiling(self) -> Tiling | None:
        return self._files.tiling(self.split)

    def weight_bytes(self) -> int:
        return sum(file.stat().st_size for file in self._files.all)

    def load(self) -> tg.Provider:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # OpenMP's threads spin while they wait. On busy cores, that slows a call tenfold.
        os.environ.setdefault("GOMP_SPINCOUNT", "300")
        from thermogate_llamacpp.provider import LlamaProvider

        return LlamaProvider(
            self.metadata(),  # First, as it checks the files.
            self._files,
            template=self._template,
            split=self.split,
            threads=self._settings.thread_count,
        )

    def _make_source(self, model: str) -> ModelSource:
        if self._file is None:
            revision = REVISIONS.get(model)
            return ModelSource(_PLUGIN, model, self._options, ["*.gguf"], revision=revision)
        downloads = [glob.escape(name) for name in self._hub_files()]
        return ModelSource(_PLUGIN, model, self._options, downloads=downloads)

    def _hub_files(self) -> list[str]:
        names = split_names(self._file or "")
        return [*names, self._settings.projector] if self._settings.projector else names

    def _convert(self, checkpoint: Checkpoint) -> None:
        from thermogate_llamacpp.convert import convert

        if not checkpoint.is_whole():
            raise self._options.error(
                f"model {self.source.model} is neither a whole checkpoint with safetensors "
                "weights, nor a folder of GGUF files. For a GGUF on the hub, give options.file"
            )
        with self.source.preparing() as folder:
            convert(checkpoint, folder)

    @cached_property
    def _files(self) -> GgufFiles:
        typed = self._settings.projector
        projector = self._options.path(typed) if typed else None
        if self._file is None:
            return GgufFiles.in_folder(self.source.folder, projector, self._options)
        folder = self.source.find() or Path()
        if typed and not self.source.local:
            projector = folder / typed
        return GgufFiles(folder / self._file, projector, self._options)

    @cached_property
    def _template(self) -> str | None:
        if self._settings.chat_template is None:
            return None
        file = self._options.path(self._settings.chat_template)
        try:
            return file.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError):
            raise self._options.error(
                f"options.chat_template must be a UTF-8 text file, but {file} can't be read as one"
            ) from None


def _names_a_file(model: str, options: tg.Options) -> bool:
    path = options.path(model)
    if path.suffix.lower() == ".gguf" and not path.exists():
        raise options.error(
            f"model must be a file that exists, but {path} doesn't. For a file on the hub, give "
            'model = "owner/repository" and options.file'
        )
    return path.is_file()
