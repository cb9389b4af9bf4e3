"""Describes the hardware, with nothing that identifies it: no host name, address or serial."""

import contextlib
import functools
import math
import os
import platform
import re
import sys
from pathlib import Path

from thermogate.cgroups import find_cgroups
from thermogate.contracts.catalog import HostFacts

_PROCESSOR_KEYS = "vendor_id|cpu family|model|model name|CPU implementer|CPU part|Hardware|Model"
_DEVICE_TREES = ("sys/firmware/devicetree/base", "proc/device-tree")
_PRODUCT = "sys/class/dmi/id/product_name"
_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}
_ROOT = Path("/")


def describe_hardware() -> str:
    """What a qualification is bound to: system, processor, board, usable cores and memory."""
    facts, cores, quota = _host_facts(), count_cores(), cpu_quota()
    # Boards with the same processor can differ in cooling. A Pi's cpuinfo already names its board.
    board = "" if facts.board in facts.processor else facts.board
    limited = f" with a quota of {quota:g}" if quota < cores else ""
    size = f"{cores} cores{limited}, {round(facts.memory_bytes / 2**30)} GiB"
    return ", ".join(
        filter(None, [f"{facts.system} {facts.machine}", facts.processor, board, size])
    )


def count_cores() -> int:
    """The cores that this process may be scheduled on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def cpu_quota() -> float:
    """The least CPU time, in cores, that any cgroup above this process allows; or infinity."""
    proc = _ROOT / "proc/self"
    version, folders = find_cgroups("cpu", _read(proc / "cgroup"), _read(proc / "mountinfo"))
    least = math.inf
    for folder in folders:
        text = " ".join(_read(_ROOT / folder / name) for name in _QUOTA_FILES[version])
        with contextlib.suppress(ValueError):  # No quota is "max" on v2, and -1 on v1.
            quota_us, period_us = map(int, text.split())
            if quota_us > 0 and period_us > 0:
                least = min(least, quota_us / period_us)
    return least


@functools.cache
def _host_facts() -> HostFacts:
    return read_facts()


def read_facts(root: Path = _ROOT) -> HostFacts:
    """This host's facts, or those of a tree that `status --capture` saved."""
    if root == _ROOT and sys.platform != "linux":
        return _ask_the_system()
    files = fact_files(root)

    def first(*paths: str) -> str:
        return next((text for path in paths if (text := files.get(path, "").strip("\0 \n"))), "")

    cpuinfo = re.findall(r"(?m)^(.+?)\s*: (.+)$", first("proc/cpuinfo"))
    total = re.search(r"MemTotal:\s*(\d{1,15})", _read(root / "proc/meminfo"))
    compatible = first(*(f"{tree}/compatible" for tree in _DEVICE_TREES))
    model = first(*(f"{tree}/model" for tree in _DEVICE_TREES))
    return HostFacts(
        # A container hides the device tree.
        board=model or dict(cpuinfo).get("Model") or first(_PRODUCT),
        compatible=tuple(filter(None, compatible.split("\0"))),
        processor=" ".join(dict.fromkeys(value for _, value in cpuinfo)),
        machine=platform.machine() if root == _ROOT else first("proc/sys/kernel/arch"),
        system="Linux",
        memory_bytes=int(total[1]) * 1024 if total else 0,
    )


def fact_files(root: Path) -> dict[str, str]:
    """The contents of the files behind `read_facts`, by path, without identifying lines."""
    paths = [f"{tree}/{name}" for tree in _DEVICE_TREES for name in ("model", "compatible")]
    files = {path: _read(root / path) for path in (*paths, _PRODUCT, "proc/sys/kernel/arch")}
    kept = re.findall(rf"(?m)^(?:{_PROCESSOR_KEYS})\s*: .+\n?", _read(root / "proc/cpuinfo"))
    files["proc/cpuinfo"] = "".join(dict.fromkeys(kept))
    return {path: text for path, text in files.items() if text}


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace") if path.is_file() else ""
    except OSError:
        return ""


def _ask_the_system() -> HostFacts:
    import subprocess

    import psutil

    if sys.platform == "darwin":
        query = ["/usr/sbin/sysctl", "-n", "hw.model", "machdep.cpu.brand_string"]
        answer = subprocess.run(query, capture_output=True, text=True).stdout
        board, _, processor = answer.strip().partition("\n")
    else:
        board, processor = "", platform.processor()
    return HostFacts(
        board=board,
        processor=processor,
        machine=platform.machine(),
        system=platform.system(),
        memory_bytes=psutil.virtual_memory().total,
    )
