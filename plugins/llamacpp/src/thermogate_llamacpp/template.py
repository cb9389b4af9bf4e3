"""From a request's messages to tokens, through the chat template in the model's file."""

from collections.abc import Iterator
from typing import Any

from jinja2 import TemplateSyntaxError
from llama_cpp.llama_chat_format import CHATML_CHAT_TEMPLATE, Jinja2ChatFormatter

from thermogate import ChatImage, ChatRequest, Message, RequestRefusedError
from thermogate_llamacpp.model import Model
from thermogate_llamacpp.smolvlm.messages import TOKEN_BREAK, ControlTokens, as_strings
from thermogate_llamacpp.smolvlm.prompt import TEMPLATE_REFUSAL, template_messages
from thermogate_llamacpp.smolvlm.shape import END, IMAGE, STANDARD_TEMPLATE

_IMAGE_MARK = "\ud801"  # Another lone surrogate, which users can't write.
_PROBE = "Does this reach the model?"


class ChatTemplate:
    def __init__(self, model: Model, source: str | None, *, is_tiled: bool) -> None:
        """`source` takes the place of the model's own. `is_tiled` is for Idefics3 models."""
        self._model = model
        bos = model.spelling(model.token_bos())
        eos = model.spelling(model.token_eos())
        fallback = STANDARD_TEMPLATE if eos == END else CHATML_CHAT_TEMPLATE
        source = source or model.metadata.get("tokenizer.chat_template") or fallback
        try:
            self._formatter = Jinja2ChatFormatter(source, eos_token=eos, bos_token=bos)
        except TemplateSyntaxError as error:
            raise ValueError(
                f"the chat template is not valid Jinja (line {error.lineno}: {error.message}). "
                "Give a valid one as options.chat_template"
            ) from None
        self._controls = ControlTokens(model.control_spellings())
        self._places_images = is_tiled and IMAGE in source

        # Most templates take a message's content as a string, and some only as a list of parts.
        self._takes_strings = not self._places_images
        if _PROBE not in self._render_probe():
            self._takes_strings = False
        sample = self._render_probe()
        if _PROBE not in sample:
            raise ValueError("the chat template can't format a user's message; check its source")
        self.reply_starts_with_space = sample.endswith(":")

    def fill(self, request: ChatRequest) -> Iterator[int | ChatImage]:
        """The prompt's tokens, with each image in its place."""
        first, *rest = self._render(request).split(_IMAGE_MARK)
        if len(rest) != len(request.images):
            raise RequestRefusedError(TEMPLATE_REFUSAL)
        start = self._encode(first)
        if self._model.adds_bos and start[:1] != [self._model.token_bos()]:
            yield self._model.token_bos()
        yield from start
        for image, text in zip(request.images, rest, strict=True):
            yield image
            yield from self._encode(text)

    def _render(self, request: ChatRequest) -> str:
        messages = template_messages(request, lambda text: self._controls.cut(text, TOKEN_BREAK))
        if self._places_images:
            return self._format(messages).replace(IMAGE, _IMAGE_MARK)
        messages = as_strings(messages, _IMAGE_MARK)
        if not self._takes_strings:
            for message in messages:
                message["content"] = [{"type": "text", "text": message["content"]}]
        return self._format(messages)

    def _format(self, messages: list[dict[str, Any]]) -> str:
        try:
            # Reasoning would use up the cap on tokens, and be released as the answer.
            return str(self._formatter(messages=messages, enable_thinking=False).prompt)
        except Exception:  # A template can raise anything, and its message may quote the request.
            raise RequestRefusedError(TEMPLATE_REFUSAL) from None

    def _render_probe(self) -> str:
        try:
            return self._render(ChatRequest([Message("user", _PROBE)]))
        except RequestRefusedError:
            return ""

    def _encode(self, text: str) -> list[int]:
        """No token spans a break, so only what the template wrote can be a control token."""
        return [token for piece in text.split(TOKEN_BREAK) for token in self._model.encode(piece)]
