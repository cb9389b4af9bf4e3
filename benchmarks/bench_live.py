"""fresh results from the real model, with frames arriving twice as fast as it can serve them.

A result is fresh if it comes within four idle calls' time of its frame. A busy loop competes for
the CPU during the middle third. The two peers call the plain script, and release whatever
they finish; the first counts a call over that limit as a failure, for pybreaker.
"""

import contextlib
import queue
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pybreaker

import thermogate
from plain import PROMPT, plain_script
from support import SMALL, real_task, row
from thermogate.media.samples import draw_sample

SECONDS = 45
TOKENS = 12
FRESH_CALLS = 4


@contextlib.contextmanager
def camera(
    put: Callable[[float], object], end: Callable[[], object], gap_s: float
) -> Iterator[None]:
    def film() -> None:
        started, rival = time.monotonic(), None
        for number in range(int(SECONDS / gap_s)):
            time.sleep(max(0, started + number * gap_s - time.monotonic()))
            put(time.monotonic())
            third = int(3 * number * gap_s / SECONDS)
            if third == 1 and not rival:
                rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            elif third == 2 and rival.poll() is None:
                rival.kill()
        rival.wait()
        end()

    thread = threading.Thread(target=film)
    thread.start()
    yield
    thread.join()


def gated(image: Path, gap_s: float, limit_s: float) -> Iterator[float]:
    budget = {"max_latency_ms": limit_s * 1000, "max_output_age_ms": limit_s * 1000}
    limits = {"max_output_tokens": TOKENS, "max_prompt_bytes": 100}
    # One tile, as the plain script has.
    settings = {"prompt": PROMPT, "detail": "low", "budget": budget, "limits": limits}
    with thermogate.Engine(real_task(SMALL, provider="transformers", **settings)) as engine:
        engine.prepare()
        frames = thermogate.Frames()
        with camera(lambda at: frames.put(image, str(at)), frames.close, gap_s):
            yield from (float(result.input) for result in engine.run_live(frames) if result.ready)


def looped(
    describe: Callable[[], object], gap_s: float, limit_s: float, newest_only: bool
) -> Iterator[float]:
    frames: queue.SimpleQueue[float | None] = queue.SimpleQueue()
    ended = threading.Event()

    @pybreaker.CircuitBreaker(fail_max=5, reset_timeout=60)
    def guarded() -> None:
        started = time.monotonic()
        describe()
        if time.monotonic() - started > limit_s:
            raise TimeoutError

    with camera(frames.put, lambda: (ended.set(), frames.put(None)), gap_s):
        while (arrived_at := frames.get()) and not ended.is_set():
            while newest_only and not frames.empty():
                arrived_at = frames.get() or arrived_at
            with contextlib.suppress(TimeoutError, pybreaker.CircuitBreakerError):
                describe() if newest_only else guarded()
                yield arrived_at
            if ended.is_set():
                break


def report(name: str, arrivals: Iterator[float], gap_s: float, limit_s: float) -> None:
    """Only results that come while the camera runs count, so no loop gains from its backlog."""
    times = [(arrived_at, time.monotonic()) for arrived_at in arrivals]
    ages = [done - arrived for arrived, done in times if done - times[0][0] <= SECONDS - gap_s]
    fresh = sum(age <= limit_s for age in ages)
    row(name, fresh, len(ages) - fresh, f"{statistics.median(ages):.1f} s")


def main() -> None:
    plain = plain_script(TOKENS)
    with tempfile.TemporaryDirectory() as scratch:
        draw_sample().save(image := Path(scratch, "house.jpg"))

        def describe() -> float:
            started = time.monotonic()
            plain(image, False)
            return time.monotonic() - started

        call_s = min(describe() for _ in range(4))
        pace = call_s / 2, FRESH_CALLS * call_s
        print(f"{SECONDS} s each; a call takes {call_s:.2f} s; fresh within {pace[1]:.1f} s")
        row("Loop", "Fresh", "Stale released", "Median age")
        report("thermogate", gated(image, *pace), *pace)
        report("first in, first out, with pybreaker", looped(describe, *pace, False), *pace)
        report("newest frame only", looped(describe, *pace, True), *pace)
