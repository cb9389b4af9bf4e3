"""Every test works on a tree of its own, and never on this host's files."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import thermogate as tg
from helpers import cli, lines, wait_until, write_tree
from thermogate_cpufreq import thermogate_clocks
from thermogate_cpufreq.policies import Policy

POLICIES = "sys/devices/system/cpu/cpufreq"
PI = list(range(1_500_000, 2_400_001, 100_000))
LITTLE = [408_000, 816_000, 1_200_000, 1_800_000]
HOLDER = """
import os, sys, time, thermogate as tg, thermogate_cpufreq as plugin
[control] = plugin.thermogate_clocks(tg.Host(time.monotonic), tg.Options({"root": sys.argv[1]}))
control.set_speed(0.75)
if sys.argv[2:] and not os.fork():
    sys.stdin.read()
    os._exit(0)
print(flush=True)
sys.stdin.read()
"""


class Board:
    def __init__(self, root, *clusters, listed=True):
        self.root = root
        self.files = [root / POLICIES / f"policy{n}/scaling_max_freq" for n in range(len(clusters))]
        for file, steps in zip(self.files, clusters, strict=True):
            files = {"scaling_min_freq": f"{steps[0]}\n", "scaling_max_freq": f"{steps[-1]}\n"}
            if listed:
                files["scaling_available_frequencies"] = " ".join(map(str, steps[::-1])) + " \n"
            write_tree(file.parent, files)
        self.throttle(0)

    @property
    def caps(self):
        return [int(file.read_text() or 0) for file in self.files]

    def throttle(self, state):
        cooler = {"type": "cpufreq-cpu0\n", "cur_state": f"{state}\n"}
        write_tree(self.root / "sys/class/thermal/cooling_device0", cooler)

    def control(self):
        [control] = thermogate_clocks(tg.Host(time.monotonic), tg.Options({"root": str(self.root)}))
        return control

    def holder(self, *arguments):
        command = [sys.executable, "-c", HOLDER, str(self.root), *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = psutil.Popen(command, start_new_session=True, **pipes)
        process.stdout.readline()
        assert self.caps == [1_800_000]
        return process


@pytest.fixture
def pi(tmp_path):
    return Board(tmp_path / "it's a $tree", PI)


def guardian_of(process):
    [guardian] = [each for each in process.children() if "cpufreq-guardian" in each.cmdline()]
    return guardian


def test_it_caps_every_cluster_and_leaves_nothing_behind(tmp_path):
    board = Board(tmp_path, LITTLE, PI)
    control = board.control()
    assert control.unavailable() is None
    assert control.speeds() == [step / PI[-1] for step in PI]
    assert not (tmp_path / "run").exists()
    for speed, step in zip(control.speeds(), PI, strict=True):
        control.set_speed(speed)
        assert board.caps[1] == step
    control.set_speed(0.75)
    assert board.caps == [1_200_000, 1_800_000]
    guardian = guardian_of(psutil.Process())
    control.close()
    assert board.caps == [1_800_000, 2_400_000]
    assert not guardian.is_running()
    assert not list(tmp_path.glob("run/*/*"))


def test_a_driver_with_no_list_gets_steps_that_it_may_round(tmp_path, monkeypatch):
    write_cap = Policy.write_cap
    monkeypatch.setattr(Policy, "write_cap", lambda self, cap: write_cap(self, cap - cap % 7000))
    board = Board(tmp_path, [400_000, 4_550_000], listed=False)
    control = board.control()
    assert control.speeds()[0] == 400 / 4550
    control.set_speed(0.5)
    assert board.caps == [2_198_000]
    control.close()
    assert board.caps == [4_550_000]


def test_it_never_raises_the_cap_that_it_found(pi):
    pi.files[0].write_text("2000000\n")
    control = pi.control()
    assert control.speeds() == [0.75, 0.8, 0.85, 0.9, 0.95, 1]
    control.set_speed(0.8)
    assert pi.caps == [1_600_000]
    control.set_speed(1)
    assert pi.caps == [2_000_000]


@pytest.mark.parametrize("theirs", [1_500_000, 2_200_000])
def test_a_cap_that_someone_else_changed_is_left_alone(pi, theirs):
    control = pi.control()
    control.set_speed(0.75)
    pi.files[0].write_text(f"{theirs}\n")
    with pytest.raises(OSError, match="another program"):
        control.set_speed(0.875)
    control.close()
    assert pi.caps == [theirs]


def test_the_kernels_temporary_limit_is_not_saved_as_a_cap(pi):
    control = pi.control()
    pi.throttle(2)
    pi.files[0].write_text("2200000\n")
    with pytest.raises(OSError, match="the kernel"):
        control.set_speed(0.75)
    pi.throttle(0)
    pi.files[0].write_text("2400000\n")
    control.set_speed(0.75)
    pi.throttle(9)
    pi.files[0].write_text("1500000\n")
    control.close()
    assert pi.caps == [2_400_000]


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([1_500_000, 1_900_000, 2_400_000]))))
def test_the_lowest_of_several_requested_speeds_applies(tmp_path_factory, moves):
    board = Board(tmp_path_factory.mktemp("tree"), PI)
    controls = [board.control() for _ in range(3)]
    wishes = [PI[-1]] * 3
    for index, step in moves:
        assert len(controls[index].speeds()) == len(PI)
        controls[index].set_speed(step / PI[-1])
        wishes[index] = step
        assert board.caps == [min(wishes)]
    for control in controls:
        control.close()
    assert board.caps == [PI[-1]]


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_the_cap_comes_back_after_kill_9(pi, kill):
    with pi.holder() as holder:
        kill(holder.pid, signal.SIGKILL)
        wait_until(lambda: pi.caps == [2_400_000])


def test_a_forked_child_keeps_no_cap(pi):
    with pi.holder("fork") as holder:
        holder.kill()
        wait_until(lambda: pi.caps == [2_400_000])


def test_a_killed_process_leaves_another_its_cap(pi):
    control = pi.control()
    with pi.holder() as holder:
        control.set_speed(0.875)
        holder.kill()
        wait_until(lambda: pi.caps == [2_100_000])
    control.close()
    assert pi.caps == [2_400_000]


@pytest.mark.parametrize(("meanwhile", "mended"), [(1_800_000, 2_400_000), (2_000_000, 2_000_000)])
def test_a_later_start_restores_what_a_killed_guardian_left(pi, meanwhile, mended):
    with pi.holder() as holder:
        guardian_of(holder).kill()
        holder.kill()
    assert pi.caps == [1_800_000]
    pi.files[0].write_text(f"{meanwhile}\n")
    assert pi.control().speeds()[0] == PI[0] / mended
    assert pi.caps == [mended]


def test_a_policy_that_was_offline_at_exit_is_restored_later(tmp_path):
    board = Board(tmp_path, LITTLE, PI)
    control = board.control()
    control.set_speed(0.75)
    board.files[0].write_text("")
    control.close()
    board.files[0].write_text("1200000\n")
    board.control().speeds()
    assert board.caps == [1_800_000, 2_400_000]


def test_it_says_why_it_is_unavailable(pi, tmp_path, monkeypatch):
    assert "no cpufreq driver" in Board(tmp_path / "none").control().unavailable()
    assert "no lower frequency" in Board(tmp_path / "pinned", PI[-1:]).control().unavailable()
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may write anything.
    assert "sudo chown" in pi.control().unavailable()


def test_its_cap_is_not_taken_for_throttling(pi):
    zone = {"type": "cpu-thermal\n", "temp": "50000\n"}
    write_tree(pi.root / "sys/class/thermal/thermal_zone0", zone)
    control = pi.control()
    control.set_speed(control.speeds()[0])
    [status] = lines(cli("status", "--root", pi.root, "--json").stdout)
    control.close()
    assert status["thermal"] == "nominal"
