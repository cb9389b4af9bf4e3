"""`/v1/audio/transcriptions`: reading a request, and writing its answer."""

import re
import sys
import zlib
from collections.abc import AsyncGenerator
from typing import Any, Self

from msgspec import Struct
from starlette.datastructures import FormData, Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.responses import Response

import thermogate as tg
from thermogate_serve.errors import ApiError, unsupported
from thermogate_serve.parameters import Neutral, check_neutral
from thermogate_serve.wire import as_events, as_json, reply

_FORMATS = ("json", "verbose_json", "text", "srt", "vtt")
_HONOURED = {"file", "model", "response_format", "stream", "language", "prompt"}
_GRANULARITIES = {"timestamp_granularities", "timestamp_granularities[]"}
_IGNORED = {"user"}
_NEUTRAL: Neutral = {"temperature": ("0", "0.0", "0.00"), "chunking_strategy": ("auto",)}
_LANGUAGE_TAG = re.compile(r"([a-z]{2,3})([-_][a-z0-9]{2,8})*")


class _InMemory(MultiPartParser):
    spool_max_size = sys.maxsize  # No recording may touch the disk. The body's size is limited.


class Transcription(Struct, frozen=True):
    audio: bytes
    model: str | None
    language: str | None
    prompt: str
    kind: str
    stream: bool
    with_words: bool

    @classmethod
    async def parse(cls, headers: Headers, body: AsyncGenerator[bytes, None]) -> Self:
        try:
            form = await _InMemory(headers, body, max_files=1, max_fields=32).parse()
        except (MultiPartException, ValueError):
            raise ApiError("The body must be multipart/form-data, with one file.") from None
        file = form.get("file")
        if not isinstance(file, UploadFile):
            raise ApiError(
                "file must be an upload. No URL is fetched, and no path is read.", "file"
            )
        fields = {name: value for name, value in form.items() if isinstance(value, str)}
        for name in fields.keys() - _HONOURED - _GRANULARITIES - _IGNORED:
            check_neutral(name, fields[name], _NEUTRAL)
        kind = fields.get("response_format", "json")
        stream = fields.get("stream", "false").lower()
        if kind not in _FORMATS:
            raise unsupported("response_format", f"give one of {', '.join(_FORMATS)}")
        if stream not in ("true", "false") or (stream == "true" and kind not in ("json", "text")):
            raise unsupported("stream", "give true or false, and true only with json or text")
        language = _read_language(fields.get("language", ""))
        with_words = _wants_words(form, kind)
        audio = await file.read()
        await file.close()
        model = fields.get("model")
        prompt = fields.get("prompt", "")
        return cls(audio, model, language, prompt, kind, stream == "true", with_words)

    def respond(self, transcript: tg.Transcript, default_mode: str) -> Response:
        """`default_mode` is reported if the recording has no speech, and so no passage."""
        passages = transcript.passages
        modes = list(dict.fromkeys(each.mode for each in passages if each.mode)) or [default_mode]
        gaps = [_describe_gap(each) for each in passages if each.text is None]
        facts = {
            "mode": modes[-1],
            "screened": transcript.screened,
            "synthetic": any(passage.synthetic for passage in passages),
            "gaps": gaps,
        }
        response = self._format(transcript, modes, facts)
        response.headers["X-Thermogate-Screened"] = "true" if transcript.screened else "false"
        response.headers["X-Thermogate-Gaps"] = str(len(gaps))
        return response

    def _format(
        self, transcript: tg.Transcript, modes: list[str], facts: dict[str, Any]
    ) -> Response:
        passages = transcript.passages
        text = " ".join(map(_text_of, passages))
        if self.stream:
            delta = {"type": "transcript.text.delta", "delta": text}
            done = {"type": "transcript.text.done", "text": text, "thermogate": facts}
            return as_events([delta, done], modes)
        if self.kind == "text":
            return reply(f"{text}\n", "text/plain", modes)
        if self.kind in ("srt", "vtt"):
            return reply(_subtitles(passages, is_srt=self.kind == "srt"), "text/plain", modes)
        body: dict[str, Any] = {"text": text, "model": modes[-1], "thermogate": facts}
        if self.kind == "verbose_json":
            body |= _describe(transcript)
        if self.with_words:
            body["words"] = _words(passages)
        return as_json(body, modes)

    def __repr__(self) -> str:
        return "Transcription()"


def _read_language(given: str) -> str | None:
    """The language code, or `None` for the default. A tag such as `pt-BR` gives `pt`."""
    if given.lower() in ("", "auto"):
        return None
    if not (tag := _LANGUAGE_TAG.fullmatch(given.lower())):
        raise ApiError("language must be an ISO 639-1 code, such as en.", "language")
    return tag[1]


def _wants_words(form: FormData, kind: str) -> bool:
    given = {value for name in _GRANULARITIES for value in form.getlist(name)}
    if not given <= {"segment", "word"} or ("word" in given and kind != "verbose_json"):
        raise unsupported("timestamp_granularities", "give segment, or word with verbose_json")
    return "word" in given


def _text_of(passage: tg.Passage) -> str:
    """A gap is marked in the text itself, since most clients read nothing else."""
    return f"[gap: {passage.reason}]" if passage.text is None else passage.text


def _describe_gap(gap: tg.Passage) -> dict[str, Any]:
    return {
        "start": gap.start_ms / 1000,
        "end": None if gap.end_ms is None else gap.end_ms / 1000,
        "reason": gap.reason,
        "detail": gap.detail,
    }


def _subtitles(passages: list[tg.Passage], *, is_srt: bool) -> str:
    cues = [
        tg.format_cue(passage, "srt" if is_srt else "vtt", number)
        for number, passage in enumerate(passages, start=1)
    ]
    return "\n".join(cues if is_srt else ["WEBVTT\n", *cues])


def _describe(transcript: tg.Transcript) -> dict[str, Any]:
    """The fields that `verbose_json` adds."""
    return {
        "task": "transcribe",
        "language": transcript.language,
        "duration": transcript.duration_ms / 1000,
        "segments": [_segment(number, each) for number, each in enumerate(transcript.passages)],
    }


def _segment(number: int, passage: tg.Passage) -> dict[str, Any]:
    text = _text_of(passage)
    return {
        "id": number,
        "seek": passage.start_ms // 10,
        "start": passage.start_ms / 1000,
        "end": (passage.end_ms or passage.start_ms) / 1000,
        "text": text,
        "tokens": [],  # They would spell out what screening removed.
        "temperature": 0.0,
        # A gap has no scores, but OpenAI's schema requires numbers.
        "avg_logprob": passage.avg_logprob or 0.0,
        "compression_ratio": len(text.encode()) / len(zlib.compress(text.encode())),
        "no_speech_prob": passage.no_speech_prob or 0.0,
    }


def _words(passages: list[tg.Passage]) -> list[dict[str, Any]]:
    if not all(passage.words for passage in passages if passage.text):
        raise unsupported("timestamp_granularities", "the speech model doesn't time its words")
    return [
        {"word": word.text, "start": word.start_ms / 1000, "end": word.end_ms / 1000}
        for passage in passages
        for word in passage.words
    ]
