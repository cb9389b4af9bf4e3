"""Holding an answer to a JSON schema, with llguidance, and seeing that it ends.

A grammar only keeps an answer valid so far. Left at that, a small model pads with whitespace,
invents keys, repeats itself, or tries to end its reply in the middle of a string, and runs into the
cap. So whitespace is fixed, only named keys are allowed, and a value is closed for a model that has
no more to put in it.
"""

import json
import math
import re
import string
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from thermogate import RequestRefusedError

from .nesting import Nesting
from .sampling import Scores

_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# Room for hundreds of optional keys, and for no more than about 40 MiB of lexer.
_LIMITS = LLParserLimits(
    max_items_in_row=8000, step_max_items=20_000, max_lexer_states=50_000, verbose_errors=False
)
_MOST_FORCED_AT_ONCE = 64
_LONGEST_FORCED_BYTES = 10_000
# llguidance takes a kilobyte for each remainder that a number can leave, whatever its limits.
_MOST_REMAINDERS = 10_000
_COMBINING = {"$ref", "anyOf", "oneOf"}
_OPENING_KEYS = {"additionalProperties", "patternProperties", "minProperties", *_COMBINING}
_NAMED_SUBSCHEMAS = ("properties", "$defs", "definitions")
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf")
_REFUSAL = "the schema can't be enforced"
# llguidance's errors quote the schema. These are the parts of them that hold only its own words.
_CAUSES = re.compile(
    r'Unimplemented keys: \[(?:"[$a-zA-Z]+"(?:, )?)+\]|Unknown format|Unsatisfiable schema'
    r"|oneOf constraints are not supported|regex parse error"
)

# An answer is in a loop once it ends in one run of tokens this many times over, at this length.
_LOOP_REPEATS = 4
_LOOP_TOKENS = 32
_LONGEST_NUMBER = 24


class SchemaCompiler:
    """Makes guides for one vocabulary. It keeps the last schema, as each comes at least twice."""

    def __init__(self, vocabulary: LLTokenizer, *, leading_space: bool = True) -> None:
        """After "Assistant:" a reply has a `leading_space`, and a model writes worse without it."""
        self._vocabulary = vocabulary
        self._start = '" " value' if leading_space else "value"
        first_bytes = (vocabulary.decode_bytes([t])[:1] for t in range(vocabulary.vocab_size))
        self._initials = np.frombuffer(b"".join(b or b"\0" for b in first_bytes), np.uint8)
        self._last: tuple[str, LLMatcher] | None = None

    def guide(self, schema: dict[str, Any]) -> "JsonGuide":
        """Raises `RequestRefusedError` for a schema that llguidance can't enforce."""
        text = json.dumps(schema)
        if self._last is None or self._last[0] != text:
            self._last = text, self._compile(schema, text)
        return JsonGuide(self._last[1].deep_copy(), self._vocabulary, self._initials)

    def drop_cache(self) -> None:
        self._last = None

    def _compile(self, schema: dict[str, Any], text: str) -> LLMatcher:
        if _count_remainders(text) > _MOST_REMAINDERS:
            raise RequestRefusedError(f"{_REFUSAL}: multipleOf has too many digits")
        matcher = self._matcher(schema)
        if matcher.is_error():
            cause = _CAUSES.search(matcher.get_error())
            reason = cause[0] if cause else "it is too complex, or has a part that is unsupported"
            raise RequestRefusedError(f"{_REFUSAL}: {reason}")
        if len(matcher.compute_ff_bytes()) > _LONGEST_FORCED_BYTES:
            raise RequestRefusedError(f"{_REFUSAL}: even its shortest answer is too long")
        if '"allOf"' in text:  # Each of its parts names only some of an object's keys.
            return matcher
        narrowed = self._matcher(_without_unnamed_keys(schema))
        return matcher if narrowed.is_error() else narrowed

    def _matcher(self, schema: dict[str, Any]) -> LLMatcher:
        styled = json.dumps(schema | {"x-guidance": _STYLE})
        grammar = f"start: {self._start}\nvalue: %json {styled}"
        return LLMatcher(self._vocabulary, grammar, log_level=0, limits=_LIMITS)


class JsonGuide:
    """Chooses the tokens of one answer."""

    def __init__(self, matcher: LLMatcher, vocabulary: LLTokenizer, initials: Any) -> None:
        """`initials` has the first byte of every token."""
        self._matcher = matcher
        self._vocabulary = vocabulary
        self._initials = initials
        self._nesting = Nesting()
        self._tokens: list[int] = []
        self._depths: list[int] = []

    @property
    def is_complete(self) -> bool:
        return self._matcher.is_stopped()

    def advance(self, scores: Scores, choose: Callable[[Scores], int]) -> list[int]:
        """The next token, and all that the schema then leaves no choice about."""
        wish = choose(scores)
        if wish in self._vocabulary.eos_tokens:
            self._nesting.end(self._nesting.depth)
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8) > 0
        self._check()
        chosen = self._choose(wish, np.where(allowed, scores, -np.inf), choose)
        self._consume(chosen)
        forced = self._matcher.compute_ff_tokens()[:_MOST_FORCED_AT_ONCE]
        self._consume(forced)
        if period := _loop_period(self._tokens):
            # What stays open through a loop holds it: one value or, if it nests ever deeper, many.
            outermost = min(self._depths[-_loop_span(period) :])
            for depth in range(outermost, min(self._depths[-period:]) + 1):
                self._nesting.end(depth)
        return chosen + forced

    def _choose(self, wish: int, scores: Scores, choose: Callable[[Scores], int]) -> list[int]:
        """`wish` is what the model would write with no schema; `scores` has only what it allows."""
        nesting = self._nesting
        if nesting.in_string and nesting.is_ending:
            return [choose(self._prefer(b'"', scores))]
        is_refused = np.isinf(scores[wish])
        if is_refused and (closing := self._closing_part(wish)):
            return closing
        # Or the next best would be a digit, and the number a wrong one.
        if nesting.number_length and (is_refused or nesting.number_length >= _LONGEST_NUMBER):
            scores = self._prefer(b",]}", scores)
        token = choose(scores) if np.isinf(scores[wish]) else wish
        while self._is_false_start(token) and np.isfinite(scores).sum() > 1:
            scores[token] = -np.inf
            token = choose(scores)
        before, comma, _ = self._vocabulary.decode_bytes([token]).partition(b",")
        if comma and before and nesting.has_ending:
            return self._vocabulary.tokenize_bytes(before)  # The comma is decided in the next step.
        if comma and nesting.is_ending:
            return [choose(self._prefer(b"]}", scores))]
        return [token]

    def _closing_part(self, token: int) -> list[int]:
        """The allowed start of a token that closes a value and then goes wrong, as `"],` may.

        To drop such a token whole would make the model go on with a value that it has finished.
        """
        text = self._vocabulary.decode_bytes([token])
        closers = b'"]}' if self._nesting.in_string else b"]}"
        for end in range(len(text) - 1, 0, -1):
            if text[end - 1] in closers:
                tokens = self._vocabulary.tokenize_bytes(text[:end])
                if self._matcher.validate_tokens(tokens) == len(tokens):
                    return tokens
        return []

    def _is_false_start(self, token: int) -> bool:
        """Whether this is valid, but leads only to nonsense or to an empty answer."""
        if self._nesting.in_string:
            return False
        text = self._vocabulary.decode_bytes([token])
        if text == b" ":  # By itself, a space is how a model starts a number.
            numbers = ([token, *self._vocabulary.tokenize_str(digit)] for digit in string.digits)
            return all(self._matcher.validate_tokens(each) < len(each) for each in numbers)
        if self._nesting.has_ending and text.lstrip()[:1] in (b"[", b"{"):
            return True
        is_empty = self._vocabulary.decode_bytes([*self._tokens[:3], token]).lstrip() == b"{}"
        # The model takes these for the end of a string, and here they would start one.
        return is_empty or text.startswith((b'"}', b'"]', b'",', b'":'))

    def _prefer(self, initials: bytes, scores: Scores) -> Scores:
        """Leave only the end, and tokens that start with one of these, if any is allowed."""
        is_preferred = np.isin(self._initials, list(initials))
        is_preferred[self._vocabulary.eos_tokens] = True
        preferred = np.where(is_preferred, scores, -np.inf)
        return preferred if np.isfinite(preferred).any() else scores

    def _consume(self, tokens: list[int]) -> None:
        self._matcher.consume_tokens(tokens)
        self._check()
        for token in tokens:
            self._tokens.append(token)
            self._depths.append(self._nesting.feed(self._vocabulary.decode_bytes([token])))

    def _check(self) -> None:
        if self._matcher.is_error():
            raise RequestRefusedError(f"{_REFUSAL}: it is too complex")


def _count_remainders(schema_text: str) -> int:
    """The most that one number could have, were every `multipleOf` to apply to it."""
    numbers = re.findall(r'"multipleOf": (\d[\d.e+-]*)', schema_text)
    return math.lcm(*(Fraction(number).numerator for number in numbers))


def _loop_span(period: int) -> int:
    return max(period * _LOOP_REPEATS, _LOOP_TOKENS)


def _loop_period(tokens: list[int]) -> int | None:
    """The length of the run that these tokens end by repeating, if they do."""
    for period in range(1, len(tokens) // _LOOP_REPEATS + 1):
        span = _loop_span(period)
        could_be = span <= len(tokens) and tokens[-1] == tokens[-1 - period]
        if could_be and tokens[-span:-period] == tokens[period - span :]:
            return period
    return None


def _without_unnamed_keys(schema: Any) -> Any:
    """A narrower schema: an object that names its keys, and is silent on others, has no others."""
    if isinstance(schema, list):
        return [_without_unnamed_keys(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    names = schema.get("properties", {})
    if names and not _COMBINING.isdisjoint(schema):  # Its keys are named in several places.
        return schema
    narrowed = dict(schema)
    for key, value in schema.items():
        if key in _SUBSCHEMAS:
            narrowed[key] = _without_unnamed_keys(value)
        elif key in _NAMED_SUBSCHEMAS and isinstance(value, dict):
            narrowed[key] = {name: _without_unnamed_keys(each) for name, each in value.items()}
    names_all = all(name in names for name in schema.get("required", ()))
    if names and names_all and _OPENING_KEYS.isdisjoint(schema):
        narrowed["additionalProperties"] = False
    return narrowed
