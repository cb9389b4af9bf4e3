import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import thermogate as tg
from helpers import SECRET, Screener, World, mode_for


class Stream:
    def __init__(self, context_words=3, **limits):
        self.world = World()
        self.screener = Screener()
        self.buffer = tg.WithholdingBuffer(
            self.screener,
            screen_artifact_digest=tg.vlm_adapter_digest(self.screener.metadata),
            context_words=context_words,
            clock=self.world.clock,
            **limits,
        )

    def say(self, *texts, end=False):
        for text in texts:
            self.buffer.finalize(self.buffer.append(text))
        if end:
            self.buffer.end_utterance()
        return [segment.text for segment in self.buffer.release_ready()]

    def gate(self):
        can = tg.ProviderCapabilityEnvelope("screen", "1", [tg.ModalityCapability("audio")])
        modes = [replace(mode_for(self.screener), capabilities=can)]
        profile = tg.ModalityProfile("speech", "audio")
        budget = tg.EdgeBudget(100, 9000, 9100)
        return tg.ThermalGate(profile, modes, budget, self.world.observe, clock=self.world.clock)


def test_text_leaves_in_order_once_context_follows_it_or_the_utterance_ends():
    stream = Stream()
    assert stream.say("Good morning", " to you") == []
    assert stream.say(" and yours") == ["Good morning"]
    assert stream.say(end=True) == [" to you", " and yours"]
    assert stream.say() == []


def test_a_provisional_tail_is_neither_screened_nor_in_the_way():
    stream = Stream()
    for text in ("First things", " come before all others"):
        stream.buffer.finalize(stream.buffer.append(text))
    stream.buffer.append(" perhaps")
    assert stream.say(" and more", end=True) == ["First things"]
    assert "perhaps" not in stream.screener.seen[-1]


def test_an_open_run_is_kept_back_however_long():
    stream = Stream(context_words=1)
    assert stream.say("It is", " four, one.", " 7 B", " nine two", " six") == ["It is"]
    assert stream.say(" thank you")[:2] == [" four, one.", " 7 B"]


def test_released_text_is_the_screeners_left_context():
    stream = Stream()
    assert stream.say("Ask for Mr", end=True) == ["Ask for Mr"]
    assert stream.say(" Wu today", end=True) == [" [REDACTED] today"]


@pytest.mark.parametrize(
    "half",
    [
        " it is 55.",
        " it is five, five.",
        " on March.",
        " with Will.",
        " to t dot fenn at.",
        " to tfenn at...",
        " to tfenn@",
        " to tfenn at gmail.",
        " to t.fenn.",
        " Write to tfenn at example.",
        " My email is tfenn.",
    ],
)
def test_a_pause_releases_all_but_what_could_start_an_identifier(half):
    stream = Stream(context_words=48)
    stream.say("Good morning.", half)
    stream.buffer.pause()
    assert stream.say() == ["Good morning."]
    stream.say(" That is all.")
    stream.buffer.pause()
    assert len(stream.say()) == 2
    assert stream.screener.seen[-1] == f"Good morning.{half} That is all."


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        ("It is 30.", " Four one, thanks.", "It is [REDACTED]. [REDACTED], thanks."),
        ("I gave 50 mg.", " 20 mg more.", "I gave 50 mg. 20 mg more."),
        ("So do I.", " Oh, I see.", "So do I. Oh, I see."),
        ("Try tfenn at.", " Thanks.", "Try [REDACTED]. Thanks."),
        ("Try tfenn dot.", " Thanks.", "Try [REDACTED]. Thanks."),
        ("Try tfenn at. Example dot.", " Thanks.", "Try [REDACTED]. Thanks."),
        ("Take it at night.", " Thanks.", "Take it at night. Thanks."),
    ],
)
def test_half_an_identifier_beside_a_gap_is_redacted(before, after, shown):
    stream = Stream(context_words=48)
    stream.screener.pattern = "nothing"
    stream.say(before)
    stream.buffer.mark_gap()
    assert "".join(stream.say() + stream.say(after, end=True)) == shown


def test_a_successor_has_the_context_and_the_screeners_memory_but_none_of_the_text():
    stream = Stream()
    requests = []
    infer = stream.screener.infer
    stream.screener.infer = lambda request: requests.append(request) or infer(request)
    stream.screener.alter = lambda result: replace(result, memory=("wu",))
    stream.say("Hello", end=True)
    stream.say(SECRET)
    old = stream.buffer
    stream.buffer = stream.buffer.successor("Ask for Mr")
    assert stream.say(" Wu today", end=True) == [" [REDACTED] today"]
    assert [request.memory for request in requests] == [(), ("wu",)]
    assert not old.tick()


def test_a_span_once_reported_stays_redacted():
    stream = Stream()
    assert stream.say("Well", " then Mr Wu said") == ["Well"]
    stream.screener.pattern = "nothing"
    assert stream.say(end=True) == [" then Mr [REDACTED] said"]


def test_a_span_across_segments_is_one_marker_and_offsets_map():
    stream = Stream()
    for text in ("Call 55", "501", "88 now"):
        stream.buffer.finalize(stream.buffer.append(text))
    stream.buffer.end_utterance()
    first, middle, last = stream.buffer.release_ready()
    assert first.text == "Call [REDACTED]"
    assert middle.text == ""
    assert last.text == " now"
    assert [first.output_offset(at) for at in (0, 5, 6, 7)] == [0, 5, 5, 15]
    assert last.text[last.output_offset(3) :] == "now"


def test_a_stale_or_late_edit_is_an_error_and_changes_nothing():
    stream = Stream()
    segment = stream.buffer.append("helo")
    assert stream.buffer.edit(segment, "hello", revision=0) == 1
    with pytest.raises(ValueError, match="stale"):
        stream.buffer.edit(segment, SECRET, revision=0)
    stream.buffer.finalize(segment)
    with pytest.raises(ValueError, match="final"):
        stream.buffer.edit(segment, SECRET, revision=1)
    stream.buffer.end_utterance()
    assert [(each.text, each.revision) for each in stream.buffer.release_ready()] == [("hello", 1)]


@pytest.mark.parametrize(
    "alter",
    [
        lambda stream, result: {}[SECRET],
        lambda stream, result: replace(result, request_digest="0" * 64),
        lambda stream, result: replace(result, spans=[tg.Span(0, 999)]),
        lambda stream, result: setattr(stream.world, "now", stream.world.now + 61) or result,
        lambda stream, result: setattr(stream.screener, "metadata", None) or result,
    ],
)
def test_a_screener_that_fails_releases_nothing_and_says_so(alter):
    stream = Stream()
    stream.screener.alter = lambda result: alter(stream, result)
    with pytest.raises(tg.ScreeningError) as caught:
        stream.say(SECRET, end=True)
    assert SECRET not in repr((caught.value, caught.value.__context__, vars(stream.buffer)))


def test_unresolved_text_is_held_until_it_is_resolved():
    stream = Stream()
    stream.screener.alter = lambda result: replace(result, unresolved=True)
    assert stream.say("Hello", end=True) == []
    stream.screener.alter = lambda result: result
    assert stream.say() == ["Hello"]


def test_a_screener_must_be_the_pinned_one_and_local():
    screener = Screener()
    digest = tg.vlm_adapter_digest(screener.metadata)
    with pytest.raises(ValueError, match="pinned"):
        tg.WithholdingBuffer(screener, screen_artifact_digest="0" * 64)
    screener.metadata = replace(screener.metadata, requires_network=True)
    with pytest.raises(ValueError, match="network"):
        tg.WithholdingBuffer(screener, screen_artifact_digest=digest)


def test_an_edit_does_not_reset_the_deadline_and_past_it_all_is_discarded():
    stream = Stream(max_hold_ms=1000)
    segment = stream.buffer.append("one")
    stream.world.now += 0.9
    stream.buffer.edit(segment, "two", revision=0)
    assert stream.buffer.tick()
    stream.world.now += 0.2
    assert stream.buffer.tick() is False
    assert stream.buffer.oldest_at is None
    assert stream.screener.seen == []
    with pytest.raises(tg.BufferClosedError, match="deadline"):
        stream.say()


@pytest.mark.parametrize("limit", [{"max_chars": 5}, {"max_segments": 1}])
def test_past_a_size_limit_all_is_discarded(limit):
    with pytest.raises(tg.BufferClosedError, match="size"):
        Stream(**limit).say("one", " two")


def test_the_gate_releases_speech_and_any_hold_finishes_the_buffer():
    stream = Stream()
    gate = stream.gate()
    buffer = stream.buffer
    buffer.finalize(buffer.append("Hello Mr Wu"))
    assert gate.release_speech(buffer, queued_at=buffer.oldest_at).value == ()
    buffer.end_utterance()
    [released] = gate.release_speech(buffer, queued_at=buffer.oldest_at).value
    assert released.text == "Hello Mr [REDACTED]"

    buffer.finalize(buffer.append(SECRET))
    stream.world.thermal = tg.ThermalState.SERIOUS
    assert gate.release_speech(buffer, queued_at=buffer.oldest_at).reason == "resources"
    stream.world.thermal = tg.ThermalState.NOMINAL
    again = gate.release_speech(buffer, queued_at=stream.world.now)
    assert again.value is None
    assert buffer.tick() is False
    assert gate.mode_floor == 0


def test_the_gate_must_be_for_the_buffers_screener():
    stream = Stream()
    stream.screener.metadata = replace(stream.screener.metadata, backend="other")
    with pytest.raises(ValueError, match="screen digest"):
        stream.gate().release_speech(stream.buffer, queued_at=10)


WORDS = st.sampled_from(["Mr", "Wu", "the", "pain", "12", "345", "6", "-", ".", "is", "worse"])


@given(st.lists(WORDS, max_size=40), st.data())
def test_any_cuts_and_revisions_leak_nothing_that_whole_text_screening_catches(words, data):
    text = " ".join(words)
    stream = Stream()
    hidden = set()
    released = []
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=12)))
    starts = [0, *cuts]
    for start, end in zip(starts, [*cuts, len(text)], strict=True):
        segment = stream.buffer.append(data.draw(st.sampled_from(["", SECRET, " the the the the"])))
        released += stream.buffer.release_ready()
        stream.buffer.edit(segment, text[start:end], revision=0)
        stream.buffer.finalize(segment)
        released += stream.buffer.release_ready()
    stream.buffer.end_utterance()
    released += stream.buffer.release_ready()

    assert [segment.segment_id for segment in released] == list(range(len(starts)))
    for start, segment in zip(starts, released, strict=True):
        hidden |= {start + at for low, high in segment.spans for at in range(low, high)}
    assert hidden >= {at for m in re.finditer(Screener.pattern, text) for at in range(*m.span())}
    kept = "".join(character for at, character in enumerate(text) if at not in hidden)
    assert "".join(segment.text for segment in released).replace("[REDACTED]", "") == kept
