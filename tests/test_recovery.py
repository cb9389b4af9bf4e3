import json
import time

import pytest

import thermogate as tg
from helpers import lines, provider_source, synthetic


@pytest.mark.parametrize(("recover", "mode"), [(False, "small"), (True, "large")])
def test_a_lost_mode_comes_back_only_by_opting_in_and_after_healthy_readings(bench, recover, mode):
    skipped, log = [], bench.folder / "log"
    task = bench.task(synthetic("large", resident_mib=100), synthetic("small"), recover=recover)
    with tg.Engine(task, clock=lambda: time.monotonic() + sum(skipped), evidence=log) as engine:

        def mode_after(seconds, **reading):
            skipped.append(seconds)
            bench.set(**reading)
            return engine.run(bench.image).mode

        assert mode_after(0, available_mib=60) == "small"
        assert mode_after(100) == mode_after(40, memory_pressure="warning") == "small"
        assert mode_after(40) == mode_after(40) == "small"
        assert mode_after(21) == mode

    sessions = [line for line in lines(log.read_text()) if line["kind"] == "session"]
    assert [line["ended_by"] for line in sessions] == ["recovery"] * recover + ["close"]
    assert (sessions[0]["report"]["mode_floor"], sessions[-1]["report"]["mode_floor"]) == (
        1,
        1 - recover,
    )


def test_a_spent_ladder_waits_for_recovery_and_the_batch_goes_on(bench):
    mode = synthetic("only", script=["ok", "ok", "raise"])
    with bench.engine(mode, recover=True, patience={"recover_after_s": 0.1}) as engine:
        reasons = [result.reason for result in engine.run_batch([bench.image] * 5)]
    assert reasons == ["ready", "ready", "provider_rejected", "ready", "ready"]
    assert "Starting a new session from only" in bench.said


def test_a_mode_that_keeps_failing_to_qualify_stops_the_batch(bench, install):
    flag = bench.folder / "broken"
    source = provider_source(misdeed=f"open({str(flag)!r}, 'w').close(); raise OSError")
    install("mine", "providers", f"{source}\nimport os\nassert not os.path.exists({str(flag)!r})")
    with bench.engine(
        {"provider": "mine"}, recover=True, patience={"recover_after_s": 0}
    ) as engine:
        results = list(engine.run_batch([bench.image] * 2))
        assert json.loads(engine.to_json())["ladder_spent"]
    assert [(r.reason, r.stopped) for r in results] == [
        ("provider_rejected", False),
        ("resources", True),
    ]
    assert bench.said.count("Not taking mine back") == 3
