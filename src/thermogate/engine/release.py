"""The last checks on an answer that the gate has passed: its JSON, its screening and its age."""

import json
from collections.abc import Callable, Collection

import msgspec
from msgspec.structs import replace

from thermogate.contracts.errors import ScreeningError
from thermogate.contracts.reasons import GateReason
from thermogate.contracts.screening import ScreenResult
from thermogate.engine.ladder import Ladder
from thermogate.engine.result import INVALID_OUTPUT, Result
from thermogate.engine.screening import GatedScreener
from thermogate.jobs.schemas import Schema
from thermogate.privacy.spans import find_identifiers, redact
from thermogate.privacy.values import ScreenedValue


def withhold(result: Result, why: str) -> Result:
    return replace(result, reason=INVALID_OUTPUT, text=None, value=None, detail=why)


def parse_json(result: Result, schema: Schema | None) -> Result:
    """The result with its text's `value`. It is withheld unless that is whole and valid."""
    if result.truncated:
        cause = result.detail or "raise the cap on tokens, or ask for less"
        return withhold(result, f"its JSON was cut short: {cause}")
    try:
        value = msgspec.json.decode(result.text or "")
    except (msgspec.DecodeError, RecursionError):
        return withhold(result, "its answer is not JSON")
    if schema and not schema.allows(value):
        return withhold(result, "its answer doesn't follow the schema")
    return replace(result, value=value)


class Screening:
    """Screens one result, which must still be fresh afterwards."""

    def __init__(
        self, ladder: Ladder[ScreenResult], clock: Callable[[], float], fresh_until: float
    ) -> None:
        self._ladder = ladder
        self._screener = GatedScreener(ladder)
        self._clock = clock
        self._fresh_until = fresh_until

    def of_text(self, result: Result) -> Result:
        text = result.text or ""
        try:
            found = find_identifiers(self._screener, text, self._screener.digest)
        except ScreeningError as error:
            return self._screener.hold_for(error)
        return self._release(replace(result, text=redact(text, found)))

    def of_json(self, result: Result, schema: Schema | None, known_keys: Collection[str]) -> Result:
        """`known_keys` came from the caller and not from the model, so they are kept."""
        laid_out = ScreenedValue(result.value, known_keys)
        try:
            found = find_identifiers(self._screener, laid_out.text, self._screener.digest)
        except ScreeningError as error:
            return self._screener.hold_for(error)
        for value in laid_out.redactions(found):
            if schema is None or schema.allows(value):
                text = json.dumps(value, ensure_ascii=False)
                return self._release(replace(result, text=text, value=value))
        return withhold(result, "once screened, its answer doesn't follow the schema")

    def _release(self, result: Result) -> Result:
        if self._clock() > self._fresh_until:
            return self._ladder.hold(GateReason.OUTPUT_EXPIRED)
        synthetic = result.synthetic or self._screener.synthetic
        return replace(result, screened=True, synthetic=synthetic)
