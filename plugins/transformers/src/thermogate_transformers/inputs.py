"""From a request to a model's inputs, through its own processor and chat template."""

import io
import re
from typing import Any

from jinja2 import TemplateError
from PIL import Image

from thermogate import ChatImage, ChatRequest, PreprocessingPlan, RequestRefusedError
from thermogate_transformers.smolvlm.prompt import TEMPLATE_REFUSAL, template_messages
from thermogate_transformers.smolvlm.tiles import Tiling

_NOMINAL_TILE = 512


class Inputs:
    def __init__(self, processor: Any, tiling: Tiling | None, *, split: bool | None) -> None:
        """`tiling` is `None` for a processor other than SmolVLM's."""
        self._processor = processor
        self._tiling = tiling
        self._image_options: dict[str, Any] = {"input_data_format": "channels_last"}
        if tiling:  # Each image comes at the size of its own grid, and so has its own detail.
            self._image_options |= {"do_image_splitting": True, "do_resize": False}
        elif split is not None and hasattr(processor.image_processor, "do_image_splitting"):
            self._image_options["do_image_splitting"] = split
        added = processor.tokenizer.added_tokens_decoder.values()
        controls = [re.escape(token.content) for token in added if token.special]
        self._control_tokens = re.compile("|".join(controls) or r"(?!)")

    def tensors(self, request: ChatRequest) -> Any:
        return self._process(request, [self._open(image) for image in request.images])

    def count_tiles(self, request: ChatRequest) -> int:
        if self._tiling:
            return sum(self._tiling.grid_of(image).tile_count for image in request.images)
        plans = (PreprocessingPlan(i.width, i.height, _NOMINAL_TILE) for i in request.images)
        return sum(plan.tile_count for plan in plans)

    def count_tokens(self, request: ChatRequest) -> int:
        """It needs only the images' sizes."""
        if not self._tiling:
            blanks = [Image.new("RGB", (image.width, image.height)) for image in request.images]
            return int(self._process(request, blanks)["input_ids"].shape[1])
        text = self._render(request)
        for image in request.images:
            marks = "".join(self._tiling.grid_of(image).marks)
            text = text.replace(self._processor.image_token, marks, 1)
        of_tiles: int = self.count_tiles(request) * self._processor.image_seq_len
        return of_tiles + len(self._processor.tokenizer(text)["input_ids"])

    def _process(self, request: ChatRequest, images: list[Image.Image]) -> Any:
        options = {"images": images, **self._image_options} if images else {}
        return self._processor(text=self._render(request), return_tensors="pt", **options)

    def _render(self, request: ChatRequest) -> str:
        messages = template_messages(request, self._break_controls)
        try:
            return str(self._processor.apply_chat_template(messages, add_generation_prompt=True))
        except TemplateError:
            raise RequestRefusedError(TEMPLATE_REFUSAL) from None

    def _break_controls(self, text: str) -> str:
        """Text that spells a control token, such as <image>, must stay plain text."""
        return self._control_tokens.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)

    def _open(self, image: ChatImage) -> Image.Image:
        pixels = Image.open(io.BytesIO(image.pixels.data)).convert("RGB")
        if not self._tiling:
            return pixels
        columns, rows = self._tiling.grid_of(image)
        size = max(columns, 1) * self._tiling.tile, max(rows, 1) * self._tiling.tile
        return pixels.resize(size, Image.Resampling.LANCZOS)
