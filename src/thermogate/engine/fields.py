"""Reading named fields from an image, and giving `None` for any that lacks evidence.

A small model invents a value rather than say that it can't see one. So it is first asked whether
the field is there, and then its value is kept only if it was sure of every token.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from thermogate.contracts.chat import ChatRequest, Message
from thermogate.contracts.vision import VLMResult
from thermogate.engine.result import Result

_IS_IT_THERE = "Is there a {} in this document? Answer yes or no."
_WHAT_IS_IT = (
    "Copy the answer from the image in full, with no other words.\nQuestion: What is the {}?"
)
_MAX_VALUE_TOKENS = 64
# Chosen on half of the benchmark's receipts, and on invoices, forms and cards.
_LEAST_PROBABILITY_OF_YES = 0.7
_LEAST_TOKEN_PROBABILITY = 0.7


def read_field(name: str, ask: Callable[[ChatRequest], VLMResult]) -> str | None:
    """`ask` puts a question to the model about the image."""
    words = name.replace("_", " ")
    presence = ask(_question(_IS_IT_THERE.format(words), max_output_tokens=1))
    if _probability_of_yes(presence) < _LEAST_PROBABILITY_OF_YES:
        return None
    answer = ask(_question(_WHAT_IS_IT.format(words), _MAX_VALUE_TOKENS))
    logprobs = answer.logprobs
    if _starts_with_currency(answer.text) and len(logprobs) > 1:
        logprobs = logprobs[1:]  # Whether to write the sign is only a matter of style.
    if answer.finish_reason == "length" or _least_probability(logprobs) < _LEAST_TOKEN_PROBABILITY:
        return None
    return _value_in(answer.text, words) or None


def add_up(results: Sequence[Result]) -> Result:
    """One result for all of an image's questions: the last, with their time and tokens summed."""
    first = results[0]
    return replace(
        results[-1],
        detail=first.detail,
        tiles=first.tiles,
        latency_ms=round(sum(each.latency_ms or 0 for each in results), 1),
        paused_ms=round(sum(each.paused_ms or 0 for each in results), 1),
        predicted_ms=round(sum(each.predicted_ms or 0 for each in results), 1),
        input_tokens=sum(each.input_tokens or 0 for each in results),
        cached_tokens=sum(each.cached_tokens or 0 for each in results),
        output_tokens=sum(each.output_tokens or 0 for each in results),
        finish_reason="stop",
        truncated=False,
    )


def _question(text: str, max_output_tokens: int) -> ChatRequest:
    return ChatRequest([Message("user", text)], max_output_tokens, logprobs=True)


def _value_in(answer: str, name: str) -> str:
    """Some models answer with a sentence, such as "The total is 9.50.", or repeat the label."""
    lead_in = rf"^(the )?{re.escape(name)}( is\b:?|\s*:)"
    return re.sub(lead_in, "", answer.strip(), flags=re.IGNORECASE).strip().removesuffix(".")


def _probability_of_yes(answer: VLMResult) -> float:
    is_yes = answer.text.strip().casefold().startswith("yes")
    return _least_probability(answer.logprobs) if is_yes else 0


def _starts_with_currency(text: str) -> bool:
    return bool(text) and unicodedata.category(text[0]) == "Sc"


def _least_probability(logprobs: Sequence[float]) -> float:
    """With none reported, there is no evidence."""
    return math.exp(min(logprobs, default=-math.inf))
