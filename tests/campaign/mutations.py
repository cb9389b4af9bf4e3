"""Break each guard in a copy of the source, and expect the campaign to notice: `make mutate`."""

import shutil
from pathlib import Path

import pytest

import thermogate
from campaign import runner
from campaign.world import Fault

GATE, TIMING, MODES = "admission/gate.py", "admission/timing.py", "contracts/modes.py"
BACKEND, OUTPUT, RELEASE = "backends/backend.py", "reports/output.py", "engine/release.py"
SPOILT = "a spoilt result was released"
# The lane, the fault, what must be noticed, and each change: a file, its text, and the new text.
GUARDS = {
    "heat after a call": (
        "batches",
        "hot",
        SPOILT,
        (GATE, "not (mode.bears_heat(reading) and", "not ("),
    ),
    "heat before a call": (
        *("marathon", "hot", "ran under a hold"),
        (MODES, "reading.thermal <= self.max_thermal", "True"),
    ),
    "unknown heat": ("batches", "blind", SPOILT, (TIMING, "or not heat_monitored", "or True")),
    "a reading's age": (
        *("batches", "frozen", SPOILT),
        (TIMING, "and is_fresh(reading.observed_at, now, max_age_ms)", ""),
    ),
    "memory": (
        *("batches", "leak", SPOILT),
        (GATE, "and mode.has_memory(reading, admission.need_bytes)", ""),
        (BACKEND, "if critical is HoldCode.MEMORY or", "if False and"),
    ),
    "latency": (
        *("batches", "slow", SPOILT),
        (GATE, "worst_ms > budget.max_latency_ms", "False"),
        ("engine/timekeeper.py", "timeout_s = budget.max_latency_ms / 1000", "timeout_s = 60"),
    ),
    "queue age": (
        *("marathon", "linger", SPOILT),
        (GATE, "not is_fresh(queued_at, self._now, min(", "False and (min("),
        ("engine/ladder.py", "if self._has_expired(queued_at, now)", "if False"),
        ("engine/pricing.py", "if not has_time(least):", "if False:"),
        ("engine/queue.py", "_WAIT_SHARE = 0.9", "_WAIT_SHARE = 90"),
    ),
    "output age": (
        *("marathon", "dawdle", SPOILT),
        (GATE, "not is_fresh(admission.queued_at, self._now, budget.max_output_age_ms)", "False"),
        (RELEASE, "self._clock() > self._fresh_until", "False"),
    ),
    "suspend": (
        *("batches", "stop", "cost a mode"),
        (BACKEND, "_SUSPEND_S = 1.5", "_SUSPEND_S = 1e9"),
        (GATE, "not is_fresh(admission.queued_at, self._now, budget.max_output_age_ms)", "False"),
    ),
    "a clock that goes back": (
        *("batches", "backwards", SPOILT),
        (TIMING, "self._latest <= now", "-math.inf < now"),
        (TIMING, "return 0 <= span <= limit", "return span <= limit"),
        (GATE, " or reading.observed_at < self._last_observed_at", ""),
    ),
    "whose answer it is": (
        *("batches", "misanswer", SPOILT),
        ("contracts/calls.py", "and result.request_digest == request.digest", ""),
    ),
    "screening an answer": (
        *("marathon", "hot", "unscreened"),
        (RELEASE, "text=redact(text, found)", "text=text"),
    ),
    "screening a transcript": (
        *("marathon", "hot", "unscreened"),
        ("engine/held_text.py", "text=segment.text.strip()", "text=passage.text"),
    ),
    "resuming past what is done": (
        "batches",
        "hot",
        "released twice",
        ("reports/resume.py", "self._done[name].add((origin.page, origin.time_ms))", "pass"),
    ),
    "resuming what was held": (
        *("batches", "hot", "an input was lost"),
        ("reports/resume.py", "if is_released and name and", "if name and"),
    ),
    "one writer": ("batches", "twin", "released twice", (OUTPUT, "lock.acquire()", "pass")),
    "whole lines": (
        *("batches", "full_disk", "part of a line"),
        (OUTPUT, "os.ftruncate(descriptor, end)", "pass"),
    ),
    "a corrupt record": (
        *("batches", "corrupt_record", "traceback"),
        ("modes/records.py", "(OSError, ValueError, RecursionError)", "OSError"),
    ),
    "dying with the parent": (
        *("batches", "kill_parent", "orphaned"),
        ("backends/worker/confinement.py", "    _die_with_parent()\n", ""),
    ),
    "an error's text": (
        *("batches", "throw", "content leaked"),
        ("backends/worker/__main__.py", "it raised {type(error).__name__}", "{error}"),
    ),
    "closing descriptors": (
        *("marathon", "idle_kill", "descriptors grew"),
        ("backends/worker/process.py", "    channel.close()\n", "    channel.detach()\n"),
    ),
    "letting go of inputs": (
        *("marathon", "hot", "memory grew"),
        (
            "engine/engine.py",
            "        main = self.ladders",
            "        vars(self)[object()] = b'1' * 2**17; main = self.ladders",
        ),
    ),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_the_campaign_fails_without_a_guard(tmp_path, guard):
    lane, fault, violation, *changes = GUARDS[guard]
    source = shutil.copytree(Path(thermogate.__file__).parent, tmp_path / "source/thermogate")
    for name, sound, broken in changes:
        assert sound in (source / name).read_text()
        (source / name).write_text((source / name).read_text().replace(sound, broken))
    size = {"operations": 150, "faults": 2, "lanes": [lane], "only": [Fault[fault]]}
    tally = runner.run(tmp_path, seed=0, source=source.parent, **size)
    assert any(violation in each for each in tally.violations), tally.violations
