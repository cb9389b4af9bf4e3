"""Cutting decoded audio into windows that end at pauses. Needs the `speech` extra."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from thermogate.contracts.calls import Private
from thermogate.contracts.speech import BYTES_PER_MS
from thermogate.media.decoding import Block, Damage

_FRAME_MS = 20
_FRAME_BYTES = _FRAME_MS * BYTES_PER_MS
_LONGEST_MS = 29_800
_SEARCH_FROM_MS = 23_800
_PAUSE_MS = 300
_LIVE_SHORTEST_MS = 3000
_LIVE_PAUSE_MS = 700
_LIVE_SILENCE_MS = 4000
_LIVE_BACKLOG = 64


class Window(Private, frozen=True):
    start_ms: int
    tracks: Block
    damage: tuple[Damage, ...] = ()
    """Damage that starts in this window. The last window has the rest, and may have no audio."""
    arrived_at: float | None = None

    @property
    def end_ms(self) -> int:
        return self.start_ms + len(self.tracks[0]) // BYTES_PER_MS


def cut_at_pauses(decoded: Iterable[Block | Damage], *, eagerly: bool = False) -> Iterator[Window]:
    """Every sample goes into exactly one window. `eagerly` cuts at each pause, for live input."""
    pending = [bytearray()]
    start_ms = 0
    damage: list[Damage] = []
    for item in decoded:
        if isinstance(item, Damage):
            damage.append(item)
            continue
        pending += [bytearray(len(pending[0])) for _ in item[len(pending) :]]
        for number, track in enumerate(pending):
            track += item[number] if number < len(item) else bytes(len(item[0]))
        while cut_ms := _find_cut(pending, [each.start_ms - start_ms for each in damage], eagerly):
            size = cut_ms * BYTES_PER_MS
            end_ms = start_ms + cut_ms
            begun = tuple(each for each in damage if each.start_ms < end_ms)
            yield Window(start_ms, tuple(bytes(track[:size]) for track in pending), begun)
            pending = [track[size:] for track in pending]
            start_ms = end_ms
            damage = [each for each in damage if each.start_ms >= end_ms]
    if len(pending[0]) >= BYTES_PER_MS or damage:
        yield Window(start_ms, tuple(map(bytes, pending)), tuple(damage))


def _find_cut(pending: list[bytearray], gaps_ms: list[int], eagerly: bool) -> int | None:
    pending_ms = len(pending[0]) // _FRAME_BYTES * _FRAME_MS
    # Cut at missing audio, so that the words on either side aren't joined into one phrase.
    if reached := [at for at in gaps_ms if 0 < at < min(pending_ms, _LONGEST_MS)]:
        return min(reached)
    if pending_ms < (_LIVE_SHORTEST_MS if eagerly else _LONGEST_MS):
        return None
    size = min(pending_ms, _LONGEST_MS) * BYTES_PER_MS
    samples = np.frombuffer(b"".join(track[:size] for track in pending), "<i2")
    frames = samples.reshape(len(pending), -1, _FRAME_BYTES // 2)
    power = frames.var(axis=2, dtype=np.float32).sum(axis=0)
    if pending_ms >= _LONGEST_MS:
        width = _PAUSE_MS // _FRAME_MS
        first = _SEARCH_FROM_MS // _FRAME_MS
        # Weighted to its middle, so that the cut falls between two words even in a brief pause.
        loudness = np.convolve(power[first:], np.hanning(width + 2)[1:-1], "valid")
        return (first + int(loudness.argmin()) + width // 2) * _FRAME_MS
    # A pause must be near the level of the background noise. Comparing it with the level of the
    # speech would mistake a quiet speaker for a pause.
    room, speech = np.percentile(power, [5, 95])
    pause_ms = _LIVE_PAUSE_MS if speech > 30 * room or speech < 1000 else _LIVE_SILENCE_MS
    if pending_ms >= pause_ms and power[-pause_ms // _FRAME_MS :].max() <= max(8 * room, 10):
        return pending_ms - _LIVE_PAUSE_MS // 2
    return None


def stamp_on_arrival(windows: Iterable[Window], clock: Callable[[], float]) -> Iterator[Window]:
    """Keep reading on a thread, since a microphone doesn't wait for the model.

    Audio that is piped in faster than real time is stamped as if it had arrived in real time.
    """
    backlog: queue.Queue[Window | Exception | None] = queue.Queue(_LIVE_BACKLOG)

    def read() -> None:
        began_at = None
        try:
            for window in windows:
                began_at = clock() if began_at is None else began_at
                due_at = max(clock(), began_at + window.start_ms / 1000)
                backlog.put(replace(window, arrived_at=due_at))
            backlog.put(None)
        except Exception as error:
            backlog.put(error)

    threading.Thread(target=read, name="thermogate-audio", daemon=True).start()
    while item := backlog.get():
        if isinstance(item, Exception):
            raise item
        yield item
