"""Whatever the readings, the clock and the providers do, in whatever order."""

import json

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import thermogate as tg
from helpers import GIB, REQUEST, SECRET, Rig
from thermogate import MemoryPressure, ThermalState

HEALTHY = {
    "thermal": ThermalState.NOMINAL,
    "pressure": MemoryPressure.NORMAL,
    "available": 8 * GIB,
    "age": 0,
    "broken": False,
}
READINGS = st.sampled_from(
    [HEALTHY] * 12
    + [HEALTHY | {"thermal": state} for state in (*ThermalState, None)]
    + [HEALTHY | {"pressure": state} for state in (*MemoryPressure, None)]
    + [HEALTHY | {"available": size} for size in (0, GIB, None)]
    + [HEALTHY | {"age": age} for age in (-1, 0.6)]
    + [HEALTHY | {"broken": True}]
)
REPORT_WORDS = {*tg.GateReason, *map(str, ThermalState), *map(str, MemoryPressure)}


def fits(reading, mode_index):
    """The two modes of `Rig`, judged without the gate's help."""
    return (
        not reading["broken"]
        and reading["age"] == 0
        and None not in reading.values()
        and reading["thermal"] <= mode_index
        and reading["pressure"] <= mode_index
        and reading["available"] >= (2 - mode_index) * GIB
    )


def leaves(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value


class Session(RuleBasedStateMachine):
    @initialize(start=st.sampled_from([1e5, 1e9]), ceiling=st.sampled_from([5, 1000, 1000]))
    def open(self, start, ceiling):
        self.rig = Rig(start, max_operations=ceiling)
        self.floor = self.submitted = 0
        self.reports = []

    @rule(
        before=READINGS,
        after=READINGS,
        queued_ms=st.sampled_from([0, 0, 0, 160, 201]),
        takes_ms=st.sampled_from([10] * 8 + [100, 101, 400]),
        mishap=st.sampled_from([None] * 20 + ["raise", "close", "clock"]),
    )
    def submit(self, before, after, queued_ms, takes_ms, mishap):
        rig, world = self.rig, self.rig.world
        vars(world).update(before)

        def during():
            vars(world).update(after)
            if mishap == "raise":
                raise RuntimeError(SECRET)
            if mishap == "close":
                rig.gate.close()
            if mishap == "clock":
                world.now -= 1

        for provider in rig.providers:
            provider.takes, provider.during, provider.calls = takes_ms / 1000, during, 0
        outcome = rig.run(queued_ms / 1000)
        self.submitted += 1
        self.reports.append(outcome.report_json)
        assert SECRET not in repr(outcome)

        ran = [index for index, provider in enumerate(rig.providers) if provider.calls]
        assert ran == ([] if outcome.mode_index is None else [outcome.mode_index])
        deserved = False
        for index in ran:
            assert index >= self.floor
            assert fits(before, index)
            assert queued_ms <= 200
            on_time = takes_ms <= 100 and queued_ms + takes_ms <= 250
            deserved = fits(after, index) and on_time and mishap is None
        assert (outcome.value is not None) == (outcome.reason == "ready") == deserved

    @rule()
    def look_ahead(self):
        self.rig.gate.outlook()
        assert self.rig.gate.mode_floor == self.floor

    @precondition(lambda self: self.submitted > 10)
    @rule(floor=st.integers(0, 2))
    def step_down(self, floor):
        self.rig.gate.step_down(floor)

    @invariant()
    def the_floor_never_moves_back(self):
        assert self.rig.gate.mode_floor >= self.floor
        self.floor = self.rig.gate.mode_floor

    @invariant()
    def every_call_is_counted_once(self):
        assert sum(self.rig.report["counts"].values()) == self.submitted

    @invariant()
    def no_report_holds_content_digests_or_absolute_times(self):
        for report in [self.rig.gate.to_json(), *self.reports[-1:]]:
            assert SECRET not in report
            assert REQUEST.digest not in report
            for leaf in leaves(json.loads(report)):
                assert leaf in REPORT_WORDS if isinstance(leaf, str) else (leaf or 0) < 1e4


TestSession = Session.TestCase
TestSession.settings = settings(max_examples=60, stateful_step_count=25)
