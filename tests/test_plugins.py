import socket
import subprocess
import sys

import pytest

import thermogate as tg
from helpers import SECRET, cli, lines, provider_source

SENSOR = """
import time

class Mine(tg.Sensor):
    name = "mine"

    def __init__(self, host):
        self.now = host.clock

    def observe(self):
        return {reading}

@tg.hookimpl
def thermogate_sensors(host):
    return [Mine(host)]
"""
SYNTHETIC_AND_MINE = [{"name": "synthetic", "options": {"file": "reading.json"}}, {"name": "mine"}]


def listed(plugin):
    return [line for line in lines(cli("plugins", "--json").stdout) if line["plugin"] == plugin]


def test_the_built_in_plugins_come_through_entry_points():
    assert {(line["kind"], line["state"]) for line in listed("synthetic")} == {
        ("sensors", "on request"),
        ("providers", "on request"),
        ("screeners", "on request"),
    }
    assert listed("standard")[0]["owner"].startswith("thermogate ")
    assert "linux-memory" in cli("plugins").stdout


@pytest.mark.parametrize(
    ("source", "api", "cause"),
    [
        ("import no_such_runtime", "v1", "No module named 'no_such_runtime'"),
        ("raise SystemExit(1)", "v1", "SystemExit"),
        (
            provider_source().replace("thermogate_providers", "thermogate_provider"),
            "v1",
            "no function",
        ),
        (provider_source().replace("providers()", "providers(modle)"), "v1", "modle"),
        (provider_source().replace("[Offer()]", "['offer']"), "v1", "list of ProviderOffer"),
        (provider_source(), "v2", "thermogate.v2.providers"),
    ],
    ids=["import", "exit", "hook name", "argument", "return value", "api version"],
)
def test_a_broken_plugin_is_listed_with_its_cause(bench, install, source, api, cause):
    install("faulty", "providers", source, api=api)
    [line] = listed("faulty")
    assert line["state"] == "broken"
    assert cause in line["why"]
    assert "faulty 1.0" in line["why"]
    with pytest.raises(tg.PluginError, match="faulty"):
        bench.engine({"provider": "faulty"})


def test_a_duplicate_name_names_both_owners(bench, install):
    install("one", "providers", provider_source(), name="same")
    install("two", "providers", provider_source(), name="same")
    with pytest.raises(tg.PluginError, match=r"(one|two) 1\.0.*(one|two) 1\.0"):
        bench.engine({"provider": "same"})


def test_without_a_task_the_ladder_goes_by_rank_and_skips_what_cannot_run(bench, install):
    install("aaa", "providers", provider_source("second", rank=2))
    install("zzz", "providers", provider_source("first", rank=1))
    install("absent", "providers", provider_source("absent", fetched=False))
    install("cloud", "providers", provider_source("cloud", network=True))
    install("faulty", "providers", "import no_such_runtime")
    allowed = ["aaa", "zzz", "absent", "cloud", "faulty", "synthetic"]
    with bench.engine(modes=None, plugins=allowed) as engine:
        assert engine.modes == ("first", "second")
    for note in ("thermogate fetch --task", "uses the network", "no_such_runtime"):
        assert note in bench.said


def test_a_missing_model_gives_the_fetch_command(bench, install):
    install("absent", "providers", provider_source(fetched=False))
    task = bench.task({"provider": "absent"})
    result = cli("run", "--task", task, bench.image)
    assert result.exit_code == 2
    assert f"thermogate fetch --task {task}" in result.stderr
    fetched = cli("fetch", "--json", "--task", task)
    assert (fetched.exit_code, lines(fetched.stdout)[0]["state"]) == (1, "failed")


def test_a_setting_that_a_plugin_does_not_take_is_refused(bench, install):
    install("mine", "providers", provider_source())
    with pytest.raises(tg.ConfigurationError, match=r"modes\[0\].options must be left out"):
        bench.engine({"provider": "mine", "options": {"fast": True}})


def test_a_plugin_outside_the_tasks_list_is_never_imported(bench, install):
    install("bystander", "sensors", "")
    task = bench.task(sensors=None, plugins=["linux"])
    assert cli("status", "--task", task).exit_code == cli("plugins", "--task", task).exit_code == 0
    assert "bystander" not in sys.modules


def test_a_broken_sensor_stops_admission_unless_the_task_names_its_sensors(bench, install):
    install("faulty", "sensors", "import no_such_driver")
    with pytest.raises(tg.PluginError, match="no_such_driver"):
        bench.engine(sensors=None, allow_unmonitored_heat=True)
    assert "no_such_driver" in lines(cli("status", "--json").stdout)[0]["why"]
    with bench.engine() as engine:
        assert engine.run(bench.image).ready


@pytest.mark.parametrize(
    ("reading", "thermal", "why"),
    [
        (
            "tg.PlatformObservation(self.now(), tg.ThermalState.NOMINAL, headroom_c=30)",
            "fair",
            None,
        ),
        ("tg.PlatformObservation(self.now(), tg.ThermalState.SERIOUS)", "serious", "throttling"),
        ("tg.PlatformObservation(self.now())", None, "can't read the heat"),
        ("tg.PlatformObservation(self.now() - 9, tg.ThermalState.FAIR)", "fair", "old reading"),
        ("tg.PlatformObservation(self.now() + 9, tg.ThermalState.FAIR)", None, "in the future"),
        ("1 / 0", None, "raised ZeroDivisionError"),
        ("time.sleep(5)", None, "no answer in time"),
    ],
)
def test_sensors_combine_to_the_worst(bench, install, reading, thermal, why):
    install("mine", "sensors", SENSOR.format(reading=reading))
    bench.set(thermal="fair", headroom_c=7)
    [status] = lines(
        cli("status", "--json", "--task", bench.task(sensors=SYNTHETIC_AND_MINE)).stdout
    )
    assert (status["thermal"], status["admitted"]) == (thermal, why is None)
    assert status["headroom_c"] == (7 if thermal else None)
    assert status["available_bytes"] == 8192 * 2**20
    assert (why or "") in (status["why"] or "")


def test_a_worker_makes_no_connection_and_prints_nothing(bench, install, capfd):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"__import__('socket').socket().connect({server.getsockname()})"
        install(
            "mine", "providers", provider_source(misdeed=f"print(request.prompt.text); {connect}")
        )
        with bench.engine({"provider": "mine"}) as engine:
            result = engine.run(bench.image, SECRET)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert result.reason == "provider_rejected"
    assert "it tried to use the network" in result.detail
    assert SECRET not in "".join(capfd.readouterr())


@pytest.mark.skipif(sys.platform != "linux", reason="it takes seccomp")
def test_native_code_in_a_worker_gets_no_ip_socket(bench, install):
    native = "__import__('ctypes').CDLL(None).socket"
    families = f"[{native}(family, 1, 0) > 0 for family in (1, 2, 10)]"
    install(
        "mine", "providers", provider_source(misdeed=f"assert {families} == [True, False, False]")
    )
    with bench.engine({"provider": "mine"}) as engine:
        assert engine.run(bench.image).ready


def test_a_digest_that_changes_in_the_worker_is_rejected(bench, install):
    swap = "self.metadata = tg.LocalProviderMetadata('other', '0' * 64, '0' * 64)"
    install("mine", "providers", provider_source(misdeed=swap))
    with bench.engine({"provider": "mine"}) as engine:
        assert engine.run(bench.image).reason == "provider_rejected"


def test_results_that_keep_being_lost_to_heat_stop_the_batch(bench, install):
    flag = bench.folder / "hot"
    install("heater", "providers", provider_source(misdeed=f"open({str(flag)!r}, 'w').close()"))
    state = f"tg.ThermalState(2 * __import__('os').path.exists({str(flag)!r}))"
    install(
        "mine", "sensors", SENSOR.format(reading=f"tg.PlatformObservation(self.now(), {state})")
    )
    results = []
    with bench.engine({"provider": "heater"}, sensors=SYNTHETIC_AND_MINE) as engine:
        for result in engine.run_batch([bench.image] * 4):
            results.append((result.reason, result.stopped))
            flag.unlink(missing_ok=True)
    assert results == [("resources", stopped) for stopped in (False, False, True, True)]
    assert "max_output_tokens" in result.detail


COMMAND = """
import click

@tg.hookimpl
def thermogate_commands():
    return [click.Command({name!r}, callback=lambda: print("hello"))]
"""


def test_a_plugin_adds_a_command_but_never_displaces_one(install):
    install("greet", "commands", COMMAND.format(name="greet"))
    install("usurper", "commands", COMMAND.format(name="plugins"), name="plugins")
    install("muddled", "commands", COMMAND.format(name="other"))
    assert cli("greet").stdout == "hello\n"
    assert "linux" in cli("plugins").stdout
    assert "muddled 1.0" in cli("muddled").stderr


def test_help_lists_added_commands_and_imports_no_plugin(install):
    install("greet", "commands", COMMAND.format(name="greet"))
    script = f"""
import atexit, sys
sys.path[:] = {sys.path!r}
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from thermogate.cli import main
main(["--help"])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "greet" in done.stdout
    plugins = ("greet", "thermogate_", "thermogate.builtin")
    assert [name for name in done.stderr.split() if name.startswith(plugins)] == []
