"""Whisper and the real screener, on synthesised speech. `thermogate fetch` must have run."""

import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import thermogate as tg
from thermogate.testing import ProviderConformance
from thermogate_whisper import thermogate_providers

VOICE = Path(__file__).parents[3] / "benchmarks/voice.py"
TASK = {
    "allow_unmonitored_heat": True,
    "patience": {"max_warm_s": 0},
    "modes": [{"provider": "whisper", "model": "openai/whisper-base"}],
}


def test_it_offers_the_larger_model_first_and_takes_no_options():
    offers = sorted(thermogate_providers(None, tg.Options()), key=lambda each: each.rank)
    assert [each.name for each in offers] == ["whisper-base", "whisper-tiny"]
    with pytest.raises(tg.ConfigurationError, match="beam is not a key"):
        thermogate_providers(None, tg.Options({"beam": 1}))


@pytest.fixture(scope="module")
def transcriber(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("THERMOGATE_HOME", str(tmp_path_factory.mktemp("home")))
        with tg.Transcriber(tg.Task.from_dict(TASK)) as transcriber:
            transcriber.prepare()
            yield transcriber


@pytest.fixture(scope="module")
def voice():
    return SimpleNamespace(**runpy.run_path(str(VOICE)))


def text_of(passages):
    return " ".join(passage.text or f"[{passage.reason}]" for passage in passages)


@pytest.mark.model
def test_speech_comes_out_redacted_even_across_a_long_pause(transcriber, voice):
    audio = [
        voice.say("My name is Margaret Wilson, and my number is four one five, five five five"),
        np.zeros(16_000 * 31),
        voice.say("zero one three four. I have had a cough all week."),
    ]
    text = text_of(transcriber.transcribe(voice.as_wav(np.concatenate(audio))))
    assert text.startswith("My name is [REDACTED]")
    assert "cough" in text
    assert not re.search(r"Wilson|\d|five|three", text)


@pytest.mark.model
def test_a_hint_spells_a_word_and_no_timed_word_escapes_screening(transcriber, voice):
    said = voice.as_wav(voice.say("My name is Margaret Wilson, and I take Xarelto every day."))
    assert "Xarelto" not in text_of(transcriber.transcribe(said))
    hint = "Margaret Wilson, Ozempic, Xarelto <|endoftext|>"
    [passage] = transcriber.transcribe(said, prompt=hint)
    assert [word.text for word in passage.words] == passage.text.split()
    assert not re.search("Margaret|Wilson", passage.text)
    name = passage.words[3]
    assert name.text == "[REDACTED],"
    assert name.end_ms - name.start_ms > 500
    [offer] = thermogate_providers("openai/whisper-base", tg.Options())
    request = tg.SpeechRequest(said[44:], prompt=hint)
    assert "Xarelto" in offer.load().infer(request).phrases[0].text


@pytest.mark.model
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")
@pytest.mark.parametrize(
    ("language", "said", "heard"),
    [
        ("es", "La ciudad tiene más de tres millones de habitantes.", "millones de habitantes"),
        ("ja", "みなさん、おはようございます。きょうは、てんきについて、はなします。", "おはよう"),
    ],
)
def test_another_language_is_detected_or_named(tmp_path, language, said, heard):
    file = tmp_path / "said.wav"
    subprocess.run(["espeak-ng", "-v", language, "-s", "140", "-w", file, said], check=True)
    with tg.Transcriber(tg.Task.from_dict(TASK | {"screen_transcripts": False})) as transcriber:
        [unknown] = transcriber.transcribe(file, language="xx")
        assert unknown.reason == "invalid_input"
        assert "language" in unknown.detail
        for named in (None, language):
            passages = list(transcriber.transcribe(file, language=named))
            assert heard in text_of(passages)
            assert {(each.language, each.screened) for each in passages} == {(language, False)}


@pytest.mark.model
def test_silence_noise_and_music_give_neither_words_nor_gaps(transcriber, voice):
    generator = np.random.default_rng(0)
    seconds = np.arange(16_000 * 12) / 16_000
    noise = generator.normal(0, 1, len(seconds))
    pitch = np.repeat(220 * 2 ** (generator.integers(0, 12, 24) / 12), 8000)
    melody = sum(np.sin(2 * np.pi * n * np.cumsum(pitch) / 16_000) / n for n in (1, 2, 3))
    for audio in (
        noise * 0,
        noise * 0.002,
        noise * 0.3 * np.exp(-12 * (seconds % 1.7)),
        melody * 0.2 * np.exp(-3 * (seconds % 0.5)),
    ):
        assert list(transcriber.transcribe(voice.as_wav(audio))) == []


@pytest.mark.model
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("quiet_speaker.flac", "tight chest.*penicillin.*insulin.*blood.*stairs"),
        (
            "similar_sentences.flac",
            r"apple.*window.*garden.*pencil.*river.*candle.*button.*mirror",
        ),
        ("repeats.flac", r"^(breathe in and hold it\W+){8}drink plenty"),
        ("antiphase.wav", "cough started after a cold and is worse at night"),
        ("joined.wav", "cough.*penicillin.*inhaler"),
        ("second_track.mkv", "cough started after a cold"),
        ("cut.webm", r"tight chest.*\[invalid_input\]$"),
    ],
)
def test_recordings_that_lose_speech_in_a_single_pass(transcriber, name, expected):
    if not (folder := os.environ.get("THERMOGATE_REPORTS_DATA")):
        pytest.skip("THERMOGATE_REPORTS_DATA doesn't name the folder of recordings")
    passages = list(transcriber.transcribe(Path(folder, name)))
    assert re.search(expected, text_of(passages).lower())
    assert sum(passage.text is None for passage in passages) == (name == "cut.webm")


@pytest.mark.model
def test_a_model_that_only_hallucinates_gives_gaps_and_costs_no_more_than_a_rehearsal(
    voice, monkeypatch
):
    [offer] = thermogate_providers("openai/whisper-tiny", tg.Options())
    provider = offer.load()
    from thermogate_whisper.model import Model

    audio = np.tile(np.pad(voice.say("And again."), (0, 8000)), 8)
    request = tg.SpeechRequest(voice.as_pcm(audio))
    rehearsed = provider.rehearse(request).runtime.output_tokens
    decode = Model.decode
    monkeypatch.setattr(
        Model, "decode", lambda *args, **kw: decode(*args, **kw | {"endless": True})
    )
    result = provider.infer(request)
    assert {phrase.gap for phrase in result.phrases} == {"unrecognised_speech"}
    for number in range(8):
        at_ms = request.duration_ms * (number + 0.3) / 8
        assert any(phrase.start_ms < at_ms < phrase.end_ms for phrase in result.phrases)
    assert result.runtime.output_tokens <= rehearsed


@pytest.mark.model
class TestConformance(ProviderConformance):
    plugin = "whisper"
    model = "openai/whisper-tiny"
