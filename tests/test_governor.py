"""Pausing inside a call, a ceiling and a lower clock: simulated, and then with real workers."""

import json
import os
import signal
import sys
import threading

import psutil
import pytest
from msgspec.structs import asdict, replace

import thermogate as tg
from helpers import cli, is_gone, lines, provider_source, spawn, synthetic, wait_until, workers
from thermogate.boards import SimulatedDevice, load_boards

BOARDS = load_boards()
PI = replace(BOARDS["pi5-bare"], power_exponent=2.17, min_speed=0.625)
HOT = {"thermal": "serious", "headroom_c": -1}


@pytest.fixture
def simulate(tmp_path):
    def simulate(board, seconds, *arguments, task="", minutes=15):
        constants = "".join(f"{name} = {value}\n" for name, value in asdict(board).items())
        (tmp_path / "boards.toml").write_text(f"[mine]\n{constants}")
        (tmp_path / "task.toml").write_text(task)
        files = "--devices", tmp_path / "boards.toml", "--task", tmp_path / "task.toml"
        size = "--latency-ms", seconds * 1000, "--minutes", minutes
        result = cli("simulate", "--json", "--device", "mine", *size, *files, *arguments)
        return {line["policy"]: line for line in lines(result.stdout)}

    return simulate


@pytest.mark.parametrize(
    ("name", "seconds"),
    [("pi5-bare", 0.2), ("pi5-bare", 60), ("pi5-bare", 300), ("orin-fanless", 2), ("phone", 10)],
)
def test_pausing_comes_close_to_its_limit_for_calls_of_any_length(simulate, name, seconds):
    scores = simulate(BOARDS[name], seconds)
    paced = scores["paced"]
    assert paced["work"] >= 0.92 * scores["pausing_limit"]["work"]
    assert paced["throttled_share"] < 0.01
    assert sum(paced["lost"].values()) <= 0.005 * paced["on_time"]


def test_the_references_are_what_the_model_works_out(simulate):
    scores = simulate(PI, 2, minutes=60)
    assert scores["pausing_limit"]["on_time"] == pytest.approx(970, rel=0.02)
    assert scores["clock_limit"]["on_time"] == pytest.approx(1350, rel=0.02)
    assert scores["ungoverned"]["on_time"] == pytest.approx(1420, rel=0.02)
    assert scores["ungoverned"]["peak_c"] == pytest.approx(83, abs=0.5)


def test_a_lower_clock_nearly_matches_an_ungoverned_loop_and_never_throttles(simulate):
    scores = simulate(PI, 2, "--control-clock")
    assert scores["paced"]["work"] >= 0.95 * scores["clock_limit"]["work"]
    assert scores["paced"]["work"] >= 0.9 * scores["ungoverned"]["work"]
    assert scores["paced"]["throttled_share"] == 0


def test_under_a_ceiling_a_lower_clock_beats_pausing(simulate):
    paused = simulate(PI, 2, "--max-temp", 70)["paced"]
    clocked = simulate(PI, 2, "--control-clock", task="max_temp_c = 70")["paced"]
    assert max(paused["peak_c"], clocked["peak_c"]) < 70
    assert clocked["work"] >= 1.3 * paused["work"]


@pytest.mark.parametrize("arguments", [(), ("--control-clock",)])
def test_a_cool_device_loses_nothing(simulate, arguments):
    scores = simulate(replace(PI, slow_rise_c=12), 2, *arguments, minutes=5)
    assert scores["paced"]["on_time"] == scores["ungoverned"]["on_time"]


@pytest.mark.parametrize(("seconds", "budget_ms"), [(2, 2500), (20, 26_000)])
@pytest.mark.parametrize("arguments", [(), ("--control-clock",)])
def test_it_cools_first_to_meet_a_stated_budget(simulate, seconds, budget_ms, arguments):
    scores = simulate(PI, seconds, *arguments, task=f"budget.max_latency_ms = {budget_ms}")
    assert scores["paced"]["on_time"] >= 0.75 * scores["pausing_limit"]["on_time"]
    assert sum(scores["paced"]["lost"].values()) <= 1


@pytest.mark.parametrize(
    "board",
    [
        replace(BOARDS["phone"], room_c_per_hour=8),
        replace(PI, fast_rise_c=45, fast_tau_s=0.3, slow_rise_c=5),
    ],
    ids=["a room that warms up", "turbo"],
)
def test_harder_boards_keep_working_under_their_limit(simulate, board):
    scores = simulate(board, 2, minutes=10)
    assert scores["paced"]["work"] >= 0.8 * scores["pausing_limit"]["work"]
    assert scores["paced"]["throttled_share"] < 0.01


def test_a_sensor_that_gives_whole_degrees_once_a_second(simulate, monkeypatch):
    by_second = {}

    def read_c(device):
        return by_second.setdefault(int(device.now_s), round(device.temperature_c))

    monkeypatch.setattr(SimulatedDevice, "read_c", read_c)
    scores = simulate(PI, 2)
    assert scores["paced"]["work"] >= 0.92 * scores["pausing_limit"]["work"]
    assert scores["paced"]["throttled_share"] < 0.01


def test_a_task_that_chooses_throttling_is_not_paced(simulate):
    task = 'modes = [{provider = "any", max_thermal = "serious"}]'
    scores = simulate(PI, 2, task=task, minutes=5)
    assert scores["paced"]["on_time"] == scores["ungoverned"]["on_time"]


def test_simulate_uses_a_qualified_latency_or_asks_for_one(bench):
    task = bench.task(synthetic("only", latency_ms=40))
    refused = cli("simulate", "--task", task)
    assert refused.exit_code == 2
    assert "--latency-ms" in refused.stderr
    [qualified] = lines(cli("qualify", "--json", "--task", task).stdout)
    [paced, *_] = lines(cli("simulate", "--json", "--minutes", 0.2, "--task", task).stdout)
    assert paced["latency_ms"] == qualified["typical_ms"]
    assert paced["simulated"] is True
    assert "pi5-bare" in cli("simulate", "--device", "toaster").stderr


@pytest.fixture
def busy(bench, install):
    """A mode whose calls turn the device hot as they start."""
    heat = f"open({str(bench.folder / 'reading.json')!r}, 'r+').write({json.dumps(HOT)!r})"
    install("busy", "providers", provider_source(misdeed=f"{heat}; __import__('time').sleep(0.3)"))
    return {"provider": "busy"}


def is_paused(worker):
    return worker.status() == psutil.STATUS_STOPPED


def when_paused(action):
    [worker] = workers()

    def act():
        wait_until(lambda: is_paused(worker))
        action()

    threading.Thread(target=act).start()
    return worker


def test_a_pause_that_outlasts_a_derived_deadline_costs_nothing(bench, busy):
    with bench.engine(busy, budget={"max_queue_ms": 60_000}) as engine:
        engine.prepare()
        worker = when_paused(threading.Timer(1.5, bench.set).start)
        result = engine.run(bench.image)
        assert result.reason == "ready"
        assert is_paused(worker) is False
        assert result.latency_ms > result.paused_ms > 1400


def test_a_pause_counts_toward_a_stated_budget_and_costs_no_mode(bench, busy):
    with bench.engine(busy, budget={"max_latency_ms": 1000}) as engine:
        held = engine.run(bench.image)
        assert held.reason == "latency"
        assert held.code == "heat"
        assert held.text is None
        assert json.loads(engine.to_json())["mode_floor"] == 0
        assert workers() == []


def test_a_paused_worker_is_still_ended_on_critical_memory(bench, busy):
    with bench.engine(busy, budget={"max_latency_ms": 60_000}) as engine:
        engine.prepare()
        worker = when_paused(lambda: bench.set(**HOT, memory_pressure="critical"))
        assert engine.run(bench.image).code == "memory"
        assert is_gone(worker)


def test_a_paused_worker_dies_with_its_parent(bench, busy):
    """The call itself heats the device. Heat any sooner could hold it before it had started."""
    task = bench.task(busy, budget={"max_latency_ms": 60_000})
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with spawn("run", "--task", task, bench.image, env=environment) as run:
        assert any("Running" in line for line in run.stderr)
        [worker] = workers(run)
        wait_until(lambda: is_paused(worker))
        run.send_signal(signal.SIGKILL)
        wait_until(lambda: is_gone(worker))


def test_a_ceiling_needs_a_sensor_that_gives_degrees(bench):
    with pytest.raises(tg.ConfigurationError, match="gives degrees"):
        tg.Engine(bench.task(), max_temp_c=60)
    with pytest.raises(tg.ConfigurationError, match="max_temp_c"):
        tg.Engine(bench.task(), max_temp_c=float("nan"))


def test_a_ceiling_lowers_a_real_sensors_limit(bench):
    task = bench.task(
        sensors=[{"name": "synthetic", "options": {"device": "pi5-bare"}}], max_temp_c=45
    )
    [status] = lines(cli("status", "--json", "--task", task).stdout)
    assert status["thermal"] == "serious"
    assert status["admitted"] is False
    assert status["headroom_c"] == pytest.approx(45 - 52, abs=2)
