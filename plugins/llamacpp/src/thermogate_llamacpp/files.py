"""A model's two GGUF files, and the sizes that the engine must know before it is loaded."""

import re
from pathlib import Path

from thermogate import Options

_HEADER_BYTES = 2**16


class GgufPair:
    def __init__(self, folder: Path, options: Options) -> None:
        files = sorted(file for file in folder.glob("*.gguf") if not file.name.startswith("."))
        projectors = [file for file in files if "mmproj" in file.name.lower()]
        header = b""
        if (len(files), len(projectors)) == (2, 1):
            [self.projector], [self.decoder] = projectors, set(files) - set(projectors)
            with open(self.projector, "rb") as stream:
                header = stream.read(_HEADER_BYTES)
        tile, patch, shuffle, self.longest_edge = (
            _whole_number(header, f"clip.vision.{key}")
            for key in ("image_size", "patch_size", "projector.scale_factor", "preproc_image_size")
        )
        if not (b"idefics3" in header and tile and patch and shuffle):
            raise options.error(
                "model must be a folder with just two GGUF files: a SmolVLM, and its projector "
                "with mmproj in its name"
            )
        self.both = self.decoder, self.projector
        self.tile: int = tile
        self.tile_tokens: int = (tile // patch // shuffle) ** 2


def _whole_number(header: bytes, key: str) -> int | None:
    """Not through the gguf library, which would put numpy in the engine's process for good."""
    found = re.search(re.escape(key.encode()) + rb"\x04\0\0\0(.{4})", header, re.DOTALL)
    return int.from_bytes(found[1], "little") if found else None
