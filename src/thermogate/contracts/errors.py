"""Errors, split by who is at fault. None of them repeats an image, a prompt or an output."""

from thermogate.contracts.reasons import GateReason, HoldCode, RefusalCode


class ThermogateError(Exception):
    """Base of every error that thermogate raises on purpose."""


class ContractError(ThermogateError, ValueError):
    """The caller passed a value that a record or function doesn't allow."""


class VLMResourcePlannerError(ContractError):
    """The caller passed the planner a value that it doesn't allow."""


class ConfigurationError(ThermogateError):
    """The task, the command or the installation must change before anything can run."""


class PluginError(ThermogateError):
    """A plugin that the run needs is broken."""


class InvalidInputError(ThermogateError):
    """An input is not a usable image or recording, or exceeds the task's limits."""


class RequestRefusedError(InvalidInputError):
    """A provider can't take this request. This doesn't count as a failure of its mode.

    The message is shown to the caller, so it names the cause and repeats no content.
    """

    def __init__(self, why: str, code: RefusalCode | None = None) -> None:
        super().__init__(why)
        self.code = code


class RefusedError(ThermogateError):
    """Qualification records from another device are not valid for this one."""


class HeldError(ThermogateError):
    """No mode could be qualified. It is an exception because no gate exists to return a hold."""

    def __init__(self, reason: GateReason, why: str, code: HoldCode | None = None) -> None:
        super().__init__(why)
        self.reason = reason
        self.code = code


class ScreeningError(ThermogateError):
    """Text could not be screened, and so none of it was released."""


class BufferClosedError(ScreeningError):
    """The withholding buffer is closed, and has discarded its text."""
