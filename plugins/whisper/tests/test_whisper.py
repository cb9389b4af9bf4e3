"""whisper-tiny and the real screener, on synthesised speech. `thermogate fetch` must have run."""

import runpy
import wave
from pathlib import Path

import numpy as np
import pytest

import thermogate as tg
from thermogate.testing import ProviderConformance
from thermogate_whisper import thermogate_providers

VOICE = Path(__file__).parents[3] / "benchmarks/voice.py"
TASK = {
    "allow_unmonitored_heat": True,
    "patience": {"max_warm_s": 0},
    "modes": [{"provider": "whisper", "model": "openai/whisper-tiny"}],
}


def test_it_offers_the_larger_model_first_and_takes_no_options():
    offers = sorted(thermogate_providers(None, tg.Options()), key=lambda each: each.rank)
    assert [each.name for each in offers] == ["whisper-base", "whisper-tiny"]
    with pytest.raises(tg.ConfigurationError, match="beam is not a key"):
        thermogate_providers(None, tg.Options({"beam": 1}))


@pytest.mark.model
def test_speech_comes_out_redacted_and_silence_as_nothing(tmp_path):
    speak = runpy.run_path(str(VOICE))["speak"]
    said = "My name is Margaret Wilson, and my number is 415 555 0134. I have had a cough all week."
    with wave.open(str(tmp_path / "quiet.wav"), "wb") as out:
        out.setparams((1, 2, 16_000, 0, "NONE", ""))
        out.writeframes(np.random.default_rng(0).normal(0, 60, 16_000 * 35).astype("<i2").tobytes())

    with tg.Transcriber(tg.Task.from_dict(TASK)) as transcriber:
        passages = list(transcriber.transcribe(speak(said, tmp_path / "visit.wav")))
        assert list(transcriber.transcribe(tmp_path / "quiet.wav")) == []
    text = " ".join(passage.text for passage in passages)
    assert text.startswith("My name is [REDACTED]")
    assert "cough" in text
    assert not {"Wilson", "415", "0134"} & set(text.replace("-", " ").strip(".").split())


@pytest.mark.model
def test_a_rehearsal_costs_as_many_tokens_as_any_window_can():
    [offer] = thermogate_providers("openai/whisper-tiny", tg.Options())
    noise = tg.SpeechRequest(np.random.default_rng(0).bytes(30 * 32_000))
    assert 220 <= offer.load().rehearse(noise).runtime.output_tokens <= 224


@pytest.mark.model
class TestConformance(ProviderConformance):
    plugin = "whisper"
    model = "openai/whisper-tiny"
