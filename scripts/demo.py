"""The last step of `make run`: describe a folder of images, or try samples that this draws."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from thermogate.media.samples import SAMPLES, draw_form, draw_sample

_FLAG = "--allow-unmonitored-heat"
_PICTURES = Path("samples")
_FORM = Path("forms/invoice.png")
_FIELDS = ("invoice number", "total", "date of birth")  # The form lacks the last.


def why_unmonitored(root: Path = Path("/")) -> str | None:
    """Only where no sensor could be expected. An unknown or dead one is for a person to judge."""
    cpuinfo = root / "proc/cpuinfo"
    if not cpuinfo.exists():
        return None if sys.platform.startswith("darwin") else "This host has no temperature file"
    if re.search(rb"^flags\s*:.*\bhypervisor\b", cpuinfo.read_bytes(), re.MULTILINE) or (
        root == Path("/") and _systemd_sees_a_vm()
    ):
        return "This is a virtual machine"
    patterns = ("thermal/thermal_zone*/temp", "hwmon/*/temp*_input", "hwmon/*/device/temp*_input")
    if not any(any((root / "sys/class").glob(pattern)) for pattern in patterns):
        return "This host has no temperature file"
    return None


def _systemd_sees_a_vm() -> bool:
    """Arm processors have no `hypervisor` flag."""
    program = shutil.which("systemd-detect-virt")
    return program is not None and subprocess.run([program, "--vm", "--quiet"]).returncode == 0


def _draw_samples() -> None:
    for folder in (_PICTURES, _FORM.parent):
        folder.mkdir(exist_ok=True)
    for name in SAMPLES:
        draw_sample(name).save(_PICTURES / f"{name}.png")
    draw_form().save(_FORM)


def main(images: str) -> None:
    run = [sys.executable, "-m", "thermogate", "run"]
    if why := why_unmonitored():
        print(f"{why}, so passing {_FLAG}.", file=sys.stderr, flush=True)
        run.append(_FLAG)
    if images:
        os.execv(sys.executable, [*run, "--", os.path.expanduser(images)])
    _draw_samples()
    if status := subprocess.call([*run, _PICTURES]):
        sys.exit(status)
    os.execv(sys.executable, [*run, *(f"--field={name}" for name in _FIELDS), str(_FORM)])


if __name__ == "__main__":
    main(sys.argv[1])
