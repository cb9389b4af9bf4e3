"""Reading a GGUF file's metadata. The gguf library would put NumPy in the engine's process."""

import os
import struct
from pathlib import Path
from typing import Any, BinaryIO

_MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_STRING = 8
_ARRAY = 9
# By GGUF's number for the type, the format of a value for `struct`.
_FORMATS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
_LONGEST_STRING_BYTES = 2**26
_LFS_POINTER = b"version https://git-lfs"


class NotGgufError(ValueError):
    """Its message completes a sentence that starts with the file's name."""


def read_header(file: Path) -> dict[str, Any]:
    """The keys that come before the vocabulary, which is long. Arrays are left out."""
    try:
        with open(file, "rb") as stream:
            _check_start(stream)
            return _read_keys(stream)
    except OSError as error:
        raise NotGgufError(f"can't be read: {error.strerror}") from None
    except (struct.error, KeyError, OverflowError, RecursionError):
        raise NotGgufError("is cut short or damaged; download it again") from None


def _check_start(stream: BinaryIO) -> None:
    if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
        raise NotGgufError("is only a Git LFS pointer; run git lfs pull")
    stream.seek(0)
    if stream.read(len(_MAGIC)) != _MAGIC:
        raise NotGgufError("is not a GGUF file")
    if _read_number(stream, "I") not in _VERSIONS:
        raise NotGgufError("has a GGUF version or a byte order that llama.cpp doesn't read")


def _read_keys(stream: BinaryIO) -> dict[str, Any]:
    _read_number(stream, "Q")  # How many tensors there are.
    header = {}
    for _ in range(_read_number(stream, "Q")):
        key = _read_string(stream)
        if key == "tokenizer.ggml.tokens":
            break
        header[key] = _read_value(stream, _read_number(stream, "I"))
    return header


def _read_value(stream: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        return _read_string(stream)
    if kind != _ARRAY:
        return _read_number(stream, _FORMATS[kind])
    item_kind = _read_number(stream, "I")
    count = _read_number(stream, "Q")
    if item_kind in _FORMATS:
        stream.seek(count * struct.calcsize(_FORMATS[item_kind]), os.SEEK_CUR)
    else:
        for _ in range(count):
            _read_value(stream, item_kind)
    return None


def _read_string(stream: BinaryIO) -> str:
    size = _read_number(stream, "Q")
    if size > _LONGEST_STRING_BYTES:
        raise OverflowError
    return stream.read(size).decode(errors="replace")


def _read_number(stream: BinaryIO, code: str) -> Any:
    return struct.unpack(f"<{code}", stream.read(struct.calcsize(code)))[0]
