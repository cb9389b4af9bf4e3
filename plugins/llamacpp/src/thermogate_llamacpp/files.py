"""Finds a model's GGUF files, and checks their headers before it is loaded."""

import re
from pathlib import Path
from typing import Any

from thermogate import Options
from thermogate_llamacpp.header import NotGgufError, read_header
from thermogate_llamacpp.smolvlm.tiles import Tiling

_SPLIT_FILE = re.compile(r"(.+)-\d{5}-of-(\d{5})\.gguf")
_PROJECTOR = "clip"


class GgufFiles:
    """A model's file, or its split files, and the projector of a vision model."""

    def __init__(self, model: Path, projector: Path | None, options: Options) -> None:
        """Raises `ConfigurationError` unless they are a chat model, and a projector of images."""
        self.parts = [model.with_name(name) for name in split_names(model.name)]
        self.projector = projector
        first, *_ = [_header("model", part, options) for part in self.parts]
        if problem := _why_not_a_chat_model(first):
            raise options.error(f"model must be a chat model, but {model.name} is {problem}")
        self._vision: dict[str, Any] = {}
        if projector:
            self._vision = _header("options.projector", projector, options)
            if not self._vision.get("clip.has_vision_encoder"):
                raise options.error(
                    f"options.projector must be an image projector (mmproj), but {projector.name} "
                    "is not one"
                )

    @classmethod
    def in_folder(cls, folder: Path, projector: Path | None, options: Options) -> "GgufFiles":
        """The folder's only model, with its only projector unless another is given."""
        files = sorted(file for file in folder.glob("*.gguf") if not file.name.startswith("."))
        projectors = [file for file in files if _is_projector(_header("model", file, options))]
        models = {split_names(file.name)[0] for file in files if file not in projectors}
        if len(models) != 1:
            raise options.error(
                f"model must be a GGUF file or a folder with one model, but {folder.name} has "
                f"{', '.join(sorted(models)) or 'only a projector'}"
            )
        if projector is None and len(projectors) > 1:
            names = ", ".join(file.name for file in projectors)
            raise options.error(f"options.projector must say which projector to use, of {names}")
        return cls(folder / models.pop(), projector or next(iter(projectors), None), options)

    @property
    def all(self) -> list[Path]:
        return [*self.parts, self.projector] if self.projector else self.parts

    def tiling(self, split: bool | None) -> Tiling | None:
        """For SmolVLM and other Idefics3 models. llama.cpp prepares any other model's images."""
        vision = self._vision
        if (
            vision.get("clip.vision.projector_type", vision.get("clip.projector_type"))
            != "idefics3"
        ):
            return None
        longest_edge = vision.get("clip.vision.preproc_image_size")
        return Tiling(vision["clip.vision.image_size"], longest_edge, split)

    @property
    def tile_tokens(self) -> int:
        """For a model that has a `tiling`."""
        keys = ("image_size", "patch_size", "projector.scale_factor")
        tile, patch, scale = (int(self._vision[f"clip.vision.{key}"]) for key in keys)
        return (tile // patch // scale) ** 2


def split_names(name: str) -> list[str]:
    """The names of all of a model's files, in order, given that of any one of them."""
    split = _SPLIT_FILE.fullmatch(name)
    if not split:
        return [name]
    stem, total = split.groups()
    return [f"{stem}-{number:05}-of-{total}.gguf" for number in range(1, max(int(total), 1) + 1)]


def model_name(file: Path) -> str:
    split = _SPLIT_FILE.fullmatch(file.name)
    return split[1] if split else file.name.removesuffix(".gguf")


def _header(key: str, file: Path, options: Options) -> dict[str, Any]:
    try:
        return read_header(file)
    except NotGgufError as error:
        raise options.error(f"{key} can't be used: {file} {error}") from None


def _is_projector(header: dict[str, Any]) -> bool:
    return header.get("general.architecture") == _PROJECTOR


def _why_not_a_chat_model(header: dict[str, Any]) -> str | None:
    architecture = header.get("general.architecture")
    if _is_projector(header):
        return "a projector. Give it as options.projector, beside its language model"
    if header.get("general.type") == "adapter":
        return "a LoRA adapter. Merge it into its base model"
    if header.get(f"{architecture}.attention.causal") is False:
        return "an encoder, which writes no text"
    if header.get(f"{architecture}.pooling_type"):
        return "an embedding or ranking model"
    return None
