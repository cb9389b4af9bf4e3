"""Evaluates a prompt (prefill), reusing the previous prompt's KV cache and image embeddings."""

from collections.abc import Iterator
from itertools import takewhile

from thermogate import ChatImage, ChatRequest, RequestRefusedError, RequestSize
from thermogate_llamacpp.model import BATCH_TOKENS, Model
from thermogate_llamacpp.projector import Embeddings, Projector, Slice
from thermogate_llamacpp.smolvlm.prompt import TEMPLATE_REFUSAL
from thermogate_llamacpp.template import ChatTemplate

_Batch = tuple[int, ...] | Slice
"""What is evaluated in one step: some text tokens, or a slice of an image."""


class Reader:
    def __init__(self, model: Model, template: ChatTemplate, projector: Projector | None) -> None:
        self._model = model
        self._template = template
        self._projector = projector
        self._embeddings: dict[Slice, Embeddings] = {}
        self._read: list[tuple[_Batch, int]] = []
        """The batches in the model's context, each with the position that follows it."""

    def measure(self, request: ChatRequest) -> RequestSize:
        batches = self._batches(request)
        encoded = [image for image in request.images if self._is_encoded(image)]
        reused = batches[: self._count_reusable(batches, request.max_output_tokens)]
        return RequestSize(
            tiles=sum(self._vision.count_tiles(image) for image in request.images),
            input_tokens=_count_tokens(batches),
            cached_images=len(list(takewhile(self._is_encoded, request.images))),
            cached_tiles=sum(self._vision.count_tiles(image) for image in encoded),
            cached_tokens=_count_tokens(reused),
            context_tokens=self._model.max_context,
        )

    def read(self, request: ChatRequest) -> None:
        """Evaluate the prompt, in a context that has room for the longest answer allowed."""
        batches = self._batches(request)
        del self._read[self._count_reusable(batches, request.max_output_tokens) :]
        if self._read:
            self._model.rewind(self._read[-1][1])
            self._encode(request.images)
        else:
            # Images are encoded with no context in memory, so that the two don't add up.
            self._model.free_context()
            self._encode(request.images)
            self._model.allocate_context(*self._room_needed(batches, request.max_output_tokens))
        for batch in batches[len(self._read) :]:
            if isinstance(batch, Slice):
                self._vision.read(self._embeddings[batch])
            else:
                self._model.eval(batch)
            self._read.append((batch, self._model.n_tokens))

    def forget(self) -> None:
        self._embeddings = {}
        self._read = []
        self._model.free_context()

    @property
    def _vision(self) -> Projector:
        if self._projector is None:
            raise RequestRefusedError(
                "this model takes no images; a vision model needs options.projector"
            )
        return self._projector

    def _batches(self, request: ChatRequest) -> list[_Batch]:
        """Split the prompt into batches.

        Rounding depends on which tokens share a batch. No boundary depends on the tokens after it,
        so a cached prefix gives exactly the same answer as a fresh one.
        """
        batches: list[_Batch] = []
        for item in self._tokens_and_slices(request):
            last = batches[-1] if batches else None
            if isinstance(item, Slice):
                batches.append(item)
            elif last is None or isinstance(last, Slice) or len(last) == BATCH_TOKENS:
                batches.append((item,))
            else:
                batches[-1] = (*last, item)
        if not batches or isinstance(batches[-1], Slice):  # An answer must follow on from text.
            raise RequestRefusedError(TEMPLATE_REFUSAL)
        return batches

    def _tokens_and_slices(self, request: ChatRequest) -> Iterator[int | Slice]:
        for item in self._template.fill(request):
            if isinstance(item, ChatImage):
                yield from self._vision.lay_out(item)
            else:
                yield item

    def _room_needed(self, batches: list[_Batch], cap: int) -> tuple[int, int]:
        """The context size and batch size that this request needs."""
        tokens = min(_count_tokens(batches) + cap, self._model.max_context)
        sizes = [self._vision.batch_tokens(each) for each in batches if isinstance(each, Slice)]
        return tokens, max(sizes, default=BATCH_TOKENS)

    def _count_reusable(self, batches: list[_Batch], cap: int) -> int:
        """How many leading batches are cached. The last is always evaluated, to get its logits.

        A context can't grow, and copying it into a larger one would take unplanned memory. So
        nothing is reused if the request doesn't fit the current one.
        """
        if not (self._model.can_rewind and self._model.has_room(*self._room_needed(batches, cap))):
            return 0
        count = 0
        for batch, (read, _) in zip(batches[:-1], self._read, strict=False):
            if batch != read:
                break
            count += 1
        # A template's first few tokens aren't worth keeping a context that may be too large.
        return count if _count_tokens(batches[:count]) >= BATCH_TOKENS else 0

    def _slices(self, image: ChatImage) -> list[Slice]:
        return [item for item in self._vision.lay_out(image) if isinstance(item, Slice)]

    def _is_encoded(self, image: ChatImage) -> bool:
        return all(each in self._embeddings for each in self._slices(image))

    def _encode(self, images: list[ChatImage]) -> None:
        """Encode those of these images that aren't cached, and drop all other embeddings."""
        wanted = {each for image in images for each in self._slices(image)}
        self._embeddings = {key: kept for key, kept in self._embeddings.items() if key in wanted}
        for image in images:
            if not self._is_encoded(image):
                encoded = self._vision.encode(image)
                self._embeddings.update(zip(self._slices(image), encoded, strict=True))


def _count_tokens(batches: list[_Batch]) -> int:
    return sum(each.token_count if isinstance(each, Slice) else len(each) for each in batches)
