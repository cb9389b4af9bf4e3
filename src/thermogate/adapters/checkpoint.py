"""A chat model in Hugging Face's format: settings, a tokenizer, and safetensors weights."""

import contextlib
import json
import math
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thermogate.contracts.digests import digest_of
from thermogate.storage import digest_file

if TYPE_CHECKING:
    import numpy as np

_SETTINGS_SUFFIXES = (".json", ".jinja", ".txt", ".model")
_MODEL_SETTINGS = ("config.json", "generation_config.json")
_MAX_HEADER_BYTES = 100_000_000
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, AttributeError)
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, name: str) -> dict[str, Any]:
        """One of its JSON files; empty if it has none of that name."""
        file = self.folder / name
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}

    def is_whole(self) -> bool:
        """Whether all the files are here. An interrupted download or copy leaves only some."""
        return self.find_missing() is None

    def find_missing(self) -> str | None:
        """The first part that it lacks, as the end of "it lacks ...", or `None` if it is whole."""
        names = {file.name for file in self.folder.iterdir() if file.is_file()}
        for name in ("config.json", "tokenizer_config.json"):
            if name not in names:
                return name
        if names.isdisjoint({"tokenizer.json", "tokenizer.model", "vocab.json"}):
            return "the tokenizer's vocabulary"
        try:
            if not self.chat_template:
                return "a chat template"
            if "vision_config" in self.read("config.json") and not self.image_settings:
                return "an image processor's settings"
        except _UNREADABLE:
            return "valid JSON in one of its settings files"
        with contextlib.suppress(*_UNREADABLE):
            if Weights(self).parameter_count > 0:
                return None
        return "some or all of its .safetensors weights"

    @cached_property
    def image_settings(self) -> dict[str, Any]:
        """The image processor's settings, from either file that may hold them. Empty for text."""
        nested = self.read("processor_config.json").get("image_processor")
        return dict(nested or self.read("preprocessor_config.json"))

    @property
    def chat_template(self) -> str:
        if (file := self.folder / "chat_template.jinja").is_file():
            return file.read_text(encoding="utf-8")
        holders = ("chat_template.json", "processor_config.json", "tokenizer_config.json")
        return str(next(filter(None, (self.read(h).get("chat_template") for h in holders)), ""))

    @property
    def weight_files(self) -> list[Path]:
        shards = self.read("model.safetensors.index.json").get("weight_map", {}).values()
        return [self.folder / name for name in sorted(set(shards)) or ["model.safetensors"]]

    def model_digest(self, precision: str) -> str:
        files = [*self.weight_files, *(self.folder / name for name in _MODEL_SETTINGS)]
        return digest_of(_digests(files), precision)

    def preprocessing_digest(self, split: bool | None) -> str:
        """Covers the processor, the tokenizer and the chat template: every file but the model's."""
        files = [
            file
            for file in self.folder.iterdir()
            if file.suffix in _SETTINGS_SUFFIXES and file.name not in _MODEL_SETTINGS
        ]
        return digest_of(_digests(files), split)


class Weights:
    """A checkpoint's tensors, one at a time. The safetensors library needs torch for bfloat16."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._tensors: dict[str, tuple[Path, int, dict[str, Any]]] = {}
        for file in checkpoint.weight_files:
            with open(file, "rb") as stream:
                size = int.from_bytes(stream.read(8), "little")
                header = json.loads(stream.read(min(size, _MAX_HEADER_BYTES)))
            header.pop("__metadata__", None)
            data_bytes = file.stat().st_size - 8 - size
            if any(each["data_offsets"][1] > data_bytes for each in header.values()):
                raise ValueError("the weights are cut short")
            self._tensors |= {name: (file, 8 + size, each) for name, each in header.items()}

    @property
    def parameter_count(self) -> int:
        return sum(math.prod(each["shape"]) for *_, each in self._tensors.values())

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> "np.typing.NDArray[np.float32]":
        import numpy as np

        file, start, each = self._tensors[name]
        count = math.prod(each["shape"])
        offset = start + each["data_offsets"][0]
        values = np.fromfile(file, _STORED_AS[each["dtype"]], count, offset=offset)
        if each["dtype"] == "BF16":  # The upper half of a float32.
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(each["shape"])


def _digests(files: list[Path]) -> dict[str, str]:
    return {file.name: digest_file(file) for file in files if file.is_file()}
