"""From a request to a model's inputs, through its own chat template, tokenizer and processor."""

import io
from pathlib import Path
from typing import Any

import torch
import transformers
from jinja2 import TemplateSyntaxError
from PIL import Image

from thermogate import ChatImage, ChatRequest, ImageInput, Message, RequestRefusedError
from thermogate_transformers.smolvlm.messages import TOKEN_BREAK, ControlTokens, as_strings
from thermogate_transformers.smolvlm.prompt import TEMPLATE_REFUSAL, template_messages
from thermogate_transformers.smolvlm.tiles import Tiling
from thermogate_transformers.smolvlm.untiled import count_nominal_tiles, scaled_size

_GREY_STRIP = ImageInput(b"P6 64 16 255\n" + b"\x80" * 3072, "image/x-portable-pixmap", 64, 16)


class TextInputs:
    """Prepares the inputs of a text model."""

    smallest_request = ChatRequest([Message("user", "Hello")], max_output_tokens=1)

    def __init__(self, folder: Path) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self._controls = _control_tokens(self.tokenizer)

    def tensors(self, request: ChatRequest, dtype: Any) -> dict[str, Any]:
        tokens = torch.tensor([self._tokenize(request)])
        return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}

    def count_tiles(self, request: ChatRequest) -> int:
        return 0

    def count_tokens(self, request: ChatRequest) -> int:
        return len(self._tokenize(request))

    def render(self, request: ChatRequest) -> str:
        if request.images:
            raise RequestRefusedError("this model takes no images")
        messages = template_messages(request, lambda text: self._controls.cut(text, TOKEN_BREAK))
        return _apply_template(self.tokenizer, as_strings(messages))

    def _tokenize(self, request: ChatRequest) -> list[int]:
        """No token spans a break, so only what the template wrote can be a control token."""
        pieces = self.render(request).split(TOKEN_BREAK)
        encoded = self.tokenizer(pieces, add_special_tokens=False)["input_ids"]
        return [token for piece in encoded for token in piece]


class ImageInputs:
    """Prepares the inputs of an image-text-to-text model."""

    smallest_request = ChatRequest(
        [Message("user", [ChatImage(_GREY_STRIP, "low"), "Describe this."])], max_output_tokens=1
    )

    def __init__(self, folder: Path, tiling: Tiling | None, *, split: bool | None) -> None:
        """`tiling` is `None` for a processor other than SmolVLM's."""
        processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        self.tokenizer = processor.tokenizer
        self._processor = processor
        self._controls = _control_tokens(self.tokenizer)
        self._tiling = tiling
        self._split = split
        self._image_options: dict[str, Any] = {"input_data_format": "channels_last"}
        if tiling:  # Each image comes at the size of its own grid, and so has its own detail.
            self._image_options |= {"do_image_splitting": True, "do_resize": False}
        elif split is not None and hasattr(processor.image_processor, "do_image_splitting"):
            self._image_options["do_image_splitting"] = split

    def tensors(self, request: ChatRequest, dtype: Any) -> dict[str, Any]:
        images = [self._open(image) for image in request.images]
        return dict(self._process(request, images).to(dtype))

    def count_tiles(self, request: ChatRequest) -> int:
        if self._tiling:
            return sum(self._tiling.grid_of(image).tile_count for image in request.images)
        return sum(count_nominal_tiles(self._size(image)) for image in request.images)

    def count_tokens(self, request: ChatRequest) -> int:
        """Count the prompt's tokens from the images' sizes, without their pixels."""
        if not self._tiling:
            blanks = [Image.new("RGB", self._size(image)) for image in request.images]
            return int(self._process(request, blanks)["input_ids"].shape[1])
        text = self.render(request)
        for image in request.images:
            marks = "".join(self._tiling.grid_of(image).marks)
            text = text.replace(self._processor.image_token, marks, 1)
        tile_tokens: int = self.count_tiles(request) * self._processor.image_seq_len
        tokens = self.tokenizer(text, add_special_tokens=self._needs_bos(text))["input_ids"]
        return tile_tokens + len(tokens)

    def render(self, request: ChatRequest) -> str:
        # A processor takes one string, so users' text that spells a control token gains a space.
        messages = template_messages(request, lambda text: self._controls.cut(text, " "))
        return _apply_template(self._processor, messages)

    def _process(self, request: ChatRequest, images: list[Image.Image]) -> Any:
        options = {"images": images, **self._image_options} if images else {}
        text = self.render(request)
        return self._processor(
            text=text, add_special_tokens=self._needs_bos(text), return_tensors="pt", **options
        )

    def _needs_bos(self, text: str) -> bool:
        """Some templates write the first token themselves, and it must not be added again."""
        bos = self.tokenizer.bos_token
        return not (bos and text.startswith(bos))

    def _open(self, image: ChatImage) -> Image.Image:
        pixels = Image.open(io.BytesIO(image.pixels.data)).convert("RGB")
        return pixels.resize(self._size(image), Image.Resampling.LANCZOS)

    def _size(self, image: ChatImage) -> tuple[int, int]:
        """The size at which the processor gets an image."""
        if not self._tiling:
            return scaled_size(image.width, image.height, image.detail, self._split)
        columns, rows = self._tiling.grid_of(image)
        return max(columns, 1) * self._tiling.tile, max(rows, 1) * self._tiling.tile


def _control_tokens(tokenizer: Any) -> ControlTokens:
    added = tokenizer.added_tokens_decoder.values()
    return ControlTokens(token.content for token in added if token.special)


def _apply_template(holder: Any, messages: list[dict[str, Any]]) -> str:
    """`holder` is a tokenizer or a processor."""
    options = {"tokenize": False, "add_generation_prompt": True}
    if "enable_thinking" in str(holder.chat_template):
        options["enable_thinking"] = False  # Reasoning would be released as the answer.
    try:
        return str(holder.apply_chat_template(messages, **options))
    except TemplateSyntaxError as error:  # Loading renders a prompt, so this fails the load.
        raise ValueError(f"the chat template is not valid Jinja: {error.message}") from None
    except Exception:  # A template can raise anything, and its message may quote the request.
        raise RequestRefusedError(TEMPLATE_REFUSAL) from None
