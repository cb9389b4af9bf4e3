"""Waiting between calls, for a gate that can't pause one. Every figure here is simulated."""

import pytest
from msgspec.structs import replace

import thermogate as tg
from helpers import PROFILE, REQUEST, Provider, Rig, World, mode_for
from thermogate import ThermalState
from thermogate.boards import SimulatedDevice, load_boards

BOARDS = load_boards()
PI = BOARDS["pi5-bare"]


class OnDevice(World):
    """A gate on a simulated board, driven as a library user would."""

    def __init__(self, board, max_thermal=ThermalState.FAIR, degrees=True):
        self.device = SimulatedDevice(board)
        self.degrees = degrees
        self.provider = Provider(World(), "only")
        modes = [mode_for(self.provider, 0, max_thermal=max_thermal)]
        budget = tg.EdgeBudget(60_000, 1000, 61_000)
        self.gate = tg.ThermalGate(PROFILE, modes, budget, self.observe, clock=self.clock)

    def clock(self):
        return self.device.now_s

    def observe(self):
        degrees = self.device.read_c()
        limit_c = self.device.board.limit_c
        state = tg.judge_heat(degrees, limit_c)
        headroom_c = limit_c - degrees
        normal = tg.MemoryPressure.NORMAL
        return tg.PlatformObservation(
            self.clock(), state, normal, 0, headroom_c if self.degrees else None
        )

    def call(self, work_s=2):
        started = self.clock()
        while wait_ms := self.gate.wait_ms():
            self.device.rest(wait_ms / 1000)
            assert self.clock() - started < 600, "it waits for ever"
        self.provider.during = lambda: self.device.work(work_s)
        return self.gate.run_vlm([self.provider], REQUEST, queued_at=self.clock()).reason


@pytest.mark.parametrize("warmed_s", [20, 300])
@pytest.mark.parametrize(("faster", "work_s"), [(1, 2), (1, 8), (12, 0.3)])
def test_a_device_that_is_warm_from_the_start_loses_next_to_nothing(warmed_s, faster, work_s):
    rig = OnDevice(replace(PI, slow_tau_s=90 / faster, fast_tau_s=1 / faster))
    rig.device.work(warmed_s / faster)
    assert [rig.call(work_s) for _ in range(60)].count("ready") >= 57


def test_a_sensor_that_gives_whole_degrees():
    rig = OnDevice(replace(PI, noise_c=0.05))
    rig.device.read_c = lambda exact=rig.device.read_c: round(exact())
    assert [rig.call() for _ in range(150)].count("ready") >= 147


@pytest.mark.parametrize(
    ("name", "least"), [("pi5-bare", 270), ("orin-fanless", 500), ("phone", 212)]
)
def test_waiting_keeps_a_hot_board_working(name, least):
    rig = OnDevice(BOARDS[name])
    reasons = []
    while rig.clock() < 1200:
        reasons.append(rig.call())
    assert reasons.count("ready") >= least
    assert rig.device.throttled_s < 12


def test_calls_of_varying_length():
    rig = OnDevice(PI)
    reasons = [rig.call(work_s) for work_s in [1, 4, 2, 0.5, 3] * 40]
    assert reasons.count("ready") >= 196
    assert 420 / rig.clock() > 0.42  # The share of time spent working; about 0.48 is possible.


def test_a_mode_for_a_cool_device_is_kept_cooler():
    rig = OnDevice(PI, ThermalState.NOMINAL)
    assert [rig.call() for _ in range(150)].count("ready") >= 146


@pytest.mark.parametrize(
    ("max_thermal", "reason", "most_s"),
    [(ThermalState.FAIR, "resources", 900), (ThermalState.SERIOUS, "ready", 150)],
)
def test_turbo_that_overshoots_from_idle_does_not_wait_for_ever(max_thermal, reason, most_s):
    rig = OnDevice(replace(PI, fast_rise_c=45, slow_rise_c=5, throttled_speed=0.9), max_thermal)
    assert {rig.call() for _ in range(30)} == {reason}
    assert rig.clock() < most_s


def test_with_states_alone_it_falls_back_to_hysteresis():
    rig = OnDevice(PI, degrees=False)
    assert [rig.call() for _ in range(200)].count("ready") >= 160


def test_asking_spends_no_operation_and_moves_no_floor():
    rig = Rig(max_operations=1)
    assert rig.gate.wait_ms() == 0
    rig.world.thermal = ThermalState.FAIR  # The second mode would fit, but the first is worth it.
    assert rig.gate.wait_ms() > 0
    rig.world.broken = True
    assert rig.gate.wait_ms() > 0
    rig.world.thermal = ThermalState.NOMINAL
    rig.world.broken = False
    assert rig.run().mode_index == 0
    rig.gate.close()
    assert rig.gate.wait_ms() == 0
