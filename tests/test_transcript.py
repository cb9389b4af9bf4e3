"""Tracks, gaps and silences between recognition and screening, with a scripted recogniser."""

import asyncio
import io
import threading

import av
import numpy as np
import pytest

import thermogate as tg
from helpers import cli

# A stretch at one of these levels is heard as its text.
RING, REST, COUGH, MUMBLE, FRENCH, CRASH, DOSE = range(1, 8)
MODELS = """
import itertools, os, re
import numpy as np

SAID = {1: "Ring me on 415 555.", 2: "0134, after lunch.", 3: "It is a cough.", 7: "Give 50 mg."}
GAPS = {4: "unrecognised_speech", 5: "unsupported_language"}

class Model:
    def __init__(self, metadata):
        self.metadata = metadata

    def infer(self, request):
        runtime = tg.RuntimeMetadata(self.metadata, 0, 0)
        if isinstance(request, tg.ScreenRequest):
            found = re.finditer(r"\\d(\\W*\\d){9}", request.text)
            return tg.ScreenResult(request.digest, runtime, [tg.Span(*m.span()) for m in found])
        levels = abs(np.frombuffer(request.pcm, "<i2")[: request.duration_ms * 16 : 16]) / 1000
        phrases, end = [], 0
        for level, run in itertools.groupby(levels.tolist()):
            start, end = end, end + len(list(run))
            if end - start > 500 and level == 6:
                os.abort()
            if end - start > 500 and level:
                phrases.append(tg.Phrase(start, end, SAID.get(level, ""), GAPS.get(level)))
        return tg.SpeechResult(request.digest, runtime, phrases, "en")

class Offer(tg.OFFER):
    capabilities = [tg.ModalityCapability("audio")]

    def metadata(self):
        return tg.LocalProviderMetadata("mine", tg.digest_of(self.name), tg.digest_of(0))

    def load(self):
        return Model(self.metadata())

@tg.hookimpl
def HOOK(model, options):
    offer = Offer()
    offer.name = model or "sieve"
    return [offer]
"""


@pytest.fixture
def task(bench, install):
    for name, kind in ("ears", "provider"), ("sieve", "screener"):
        source = MODELS.replace("HOOK", f"thermogate_{kind}s")
        install(name, f"{kind}s", source.replace("OFFER", f"{kind.title()}Offer"))
    modes = [{"provider": "ears", "model": name} for name in ("large", "small")]
    return bench.task(*modes, screener={"provider": "sieve"}, budget={"max_queue_ms": 60_000})


def sound(*parts):
    """Each part is a level and its seconds."""
    levels = [np.full(int(seconds * 16_000), 1000 * level) for level, seconds in parts]
    samples = np.concatenate(levels)
    return (samples * np.resize([1, -1], len(samples))).astype("<i2")


def recording(*tracks):
    with av.open(file := io.BytesIO(), "w", "matroska") as container:
        streams = [container.add_stream("flac", rate=16_000, layout="mono") for _ in tracks]
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
            frame.sample_rate = 16_000
            frame.pts = 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def shown(passages):
    return [passage.text or passage.reason for passage in passages]


def test_a_number_is_screened_whole_across_any_silence(task):
    with tg.Transcriber(task) as transcriber:
        for silence_s in (5, 70):
            audio = sound((RING, 3), (0, silence_s), (REST, 2))
            for passages in (
                transcriber.transcribe(recording(audio)),
                transcriber.transcribe_live(io.BytesIO(audio.tobytes())),
            ):
                assert shown(passages) == ["Ring me on [REDACTED]", ", after lunch."]


def test_live_text_that_can_not_start_an_identifier_leaves_at_a_silence(task):
    seen = threading.Event()

    class Microphone(io.BytesIO):
        def read(self, size):
            data = super().read(size)
            assert data or seen.wait(60)
            return data

    audio = sound((DOSE, 1), (RING, 1), (0, 9))
    with tg.Transcriber(task) as transcriber:
        passages = transcriber.transcribe_live(Microphone(audio.tobytes()))
        assert next(passages).text == "Give 50 mg."
        seen.set()
        assert shown(passages) == ["Ring me on 415 555."]


@pytest.mark.parametrize(
    ("lost", "reason"),
    [
        ([(MUMBLE, 1)], "unrecognised_speech"),
        ([(FRENCH, 1)], "unsupported_language"),
        ([(0, 27), (CRASH, 1), (0, 27)], "provider_rejected"),
    ],
)
def test_half_a_number_beside_a_gap_is_redacted(task, lost, reason):
    with tg.Transcriber(task) as transcriber:
        passages = transcriber.transcribe(recording(sound((RING, 2), *lost, (REST, 2))))
        assert shown(passages) == ["Ring me on [REDACTED].", reason, "[REDACTED], after lunch."]


def test_half_a_number_at_the_end_of_a_cut_file_is_redacted(task):
    file = recording(sound((RING, 3), (REST, 3)))
    with tg.Transcriber(task) as transcriber:
        passages = transcriber.transcribe(file[: len(file) * 2 // 5])
        assert shown(passages) == ["Ring me on [REDACTED].", "invalid_input"]


def test_speech_that_was_not_recognised_is_a_gap_with_its_times(task, tmp_path):
    (file := tmp_path / "a.mkv").write_bytes(recording(sound((DOSE, 2), (MUMBLE, 1), (COUGH, 2))))
    result = cli("transcribe", "--task", task, file)
    assert result.exit_code == 3
    assert result.stdout.splitlines() == [
        "Give 50 mg.",
        "[gap from 00:00:02.000 to 00:00:03.000: unrecognised_speech]",
        "It is a cough.",
    ]


def test_a_service_keeps_the_recordings_own_gaps_and_holds_for_any_other(task):
    recordings = [
        sound((DOSE, 2), (MUMBLE, 1), (COUGH, 2)),
        sound((MUMBLE, 1)),
        sound((DOSE, 2), (0, 27), (CRASH, 1)),
    ]

    async def transcribe_all():
        async with tg.Service(task) as service:
            async for job in service.jobs_as_ready():
                if job == "speech":
                    break
            for audio in recordings:
                with service.reserve("speech") as place:
                    yield await service.transcribe(place, recording(audio))

    async def collect():
        return [each async for each in transcribe_all()]

    mumbled, only_a_gap, crashed = asyncio.run(collect())
    assert shown(mumbled.passages) == ["Give 50 mg.", "unrecognised_speech", "It is a cough."]
    assert only_a_gap.reason == "invalid_input"
    assert crashed.reason == "provider_rejected"


def test_tracks_are_heard_apart_and_come_out_once_in_order_of_time(task):
    first = sound((COUGH, 2), (0, 2), (COUGH, 2))
    second = sound((0, 1), (DOSE, 2), (0, 1), (COUGH, 2))
    with tg.Transcriber(task) as transcriber:
        passages = list(transcriber.transcribe(recording(sound((0, 6)), first, second, first)))
    assert [(each.start_ms, each.text) for each in passages] == [
        (0, "It is a cough."),
        (1000, "Give 50 mg."),
        (4000, "It is a cough."),
    ]


def test_a_gap_has_no_text_and_a_known_reason():
    for text, gap in ("words", "unrecognised_speech"), ("", "ready"):
        with pytest.raises(tg.ContractError, match="gap must be"):
            tg.Phrase(0, 1, text, gap)
