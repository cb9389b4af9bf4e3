"""The routes. Each turns HTTP into a call on the service, which decides everything else."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

import thermogate as tg
from thermogate_serve.access import check_access
from thermogate_serve.chat import ChatCompletion
from thermogate_serve.errors import ApiError, unsupported
from thermogate_serve.metrics import Metrics
from thermogate_serve.responses import ModelResponse
from thermogate_serve.transcription import Transcription

_MODEL = "thermogate"
_ENVELOPE_BYTES = 2**18
_T = TypeVar("_T")
_Chunks = AsyncGenerator[bytes, None]
_Codec = type[ChatCompletion | ModelResponse]


class _Endpoint(NamedTuple):
    name: str
    job: str
    media_type: str
    max_body_bytes: int
    limit_key: str
    """The key of the task's `[limits]` to raise for a larger `max_body_bytes`."""
    handle: Callable[[Request, tg.Place, _Chunks], Awaitable[tuple[str, Response]]]
    """Returns the `reason` label for the metrics, and the response."""


class _Api:
    def __init__(self, service: tg.Service) -> None:
        self._service = service
        self._metrics = Metrics()

    async def chat(self, request: Request) -> Response:
        return await self._queued(request, self._chat_endpoint("chat", ChatCompletion))

    async def responses(self, request: Request) -> Response:
        return await self._queued(request, self._chat_endpoint("responses", ModelResponse))

    async def transcription(self, request: Request) -> Response:
        size = self._service.task.limits.max_audio_bytes + _ENVELOPE_BYTES
        endpoint = _Endpoint(
            "transcription", "speech", "multipart/form-data", size, "max_audio_bytes", self._speech
        )
        return await self._queued(request, endpoint)

    async def models(self, request: Request) -> Response:
        modes = [*self._service.modes("chat"), *self._service.modes("speech")]
        model = {"id": _MODEL, "object": "model", "created": 0, "owned_by": _MODEL, "modes": modes}
        if request.path_params.get("id", _MODEL) != _MODEL:
            raise ApiError(f"The one model is {_MODEL}.", code="model_not_found", status=404)
        return JSONResponse(model if request.path_params else {"object": "list", "data": [model]})

    async def healthz(self, _: Request) -> Response:
        return JSONResponse({"status": "alive"})

    async def readyz(self, request: Request) -> Response:
        holds = {name: job.hold for name, job in (await self._service.health()).jobs.items()}
        if name := request.path_params.get("job"):
            if name not in holds:
                raise ApiError("This server has no such job.", code="unknown_url", status=404)
            holds = {name: holds[name]}
        # This route needs no key, so give only codes: a hold's detail names modes and files.
        jobs = {
            name: (hold.code or hold.reason) if hold else "ready" for name, hold in holds.items()
        }
        for name, hold in holds.items():
            if hold:
                public = replace(hold, detail=f"{name} isn't ready ({jobs[name]})")
                return self._error(name, public).response(jobs=jobs)
        return JSONResponse({"status": "ready", "jobs": jobs})

    async def metrics(self, _: Request) -> Response:
        body = self._metrics.render(await self._service.health())
        return Response(body, media_type=CONTENT_TYPE_LATEST)

    def _chat_endpoint(self, name: str, codec: _Codec) -> _Endpoint:
        limits = self._service.task.limits
        # Base64 takes four bytes for three, and JSON up to six for one.
        size = limits.max_file_bytes * 4 // 3 + 6 * limits.max_prompt_bytes + _ENVELOPE_BYTES
        handle = partial(self._chat, codec)
        return _Endpoint(name, "chat", "application/json", size, "max_file_bytes", handle)

    async def _chat(
        self, codec: _Codec, request: Request, place: tg.Place, chunks: _Chunks
    ) -> tuple[str, Response]:
        body = bytearray()
        async for chunk in chunks:
            body += chunk
        asked = codec(body, self._service.task)
        del body
        self._check_model("chat", asked.model)
        result = await _cancel_on_disconnect(request, self._service.chat(place, asked.request))
        # Truncated JSON is withheld, but reported like any truncated answer, not as an error.
        is_cut_json = result.reason == "invalid_output" and result.finish_reason == "length"
        if not result.ready and not is_cut_json:
            raise self._error("chat", result)
        return result.reason, asked.respond(result)

    async def _speech(
        self, request: Request, place: tg.Place, chunks: _Chunks
    ) -> tuple[str, Response]:
        asked = await Transcription.parse(request.headers, chunks)
        self._check_model("speech", asked.model)
        transcribing = self._service.transcribe(
            place, asked.audio, language=asked.language, prompt=asked.prompt
        )
        transcript = await _cancel_on_disconnect(request, transcribing)
        if isinstance(transcript, tg.Result):
            raise self._error("speech", transcript)
        response = asked.respond(transcript, self._service.mode_in_service("speech") or _MODEL)
        return tg.GateReason.READY, response

    async def _queued(self, request: Request, endpoint: _Endpoint) -> Response:
        arrived_at = self._service.clock()
        reason: str = "client_gone"
        try:
            media_type = request.headers.get("content-type", "").partition(";")[0]
            if media_type.strip().lower() != endpoint.media_type:
                raise ApiError(f"Content-Type must be {endpoint.media_type}.", status=415)
            _check_size(int(request.headers.get("content-length", 0)), endpoint)
            place = self._service.reserve(endpoint.job)
            if isinstance(place, tg.Result):
                raise self._error(endpoint.job, place)
            with place:
                chunks = self._read(request, place, endpoint)
                reason, response = await endpoint.handle(request, place, chunks)
            return response
        except tg.ContractError as error:
            reason = "invalid_input"
            return ApiError(f"The request was refused: {error}.").response()
        except ApiError as error:
            reason = error.code
            return error.response()
        except ClientDisconnect:
            return Response(status_code=499)
        finally:
            self._metrics.count(endpoint.name, reason, self._service.clock() - arrived_at)

    async def _read(self, request: Request, place: tg.Place, endpoint: _Endpoint) -> _Chunks:
        stream = request.stream()
        size = 0
        while True:
            reading = asyncio.ensure_future(anext(stream, None))
            try:
                while not reading.done():
                    await asyncio.wait([reading], timeout=place.seconds_left)
                    # Check again, since a long call ahead of it extends a place's time.
                    if not reading.done() and place.seconds_left <= 0:
                        raise self._error(endpoint.job, place.expire())
            finally:
                reading.cancel()
            if (chunk := reading.result()) is None:
                return
            size += len(chunk)
            _check_size(size, endpoint)
            if hold := await place.take(len(chunk)):
                raise self._error(endpoint.job, hold)
            yield chunk

    def _check_model(self, job: str, name: str | None) -> None:
        """Accept any model name, except that of a mode other than the one in service."""
        in_service = self._service.mode_in_service(job)
        if in_service and name != in_service and name in self._service.modes(job):
            raise unsupported("model", f"the gate chooses the mode; ask for {_MODEL}")

    def _error(self, job: str, hold: tg.Result) -> ApiError:
        return ApiError.of(hold, self._service.retry_after_s(job, hold))


def _check_size(size: int, endpoint: _Endpoint) -> None:
    if size > endpoint.max_body_bytes:
        message = (
            f"The body must be at most {endpoint.max_body_bytes:,} bytes; send less, or raise "
            f"limits.{endpoint.limit_key} in the task."
        )
        raise ApiError(message, code="request_too_large", status=413)


async def _cancel_on_disconnect(request: Request, work: Coroutine[Any, Any, _T]) -> _T:
    """Await `work`, unless the client disconnects first. The body must already have been read."""
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


class _Guard:
    """Checks access, and keeps any error's text, which may hold content, out of the log."""

    def __init__(self, app: ASGIApp, key: str | None, log: Callable[[tg.Event], None]) -> None:
        self._app = app
        self._key = key
        self._log = log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            check_access(scope["path"], Headers(scope=scope), self._key)
            await self._app(scope, receive, send)
        except ApiError as error:
            await error.response()(scope, receive, send)
        except Exception as error:
            self._log(tg.Event(f"A request failed with {type(error).__name__}."))
            failure = ApiError("The server failed.", code="internal_error", status=500)
            await failure.response()(scope, receive, send)


def _no_such_route(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = "This server has no such route, or not for that method."
    headers = dict(error.headers or {})
    return ApiError(
        message, code="unknown_url", status=error.status_code, headers=headers
    ).response()


def make_app(service: tg.Service, key: str | None, log: Callable[[tg.Event], None]) -> Starlette:
    api = _Api(service)
    routes = [
        Route("/v1/chat/completions", api.chat, methods=["POST"]),
        Route("/v1/responses", api.responses, methods=["POST"]),
        Route("/v1/audio/transcriptions", api.transcription, methods=["POST"]),
        Route("/v1/models", api.models),
        Route("/v1/models/{id}", api.models),
        Route("/healthz", api.healthz),
        Route("/readyz", api.readyz),
        Route("/readyz/{job}", api.readyz),
        Route("/metrics", api.metrics),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(_Guard, key=key, log=log)],
        exception_handlers={HTTPException: _no_such_route},
    )
