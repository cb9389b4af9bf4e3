"""Calling the user's function, and turning what it returns into JSON."""

import json
import math
import time
from collections.abc import Callable
from typing import Any

from PIL import Image

import thermogate as tg
from thermogate.builtin.function.loading import locate
from thermogate.builtin.function.sources import Target

_MAX_DEPTH = 64
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


class _TooLargeError(Exception):
    pass


class FunctionProvider:
    def __init__(
        self, function: Callable[[Any], object], metadata: tg.LocalProviderMetadata, target: Target
    ) -> None:
        self.metadata = metadata
        self._function = function
        self._target = target

    def infer(self, request: Any) -> tg.VLMResult:
        started = time.perf_counter()
        raster = request.image
        value = self._call(Image.frombytes("RGB", (raster.width, raster.height), raster.rows))
        text = _to_json(value, request.max_output_bytes)
        runtime = tg.RuntimeMetadata(self.metadata, (time.perf_counter() - started) * 1000, 0)
        return tg.VLMResult(
            request.digest, runtime, text or "", finish_reason="stop" if text else "length"
        )

    def _call(self, image: Image.Image) -> object:
        try:
            return self._function(image)
        except tg.RequestRefusedError:
            raise
        except (Exception, SystemExit) as error:  # Its message may hold content.
            place = locate(error, self._target)
            raise tg.PluginError(f"it raised {type(error).__name__}{place}") from error


def _to_json(value: object, max_bytes: int) -> str | None:
    """`None` if it would be longer than `max_bytes`."""
    try:
        text = _encode(_to_builtins(value, max_bytes, depth=0))
        return text if len(text.encode()) <= max_bytes else None
    except _TooLargeError:
        return None
    except UnicodeEncodeError:
        raise _cannot_hold("text that is not valid Unicode") from None


def _to_builtins(value: Any, max_bytes: int, depth: int) -> object:
    """Raises `PluginError` for what JSON can't hold, naming its type and never its content."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise _cannot_hold("NaN or infinity")
        return value
    if depth > _MAX_DEPTH:
        raise _cannot_hold(f"a value that holds itself or is nested over {_MAX_DEPTH} deep")
    if isinstance(value, list | tuple | dict) and len(value) > max_bytes:
        raise _TooLargeError
    if isinstance(value, list | tuple):
        return [_to_builtins(item, max_bytes, depth + 1) for item in value]
    if isinstance(value, dict):
        return {_to_key(key): _to_builtins(v, max_bytes, depth + 1) for key, v in value.items()}
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars, and other libraries' tensors.
        if math.prod(getattr(value, "shape", ())) > max_bytes:
            raise _TooLargeError  # As lists, a large mask would take gigabytes.
        return _to_builtins(value.tolist(), max_bytes, depth + 1)
    raise _cannot_hold(f"a value of type {type(value).__name__}")


def _to_key(key: Any) -> object:
    plain = key.tolist() if hasattr(key, "tolist") else key
    if not isinstance(plain, str | int):
        raise _cannot_hold(f"a key of type {type(key).__name__}")
    return plain


def _cannot_hold(what: str) -> tg.PluginError:
    return tg.PluginError(f"it returned {what}, which JSON can't hold")
