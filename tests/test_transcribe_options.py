"""Turning screening off, naming a language, giving a hint, and timing words."""

import wave

import pytest

import thermogate as tg
from helpers import SECRET, cli, lines, synthetic

SAID = f"Ring {SECRET} on 5550188."


@pytest.fixture
def visit(bench):
    with wave.open(str(file := bench.folder / "visit.wav"), "wb") as out:
        out.setparams((1, 2, 16_000, 0, "NONE", ""))
        out.writeframes(b"\x01\x10" * 64_000)
    return file


def task(bench, settings=None, finds=SECRET, **options):
    ears = synthetic("ears", **{"speech": True, "text": SAID} | options)
    screener = {"provider": "synthetic", "options": {"text": finds}}
    return bench.task(ears, screener=screener, **settings or {})


@pytest.mark.parametrize(
    ("settings", "flags", "screened"),
    [
        ({}, [], True),
        ({"screen": False}, [], True),
        ({}, ["--no-screen"], False),
        ({"screen_transcripts": False}, [], False),
        ({"screen_transcripts": False}, ["--screen"], True),
    ],
)
def test_only_its_own_key_or_flag_turns_screening_off(bench, visit, settings, flags, screened):
    result = cli("transcribe", "--json", "--task", task(bench, settings), *flags, visit)
    [line] = lines(result.stdout)
    assert line["screened"] == screened
    assert (SECRET not in line["text"]) == screened
    assert ("not screened" not in result.stderr) == screened


def test_another_language_needs_screening_off(bench, visit):
    arguments = "transcribe", "--json", "--task", task(bench, language="es"), visit
    [gap] = lines(cli(*arguments).stdout)
    assert gap["reason"] == "unsupported_language"
    assert "--no-screen" in gap["detail"]
    refused = cli(*arguments, "--language", "es")
    assert refused.exit_code == 2
    assert "--no-screen" in refused.stderr
    for flags in (["--no-screen"], ["--no-screen", "--language", "es"]):
        [line] = lines(cli(*arguments, *flags).stdout)
        assert line["text"] == SAID
        assert line["language"] == "es"


def test_a_hint_that_the_model_repeats_is_screened(bench, visit):
    result = cli("transcribe", "--task", task(bench, echo=True), "--prompt", f"Dr {SECRET}", visit)
    assert result.stdout == "Dr [REDACTED] Ring [REDACTED] on [REDACTED].\n"


def test_a_model_that_takes_no_hint_says_so(bench, visit):
    with (
        tg.Transcriber(task(bench, plain=True)) as transcriber,
        pytest.raises(tg.RequestRefusedError, match="prompt"),
    ):
        transcriber.transcribe(visit, prompt="Xarelto")


def test_words_are_cut_from_the_screened_text(bench, visit):
    ears = task(bench, finds="Quux", text="Ring (Zebulon-Quux) Quux 555")
    [line] = lines(cli("transcribe", "--json", "--words", "--task", ears, visit).stdout)
    assert [word["text"] for word in line["words"]] == line["text"].split()
    assert line["words"][0] == {"start_ms": 0, "end_ms": 1000, "text": "Ring"}
    assert line["words"][1]["text"] == "(Zebulon-[REDACTED])"
    assert line["words"][-1]["end_ms"] == 4000
    assert "words" not in lines(cli("transcribe", "--json", "--task", ears, visit).stdout)[0]
