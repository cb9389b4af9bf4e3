"""Transcriptions, from a server that screens them and from one that was told not to."""

import io
import wave

import openai
import pytest
from openai.types.audio import TranscriptionVerbose

from helpers import SECRET, Bench, synthetic
from serving import Server

pytestmark = pytest.mark.slow
SAID = f"Ring {SECRET} on 5550188 <b> now."
SHOWN = "Ring [REDACTED] on [REDACTED] <b> now."


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("speech"))
    screener = {"provider": "synthetic", "options": {"text": SECRET}}
    task = bench.task(synthetic("ears", speech=True, text=SAID, echo=True), screener=screener)
    with Server(task, THERMOGATE_HOME=str(bench.folder / "home")) as server:
        yield server
    assert SECRET not in "".join(server.log)


def recording(seconds=2):
    with wave.open(buffer := io.BytesIO(), "wb") as out:
        out.setparams((1, 2, 16_000, 0, "NONE", ""))
        out.writeframes(b"\x01\x10" * 16_000 * seconds)
    return f"{SECRET}.wav", buffer.getvalue()


def transcribe(server, **parameters):
    create = server.client.audio.transcriptions.with_raw_response.create
    return create(**{"model": "whisper-1", "file": recording()} | parameters)


def test_a_transcription_is_screened(server):
    heard = transcribe(server, language="en-GB").parse()
    assert (heard.text, heard.model, heard.thermogate["screened"]) == (SHOWN, "ears", True)
    plain = transcribe(server, file=recording(65), response_format="text")
    assert (plain.text.count(SHOWN), plain.headers["x-thermogate-screened"]) == (3, "true")
    assert "&lt;b&gt;" in transcribe(server, response_format="vtt").text
    assert list(transcribe(server, stream=True).parse())[-1].text == SHOWN


def test_no_field_of_verbose_json_has_unscreened_text(server):
    raw = transcribe(
        server,
        file=recording(40),
        prompt=f"Words of {SECRET}.",
        response_format="verbose_json",
        timestamp_granularities=["word", "segment"],
    )
    assert SECRET not in raw.text
    assert "5550188" not in raw.text
    heard = TranscriptionVerbose.model_validate_json(raw.content)
    assert (heard.duration, heard.language) == (40, "en")
    assert heard.text.startswith("Words of [REDACTED].")  # The model repeats its hint.
    assert [word.word for word in heard.words] == heard.text.split()
    assert " ".join(segment.text for segment in heard.segments) == heard.text
    assert [segment.tokens for segment in heard.segments] == [[], []]
    assert (heard.words[0].start, heard.words[-1].end) == (0, 40)
    assert transcribe(server, response_format="verbose_json").parse().words is None


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"language": "de"}, "screened"),
        ({"language": SECRET}, "language"),
        ({"extra_body": {"screen": False}}, "screen"),
        ({"extra_body": {"screen_transcripts": False}}, "screen_transcripts"),
        ({"include": ["logprobs"]}, "include"),
        ({"prompt": SECRET * 3000}, "prompt"),
        ({"response_format": "diarized_json"}, "response_format"),
        ({"timestamp_granularities": ["word"]}, "verbose_json"),
        ({"file": ("a.wav", SECRET.encode())}, "audio"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_transcribed_is_refused(server, parameters, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as refusal:
        transcribe(server, **parameters)
    assert SECRET not in refusal.value.message


def test_a_damaged_recording_gives_its_text_with_the_gap_marked(server):
    cut = "a.wav", recording(65)[1][:1_500_000]
    raw = transcribe(
        server, file=cut, response_format="verbose_json", timestamp_granularities=["word"]
    )
    heard = TranscriptionVerbose.model_validate_json(raw.content)
    assert heard.text == f"{SHOWN} {SHOWN} [gap: invalid_input]"
    assert " ".join(segment.text for segment in heard.segments) == heard.text
    [gap] = heard.thermogate["gaps"]
    assert gap["start"] == pytest.approx(46.9, abs=0.1)
    assert "corrupt" in gap["detail"]
    assert raw.headers["x-thermogate-gaps"] == "1"
    assert "[gap from 00:00:46" in transcribe(server, file=cut, response_format="srt").text
    assert transcribe(server).headers["x-thermogate-gaps"] == "0"


def test_without_screening_it_needs_no_screener_and_takes_any_language(bench):
    task = bench.task(synthetic("ears", speech=True, text=SAID, language="es"))
    with Server(task, "--no-screen") as server:
        assert server.ask("/readyz")[2]["jobs"] == {"speech": "ready"}
        heard = transcribe(server, response_format="verbose_json").parse()
        assert (heard.text, heard.language, heard.thermogate["screened"]) == (SAID, "es", False)
        cues = transcribe(server, language="es", response_format="srt")
        assert (SECRET in cues.text, cues.headers["x-thermogate-screened"]) == (True, "false")
    assert "not screened" in "".join(server.log)
    assert SECRET not in "".join(server.log)
