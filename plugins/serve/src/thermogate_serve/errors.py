"""Refusals and holds, as errors in OpenAI's shape."""

import math

from starlette.responses import JSONResponse

import thermogate as tg

_STATUSES: dict[str, int] = {
    "invalid_input": 400,
    "invalid_output": 502,
    tg.GateReason.PROVIDER: 502,
    tg.GateReason.LATENCY: 504,
    tg.GateReason.OUTPUT_EXPIRED: 504,
}
_REFUSALS: dict[object, str] = {
    tg.RefusalCode.UNSUPPORTED: "unsupported_parameter",
    tg.RefusalCode.CONTEXT: "context_length_exceeded",
}
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(Exception):
    """An HTTP error response. Its message never repeats a request's content."""

    def __init__(
        self,
        message: str,
        param: str | None = None,
        *,
        code: str = "invalid_input",
        status: int = 400,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.param = param
        self.code = code
        self.status = status
        self.headers = headers

    @classmethod
    def of(cls, hold: tg.Result, retry_after_s: float) -> "ApiError":
        status = 429 if hold.code is tg.HoldCode.QUEUE_FULL else _STATUSES.get(hold.reason, 503)
        headers = {}
        if status != 400 and hold.reason != "invalid_output" and not hold.stopped:
            headers["Retry-After"] = str(max(1, math.ceil(retry_after_s)))
        # OpenAI's clients retry any 5xx twice, and an input that broke one mode may break the next.
        if status in (502, 504) or hold.stopped:
            headers["x-should-retry"] = "false"
        message = f"The request was {'refused' if status == 400 else 'held'}: {hold.detail}."
        code = _REFUSALS.get(hold.code, str(hold.reason))
        return cls(message, code=code, status=status, headers=headers)

    def response(self, **more: object) -> JSONResponse:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {
            "message": tg.printable(str(self)),
            "type": _TYPES.get(self.status, kind),
            "param": self.param and tg.printable(self.param),
            "code": self.code,
        }
        return JSONResponse({"error": error, **more}, self.status, self.headers)


def unsupported(param: str, why: str) -> ApiError:
    param = param[:100]
    return ApiError(f"{param} can't be honoured: {why}.", param, code="unsupported_parameter")
