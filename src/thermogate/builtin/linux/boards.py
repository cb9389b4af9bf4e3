"""What is known about particular boards and chips. To support another, add a row to `CHIPS`."""

import re

from msgspec import Struct


class Chip(Struct, frozen=True):
    """How to treat the thermal zones, hwmon chips or labels whose names match a pattern."""

    pattern: str
    """A regular expression for the whole name, after `normalize_name`."""
    ignored: str | None = None
    """Why the sensor is not read, or `None` if it is on a CPU or accelerator and is read."""
    candidate: bool = False
    """It is ignored, but could be the CPU's sensor, so users are told how to select it."""
    constant: bool = False
    """It always reads the same, so it is ignored even if the kernel throttles the CPU by it."""
    accelerator: bool = False
    """It is on a GPU or NPU: it says little about the CPU, and is unreadable when powered down."""
    crit_only_throttles: bool = False
    """Its `crit` temperature is where it throttles by design, and doesn't mean a shutdown."""
    max_is_meaningless: bool = False
    """Its `max` temperature is a constant, and not a real limit."""


def _words(pattern: str) -> str:
    """A pattern for names that contain one of these words, optionally followed by a number."""
    return rf"(.*-)?({pattern})\d*(-.*)?"


BATTERY = Chip(r".*(batt|bms|charger|^bat\d|^bq\d).*", "a battery")
BARE_SOC = Chip(r"soc", "a battery's percentage, on Qualcomm", candidate=True)
ACPI = Chip(r"acpitz.*", "a firmware zone, often stuck at 27.8 C", candidate=True)
UNKNOWN = Chip(r".*", "not known to be a CPU or GPU sensor", candidate=True)
_SOC_FAMILIES = (
    r"aml|amlogic|meson|armada|dove|kirkwood|ap|bcm|exynos|hisi|imx|mtk|qoriq|rcar|rockchip"
    r"|sunxi|sun\d+i|tegra"
)

# The first matching row is used.
CHIPS = (
    BATTERY,
    BARE_SOC,
    ACPI,
    Chip(r"cpu-hw-trip-.*", "a trip marker that always reads 105 C", constant=True),
    Chip(r"pmic-die", "a power chip", constant=True),  # Jetson: always 100 C
    Chip(r".*(pmic|pm\d{3}|volt|vrm).*|" + _words("vr|vrd|vdd"), "a power chip"),
    Chip(r".*(nvme|drivetemp|ssd|ufs|emmc).*", "a drive, which polling would heat"),
    Chip(r".*(wifi|wlan|iwl|ath1\dk|mt7\d{3}|phy).*", "a radio or network chip"),
    Chip(r".*(modem|mdm|^pa\d?-).*", "a modem"),
    Chip(_words("ddr|dram|dimm|mem|memory"), "memory"),
    Chip(
        _words("skin|board|pcb|ambient|case|fan|socket|proximity"), "not on the CPU or GPU itself"
    ),
    Chip(
        r"amdgpu|radeon|nouveau|i915|xe",
        "a graphics card, which reading would wake",
        accelerator=True,
    ),
    Chip(r"coretemp|x86-pkg-temp|tcpu(-pci)?|soc-dts\d", crit_only_throttles=True),  # Intel
    Chip(r"k8temp|k10temp|zenpower", max_is_meaningless=True),  # AMD: `max` is a constant 70 C
    Chip(_words("gpu|gpuss|npu|cv"), accelerator=True),
    # Most boards name the chip: cpu-thermal, cpub_thermal_zone, cluster0, "SoC Temperature".
    Chip(_words("[a-z]?cpu[a-z]{0,2}|cputemp|soc|mpu|(big|little|mid)?core|cluster|package")),
    # Others name the SoC's thermal unit: by its maker, its place in the SoC, or its bus address.
    Chip(rf"({_SOC_FAMILIES})\d*-(therm|thermal|tmu|ths)\d*(-.*)?"),
    Chip(r"(tj|ao|pll|aux|center|big|little|mid|main\d*)-therm(al)?"),
    Chip(r"[0-9a-f]{7,16}-(thermal|temperature|tmon|tmu|tsadc|tsens|ths)(-?sensor)?"),
    Chip(r"mtktscpu|sfctemp"),  # MediaTek, StarFive
    UNKNOWN,
)

# Identifies a Qualcomm board from a sensor's name, the board's model or its `compatible` list.
QUALCOMM = re.compile(r"qcom|qualcomm|^pm[a-z]?\d{3}|^[cg]puss|^tsens|^(battery|bms)$", re.I)
# What ACPI firmware reports, in millidegrees, for a zone with no real sensor: about 300 K.
ACPI_PLACEHOLDERS = (26_800, 27_800, 29_800)

# Limits that firmware enforces but sysfs doesn't show, keyed by a substring of the board's model.
FIRMWARE_LIMITS_C = {
    "Raspberry Pi": 80.0,
    "Raspberry Pi 3 Model A Plus": 60.0,
    "Raspberry Pi 3 Model B Plus": 60.0,
}
# Chips that identify a board when its model can't be read, as in a container.
BOARD_CHIPS = {"bcm2835-thermal": "Raspberry Pi", "rpi-volt": "Raspberry Pi"}

# Kernel cooling devices: those that slow the CPU clock, any clock, and no clock.
CPU_COOLER = re.compile(r"cpufreq|processor|powerclamp|cpu.balanced|^cpu\d*$", re.I)
CLOCK_COOLER = re.compile(rf"{CPU_COOLER.pattern}|devfreq|gpufreq|balanced|^gpu\d*$", re.I)
FAN_OR_ALERT = re.compile(r"fan|alert", re.I)


def normalize_name(name: str) -> str:
    """Lower-case a name and join its words with `-`. Drivers use various separators."""
    return re.sub(r"[_ .]", "-", name.lower())


def chip_named(name: str) -> Chip:
    """The first row of `CHIPS` that matches a sensor's name."""
    name = normalize_name(name)
    return next(chip for chip in CHIPS if re.fullmatch(chip.pattern, name, re.DOTALL))
