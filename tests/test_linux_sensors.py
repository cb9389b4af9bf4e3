import errno
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

import thermogate as tg
from helpers import GIB, World, cli, lines, spawn, write_tree
from thermogate.builtin import portable
from thermogate.builtin.linux import thermogate_sensors

HOSTS = {
    case["name"]: case
    for file in sorted((Path(__file__).parent / "data").glob("hosts*.json"))
    for case in json.loads(file.read_text())
}
MIB = 2**20
RESERVE = 128 * MIB
ZONES = "sys/class/thermal/thermal_zone"


def zone(number, name, celsius, *trips):
    """Each trip is its kind, its degrees, and the cooling devices bound to it."""
    files = {"type": name, "temp": str(int(celsius * 1000))}
    for index, (kind, degrees, *coolers) in enumerate(trips):
        files |= {f"trip_point_{index}_type": kind, f"trip_point_{index}_temp": f"{degrees}000"}
        for cooler in coolers:
            device = f"cdev{len(files)}"
            files |= {f"{device}_trip_point": str(index), f"{device}/type": cooler}
    return {f"{ZONES}{number}/{file}": text + "\n" for file, text in files.items()}


def hwmon(folder, name, **values):
    files = {"name": name} | {key: v if "label" in key else f"{v}000" for key, v in values.items()}
    return {f"sys/class/hwmon/{folder}/{file}": text + "\n" for file, text in files.items()}


def meminfo(total=16 * GIB, available=12 * GIB, mapped=0):
    sizes = {"MemTotal": total, "MemAvailable": available, "Mapped": mapped}
    return {"proc/meminfo": "".join(f"{key}: {size >> 10} kB\n" for key, size in sizes.items())}


def status(root, *arguments):
    [line] = lines(cli("status", "--json", "--root", root, *arguments).stdout)
    return line


def sensors(root, files, world=None, **options):
    host = tg.Host((world or World()).clock, write_tree(root, files))
    return thermogate_sensors(host, tg.Options(options))


@pytest.mark.parametrize("name", HOSTS)
def test_every_recorded_host_is_right_and_so_is_its_capture(tmp_path, name):
    root = write_tree(tmp_path / "host", HOSTS[name]["files"])
    expect = HOSTS[name]["expect"]
    seen = status(root, "--capture", tmp_path / "copy")
    assert seen["thermal"] == expect["thermal"]
    if "admitted" in expect:
        assert seen["admitted"] == expect["admitted"]
    assert expect["available_bytes_min"] <= seen["available_bytes"] <= expect["available_bytes_max"]
    again = status(tmp_path / "copy")
    assert again | {"sensors": None} == seen | {"sensors": None}


CRITICAL = ("critical", 110)


@pytest.mark.parametrize(
    ("files", "thermal", "headroom_c"),
    [
        (zone(0, "soc-thermal", 69.9, ("passive", 80), CRITICAL), "nominal", 10.1),
        (zone(0, "soc-thermal", 70, CRITICAL, ("passive", 80)), "fair", 10),
        (zone(0, "soc-thermal", 80, ("hot", 80), ("passive", 90)), "serious", 0),
        (zone(0, "soc-thermal", 105, CRITICAL), "critical", -5),
        (
            zone(0, "cpu-thermal", 60, ("passive", 70), ("passive", 85, "cpufreq-cpu0")),
            "nominal",
            25,
        ),
        (zone(0, "cpu-thermal", 60, ("passive", 55, "pwm-fan"), CRITICAL), "nominal", 40),
        (zone(0, "cpu-thermal", 60, ("passive", 0), ("passive", 200), CRITICAL), "nominal", 40),
        (zone(0, "soc-thermal", 60, ("passive", 90)) | zone(1, "npu-thermal", 91), "serious", -1),
        (zone(0, "mtktscpu", 80), "fair", 5),
        (zone(0, "bcm2835_thermal", 81), "serious", -1),
        (
            zone(0, "cpu-thermal", 61, CRITICAL)
            | {"proc/device-tree/model": "Raspberry Pi 3 Model B Plus Rev 1.3"},
            "serious",
            -1,
        ),
        (zone(0, "anything", 60, ("passive", 75, "thermal-cpufreq-0")), "nominal", 15),
        (zone(0, "acpitz", 60, ("passive", 75, "Processor")), "nominal", 15),
        (zone(0, "gpu-thermal", 60, ("passive", 75, "cpufreq-cpu0")), "nominal", 15),
        (
            zone(0, "cpu-thermal", 60) | zone(1, "skin", 30, ("passive", 45, "cpufreq-cpu0")),
            "nominal",
            15,
        ),
        (
            zone(0, "CPU-therm", 60) | zone(1, "PMIC-Die", 100, ("passive", 120, "cpu-balanced")),
            "nominal",
            25,
        ),
        (
            hwmon("hwmon0", "thinkpad", temp1_input=127, temp1_label="CPU")
            | hwmon("hwmon1", "k10temp", temp1_input=50),
            "nominal",
            35,
        ),
        (zone(0, "cpu-thermal", -274) | zone(1, "gpu-thermal", 40), None, None),
        (
            zone(0, "cpu-thermal", 81, CRITICAL) | {"proc/cpuinfo": "Model\t: Raspberry Pi 4\n"},
            "serious",
            -1,
        ),
        (
            zone(0, "soc", 99)
            | zone(1, "cpu-hw-trip-0", 105)
            | zone(2, "pm8150_tz", 99)
            | zone(3, "modem-0-usr", 99)
            | zone(4, "cpu-1-2-usr", 60, ("passive", 95))
            | zone(5, "cpuss-0-usr", 65, ("passive", 95))
            | zone(6, "cpu7-top-thermal", 70, ("passive", 95))
            | zone(7, "gpuss-0-usr", -40, ("passive", 95)),
            "nominal",
            25,
        ),
        (hwmon("hwmon3", "coretemp", temp1_input=100, temp1_crit=100), "serious", -10),
        (
            hwmon("hwmon0/device", "coretemp", temp2_input=75, temp2_max=80)
            | zone(0, "x86_pkg_temp", 76, ("passive", -274)),
            "fair",
            4,
        ),
        (
            hwmon("hwmon0", "k10temp", temp1_input=90, temp2_input=70, temp1_max=70)
            | hwmon("hwmon0", "k10temp", temp1_label="Tctl", temp2_label="Tdie"),
            "nominal",
            15,
        ),
        *((zone(0, "cpu-thermal", junk), None, None) for junk in (-256, -273.15, -274, 0, 2000)),
    ],
)
def test_limits_and_states(tmp_path, files, thermal, headroom_c):
    seen = status(write_tree(tmp_path, files))
    assert seen["thermal"] == thermal
    assert seen["headroom_c"] == headroom_c
    assert seen["heat_monitored"] is True


DIES = """cpu cpu0-thermal cpu_thermal0 cpu-thermal-zone cpub_thermal_zone soc soc_max aml_thermal
    imx_thermal_zone armada_thermal ap-thermal-ic sunxi-therm-1 exynos-therm cluster0_thermal
    core-cluster mpu_thermal main0-thermal bigcore0-thermal little-core-thermal MCPU-therm
    f10e4078.thermal 120e0000.tmon 120e0000.temperature-sensor sfctemp cpu-hwmon k8temp
    via_cputemp"""
OTHERS = """ddr_thermal skin_zone board-thermal thermal-fan-est xo-therm socd pch_skylake
    w1_slave_temp iio_hwmon gpu-thermal npu_thermal_zone"""


@pytest.mark.parametrize("name", DIES.split())
@pytest.mark.parametrize("kind", ["zone", "hwmon"])
def test_a_die_is_known_by_its_name(tmp_path, name, kind):
    files = zone(0, name, 50) if kind == "zone" else hwmon("hwmon0", name, temp1_input=50)
    heat, _ = sensors(tmp_path, files)
    assert heat.observe().headroom_c == 35
    assert not heat.on_accelerator


@pytest.mark.parametrize("label", ["aml_thermal", "SoC Temperature", "SoC", "CPU_B0", "CPU"])
def test_an_unknown_chips_channel_is_known_by_its_label(tmp_path, label):
    files = hwmon("hwmon0", "firmware", temp1_input=99, temp1_label="CPU VRM", temp3_input=99)
    files |= hwmon("hwmon0", "firmware", temp2_input=50, temp2_label=label, temp2_max=80)
    assert sensors(tmp_path, files)[0].observe().headroom_c == 30


@pytest.mark.parametrize(
    "files",
    [
        *(zone(0, name, 40) for name in OTHERS.split()),
        zone(0, "anything", 40, ("active", 60, "pwm-fan"), ("passive", 70, "devfreq-gpu")),
        zone(0, "acpitz", 27.8, ("passive", 95, "Processor")),
        zone(0, "soc", 40) | {"proc/device-tree/compatible": "a,phone\0qcom,sdm845\0"},
        zone(0, "soc", 40, ("passive", 10, "thermal-cpufreq-0")) | zone(1, "battery", 30),
        hwmon("hwmon0", "nct6775", temp1_input=40, temp1_label="CPUTIN"),
        hwmon("hwmon0", "nvme", temp1_input=40, temp1_label="Core"),
    ],
)
def test_nothing_else_stands_in_for_the_cpu(tmp_path, files):
    root = write_tree(tmp_path / "host", files | meminfo())
    seen = status(root, "--capture", tmp_path / "copy")
    assert seen["thermal"] is None
    assert seen["heat_monitored"] is False
    assert seen["admitted"] is False
    assert not status(tmp_path / "copy")["heat_monitored"]
    assert status(root, "--allow-unmonitored-heat")["admitted"]


@pytest.mark.parametrize(
    ("files", "candidate"),
    [
        (zone(0, 'my "board', 50), 'my "board'),
        (hwmon("hwmon1", "tmp451", temp2_input=50, temp2_label="remote"), "tmp451 remote"),
    ],
)
def test_the_refusal_gives_a_task_line_that_works(tmp_path, files, candidate):
    files |= hwmon("hwmon0", "nvme", temp1_input=40) | hwmon("hwmon2", "rp1_adc") | meminfo()
    root = write_tree(tmp_path / "host", files)
    task = tmp_path / "task.toml"
    why = status(root)["why"]
    assert f"one of these: {candidate}. " in why
    task.write_text(why.partition("start the task with: ")[2])
    seen = status(root, "--task", task)
    assert seen["admitted"] is True
    assert seen["headroom_c"] == 35


def cooler(number, kind, state):
    folder = f"sys/class/thermal/cooling_device{number}"
    return {f"{folder}/type": kind, f"{folder}/cur_state": str(state)}


def supply(alarm):
    return hwmon("hwmon1", "rpi_volt") | {"sys/class/hwmon/hwmon1/in0_lcrit_alarm": str(alarm)}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (cooler(0, "cpufreq-cpu0", 0) | cooler(1, "cpufreq-cpu4", 2), "cpufreq-cpu4 engaged"),
        (cooler(0, "devfreq-fb000000.gpu", 1), "devfreq-fb000000.gpu engaged"),
        (cooler(0, "Processor", "") | cooler(1, "Processor", 3), "Processor engaged"),
        (supply(1), "under-voltage"),
        (supply(0), None),
        (cooler(0, "intel_powerclamp", -1) | cooler(1, "TCC Offset", 5), None),
        (cooler(0, "pwm-fan", 3) | cooler(1, "cpu-throttle-alert", 1), None),
    ],
)
def test_a_cool_board_that_is_throttling_is_held_and_says_why(tmp_path, files, cause):
    seen = status(write_tree(tmp_path, files | zone(0, "cpu-thermal", 40) | meminfo()))
    assert seen["thermal"] == ("serious" if cause else "nominal")
    assert cause in seen["why"] if cause else seen["admitted"]


def test_an_engaged_cooler_counts_until_it_reads_as_idle(tmp_path):
    heat, _ = sensors(tmp_path, zone(0, "cpu-thermal", 40) | cooler(0, "cpufreq-cpu0", 0))
    states = []
    for state in (0, 2, "", "", 0):
        write_tree(tmp_path, cooler(0, "cpufreq-cpu0", state))
        states.append(str(heat.observe().thermal))
    assert states == ["nominal", "serious", "None", "None", "nominal"]


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("pi3_undervoltage_while_cold", ["under-voltage", "Raspberry Pi firmware", "held"]),
        ("amd_zen_no_limits_cgroup_max", ["49.0 C", "85 C", "assumed", "a drive", "admitted"]),
        ("only_stuck_acpitz_and_nvme", ["unmonitored", "27.8", "--allow-unmonitored-heat"]),
        ("container_page_cache_dead_soc_sensor", ["unknown", "can't read the heat"]),
    ],
)
def test_status_tells_a_person_why(tmp_path, name, says):
    printed = cli("status", "--root", write_tree(tmp_path, HOSTS[name]["files"])).stdout
    assert [words for words in says if words not in printed] == []


def test_an_ignored_sensors_temperature_is_never_opened(tmp_path, monkeypatch):
    root = write_tree(tmp_path / "host", HOSTS["intel_n5105_noisy_neighbours"]["files"])
    opened = []
    real = os.open
    monkeypatch.setattr(
        os, "open", lambda path, *a, **k: opened.append(path) or real(path, *a, **k)
    )
    status(root, "--capture", tmp_path / "copy")
    temperatures = {Path(p).parent.name for p in opened if str(p).endswith(("_input", "/temp"))}
    assert temperatures == {"hwmon2"}


TWO_DIES = zone(0, "cpu-thermal", 50, ("passive", 85)) | zone(1, "soc-thermal", 40, ("passive", 85))


def spoil(file, how, monkeypatch):
    if how == "vanishes":
        shutil.rmtree(file.parent)
    elif isinstance(how, bytes):
        file.write_bytes(how)
    else:
        real = os.read
        inode = file.stat().st_ino

        def read(descriptor, size):
            if os.fstat(descriptor).st_ino == inode:
                raise OSError(how, os.strerror(how))
            return real(descriptor, size)

        monkeypatch.setattr(os, "read", read)


FAULTS = [b"", b"\xff\x00junk", "vanishes", errno.EAGAIN, errno.ENODATA, errno.EINVAL]


@pytest.mark.parametrize("how", FAULTS)
@pytest.mark.parametrize(("was", "meanwhile"), [(50, 45), (80, None), (90, None)])
def test_a_failed_file_costs_its_own_sensor_unless_that_was_hot(
    tmp_path, monkeypatch, how, was, meanwhile
):
    world = World()
    heat, _ = sensors(tmp_path, TWO_DIES | {f"{ZONES}0/temp": f"{was}000"}, world)
    assert heat.observe().headroom_c == 85 - was
    with monkeypatch.context() as patch:
        spoil(tmp_path / f"{ZONES}0/temp", how, patch)
        for _ in range(3):
            world.now += 100
            reading = heat.observe()
            assert reading.headroom_c == meanwhile
            assert (reading.thermal is None) == (meanwhile is None)
    write_tree(tmp_path, zone(7 if how == "vanishes" else 0, "cpu-thermal", 60, ("passive", 85)))
    world.now += 100
    assert heat.observe().headroom_c == 25


def test_a_warm_gpu_that_goes_to_sleep_is_skipped_after_a_while(tmp_path):
    world = World()
    heat, _ = sensors(tmp_path, TWO_DIES | zone(2, "gpu-thermal", 80, ("passive", 85)), world)
    assert heat.observe().thermal is tg.ThermalState.FAIR
    (tmp_path / f"{ZONES}2/temp").write_text("")
    assert heat.observe().thermal is None
    world.now += 61
    assert heat.observe().thermal is tg.ThermalState.NOMINAL


def test_a_trip_that_could_not_be_read_is_tried_again(tmp_path):
    world = World()
    files = zone(0, "cpu-thermal", 75, ("passive", 70), CRITICAL)
    heat, _ = sensors(tmp_path, files | {f"{ZONES}0/trip_point_0_temp": ""}, world)
    write_tree(tmp_path, files)
    world.now += 2
    assert heat.observe().thermal is tg.ThermalState.SERIOUS


def test_a_read_that_hangs_holds_work_and_not_the_engine(bench):
    root = write_tree(bench.folder / "host", TWO_DIES | meminfo())
    file = root / f"{ZONES}0/temp"
    with bench.engine(sensors=[{"name": "linux", "options": {"root": "host"}}]) as engine:
        assert engine.run(bench.image).ready
        file.unlink()
        os.mkfifo(file)
        held = engine.run(bench.image)
        assert held.reason == "observation_unavailable"
        assert "no answer in time" in held.detail
        with open(file, "w") as pipe:
            file.unlink()
            file.write_text("50000")
            pipe.write("50000")
        assert engine.run(bench.image).ready


def test_only_a_rise_in_intels_counters_is_throttling(tmp_path):
    heat, _ = sensors(tmp_path, HOSTS["intel_n5105_noisy_neighbours"]["files"])
    states = [heat.observe().thermal]
    (tmp_path / "sys/devices/system/cpu/cpu0/thermal_throttle/core_throttle_count").write_text(
        "99999"
    )
    states += [heat.observe().thermal, heat.observe().thermal]
    assert list(map(str, states)) == ["nominal", "serious", "nominal"]


def test_a_task_can_name_its_own_sensors_and_limits(tmp_path):
    files = TWO_DIES | zone(2, "my_board", 70)
    heat, _ = sensors(tmp_path, files, use=[{"name": "my_board", "limit_c": 72}])
    assert heat.observe().headroom_c == 2
    assert sensors(tmp_path, files, ignore=["cpu-thermal"])[0].observe().headroom_c == 45
    with pytest.raises(tg.ConfigurationError, match="cpu-thermal, soc-thermal, my_board"):
        sensors(tmp_path, files, use=[{"name": "my_bored"}])


def v2(folder, limit, current, high="max", **stat):
    files = {"max": limit, "high": high, "current": current}
    files["stat"] = "".join(f"{key} {size}\n" for key, size in stat.items())
    return {f"sys/fs/cgroup/{folder}/memory.{name}": f"{text}\n" for name, text in files.items()}


IN_A_B = meminfo() | {
    "proc/self/cgroup": "0::/a/b\n",
    "proc/self/mountinfo": "35 24 0:30 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
}
ARC = {"proc/spl/kstat/zfs/arcstats": f"c_min  4  {GIB}\nsize  4  {9 * GIB}\nl2_size  4  7\n"}
LXC = {"proc/self/mountinfo": "1 0 0:1 /proc/meminfo /proc/meminfo rw - fuse.lxcfs lxcfs rw\n"}
STALLS = "some avg10={} avg60=0.00\nfull avg10={} avg60=0.00\n"


@pytest.mark.parametrize(
    ("files", "pressure", "headroom"),
    [
        (meminfo(mapped=2 * GIB), "normal", 10 * GIB),
        (meminfo(available=GIB), "warning", GIB),
        (meminfo(available=GIB // 2), "critical", GIB // 2),
        (meminfo() | {"proc/pressure/memory": STALLS.format(10.0, 9.99)}, "warning", 12 * GIB),
        (meminfo() | {"proc/pressure/memory": STALLS.format(50.0, 10.0)}, "critical", 12 * GIB),
        (meminfo() | {"proc/pressure/memory": "junk"}, "normal", 12 * GIB),
        (IN_A_B | {"sys/fs/cgroup/a/b/memory.pressure": STALLS.format(20, 0)}, "warning", 12 * GIB),
        (IN_A_B | v2("a", 8 * GIB, 7 * GIB) | v2("a/b", 4 * GIB, GIB), "normal", GIB),
        (IN_A_B | v2("a/b", 8 * GIB, 3 * GIB, high=4 * GIB, inactive_file=GIB), "normal", 2 * GIB),
        (
            IN_A_B | v2("a/b", 4 * GIB, 3 * GIB, inactive_file=2 * GIB, file_mapped=GIB),
            "normal",
            2 * GIB,
        ),
        (
            IN_A_B | v2("a/b", 4 * GIB, 4 * GIB, active_file=3 * GIB, file_dirty=GIB),
            "normal",
            2 * GIB,
        ),
        (meminfo(available=GIB) | ARC, "normal", 9 * GIB),
        (meminfo(available=GIB) | ARC | LXC, "warning", GIB),
        (IN_A_B | ARC | v2("a/b", 4 * GIB, 3 * GIB), "normal", GIB),
        (IN_A_B | v2("a/b", 8 * GIB, 5 * GIB, high=4 * GIB), "critical", RESERVE),
        (
            meminfo()
            | {
                "proc/self/cgroup": "3:cpu,memory:/pod/app\n0::/elsewhere\n",
                "proc/self/mountinfo": "1 0 0:1 /pod /sys/my\\040mount rw - cgroup x cpu,memory",
                "sys/my mount/memory.limit_in_bytes": str(2**63 - 4096),
                "sys/my mount/memory.usage_in_bytes": str(GIB),
                "sys/my mount/memory.stat": f"hierarchical_memory_limit {4 * GIB}\n",
            },
            "normal",
            3 * GIB,
        ),
        ({"proc/meminfo": "MemTotal: 100 kB\n"}, None, None),
        (IN_A_B | v2("a", "junk", GIB), None, None),
        (IN_A_B | v2("a", 4 * GIB, ""), None, None),
    ],
)
def test_memory(tmp_path, files, pressure, headroom):
    seen = status(write_tree(tmp_path, files | TWO_DIES))
    assert seen["memory_pressure"] == pressure
    assert seen["thermal"] == "nominal"
    assert seen["available_bytes"] == (headroom and headroom - RESERVE)


def test_a_capture_names_no_host_user_or_serial_number(tmp_path):
    files = zone(0, "cpu-thermal", 50) | hwmon("hwmon0", "hid_PRIVATE_battery") | IN_A_B
    files |= v2("PRIVATE.slice", 4 * GIB, GIB) | {
        "proc/cpuinfo": "Serial\t: PRIVATE\nModel\t: Raspberry Pi 4\n",
        "proc/self/cgroup": "0::/PRIVATE.slice\n",
        "proc/self/mountinfo": IN_A_B["proc/self/mountinfo"]
        + "1 2 0:3 / /home/PRIVATE rw - a b c\n",
        "proc/device-tree/serial-number": "PRIVATE",
    }
    root = write_tree(tmp_path / "host", files)
    copy = tmp_path / "copy"
    assert status(root, "--capture", copy)["available_bytes"] == status(copy)["available_bytes"]
    assert status(copy)["headroom_c"] == 30
    for file in copy.rglob("*"):
        assert "PRIVATE" not in str(file) + (file.read_text() if file.is_file() else "")
    assert cli("status", "--capture", root).exit_code == 2


def test_watching_shows_each_new_reading_until_ctrl_c(tmp_path):
    root = write_tree(tmp_path, TWO_DIES)
    with spawn(
        *("status", "--watch", "--json", "--root", root),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert json.loads(process.stdout.readline())["thermal"] == "nominal"
        write_tree(root, {f"{ZONES}0/temp": "90000"})
        assert any(json.loads(line)["thermal"] == "serious" for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        assert process.stderr.read() == ""


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_off_linux_memory_comes_from_psutil_and_heat_stays_unknown(monkeypatch, platform):
    monkeypatch.setattr(sys, "platform", platform)
    host = tg.Host(World().clock)
    offers = [*thermogate_sensors(host, tg.Options()), *portable.thermogate_sensors(host)]
    [sensor] = [each for each in offers if not each.unavailable()]
    reading = sensor.observe()
    assert reading.thermal is None
    assert sensor.measures_heat is False
    assert reading.available_bytes > 0
