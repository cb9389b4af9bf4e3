"""What differs in the chat job for a mode that is a function: it reads pixels, and no tokens."""

import functools
import math
from collections.abc import Sequence

from msgspec.structs import replace
from PIL import Image

from thermogate.contracts.chat import ChatFeature, ChatImage, ChatRequest, Message
from thermogate.contracts.functions import FunctionRequest
from thermogate.contracts.rasters import Raster
from thermogate.contracts.sizes import CallSize
from thermogate.contracts.vision import MAX_TEXT_BYTES
from thermogate.jobs.checks import check_file
from thermogate.jobs.job import Sample
from thermogate.media.images import open_photo, to_raster
from thermogate.task import Limits, Task

FEATURES = frozenset(ChatFeature) - {ChatFeature.TURNS, ChatFeature.IMAGES, ChatFeature.LOGPROBS}
"""A function ignores these, but for a schema, which the engine checks its value against."""

_MOST_OWN_SAMPLES = 32
# From a small frame to a phone's photo.
_SIZING_MEGAPIXELS = (0.08, 0.3, 0.9, 2.1, 4.2, 12.2)


def limits_for_function(task: Task) -> Limits:
    """A function's coordinates must refer to the user's image, so none is shrunk by default."""
    if task.sets_limit("max_edge"):
        return task.limits
    return replace(task.limits, max_edge=task.limits.max_pixels)


def as_chat_image(raster: Raster) -> ChatImage:
    return ChatImage(raster, "auto", raster.width, raster.height, digest="unhashed")


def size_of_call(images: Sequence[ChatImage]) -> CallSize:
    return CallSize(pixel_bytes=sum(3 * image.width * image.height for image in images))


def as_function_request(request: ChatRequest, task: Task) -> FunctionRequest:
    [image] = request.images
    assert isinstance(image.source, Raster)
    return FunctionRequest(image.source, _max_value_bytes(task))


def describe_too_much(task: Task) -> str:
    most = _max_value_bytes(task)
    return f"it returned too much: over {most:,} bytes of JSON (limits.max_output_bytes)"


def ordinary_samples(task: Task) -> list[Sample]:
    """The task's own files if it has any, since a function's cost can depend on what it sees."""
    count = min(max(len(task.checks), 1), _MOST_OWN_SAMPLES)
    return [functools.partial(ask_about_sample, task, index) for index in (*range(count), 0)]


def ask_about_sample(task: Task, index: int) -> ChatRequest:
    return _ask(_read_sample(task, index))


def sizing_samples(task: Task) -> list[Sample]:
    """The first ordinary sample at several sizes, smallest first."""

    def resize(megapixels: float) -> ChatRequest:
        raster = _read_sample(task, 0)
        scale = math.sqrt(megapixels * 1e6 / (raster.width * raster.height))
        scale = min(scale, max_edge / max(raster.width, raster.height))
        size = math.ceil(raster.width * scale), math.ceil(raster.height * scale)
        image = Image.frombytes("RGB", (raster.width, raster.height), raster.rows)
        return _ask(to_raster(image.resize(size, Image.Resampling.BILINEAR)))

    max_edge = limits_for_function(task).max_edge
    too_large = [each for each in _SIZING_MEGAPIXELS if each * 1e6 >= max_edge**2]
    sizes = [each for each in _SIZING_MEGAPIXELS if each not in too_large[1:]]
    return [functools.partial(resize, megapixels) for megapixels in sizes]


def _max_value_bytes(task: Task) -> int:
    """The default cap suits prose, and an embedding or a list of boxes is longer."""
    return task.limits.max_output_bytes if task.sets_limit("max_output_bytes") else MAX_TEXT_BYTES


def _read_sample(task: Task, index: int) -> Raster:
    """A check's image or, in a task that has none, a drawn one."""
    from thermogate.media.samples import draw_sample

    limits = limits_for_function(task)
    if not task.checks:
        return open_photo(draw_sample(), limits).decode_raster()
    with check_file(task, index) as file:
        return open_photo(file, limits).decode_raster()


def _ask(raster: Raster) -> ChatRequest:
    return ChatRequest([Message("user", [as_chat_image(raster)])], max_output_tokens=1)
