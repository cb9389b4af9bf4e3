"""Voice activity detection: finds the speech in a window of audio, even from a quiet speaker.

Positions are in frames of 32 ms.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from faster_whisper.vad import get_vad_model
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Samples = NDArray[np.float32]

FRAME_MS = 32
FRAME_SAMPLES = 512

_LOUD_RMS = 0.2
_SILENT_RMS = 1e-4
_SYLLABLE_FRAMES = 6
_MAX_GAIN = 100
# Speech is a run of frames that are all above the first probability, with one above the second.
_CONTINUE_THRESHOLD = 0.35
_SPEECH_THRESHOLD = 0.5
# A silence is much quieter than its surroundings, for longer than the gaps inside a word.
_SILENCE_RATIO = 0.05
_MIN_SILENCE_FRAMES = 4
_PAUSE_FRAMES = 3
_LONG_PAUSE_FRAMES = 64
_MARGIN_FRAMES = 12
_MAX_UNSPLIT_FRAMES = 94


class FrameRange(NamedTuple):
    """A range of frames. `end` is exclusive."""

    start: int
    end: int

    @property
    def frames(self) -> int:
        return self.end - self.start

    @property
    def seconds(self) -> float:
        return self.frames * FRAME_MS / 1000

    def overlap(self, other: "FrameRange") -> "FrameRange":
        start = max(self.start, other.start)
        return FrameRange(start, max(start, min(self.end, other.end)))


class Voice:
    """One window's audio with its volume normalized, and where the speech in it is."""

    def __init__(self, pcm: bytes) -> None:
        samples = np.frombuffer(pcm, "<i2").astype(np.float32) / 32768
        samples -= samples.mean()
        self.samples = _normalize_volume(np.pad(samples, (0, -len(samples) % FRAME_SAMPLES)))
        self.whole = FrameRange(0, len(self.samples) // FRAME_SAMPLES)
        # Pass a copy, because the detector modifies its input.
        self._probabilities = get_vad_model()(self.samples.copy()).ravel()
        self._voiced = np.zeros(self.whole.frames, bool)
        for start, end in _runs(self._probabilities > _CONTINUE_THRESHOLD):
            self._voiced[start:end] = self._probabilities[start:end].max() > _SPEECH_THRESHOLD
        # The detector misses short pauses, such as the one before a quick answer. Add them.
        loudness = _loudness(self.samples)
        for silence in _runs(loudness < _SILENCE_RATIO * _nearby_peak(loudness)):
            if silence.frames >= _MIN_SILENCE_FRAMES:
                self._voiced[silence.start : silence.end] = False

    def audio(self, region: FrameRange) -> Samples:
        return self.samples[region.start * FRAME_SAMPLES : region.end * FRAME_SAMPLES]

    def voiced_ms(self, region: FrameRange) -> int:
        return int(self._voiced[region.start : region.end].sum()) * FRAME_MS

    def probability(self, region: FrameRange) -> float:
        """The highest probability of speech in any frame of the range."""
        return float(self._probabilities[region.start : region.end].max(initial=0))

    def utterances(self, within: FrameRange) -> list[FrameRange]:
        """The ranges of speech between pauses."""
        found: list[FrameRange] = []
        for run in _runs(self._voiced[within.start : within.end]):
            start = within.start + run.start
            end = within.start + run.end
            if found and start - found[-1].end < _PAUSE_FRAMES:
                start = found.pop().start
            found.append(FrameRange(start, end))
        return found

    def trim(self, region: FrameRange, margin: int = 0) -> FrameRange:
        """The range without the silence at its ends. If it has no speech, it is unchanged."""
        utterances = self.utterances(region)
        if not utterances:
            return region
        start = utterances[0].start - margin
        end = utterances[-1].end + margin
        return FrameRange(max(start, region.start), min(end, region.end))

    def clips(self, region: FrameRange, max_frames: float) -> list[FrameRange]:
        """Cut the speech in a range into clips of at most `max_frames` frames, at the best pauses.

        A clip with no pause in it may be longer.
        """
        utterances = self.utterances(region)
        if not utterances:
            return []
        region = self.trim(region, _MARGIN_FRAMES)
        pauses = [FrameRange(before.end, after.start) for before, after in pairwise(utterances)]
        has_long_pause = any(pause.frames > _LONG_PAUSE_FRAMES for pause in pauses)
        if not has_long_pause and (region.frames <= max_frames or not pauses):
            return [region]

        def cut_score(pause: FrameRange) -> float:
            """Longer pauses, and those nearer the middle, are better places to cut."""
            off_centre = abs(sum(pause) - sum(region)) / region.frames
            return pause.frames * (1.2 - off_centre)

        before, after = self._cut(region, max(pauses, key=cut_score))
        return self.clips(before, max_frames) + self.clips(after, max_frames)

    def split(self, clip: FrameRange) -> list[FrameRange]:
        """Split a clip into shorter ones. Returns none if it is too short to split."""
        parts = self.clips(clip, clip.frames * 0.4)
        if len(parts) > 1:
            return parts
        if clip.frames <= _MAX_UNSPLIT_FRAMES:
            return []
        middle = FrameRange(clip.start + clip.frames // 4, clip.end - clip.frames // 4)
        return list(self._cut(clip, middle))

    def _cut(self, region: FrameRange, within: FrameRange) -> tuple[FrameRange, FrameRange]:
        """Cut a range in two, at the quietest moment of `within`."""
        loudness = _smooth(_loudness(self.audio(within)))
        quietest = np.flatnonzero(loudness <= 1.5 * loudness.min())
        at = within.start + int(quietest[len(quietest) // 2])
        return FrameRange(region.start, at), FrameRange(at, region.end)


def _normalize_volume(samples: Samples) -> Samples:
    """Raise quiet speech to the level of loud speech. The detector and Whisper would miss it."""
    loudness = _loudness(samples)
    loudest = max(loudness.max(), _SILENT_RMS)
    # Don't amplify background noise, and leave speech within 6 dB of the loudest at the same gain.
    minimum = max(loudest / _MAX_GAIN, 3 * np.percentile(loudness, 10), _SILENT_RMS)
    gain = _smooth(_LOUD_RMS / np.minimum(2 * np.maximum(_nearby_peak(loudness), minimum), loudest))
    centres = (np.arange(len(gain)) + 0.5) * FRAME_SAMPLES
    return samples * np.interp(np.arange(len(samples)), centres, gain).astype(np.float32)


def _loudness(samples: Samples) -> Samples:
    return np.asarray(samples.reshape(-1, FRAME_SAMPLES).std(axis=1))


def _nearby_peak(loudness: Samples) -> Samples:
    """For each frame, the highest loudness within a syllable's length of it."""
    padded = np.pad(loudness, _SYLLABLE_FRAMES, "edge")
    return np.asarray(sliding_window_view(padded, 2 * _SYLLABLE_FRAMES + 1).max(axis=1))


def _smooth(values: Samples) -> Samples:
    return np.asarray(sliding_window_view(np.pad(values, 1, "edge"), 3).mean(axis=1))


def _runs(flags: NDArray[np.bool_]) -> list[FrameRange]:
    """The ranges in which `flags` is true."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [FrameRange(start, end) for start, end in edges.reshape(-1, 2).tolist()]
