"""A transcript, and the passages that it consists of."""

from thermogate.contracts.calls import Private
from thermogate.contracts.reasons import GateReason
from thermogate.contracts.speech import UNRECOGNISED_SPEECH, UNSUPPORTED_LANGUAGE, Word
from thermogate.engine.result import INVALID_INPUT, Result

_RECORDING_FAULTS = (INVALID_INPUT, UNSUPPORTED_LANGUAGE, UNRECOGNISED_SPEECH)


class Passage(Private, frozen=True, kw_only=True):
    """A stretch of audio: its text, or the reason why it is a gap."""

    start_ms: int
    end_ms: int | None
    """`None` for a gap that runs to the end."""
    reason: str
    text: str | None = None
    mode: str | None = None
    detail: str | None = None
    screened: bool = True
    synthetic: bool = False
    stopped: bool = False
    language: str | None = None
    words: tuple[Word, ...] = ()
    """Empty unless the model gives word times. Words that were redacted together become one."""
    avg_logprob: float | None = None
    no_speech_prob: float | None = None

    @property
    def is_hold(self) -> bool:
        """Whether this is a gap that the gate caused, and not the recording."""
        return self.text is None and self.reason not in _RECORDING_FAULTS

    def as_result(self) -> Result:
        """This gap as a hold or refusal of the whole recording."""
        return Result(
            reason=GateReason(self.reason) if self.is_hold else INVALID_INPUT,
            mode=self.mode,
            detail=self.detail,
            stopped=self.stopped,
        )

    def __repr__(self) -> str:
        return f"Passage({self.start_ms} to {self.end_ms} ms, reason={self.reason})"


class Transcript(Private, frozen=True):
    """A whole recording's passages. Its only gaps are those that the recording itself causes."""

    passages: list[Passage]
    duration_ms: int
    language: str
    """The language that is spoken for longest."""
    screened: bool


def gap_for(start_ms: int, end_ms: int | None, hold: Result) -> Passage:
    return Passage(
        start_ms=start_ms,
        end_ms=None if hold.stopped else end_ms,
        reason=hold.reason,
        mode=hold.mode,
        detail=hold.detail,
        synthetic=hold.synthetic,
        stopped=hold.stopped,
    )
