"""Builds HTTP responses: JSON, text and server-sent events, with the headers that all share."""

from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

import msgspec
from starlette.responses import Response


def reply(body: bytes | str, media_type: str, modes: Iterable[str]) -> Response:
    headers = {"X-Thermogate-Mode": quote(",".join(modes), "+,/"), "Cache-Control": "no-store"}
    return Response(body, headers=headers, media_type=media_type)


def as_json(body: Mapping[str, Any], modes: Iterable[str]) -> Response:
    return reply(msgspec.json.encode(body), "application/json", modes)


def as_events(events: Iterable[Mapping[str, Any]], modes: Iterable[str]) -> Response:
    """An event stream, sent in one piece, since the gate releases only whole results."""
    lines = [*map(msgspec.json.encode, events), b"[DONE]"]
    return reply(b"".join(b"data: %s\n\n" % line for line in lines), "text/event-stream", modes)


def as_named_events(events: Iterable[Mapping[str, Any]], modes: Iterable[str]) -> Response:
    """An event stream for the Responses API, which names each event and has no `[DONE]`."""
    lines = (
        b"event: %s\ndata: %s\n\n" % (event["type"].encode(), msgspec.json.encode(event))
        for event in events
    )
    return reply(b"".join(lines), "text/event-stream", modes)
