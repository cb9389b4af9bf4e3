"""A model's own processes are measured, paused and ended with it, and it is told of the network."""

import json
import os
import signal
import socket
import sys

import psutil
import pytest

import thermogate as tg
from helpers import SECRET, is_gone, provider_source, spawn, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it takes a subreaper")

PARENT = """
import os, subprocess, sys, time

Offer.starts_processes = True
HOLD = "import time; held = b'1' * 60 * 2**20; time.sleep({seconds})"

def load(self):
    # A child, one in a session of its own, and a daemon whose parent has gone.
    subprocess.Popen(["sh", "-c", "sleep 600 & setsid sleep 601 & (setsid sleep 602 &); wait"])
    return Model(self.metadata())

def rehearse(self, request, answer=Model.rehearse):
    if {seconds}:
        subprocess.run([sys.executable, "-Sc", HOLD])
    return answer(self, request)

Offer.load = load
Model.rehearse = rehearse
"""


@pytest.fixture
def parent(install, monkeypatch, tmp_path):
    """Installs a provider that starts processes. Returns a function that lists them."""
    monkeypatch.setenv("TREE_TEST", str(tmp_path))

    def sleepers():
        found = psutil.process_iter(["name", "environ"])
        return [
            each
            for each in found
            if each.info["name"] == "sleep"
            and (each.info["environ"] or {}).get("TREE_TEST") == str(tmp_path)
        ]

    def install_parent(misdeed="pass", seconds=0):
        source = provider_source(misdeed=misdeed) + PARENT.format(seconds=seconds)
        install("mine", "providers", source)
        return sleepers

    return install_parent


def three(sleepers):
    wait_until(lambda: len(sleepers()) == 3)
    return sleepers()


@pytest.mark.parametrize(
    ("misdeed", "reason", "says"),
    [
        ("time.sleep(600)", "latency", "deadline"),
        ("os.abort()", "provider_rejected", "its worker died (Aborted)"),
        ("os._exit(7)", "provider_rejected", "exited with status 7"),
    ],
)
def test_they_are_gone_once_a_call_has_failed(bench, parent, misdeed, reason, says):
    sleepers = parent(misdeed)
    with bench.engine({"provider": "mine"}, budget={"max_latency_ms": 700}) as engine:
        engine.prepare()
        started = three(sleepers)
        result = engine.run(bench.image)
        assert not any(psutil.pid_exists(each.pid) for each in started)
    assert result.reason == reason
    assert says in result.detail


def test_they_pause_for_heat_and_die_with_a_killed_engine(bench, parent):
    hot = bench.folder / "hot.json"
    hot.write_text('{"thermal": "serious"}')
    heat_up = f"os.replace({str(hot)!r}, {str(bench.folder / 'reading.json')!r}); time.sleep(600)"
    sleepers = parent(f"time.sleep(0.3); {heat_up}")
    task = bench.task({"provider": "mine"}, budget={"max_latency_ms": 60_000})
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with spawn("run", bench.image, "--task", task, env=environment) as run:
        wait_until(lambda: not hot.exists())
        started = three(sleepers)
        wait_until(lambda: all(each.status() == psutil.STATUS_STOPPED for each in started))
        family = run.children(recursive=True)
        run.send_signal(signal.SIGKILL)
    wait_until(lambda: all(map(is_gone, family)))
    assert set(started) <= set(family)


def test_one_that_comes_and_goes_within_a_call_is_in_the_peak(bench, parent, home):
    parent(seconds=0.1)
    bench.engine({"provider": "mine"}).close()
    [file] = home.glob("qualifications/*/*.json")
    record = json.loads(file.read_text())
    assert record["calls"][0]["peak_bytes"] - record["resident_bytes"] > 60 * 2**20


WRAPPED = """
import socket

def fetch():
    try:
        socket.create_connection(("localhost", {port}))
    except OSError:
        pass
    raise RuntimeError({secret!r})
"""


@pytest.mark.parametrize("attempt", ["fetch()", "socket.socket()"])
def test_a_call_that_tries_the_network_is_told_so(bench, install, attempt, listener):
    source = provider_source(misdeed=attempt) + WRAPPED.format(port=listener, secret=SECRET)
    install("mine", "providers", source)
    with bench.engine({"provider": "mine"}) as engine:
        result = engine.run(bench.image)
    assert "it tried to use the network" in result.detail
    assert SECRET not in result.detail


def test_a_load_that_tries_the_network_is_told_so(bench, install, listener):
    source = provider_source() + WRAPPED.format(port=listener, secret="no weights")
    install("mine", "providers", source + "Offer.load = lambda self: fetch()")
    with pytest.raises(tg.HeldError, match=r"tried to use the network.*RuntimeError: no weights"):
        bench.engine({"provider": "mine"})


@pytest.fixture
def listener():
    """The port of a socket that listens on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
