"""The request parameters and response fields that Chat Completions and Responses share."""

from typing import Annotated

from msgspec import Meta, Struct

import thermogate as tg
from thermogate_serve.parameters import Neutral

TokenCap = Annotated[int, Meta(ge=1)]

IGNORED = frozenset(
    {
        "include_obfuscation",
        "metadata",
        "parallel_tool_calls",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
        "user",
    }
)
NEUTRAL: Neutral = {"tools": ([],), "tool_choice": ("none", "auto"), "top_logprobs": (0,)}


class Body(Struct, frozen=True, kw_only=True):
    """The parameters that are honoured. Each API adds its own."""

    model: str | None = None
    stream: bool | None = False
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None

    @property
    def sampling(self) -> tg.Sampling:
        return tg.Sampling(
            temperature=self.temperature or 0,
            top_p=1 if self.top_p is None else self.top_p,
            seed=self.seed,
            frequency_penalty=self.frequency_penalty or 0,
            presence_penalty=self.presence_penalty or 0,
        )

    def __repr__(self) -> str:
        return "Body()"


def lowest_cap(task: tg.Task, *caps: int | None) -> int:
    return min([task.limits.max_output_tokens, *filter(None, caps)])


def describe(result: tg.Result) -> dict[str, object]:
    """An answer's `thermogate` field."""
    return {
        "mode": result.mode,
        "latency_ms": result.latency_ms,
        "thermal": result.thermal,
        "tiles": result.tiles,
        "detail": result.detail,
        "screened": result.screened,
        "synthetic": result.synthetic,
    }
