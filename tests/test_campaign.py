"""A short run of the fault campaign."""

import pytest

from campaign import runner
from campaign.world import Fault

pytestmark = pytest.mark.slow


def test_nothing_unfit_is_released_lost_or_leaked(tmp_path):
    tally = runner.run(tmp_path, seed=0, operations=3000, faults=42)
    assert dict(tally.violations) == {}
    assert set(tally.faults) == set(Fault.__members__)
    assert tally.outcomes["ready"] >= 2900


@pytest.mark.parametrize("lane", ["function", "command", "ollama"])
def test_serve_in_front_of_the_users_own_model(tmp_path, lane):
    """A few of the faults, since each costs a qualification. `make campaign` has them all."""
    faults = (Fault.kill, Fault.leak, Fault.hot, Fault.idle_kill)
    tally = runner.run(
        tmp_path, seed=0, operations=100, faults=len(faults), lanes=[lane], only=faults
    )
    assert dict(tally.violations) == {}
    assert set(tally.faults) == {fault.name for fault in faults}
