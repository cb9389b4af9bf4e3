"""llama-cpp-python's `Llama`, with a context that is sized for each request."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from llama_cpp import mtmd_cpp

from thermogate import Sampling
from thermogate_llamacpp.smolvlm.sampling import LEAST_TEMPERATURE, Scores

BATCH_TOKENS = 64
"""The prompt's batch size. A larger one is no faster on a CPU, and takes more memory."""

_CONTEXT_STEP = 256  # llama.cpp rounds a context up to a multiple of this.
_LONGEST_TOKEN_BYTES = 2**14
_LOG_LEVEL_ERROR = 4
_SILENCE = llama_cpp.llama_log_callback(lambda *_: None)


class Model(llama_cpp.Llama):  # type: ignore[misc]
    """Allocates its context per request: a model's full context can take many gigabytes."""

    def __init__(self, file: Path, threads: int) -> None:
        with explaining_failure(file):
            super().__init__(
                str(file),
                n_ctx=_CONTEXT_STEP,
                n_batch=BATCH_TOKENS,
                n_threads=threads,
                n_threads_batch=threads,
                # Mapped weights count as page cache, which the kernel may evict during a call.
                use_mmap=False,
                verbose=False,
            )
        if llama_cpp.llama_model_has_encoder(self.model):
            raise ValueError(f"{file.name} is an encoder-decoder model, and not a chat model")
        if llama_cpp.llama_model_is_diffusion(self.model):
            raise ValueError(f"{file.name} is a diffusion model, and not a chat model")
        self.context_params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_AUTO
        self.context_params.n_outputs_max = 1
        self.free_context()
        self.vocab = self._model.vocab
        self.max_context: int = self._model.n_ctx_train()
        self.adds_bos: bool = self._model.add_bos_token()
        self.can_rewind = not (self._is_recurrent or self._is_hybrid)
        self.end_tokens = {
            token
            for token in range(self.n_vocab())
            if llama_cpp.llama_vocab_is_eog(self.vocab, token)
        }

    def has_room(self, tokens: int, batch_tokens: int) -> bool:
        """Whether the current context is large enough, and has a large enough batch size."""
        return bool(tokens <= self._n_ctx and batch_tokens <= self.context_params.n_ubatch)

    def allocate_context(self, tokens: int, batch_tokens: int) -> None:
        self.free_context()
        settings = self.context_params
        settings.n_ctx = -(-tokens // _CONTEXT_STEP) * _CONTEXT_STEP
        settings.n_batch = batch_tokens
        settings.n_ubatch = batch_tokens
        self._ctx.ctx = llama_cpp.llama_init_from_model(self.model, settings)
        if not self._ctx.ctx:
            raise MemoryError("llama.cpp could not allocate a context")
        self._ctx.memory = llama_cpp.llama_get_memory(self._ctx.ctx)
        self._n_ctx = settings.n_ctx
        self.input_ids = np.zeros(settings.n_ctx, np.intc)

    def free_context(self) -> None:
        llama_cpp.llama_free(self._ctx.ctx)
        self._ctx.ctx = None
        self._ctx.memory = None
        self._n_ctx = 0
        self.n_tokens = 0

    def rewind(self, position: int) -> None:
        """Remove the tokens from this position on from the KV cache."""
        self._ctx.kv_cache_seq_rm(0, position, -1)
        self.n_tokens = position

    def sample_tokens(self, sampling: Sampling, cap: int) -> Iterator[int]:
        """Generate tokens until the caller stops. Samplers that `sampling` doesn't set are off."""
        # llama.cpp's default seed is the highest, and stands for a random one.
        random_seed = llama_cpp.LLAMA_DEFAULT_SEED
        self.set_seed(random_seed if sampling.seed is None else sampling.seed % random_seed)
        self.last_n_tokens_size = cap  # The penalties count the whole answer.
        tokens: Iterator[int] = self.generate(
            [],
            reset=False,
            temp=0 if sampling.temperature < LEAST_TEMPERATURE else sampling.temperature,
            top_p=sampling.top_p,
            top_k=0,
            min_p=0,
            frequency_penalty=sampling.frequency_penalty,
            presence_penalty=sampling.presence_penalty,
        )
        return tokens

    def last_scores(self) -> Scores:
        """The next token's logits. The next evaluation overwrites them."""
        return np.ctypeslib.as_array(self._ctx.get_logits_ith(-1), (self.n_vocab(),))

    def encode(self, text: str) -> list[int]:
        """Tokenize. Text that spells a control token becomes that token."""
        return list(self.tokenize(text.encode(), add_bos=False, special=True))

    def decode(self, tokens: Sequence[int]) -> str:
        """The text, without control tokens. `Llama.detokenize` would lose tokens over 32 bytes."""
        return b"".join(map(self._piece_of, tokens)).decode(errors="replace")

    @functools.cached_property
    def _piece_of(self) -> Callable[[int], bytes]:
        """Each model has its own cache, as a later one's vocabulary may get the same address."""
        return functools.lru_cache(4096)(functools.partial(_piece, self.vocab))

    def spelling(self, token: int) -> str:
        """How a template writes a special token; empty for one that the model doesn't have."""
        if token == llama_cpp.LLAMA_TOKEN_NULL:
            return ""
        return str(llama_cpp.llama_vocab_get_text(self.vocab, token).decode(errors="replace"))

    def control_spellings(self) -> list[str]:
        is_control = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
        tokens = range(self.n_vocab())
        return [self.spelling(t) for t in tokens if self._model.token_get_attr(t) & is_control]


def _piece(vocab: Any, token: int) -> bytes:
    buffer = ctypes.create_string_buffer(_LONGEST_TOKEN_BYTES)
    size = llama_cpp.llama_token_to_piece(vocab, token, buffer, len(buffer), 0, False)
    return buffer.raw[:size]


@contextlib.contextmanager
def explaining_failure(file: Path) -> Iterator[None]:
    """If loading fails, raise an error with the cause that llama.cpp logged.

    After loading, its log is discarded, because it may quote a prompt.
    """
    errors: list[str] = []

    def keep_errors(level: int, text: bytes, _: object) -> None:
        if level == _LOG_LEVEL_ERROR:
            errors.append(text.decode(errors="replace"))

    listener = llama_cpp.llama_log_callback(keep_errors)
    _set_log(listener)
    try:
        yield
    except ValueError as error:
        cause = " ".join((errors[0] if errors else str(error)).split())
        raise ValueError(f"llama.cpp can't load {file.name}: {cause}") from None
    finally:
        _set_log(_SILENCE)


def _set_log(callback: Any) -> None:
    llama_cpp.llama_log_set(callback, None)
    mtmd_cpp.mtmd_helper_log_set(callback, None)
