import asyncio
import json
import math

import pytest

import thermogate as tg
from helpers import SECRET
from thermogate import ThermalState

NOMINAL, FAIR, SERIOUS, CRITICAL = ThermalState
BUDGET = {
    "max_queue_ms": 200,
    "max_latency_ms": 100,
    "max_output_age_ms": 250,
    "recovery_ms": 5000,
    "history_age_ms": 20_000,
    "reduced_cadence_ms": 1000,
    "normal_window_ms": 8000,
    "reduced_window_ms": 2000,
}


class Rig:
    """The clock, the sensor and the work of one session."""

    requires_network = False

    def __init__(self, now=1e9 + 0.1, **options):
        self.now = now
        self.state = NOMINAL
        self.age_ms = 0
        self.takes = 10
        self.listeners = []
        self.profiles = []
        self.during = lambda: None
        heat_monitored = options.pop("heat_monitored", True)
        budget = tg.MultimodalThermalBudget(**BUDGET | options)
        self.session = tg.MultimodalThermalSession(
            budget, self, clock=lambda: self.now, heat_monitored=heat_monitored
        )

    def observe(self):
        return tg.PlatformObservation((self.now - self.age_ms) / 1000, self.state)

    def subscribe(self, notify):
        self.listeners.append(notify)
        return lambda: self.listeners.remove(notify)

    def announce(self, *states):
        for self.state in states:
            for notify in self.listeners:
                notify(self.observe())

    def run(self, profile):
        self.profiles.append(profile)
        self.now += self.takes
        self.during()
        return SECRET

    def submit(self, after=0, queued_ago=0, window=None):
        self.now += after
        return self.session.run(
            self, queued_at_ms=self.now - queued_ago, requested_window_ms=window
        )


@pytest.mark.parametrize(
    ("state", "profile", "second", "wide"),
    [
        (NOMINAL, "normal", "ready", "ready"),
        (FAIR, "reduced_cadence", "resources", "ready"),
        (SERIOUS, "reduced_window", "resources", "resources"),
    ],
)
def test_each_state_has_its_gap_and_window(state, profile, second, wide):
    rig = Rig()
    rig.state = state
    first = rig.submit(window=2000)
    assert first.value == SECRET
    assert first.profile == profile
    assert rig.profiles == [profile]
    again = rig.submit()
    assert again.reason == second
    assert again.retry_after_ms == (None if state is NOMINAL else 990)
    assert rig.submit(after=990, window=8000).reason == wide
    assert rig.submit(after=990, window=8001).reason == "resources"


@pytest.mark.parametrize(
    "change", [{"state": CRITICAL}, {"state": None}, {"age_ms": 501}, {"age_ms": -1}]
)
def test_critical_or_unknown_heat_pauses(change):
    rig = Rig()
    vars(rig).update(change)
    outcome = rig.submit()
    assert outcome.reason == "resources"
    assert outcome.profile == "paused"
    assert outcome.retry_after_ms is None
    assert not rig.profiles


def test_a_looser_profile_waits_out_recovery_and_a_notification_restarts_it():
    rig = Rig()
    rig.announce(CRITICAL, FAIR)
    assert rig.submit(after=1000).retry_after_ms == 4000
    rig.announce(FAIR)
    assert rig.submit(after=4999).profile == "paused"
    assert rig.submit(after=1).profile == "reduced_cadence"
    rig.announce(SERIOUS)
    assert rig.session.evidence()["profile"] == "reduced_window"


def test_slow_calls_tighten_the_profile_as_far_as_paused_until_they_expire():
    rig = Rig()
    rig.takes = 101
    assert [rig.submit(after=1000).reason for _ in range(4)] == ["latency"] * 3 + ["resources"]
    assert rig.profiles == ["normal", "reduced_cadence", "reduced_window"]
    rig.takes = 100
    assert rig.submit(after=20_001).reason == "resources"
    assert rig.submit(after=5000).reason == "ready"
    assert rig.profiles[-1] == "normal"


def test_an_escalation_voids_the_result_even_if_the_device_cools_again():
    rig = Rig()
    rig.during = lambda: rig.announce(FAIR, NOMINAL)
    outcome = rig.submit()
    assert outcome.reason == "resources"
    assert outcome.value is None


def test_refusals_before_the_work_runs():
    rig = Rig(max_operations=3)
    assert [rig.submit(queued_ago=ago).reason for ago in (201, -1)] == ["queue_expired"] * 2
    rig.requires_network = True
    assert [rig.submit().reason for _ in range(3)] == [
        "provider_rejected",
        "operation_limit",
        "closed",
    ]
    assert rig.profiles == []
    assert rig.listeners == []


@pytest.mark.parametrize(
    ("during", "reason"),
    [
        (lambda rig: 1 / 0, "provider_rejected"),
        (lambda rig: rig.session.close(), "closed"),
        (lambda rig: setattr(rig, "now", 5), "clock_invalid"),
        (lambda rig: setattr(rig, "now", rig.now + 241), "output_expired"),
        (lambda rig: setattr(rig, "state", SERIOUS), "resources"),
    ],
)
def test_checks_after_the_work(during, reason):
    rig = Rig()
    rig.during = lambda: during(rig)
    outcome = rig.submit()
    assert outcome.reason == reason
    assert outcome.value is None


def test_one_operation_runs_at_a_time():
    rig = Rig()
    inner = []
    rig.during = lambda: inner.append(rig.submit().reason)
    assert rig.submit().reason == "ready"
    assert inner == ["resources"]
    assert len(rig.profiles) == 1


def test_evidence_holds_no_content_or_absolute_time_and_changes_nothing():
    rig = Rig()
    outcome = rig.submit(queued_ago=50)
    evidence = rig.session.evidence()
    assert evidence["state"] == "nominal"
    assert evidence["reason"] == "ready"
    assert evidence["queue_age_ms"] == 50
    assert evidence["p95_ms"]["normal"] == 10
    assert evidence["counts"]["ready"] == 1
    assert rig.session.evidence() == evidence
    assert SECRET not in json.dumps(evidence) + repr(outcome)
    assert "10000000" not in json.dumps(evidence)


def test_unmonitored_heat_runs_and_is_never_called_nominal():
    rig = Rig(heat_monitored=False)
    rig.state = None
    assert rig.submit().reason == "ready"
    assert rig.session.evidence()["state"] == "unmonitored"


def test_the_asyncio_form_takes_either_kind_of_work_and_survives_cancelling():
    class Waiting:
        requires_network = False

        async def run(self, profile):
            await asyncio.Event().wait()

    async def main():
        stuck = asyncio.create_task(rig.session.run_async(Waiting(), queued_at_ms=rig.now))
        await asyncio.sleep(0)
        busy = await rig.session.run_async(rig, queued_at_ms=rig.now)
        stuck.cancel()
        await asyncio.wait([stuck])
        return busy.reason, (await rig.session.run_async(rig, queued_at_ms=rig.now)).value

    rig = Rig()
    assert asyncio.run(main()) == ("resources", SECRET)


def test_it_runs_on_the_hosts_own_sensors(bench):
    bench.set(thermal="fair")
    with tg.open_sensors(bench.task()) as sensors:
        session = tg.MultimodalThermalSession(tg.MultimodalThermalBudget(**BUDGET), sensors)
        assert session.run(Rig(), queued_at_ms=sensors.clock() * 1000).profile == "reduced_cadence"


@pytest.mark.parametrize("field", [*BUDGET, "history_size", "max_operations"])
def test_a_bad_budget_names_its_field(field):
    for value in (True, math.nan, 0):
        with pytest.raises(ValueError, match=field):
            tg.MultimodalThermalBudget(**BUDGET | {field: value})
    with pytest.raises(ValueError, match="below normal_window_ms"):
        tg.MultimodalThermalBudget(**BUDGET | {"reduced_window_ms": 8000})
