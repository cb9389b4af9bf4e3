"""An Arm Linux system in a folder, whose Python runs on this machine under qemu-user.

It is made of Debian's arm64 packages and of aarch64 wheels, and needs no root, binfmt or chroot.
"""

import compileall
import hashlib
import importlib.metadata
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
QEMU = "qemu-aarch64-static"
# Each CPU's part number, and its features as Linux lists them.
CPUS = {
    "cortex-a76": ("0xd0b", "fp asimd crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc asimddp"),
    "cortex-a72": ("0xd08", "fp asimd crc32 cpuid"),
}
DEBIAN_PACKAGES = ("python3", "libstdc++6")
TEST_TOOLS = ("cryptography", "hypothesis", "jsonschema", "psutil", "pytest", "pytest-xdist")
# Up to Debian 12's glibc.
PLATFORMS = ("manylinux2014_aarch64", *(f"manylinux_2_{n}_aarch64" for n in range(17, 37)))


class ArmSystem:
    """It is kept in the virtual environment, and built again when a dependency changes."""

    def __init__(self, plugins: list[str]) -> None:
        self.folder = Path(sys.prefix, "arm", "-".join(plugins))
        self._projects = [ROOT, *(ROOT / "plugins" / name for name in plugins)]
        self._files = self.folder / "files"

    def build(self) -> None:
        requirements = [*TEST_TOOLS]
        for project in self._projects:
            requirements += _read_project(project)["dependencies"]
        recipe = " ".join([*DEBIAN_PACKAGES, *requirements, (ROOT / "constraints.txt").read_text()])
        stamp = self.folder / hashlib.sha256(recipe.encode()).hexdigest()
        if not stamp.exists():
            print(f"Building an Arm system in {self.folder}", flush=True)
            shutil.rmtree(self.folder, ignore_errors=True)
            self._files.mkdir(parents=True)
            self._unpack_debian_packages()
            self._install_wheels(requirements)
            stamp.touch()
        self._link_checkout()

    def python(self, cpu: str) -> Path:
        """A script that starts the Arm Python on this CPU."""
        # qemu looks in this folder first for each file that a program opens.
        overlay = self.folder / cpu
        shutil.rmtree(overlay, ignore_errors=True)
        (overlay / "proc").mkdir(parents=True)
        (overlay / "proc/cpuinfo").write_text(_cpuinfo(cpu))  # ONNX Runtime crashes on an x86 one.
        for name in ("lib", "usr"):
            (overlay / name).symlink_to(self._files / name)

        # With `-0`, the script is `sys.executable`, so that workers are emulated too.
        script = self._files / "usr/bin" / f"python-{cpu}"
        command = [shutil.which(QEMU), "-L", overlay, "-cpu", cpu, "-0", script]
        command.append(script.with_name("python3"))
        script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        script.chmod(0o755)
        return script

    @property
    def _standard_library(self) -> Path:
        return next(self._files.glob("usr/lib/python3.*"))

    @property
    def _site_packages(self) -> Path:
        return self._files / "usr/local/lib" / self._standard_library.name / "dist-packages"

    def _unpack_debian_packages(self) -> None:
        """apt gets an empty state of its own, so this system is untouched."""
        with tempfile.TemporaryDirectory() as state:
            for name in ("lists/partial", "archives/partial"):
                Path(state, name).mkdir(parents=True)
            Path(state, "status").touch()
            apt = [
                *("apt-get", "-qq", "--no-install-recommends"),
                *("-o", "APT::Architecture=arm64", "-o", "APT::Architectures=arm64"),
                *("-o", f"Dir::State={state}", "-o", f"Dir::State::status={state}/status"),
                *("-o", f"Dir::Cache={state}", "-o", "APT::Sandbox::User=root"),
            ]
            subprocess.run([*apt, "update"], check=True)
            subprocess.run([*apt, "install", "--download-only", *DEBIAN_PACKAGES], check=True)
            for package in Path(state, "archives").glob("*.deb"):
                subprocess.run(["dpkg-deb", "--extract", package, self._files], check=True)
        if not (self._files / "lib").exists():
            (self._files / "lib").symlink_to("usr/lib")
        # Compiling under emulation is many times slower.
        compileall.compile_dir(self._standard_library, quiet=2)

    def _install_wheels(self, requirements: list[str]) -> None:
        command = [
            *(sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"),
            *("--target", str(self._site_packages), "--only-binary", ":all:"),
            *("--python-version", self._standard_library.name.removeprefix("python")),
            *("--constraint", str(ROOT / "constraints.txt")),
            *(f"--platform={platform}" for platform in PLATFORMS),
        ]
        subprocess.run([*command, *requirements], check=True)

    def _link_checkout(self) -> None:
        """An editable install: the source stays here, and the entry points are this machine's."""
        sources = [f"{project / 'src'}\n" for project in self._projects]
        (self._site_packages / "thermogate.pth").write_text("".join(sources))
        for project in self._projects:
            installed = importlib.metadata.distribution(_read_project(project)["name"])
            name = installed.name.replace("-", "_")
            record = self._site_packages / f"{name}-0.dist-info"
            record.mkdir(exist_ok=True)
            for file in ("METADATA", "entry_points.txt"):
                (record / file).write_text(installed.read_text(file) or "")


def _read_project(folder: Path) -> dict[str, Any]:
    return dict(tomllib.loads((folder / "pyproject.toml").read_text())["project"])


def _cpuinfo(cpu: str) -> str:
    part, features = CPUS[cpu]
    return "".join(
        f"processor\t: {number}\nFeatures\t: {features}\nCPU implementer\t: 0x41\n"
        f"CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: {part}\nCPU revision\t: 1\n\n"
        for number in range(os.cpu_count() or 1)
    )
