"""A model's files, in a folder or in the hub's cache. Nothing here imports the runtime."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from thermogate import ConfigurationError, ModelSource, Options, digest_file, digest_of

# No pickled weights and no Python: loading either would run code from the download.
_SUFFIXES = (".safetensors", ".json", ".jinja", ".txt", ".model")
_MODEL_SETTINGS = ("config.json", "generation_config.json")
_PROCESSOR_SETTINGS = ("preprocessor_config.json", "processor_config.json")
_TEMPLATE_HOLDERS = ("processor_config.json", "tokenizer_config.json")


class Checkpoint:
    """A model that needs no converting, so it is used where it lies."""

    def __init__(self, model: str, options: Options) -> None:
        source = ModelSource("transformers", model, options)
        self._local, self._hub_name, self.name = source.local, model, source.name
        key = options.key.removesuffix("options") + "model"
        if self._local and not _is_whole(self._local):
            raise ConfigurationError(
                f"{key} must be a folder with config.json, the processor's and tokenizer's files, "
                f"a chat template, and all of its .safetensors weights ({options.source})"
            )

    def find(self) -> Path | None:
        """The folder with the whole model, if it is on this host. Never uses the network."""
        if self._local:
            return self._local
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(self._hub_name, "config.json")
        if isinstance(config, str) and _is_whole(Path(config).parent):
            return Path(config).parent
        return None

    def download(self) -> None:
        from huggingface_hub import snapshot_download

        patterns = [f"*{suffix}" for suffix in _SUFFIXES]
        snapshot_download(self._hub_name, allow_patterns=patterns, ignore_patterns=["*/*"])


def weight_files(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    if not index.is_file():
        return [folder / "model.safetensors"]
    shards = json.loads(index.read_bytes())["weight_map"].values()
    return [folder / shard for shard in sorted(set(shards))]


def model_digest(folder: Path, dtype: str) -> str:
    files = [*weight_files(folder), *(folder / name for name in _MODEL_SETTINGS)]
    return digest_of(_digests(files), dtype)


def preprocessing_digest(folder: Path, split: bool) -> str:
    """Covers the processor, the tokenizer and the chat template: every file but the model's."""
    files = [
        file
        for file in folder.iterdir()
        if file.suffix in _SUFFIXES and file.suffix != ".safetensors"
        if file.name not in _MODEL_SETTINGS
    ]
    return digest_of(_digests(files), split)


def parameter_count(folder: Path) -> int:
    return sum(math.prod(tensor["shape"]) for tensor in _tensors(folder))


def image_settings(folder: Path) -> dict[str, Any]:
    """Newer checkpoints nest these in the processor's file; older ones give them their own."""
    own, nested = (_read_json(folder / name) for name in _PROCESSOR_SETTINGS)
    return dict(nested.get("image_processor") or own)


def _read_json(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def _digests(files: list[Path]) -> dict[str, str]:
    return {file.name: digest_file(file) for file in files if file.is_file()}


def _tensors(folder: Path) -> Iterator[dict[str, Any]]:
    """From the files' headers. The safetensors library can't open one without a runtime."""
    for file in weight_files(folder):
        with open(file, "rb") as stream:
            size = int.from_bytes(stream.read(8), "little")
            header = json.loads(stream.read(min(size, 100_000_000)))
        header.pop("__metadata__", None)
        if any(
            8 + size + each["data_offsets"][1] > file.stat().st_size for each in header.values()
        ):
            raise ValueError("the weights are cut short")
        yield from header.values()


def _is_whole(folder: Path) -> bool:
    """An interrupted download or copy leaves a folder with only some of its files."""
    names = {file.name for file in folder.iterdir() if file.is_file()}
    try:
        return (
            {"config.json", "tokenizer_config.json"} <= names
            and not names.isdisjoint({"tokenizer.json", "tokenizer.model", "vocab.json"})
            and bool(image_settings(folder))
            and (
                not names.isdisjoint({"chat_template.json", "chat_template.jinja"})
                or any("chat_template" in _read_json(folder / name) for name in _TEMPLATE_HOLDERS)
            )
            and parameter_count(folder) > 0
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return False
