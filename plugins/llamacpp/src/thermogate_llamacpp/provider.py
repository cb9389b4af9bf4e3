"""The loaded model. Importing this imports the runtime, so only a worker does."""

import warnings
from collections.abc import Collection

from llguidance.llamacpp import lltokenizer_from_vocab
from msgspec.structs import replace

from thermogate import (
    ChatRequest,
    LocalProviderMetadata,
    Message,
    RequestSize,
    VLMResult,
    forget_cached_pages,
)
from thermogate_llamacpp.files import GgufFiles
from thermogate_llamacpp.model import Model
from thermogate_llamacpp.projector import Projector, TiledProjector
from thermogate_llamacpp.reader import Reader
from thermogate_llamacpp.smolvlm.answer import Answer, AnyRequest
from thermogate_llamacpp.smolvlm.schemas import JsonGuide, SchemaCompiler
from thermogate_llamacpp.template import ChatTemplate


class LlamaProvider:
    def __init__(
        self,
        metadata: LocalProviderMetadata,
        files: GgufFiles,
        *,
        template: str | None,
        split: bool | None,
        threads: int,
    ) -> None:
        self.metadata = metadata
        self._model = Model(files.parts[0], threads)
        projector = _load_projector(files, self._model, split)
        for file in files.all:
            forget_cached_pages(file)
        chat = ChatTemplate(self._model, template, is_tiled=isinstance(projector, TiledProjector))
        self._reader = Reader(self._model, chat, projector)
        self._schemas = _schema_compiler(self._model, chat)

    def measure(self, request: ChatRequest) -> RequestSize:
        self._guide(request)
        return self._reader.measure(request)

    def infer(self, request: AnyRequest) -> VLMResult:
        answer = self._answer(ChatRequest.of(request), self._model.end_tokens)
        return answer.result(request, self.metadata)

    def rehearse(self, request: AnyRequest) -> VLMResult:
        endless = replace(ChatRequest.of(request), stop=(), schema=None)
        self.drop_cache()
        answer = self._answer(endless, endings=())
        self.drop_cache()
        return answer.result(request, self.metadata)

    def warm_up(self) -> None:
        """The first call is no slower than the rest, so one token shows that the model works."""
        self.rehearse(ChatRequest([Message("user", "Hello")], max_output_tokens=1))

    def drop_cache(self) -> None:
        self._reader.forget()
        self._schemas.drop_cache()

    def _answer(self, request: ChatRequest, endings: Collection[int]) -> Answer:
        model = self._model
        guide = self._guide(request)
        answer = Answer(request, self._reader.measure(request), model.decode, endings, guide)
        self._reader.read(request)
        if guide:
            tokens = answer.extend(model.last_scores())
            while not answer.is_finished:
                model.eval(tokens)
                tokens = answer.extend(model.last_scores())
        else:
            sampled = model.sample_tokens(request.sampling, answer.cap)
            while not answer.is_finished:
                answer.add([next(sampled)], model.last_scores())
        return answer

    def _guide(self, request: ChatRequest) -> JsonGuide | None:
        """Use llguidance: llama-cpp-python's grammars ignore parts of a schema, like `minimum`."""
        return None if request.schema is None else self._schemas.guide(request.schema)


def _schema_compiler(model: Model, chat: ChatTemplate) -> SchemaCompiler:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # One per token.
        vocabulary = lltokenizer_from_vocab(
            model.vocab, eos_token=sorted(model.end_tokens) or None, slices=[]
        )
    return SchemaCompiler(vocabulary, leading_space=chat.reply_starts_with_space)


def _load_projector(files: GgufFiles, model: Model, split: bool | None) -> Projector | None:
    if files.projector is None:
        return None
    if tiling := files.tiling(split):
        return TiledProjector(files.projector, model, tiling, files.tile_tokens)
    return Projector(files.projector, model, split=split)
