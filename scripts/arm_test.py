"""Run tests on an emulated Cortex-A76 and Cortex-A72, both at once. See docs/arm.md.

With `--long`, it runs more tests. Any other arguments go to pytest, in place of the tests.
"""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from arm_system import CPUS, QEMU, ROOT, ArmSystem

import thermogate as tg
from thermogate_onnx import thermogate_providers

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
SHORT_TESTS = ["tests/test_gate.py", "plugins/onnx/tests/test_processors.py"]
LONG_TESTS = [
    *SHORT_TESTS,
    "tests/test_decide.py",
    "tests/test_images.py",
    "tests/test_linux_sensors.py",
    "tests/test_plugins.py",
    "tests/test_session.py",
    "tests/test_stored_formats.py",
    "plugins/onnx/tests/test_answers.py",
    "plugins/onnx/tests/test_onnx.py::test_a_schema_is_filled_from_the_image",
    # qemu-user has no seccomp, so the worker's filter can't be installed.
    "--deselect=tests/test_plugins.py::test_native_code_in_a_worker_gets_no_ip_socket",
    # The emulator's own memory counts in a process's peak.
    "--deselect=tests/test_images.py::test_a_200_megapixel_photo_decodes_within_its_footprint",
    # The Arm system has no matplotlib.
    "--deselect=tests/test_stored_formats.py::test_evidence_is_added_to_and_drawn",
]


def fetch_model() -> None:
    """Convert the real model here, for both CPUs. Emulated, that would take minutes."""
    for scales in ("block", "row"):
        [offer] = thermogate_providers(MODEL, tg.Options({"scales": scales}))
        if not offer.is_fetched():
            offer.fetch()


def run_pytest(cpu: str, system: ArmSystem, arguments: list[str]) -> bool:
    """Returns whether the tests passed."""
    command = [str(system.python(cpu)), "-m", "pytest", "-n0", "-q", "-rsfE"]
    # Loading the other plugins that are installed would take longer than the gate's tests.
    command += ["--disable-plugin-autoload", "-p", "xdist.plugin", "-p", "no:cacheprovider"]
    finished = subprocess.run(
        [*command, *arguments],
        cwd=ROOT,
        env=os.environ | {"EMULATED_CPU": cpu},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(f"== {cpu}\n{finished.stdout}", flush=True)
    return finished.returncode == 0


def main(arguments: list[str]) -> int:
    if not shutil.which(QEMU):
        sys.exit(f"{QEMU} is not installed. On Debian, run: apt-get install qemu-user-static")
    if arguments == ["--long"]:
        arguments = LONG_TESTS
    system = ArmSystem(plugins=["onnx"])
    system.build()
    fetch_model()
    with ThreadPoolExecutor() as pool:
        run = partial(run_pytest, system=system, arguments=arguments or SHORT_TESTS)
        passed = list(pool.map(run, CPUS))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
