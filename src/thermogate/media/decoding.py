"""Decoding an audio file or a raw stream to 16 kHz mono samples. Needs the `speech` extra."""

import contextlib
import copy
import io
import itertools
import math
import os
import struct
from collections.abc import Iterable, Iterator
from typing import IO, Any

import av
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from thermogate.contracts.errors import InvalidInputError
from thermogate.contracts.speech import BYTES_PER_MS, SAMPLE_RATE
from thermogate.media.containers import SIGNATURE, Recording, recordings
from thermogate.media.packets import FAILURES, LENIENT_TAGS

# Never a playlist or a script, which FFmpeg would follow to other files or to the network.
_CONTAINERS = "wav,w64,flac,mp3,mov,aac,ogg,matroska,aiff,caf,amr"
_MAX_TRACKS = 16
_BLOCK_MS = 100
_BLOCK_BYTES = _BLOCK_MS * BYTES_PER_MS
_MIN_GAP_MS = 250  # A shorter gap is an encoder's padding, or a clock's jitter.
_MAX_GAP_MS = 3_600_000
_OPPOSED = 0.5  # A channel is inverted if its correlation with the loudest is below minus this.
_FADE_SAMPLES = 64

Block = tuple[bytes, ...]
"""The next signed 16-bit samples of each track, all of one length."""


class Damage(Struct, frozen=True):
    """A span of audio that could not be decoded."""

    start_ms: int
    end_ms: int | None
    """`None` if it runs to the end."""
    detail: str


def decode_file(
    source: str | os.PathLike[str] | bytes, max_ms: float = math.inf
) -> Iterator[Block | Damage]:
    """Decode a file a block at a time. A file that can't be opened gives one `Damage`."""
    at_ms = 0
    try:
        with _open_file(source) as file:
            for recording in recordings(file):
                for item in _decode_recording(recording, at_ms, max_ms):
                    yield item
                    if not isinstance(item, Damage):
                        at_ms += len(item[0]) // BYTES_PER_MS
        if not at_ms:
            raise EOFError
    except InvalidInputError as error:
        yield Damage(at_ms, None, str(error))
    except PermissionError as error:
        yield Damage(at_ms, None, f"it can't be read: {error.strerror}")
    except FAILURES:
        not_audio = "it is not audio (WAV, FLAC, MP3, M4A, Ogg, WebM), or is corrupt"
        yield Damage(at_ms, None, _corrupt("the audio", at_ms) if at_ms else not_audio)


def decode_raw(stream: IO[bytes], rate: int, channels: int) -> Iterator[Block | Damage]:
    """Decode raw signed 16-bit little-endian samples, as they arrive."""
    head = b""
    while len(head) < 36 and (more := stream.read(36 - len(head))):
        head += more
    if SIGNATURE.match(head) and not (
        head[12:16] == b"fmt "
        and len(head) == 36
        and struct.unpack("<HI6xH", head[22:]) == (channels, rate, 16)
    ):
        cause = "it is an audio file, and not raw samples at this rate: give the file's name"
        yield Damage(0, None, cause)
        return

    def frames(pending: bytes) -> Iterator[av.AudioFrame]:
        while chunk := stream.read(rate * _BLOCK_MS // 1000 * channels * 2):
            pending += chunk  # A socket's read can end in the middle of a sample.
            whole = len(pending) - len(pending) % (2 * channels)
            samples = np.frombuffer(pending[:whole], "<i2")
            pending = pending[whole:]
            if whole:
                frame = av.AudioFrame.from_ndarray(samples[None], "s16", f"{channels} channels")
                frame.sample_rate = rate
                yield frame

    yield from ((pcm,) for pcm in _to_mono(frames(head)))


def _open_file(source: str | os.PathLike[str] | bytes) -> IO[bytes]:
    if not isinstance(source, bytes) and not os.path.isfile(source):
        raise InvalidInputError("it is not a regular file")
    if not (source if isinstance(source, bytes) else os.path.getsize(source)):
        raise InvalidInputError("the file is empty")
    return io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")


def _open_container(recording: Recording) -> Any:
    options = {"format_whitelist": _CONTAINERS, "ignore_length": str(int(recording.outgrew_header))}
    return av.open(copy.copy(recording), "r", options=options, **LENIENT_TAGS)


def _decode_recording(
    recording: Recording, start_ms: int, max_ms: float
) -> Iterator[Block | Damage]:
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(_open_container(recording))
        count = len(first.streams.audio)
        if not 0 < count <= _MAX_TRACKS:
            raise InvalidInputError(
                f"it has over {_MAX_TRACKS} audio tracks" if count else "it has no audio track"
            )
        # A reader for each track, since a file may hold all of one before any of the next.
        others = [stack.enter_context(_open_container(recording)) for _ in range(1, count)]
        damage: list[Damage] = []
        tracks = [
            _to_mono(_frames(container, number, start_ms, damage))
            for number, container in enumerate([first, *others])
        ]
        at_ms = start_ms
        reported = 0
        for pieces in itertools.zip_longest(*tracks, fillvalue=b""):
            length_ms = math.ceil(max(map(len, pieces)) / BYTES_PER_MS)
            at_ms += length_ms
            if max(at_ms, (first.duration or 0) / 1000) > max_ms:
                raise InvalidInputError(f"it is over {max_ms / 60_000:g} minutes long")
            yield from damage[reported:]
            reported = len(damage)
            yield tuple(piece.ljust(length_ms * BYTES_PER_MS, b"\0") for piece in pieces)
        yield from damage[reported:]
        if recording.is_cut and all(each.end_ms for each in damage):
            yield Damage(at_ms, None, _corrupt("the audio", at_ms))


def _frames(
    container: av.container.InputContainer, number: int, start_ms: int, damage: list[Damage]
) -> Iterator[av.AudioFrame]:
    """One track's frames. Each gap is filled with silence, and added to `damage`."""
    tracks = container.streams.audio
    track = tracks[number]
    name = f"audio track {number + 1}" if len(tracks) > 1 else "the audio"
    due_ms = min(_to_ms(each.start_time, each) for each in tracks)
    played_ms = unreadable_ms = 0.0
    if track.codec_context is None:
        damage.append(Damage(start_ms, None, f"{name} is in a codec that can't be decoded"))
        return
    try:
        for packet in container.demux(track):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                unreadable_ms += _to_ms(packet.duration, track) or 1
                continue
            for frame in frames:
                stamp_ms = due_ms if frame.pts is None else _to_ms(frame.pts, track)
                gap_ms = max(stamp_ms - due_ms, unreadable_ms)
                if gap_ms > _MAX_GAP_MS:
                    raise EOFError
                if gap_ms >= _MIN_GAP_MS or unreadable_ms:
                    at_ms = round(start_ms + played_ms)
                    if gap_ms >= _MIN_GAP_MS and (played_ms or unreadable_ms):
                        cause = f"{name} is missing or corrupt here"
                        damage.append(Damage(at_ms, at_ms + round(gap_ms), cause))
                    yield from _silence(gap_ms)
                    played_ms += gap_ms
                length_ms = 1000 * frame.samples / frame.sample_rate
                played_ms += length_ms
                due_ms = stamp_ms + length_ms
                unreadable_ms = 0
                yield frame
        if declared_ms := _declared_ms(container, track):
            is_cut = declared_ms - max(played_ms, due_ms) >= _MIN_GAP_MS
        else:
            is_cut = unreadable_ms > 0
        if is_cut:
            raise EOFError
    except FAILURES:
        at_ms = round(start_ms + played_ms)
        damage.append(Damage(at_ms, None, _corrupt(name, at_ms)))


def _declared_ms(container: av.container.InputContainer, track: av.AudioStream) -> float:
    """How long the track should be, or 0 if that isn't known."""
    # With no index, the duration is a guess. With other tracks or video, it may be theirs.
    is_guessed = container.format.name in ("mp3", "aac", "amr") and not track.start_time
    others = [each for each in container.streams if each.index != track.index]
    is_shared = any(av.stream.Disposition.attached_pic not in each.disposition for each in others)
    return 0 if is_guessed or is_shared else (container.duration or 0) / 1000


def _to_ms(ticks: int | None, track: av.AudioStream) -> float:
    return 1000 * (ticks or 0) * float(track.time_base or 0)


def _corrupt(name: str, at_ms: int) -> str:
    return f"{name} is truncated or corrupt after {at_ms / 1000:.1f} s"


def _silence(ms: float) -> Iterator[av.AudioFrame]:
    for left in range(round(ms * SAMPLE_RATE / 1000), 0, -SAMPLE_RATE):
        samples = np.zeros((1, min(left, SAMPLE_RATE)), np.int16)
        frame = av.AudioFrame.from_ndarray(samples, "s16", "mono")
        frame.sample_rate = SAMPLE_RATE
        yield frame


def _to_mono(frames: Iterable[av.AudioFrame]) -> Iterator[bytes]:
    """Mono samples in whole blocks, and then the remainder."""
    pending = b""
    # Recordings joined end to end can change rate or channels midway.
    for _, alike in itertools.groupby(frames, lambda f: (f.format.name, f.layout.name, f.rate)):
        for samples in _mix(_resample(alike)):
            pending += np.clip(samples * 32768, -32768, 32767).astype("<i2").tobytes()
            while len(pending) >= _BLOCK_BYTES:
                yield pending[:_BLOCK_BYTES]
                pending = pending[_BLOCK_BYTES:]
    if pending:
        yield pending


def _resample(frames: Iterable[av.AudioFrame]) -> Iterator[NDArray[np.float32]]:
    """Blocks with a column for each channel."""
    resampler = av.AudioResampler("flt", None, SAMPLE_RATE, _BLOCK_BYTES // 2)
    for frame in itertools.chain(frames, [None]):
        if frame:
            frame.pts = None
        for block in resampler.resample(frame):
            yield np.nan_to_num(block.to_ndarray().reshape(block.samples, -1)).clip(-1, 1)


def _mix(blocks: Iterable[NDArray[np.float32]]) -> Iterator[NDArray[np.float32]]:
    """The channels' mean, with any in opposite phase inverted, so that they don't cancel.

    Inverted channels are halved too, or any sound that is in phase would cancel instead.
    """
    weights = None
    for block in blocks:
        before = np.ones(block.shape[1]) if weights is None else weights
        centred = block - block.mean(axis=0)
        sizes = np.linalg.norm(centred, axis=0)
        loudest = sizes.argmax()
        signs = np.sign(before)
        agreement = signs * signs[loudest] * (centred[:, loudest] @ centred)
        signs[agreement < -_OPPOSED * sizes * sizes[loudest]] *= -1
        weights = np.where(signs == signs[0], 1, -0.5)
        # A sudden change would click, and during a slow one the channels would still cancel.
        fade = np.minimum(np.arange(len(block)) / _FADE_SAMPLES, 1)
        yield (block * (before + np.outer(fade, weights - before))).mean(axis=1)
