"""The loaded model. Importing this imports torch, so only a worker does."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import llguidance.hf
import torch
import transformers
from msgspec.structs import replace
from safetensors import safe_open

from thermogate import (
    ChatRequest,
    LocalProviderMetadata,
    RequestRefusedError,
    RequestSize,
    VLMResult,
    forget_cached_pages,
)
from thermogate.adapters import Checkpoint
from thermogate_transformers.inputs import ImageInputs, TextInputs
from thermogate_transformers.smolvlm.answer import Answer, AnyRequest
from thermogate_transformers.smolvlm.schemas import JsonGuide, SchemaCompiler
from thermogate_transformers.smolvlm.tiles import Tiling
from thermogate_transformers.speedups import decode_on_every_core, encode_tiles_in_turn


class TransformersProvider:
    """A loaded transformers model. It has no prompt cache."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        metadata: LocalProviderMetadata,
        *,
        dtype: str,
        threads: int,
        split: bool | None,
        tiling: Tiling | None,
    ) -> None:
        self.metadata = metadata
        torch.set_num_threads(threads)
        _require_known_type(checkpoint)
        self._inputs: ImageInputs | TextInputs
        if checkpoint.image_settings:
            self._inputs = ImageInputs(checkpoint.folder, tiling, split=split)
        else:
            self._inputs = TextInputs(checkpoint.folder)
        self._model = _load_model(checkpoint, getattr(torch, dtype))
        decode_on_every_core(self._model)
        if tiling:
            encode_tiles_in_turn(self._model.model.vision_model)
        text_config = self._model.config.get_text_config()
        self._context_tokens = getattr(text_config, "max_position_embeddings", None)
        self._endings = _end_tokens(self._model, self._inputs.tokenizer)
        self._schemas = _schema_compiler(self._inputs, text_config.vocab_size, self._endings)

    def measure(self, request: ChatRequest) -> RequestSize:
        self._guide(request)
        return RequestSize(
            tiles=self._inputs.count_tiles(request),
            input_tokens=self._inputs.count_tokens(request),
            context_tokens=self._context_tokens,
        )

    def infer(self, request: AnyRequest) -> VLMResult:
        return self._generate(ChatRequest.of(request), self._endings).result(request, self.metadata)

    def rehearse(self, request: AnyRequest) -> VLMResult:
        endless = replace(ChatRequest.of(request), stop=(), schema=None)
        return self._generate(endless, endings=[]).result(request, self.metadata)

    def warm_up(self) -> None:
        self.rehearse(self._inputs.smallest_request)

    def drop_cache(self) -> None:
        if self._schemas:
            self._schemas.drop_cache()

    def _generate(self, request: ChatRequest, endings: list[int]) -> Answer:
        answer = Answer(
            request, self.measure(request), self._detokenize, endings, self._guide(request)
        )
        inputs = self._inputs.tensors(request, self._model.dtype)
        steering = _Steering(answer)
        with torch.inference_mode():
            self._model.generate(
                **inputs,
                max_new_tokens=answer.cap,
                do_sample=False,
                num_beams=1,
                eos_token_id=None,
                logits_processor=[steering.choose],
                stopping_criteria=[steering.is_done],
            )
        return answer

    def _guide(self, request: ChatRequest) -> JsonGuide | None:
        if request.schema is None:
            return None
        if self._schemas is None:
            raise RequestRefusedError("a JSON schema can't be enforced with this model's tokenizer")
        return self._schemas.guide(request.schema)

    def _detokenize(self, tokens: Sequence[int]) -> str:
        return str(self._inputs.tokenizer.decode(tokens, skip_special_tokens=True))


class _Steering:
    """Makes `generate` follow an `Answer`'s choices, so that sampling is as on other runtimes."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._pending: deque[int] = deque()

    def choose(self, _: Any, scores: Any) -> Any:
        if not self._pending:
            self._pending.extend(self._answer.extend(scores[0].float().numpy()))
        certain = torch.full_like(scores, -torch.inf)
        certain[0, self._pending.popleft()] = 0
        return certain

    def is_done(self, *_: Any, **__: Any) -> Any:
        return torch.tensor([self._answer.is_finished])


def _end_tokens(model: Any, tokenizer: Any) -> list[int]:
    """The tokens that end a turn. A fine-tune may list one in its config or its tokenizer only."""
    configured = model.generation_config.eos_token_id
    tokens = configured if isinstance(configured, list) else [configured]
    return [each for each in dict.fromkeys([*tokens, tokenizer.eos_token_id]) if each is not None]


def _schema_compiler(
    inputs: ImageInputs | TextInputs, vocabulary_size: int, endings: list[int]
) -> SchemaCompiler | None:
    """`None` if llguidance can't read the tokenizer. Requests with no schema still work."""
    try:
        vocabulary = llguidance.hf.from_tokenizer(
            inputs.tokenizer, vocabulary_size, endings, slices=[]
        )
    except ValueError:
        return None
    prompt = inputs.render(inputs.smallest_request)
    return SchemaCompiler(vocabulary, leading_space=prompt.endswith(":"))


def _require_known_type(checkpoint: Checkpoint) -> None:
    model_type = checkpoint.read("config.json").get("model_type")
    if model_type not in transformers.CONFIG_MAPPING:
        raise ValueError(
            f"transformers {transformers.__version__} doesn't know the model type {model_type}, "
            "and a model's own code is never run. A newer transformers may know it"
        )


def _load_model(checkpoint: Checkpoint, dtype: Any) -> Any:
    """Read the weights one tensor at a time, into this process's own memory.

    By default transformers memory-maps the files. Converting their dtype then needs memory for both
    copies, and unconverted ones count as page cache, which the kernel may evict during a call.
    """
    folder = checkpoint.folder
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if checkpoint.image_settings:
        classes = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    else:
        classes = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if type(config) not in classes:
        raise ValueError(f"transformers has no chat model of the type {config.model_type}")
    weights = {}
    for file in checkpoint.weight_files:
        with safe_open(file, framework="pt", backend="pread") as tensors:
            for name in tensors.offset_keys():
                tensor = tensors.get_tensor(name)
                weights[name] = (
                    tensor.to(dtype, copy=True) if tensor.is_floating_point() else tensor
                )
        forget_cached_pages(file)
    model, report = classes[type(config)].from_pretrained(
        None, config=config, state_dict=weights, dtype=dtype, output_loading_info=True
    )
    if report["missing_keys"]:  # transformers would fill them with random numbers.
        raise ValueError(f"the checkpoint lacks {len(report['missing_keys'])} of the weights")
    if (folder / "generation_config.json").is_file():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model
