import io
import subprocess
import wave

import av
import numpy as np
import pytest

import thermogate as tg
from helpers import SECRET, cli, lines, spawn, synthetic

SAID = f"Ring {SECRET} on 5550188 <b> & rest."
SHOWN = "Ring [REDACTED] on [REDACTED] <b> & rest."


def hum(seconds, rate=16_000):
    return (8000 * np.sin(np.arange(int(seconds * rate)) * 2000 / rate)).astype("<i2")


def hush(seconds):
    return np.zeros(int(seconds * 16_000), "<i2")


def wav(folder, *parts):
    with wave.open(str(file := folder / "visit.wav"), "wb") as out:
        out.setparams((1, 2, 16_000, 0, "NONE", ""))
        out.writeframes(np.concatenate(parts).tobytes())
    return file


def encoded(file, codec, rate, layout, seconds=8):
    with av.open(file, "w") as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(hum(seconds, rate)[None], format="s16", layout="mono")
        frame.sample_rate = rate
        for packet in (*stream.encode(frame), *stream.encode(None)):
            container.mux(packet)
    return file


def listener(name="ears", **options):
    return synthetic(name, speech=True, text=SAID, **options)


def screener(**options):
    return {"provider": "synthetic", "options": {"text": SECRET} | options}


def task(bench, *modes, **settings):
    return bench.task(*modes or [listener()], **{"screener": screener()} | settings)


def heard(bench, file, *modes, **settings):
    result = cli("transcribe", "--json", "--task", task(bench, *modes, **settings), file)
    assert SECRET not in result.stdout + result.stderr
    return [(p["reason"], p["start_ms"], p["end_ms"]) for p in lines(result.stdout)], result


def test_any_format_rate_or_channel_count_and_any_damage(bench):
    folder = bench.folder
    files = [
        encoded(folder / "a.wav", "pcm_s24le", 96_000, "5.1"),
        encoded(folder / "a.flac", "flac", 8000, "mono"),
        encoded(folder / "a.mp3", "libmp3lame", 44_100, "stereo"),
        encoded(folder / "a.m4a", "aac", 48_000, "stereo"),
    ]
    (folder / "list.wav").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:8\n#EXTINF:8,\n{files[2]}\n")
    with tg.Transcriber(task(bench)) as transcriber:
        for file in files:
            [passage] = transcriber.transcribe(file)
            assert passage.text == SHOWN
            assert passage.end_ms == pytest.approx(8000, abs=60)
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
            *_, damage = transcriber.transcribe(file)
            assert damage.reason == "invalid_input", file
            assert "corrupt" in damage.detail, file
        for other in (bench.image, folder / "list.wav", folder / "task.toml", folder):
            assert [passage.reason for passage in transcriber.transcribe(other)] == [
                "invalid_input"
            ]


def test_each_output_format(bench):
    command = "transcribe", "--task", task(bench), wav(bench.folder, hum(2))
    inert = "Ring [REDACTED] on [REDACTED] \u2039b\u203a & rest."
    safe = "Ring [REDACTED] on [REDACTED] &lt;b&gt; &amp; rest."
    assert cli(*command).stdout == SHOWN + "\n"
    assert (
        cli(*command, "--format", "srt").stdout == f"1\n00:00:00,000 --> 00:00:02,000\n{inert}\n\n"
    )
    assert cli(*command, "--output", bench.folder / "a.vtt").exit_code == 0
    written = (bench.folder / "a.vtt").read_text()
    assert written == f"WEBVTT\n\n00:00:00.000 --> 00:00:02.000\n{safe}\n\n"
    assert cli(*command, "--output", bench.folder / "a.vtt").exit_code == 2


def test_with_no_screener_or_in_another_language_it_refuses_to_start(bench):
    file = wav(bench.folder, hum(1))
    for settings, message in [
        ({"screener": None, "plugins": ["synthetic"]}, "needs a screener"),
        ({"language": "de"}, "language must be one that the screener"),
    ]:
        passages, result = heard(bench, file, **settings)
        assert passages == []
        assert result.exit_code == 2
        assert message in result.stderr


def test_speech_in_another_language_is_a_gap(bench):
    passages, result = heard(bench, wav(bench.folder, hum(1)), listener(language="de"))
    assert passages == [("unsupported_language", 0, 1000)]
    assert result.exit_code == 3


def test_a_failed_window_is_a_gap_and_the_next_mode_goes_on(bench):
    file = wav(bench.folder, hum(25), hush(0.3), hum(24.7), hush(0.3), hum(10))
    passages, _ = heard(bench, file, listener("large", script=["ok", "crash"]), listener("small"))
    assert [reason for reason, _, _ in passages] == ["ready", "provider_rejected", "ready"]
    assert [end for _, _, end in passages[:-1]] == [start for _, start, _ in passages[1:]]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("crash", "provider_rejected"), ("raise", "provider_rejected"), ("hang", "latency")],
)
def test_a_screener_that_fails_releases_nothing(bench, home, fault, reason):
    failing = screener(script=[fault])
    passages, result = heard(bench, wav(bench.folder, hum(3)), screener=failing)
    assert passages == [(reason, 0, 3000)]
    assert result.exit_code == 3
    assert SECRET not in "".join(each.read_text() for each in home.rglob("*.json"))


def test_live_audio_comes_out_after_a_silence_without_waiting_for_the_end(bench):
    with spawn(
        *("transcribe", "--task", task(bench), "-"), stdin=subprocess.PIPE, text=False
    ) as process:
        process.stdin.write(np.concatenate([hum(3), hush(9)]).tobytes())
        process.stdin.flush()
        assert process.stdout.readline().decode() == SHOWN + "\n"
        process.stdin.close()
        assert process.stdout.read() == b""
        assert process.wait() == 0


def test_raw_audio_at_any_rate(bench):
    pcm = io.BytesIO(np.repeat(hum(2, 48_000), 2).tobytes() + b"\0")
    with tg.Transcriber(task(bench)) as transcriber:
        [passage] = transcriber.transcribe_live(pcm, rate=48_000, channels=2)
    assert passage.end_ms == pytest.approx(2000, abs=5)


def test_a_task_can_screen_what_run_releases(bench):
    mode = synthetic("eyes", text=SAID)
    with bench.engine(mode) as engine:
        assert not engine.run(bench.image).screened
    with bench.engine(mode, screen=True, screener=screener(script=["ok", "crash"])) as engine:
        results = list(engine.run_batch([bench.image] * 3))
    assert [(r.reason, r.text, r.screened) for r in results] == [
        ("ready", SHOWN, True),
        ("provider_rejected", None, False),
        ("resources", None, False),
    ]


def test_redact_takes_text_records_and_chunks(bench):
    file = bench.folder / "notes"
    command = ("redact", "--task", bench.task(screener=screener()))
    file.write_bytes(f"\ufeff{SAID}\r\n".encode())
    assert cli(*command, file).stdout == SHOWN + "\n"
    file.write_text(
        f'{{"text": "a 12", "id": "{SECRET}"}}\n\n{{"chunks": ["a 1", "2"]}}\n"{SECRET}"\n'
    )
    for flags in ([], ["--chunk-words", 1]):
        result = cli(*command, "--jsonl", *flags, file)
        *good, bad = lines(result.stdout)
        assert good == [{"text": "a [REDACTED]", "spans": [[2, 4]]}] * 2
        assert bad["text"] is None
        assert result.exit_code == 3
        assert "line 4" in result.stderr
        assert SECRET not in result.output
    file.write_text(SAID, encoding="utf-16-le")
    assert cli(*command, file).exit_code == 2
    assert cli(*command, file).stdout == ""
