"""Digests of what a batch asked, so that it is resumed only with the same question."""

from collections.abc import Mapping

import msgspec

from thermogate.contracts.chat import ChatRequest
from thermogate.contracts.digests import digest_of
from thermogate.contracts.fields import Fields
from thermogate.task import Task

DIGEST_CHARS = 16


def question_digests(task: Task, question: ChatRequest | Fields) -> list[str]:
    """The digest to write, followed by any others that stand for the same question."""
    detail = None if task.detail == "auto" else task.detail
    if isinstance(question, Fields):
        asked = {"fields": sorted(question.names), "detail": detail}
        return [digest_of(asked, task.screen)[:DIGEST_CHARS]]
    # A file that was begun under other default caps still answers the same question.
    all_limits = msgspec.structs.asdict(task.limits), task.limits_as_digested()
    return [_digest_request(task, question, detail, limits) for limits in all_limits]


def _digest_request(
    task: Task, request: ChatRequest, detail: str | None, limits: Mapping[str, int]
) -> str:
    """Covers a stated list of fields. Those that a plain prompt lacks count only where used."""
    cap = limits["max_output_tokens"]
    if request.max_output_tokens < task.limits.max_output_tokens:
        cap = request.max_output_tokens
    *earlier, last = request.messages
    sampling = request.sampling
    asked = {
        "text": last.parts[0],
        "max_output_tokens": cap,
        "max_output_bytes": limits["max_output_bytes"],
        "seed": sampling.seed or 0,
    }
    optional = {
        "earlier": [(message.role, message.parts) for message in earlier],
        "detail": detail,
        "sampling": sampling.temperature and (sampling.temperature, sampling.top_p),
        "stop": request.stop,
        "schema": None if request.schema is None else [request.schema],
    }
    used = {name: value for name, value in optional.items() if value}
    return digest_of(asked | used, task.screen)[:DIGEST_CHARS]
