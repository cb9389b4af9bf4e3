"""All that is known about particular boards and chips. To support another, add a row."""

import re

from msgspec import Struct


class Chip(Struct, frozen=True):
    """A rule for thermal zones and hwmon chips. Names are matched whole, lower-case, `_` as `-`."""

    pattern: str
    ignored: str | None = None
    """Why it is never read; `None` for a processor die."""
    sleeps: bool = False
    """It stops answering while it is powered down."""
    crit_only_throttles: bool = False
    """Its `crit` is where it slows down by design, so it is never critical."""
    max_is_meaningless: bool = False


BATTERY = Chip(r".*(batt|bms|charger|^bat\d|^bq\d).*", "a battery")

# The first row that matches decides.
CHIPS = (
    BATTERY,
    Chip(r"cpu-hw-trip-.*", "a trip marker that always reads 105 C"),
    Chip(r"soc", "a battery's percentage, on Qualcomm"),
    Chip(r"acpitz.*", "a firmware zone, often stuck at 27.8 C"),
    Chip(r".*(pmic|pm\d{3}|volt|vrm).*", "a power chip"),
    Chip(r".*(nvme|drivetemp|ssd|ufs|emmc).*", "a drive, which polling would heat"),
    Chip(r".*(wifi|wlan|iwl|ath1\dk|mt7\d{3}|phy).*", "a radio or network chip"),
    Chip(r".*(modem|mdm|^pa\d?-).*", "a modem"),
    Chip(r"amdgpu|radeon|nouveau|i915|xe", "a graphics card, which reading would wake"),
    Chip(r"coretemp|x86-pkg-temp", crit_only_throttles=True),  # Intel
    Chip(r"k10temp|zenpower", max_is_meaningless=True),  # AMD: `max` is a constant 70 C
    Chip(r"(gpu|npu|cv)\d*-(therm.*|usr)|gpuss-.*", sleeps=True),  # Jetson, Rockchip, Qualcomm
    Chip(r"(cpu[a-z]?|soc)\d*(-\w+)?-therm.*|bcm2835-thermal"),  # Raspberry Pi, and most Arm boards
    Chip(r"(tj|ao|pll|aux|[bm]cpu)-therm(al)?"),  # Jetson
    Chip(r"(bigcore\d*|littlecore|little-core|center|package)-thermal"),  # Rockchip
    Chip(r"cpu-?\d+(-.*)?|cpuss-?\d*(-.*)?"),  # Qualcomm
    Chip(r"mtktscpu"),  # MediaTek
    Chip(r".*", "not known to be a processor"),
)

# Limits that firmware enforces and sysfs doesn't show, by a pattern for the board's model.
FIRMWARE_LIMITS_C = {r"Raspberry Pi": 80.0}
# Chips that give a board away where its model is hidden, as it is in a container.
BOARD_CHIPS = {"bcm2835-thermal": "Raspberry Pi", "rpi-volt": "Raspberry Pi"}

# Cooling devices that slow a clock, and those that don't.
CLOCK_COOLER = re.compile(r"cpufreq|devfreq|processor|powerclamp|balanced|^(cpu|gpu)\d*$", re.I)
FAN_OR_ALERT = re.compile(r"fan|alert", re.I)


def plain(name: str) -> str:
    """hwmon spells a zone's name with `_` for `-`, and Jetson uses capitals."""
    return name.lower().replace("_", "-")


def chip_named(name: str) -> Chip:
    return next(chip for chip in CHIPS if re.fullmatch(chip.pattern, plain(name), re.DOTALL))
