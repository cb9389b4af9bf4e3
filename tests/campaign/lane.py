"""What all lanes share: a world, a task, and the judging of each result."""

import contextlib
import os
from collections import Counter
from pathlib import Path

import psutil

from campaign.world import BUDGET, IDENTIFIER, MARKER, Fault, World, in_letters, stamped
from helpers import Bench, is_gone, write_tree

ENTRY_POINTS = "".join(
    f"[thermogate.v1.{kind}]\ncampaign = campaign.plugin\n" for kind in ("sensors", "providers")
)
POLICY = "sys/devices/system/cpu/cpufreq/policy0"
TOP_KHZ = "2400000"
CPUFREQ = {
    f"{POLICY}/scaling_available_frequencies": f"1500000 2000000 {TOP_KHZ}",
    **{f"{POLICY}/{name}_min_freq": "1500000" for name in ("scaling", "cpuinfo")},
    **{f"{POLICY}/{name}_max_freq": TOP_KHZ for name in ("scaling", "cpuinfo")},
}
IN_A_CALL = [fault for fault in Fault if fault <= Fault.full_disk]


class Tally:
    def __init__(self):
        self.outcomes = Counter()
        self.faults = Counter()
        self.violations = Counter()
        self.notes = []

    def add(self, other):
        self.outcomes += other.outcomes
        self.faults += other.faults
        self.violations += other.violations
        self.notes += other.notes


class Lane:
    kinds = ()
    screened = False

    def __init__(self, folder, generator, only, source):
        self.folder = folder / type(self).__name__.lower()
        self.reports = self.folder / "reports"
        self.reports.mkdir(parents=True)
        self.home = folder / "home"
        self.evidence = self.reports / "evidence.jsonl"
        self.output = self.folder / "results.jsonl"
        self.random = generator
        self.tally = Tally()
        self.kinds = [kind for kind in self.kinds if kind in only or not only]
        self.world = World.open(self.folder / "world")
        info = {"METADATA": "Name: campaign\nVersion: 1\n", "entry_points.txt": ENTRY_POINTS}
        write_tree(self.folder / "site/campaign-1.dist-info", info)
        path = source, self.folder / "site", Path(__file__).parents[1], os.getenv("PYTHONPATH")
        self.cap = write_tree(self.folder / "tree", CPUFREQ) / POLICY / "scaling_max_freq"
        self.environment = {
            "CAMPAIGN_CAP": str(self.cap),
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, path))),
            "THERMOGATE_HOME": str(self.home),
            "CAMPAIGN_WORLD": str(self.folder / "world"),
            "CAMPAIGN_OUTPUT": str(self.output),
        }
        self.task = Bench(self.folder).task(
            self.chat_mode("large"),
            self.chat_mode("small"),
            {"provider": "campaign", "model": "ears", "options": {"speech": True}},
            prompt=f"Is this {MARKER}?",
            screen=self.screened,
            screener={"provider": "synthetic"},
            sensors=[{"name": "campaign"}],
            budget=BUDGET,
            patience={"max_wait_s": 3, "recover_after_s": 0.2},
            control_clock=True,
            clock={"name": "cpufreq", "options": {"root": "tree"}},
        )

    def chat_mode(self, name):
        return {"provider": "campaign", "model": name}

    def draw_faults(self, operations, faults):
        """The fault for each input that has one. Every kind comes once before any comes twice."""
        kinds = []
        while len(kinds) < faults:
            kinds += self.random.sample(self.kinds, len(self.kinds))
        return dict(zip(self.random.sample(range(operations), faults), kinds, strict=False))

    def image(self, number):
        return b"P6\n1 1\n255\n" + stamped(number)

    def judge(self, number, reason, text, fault=None):
        self.tally.outcomes[reason] += 1
        self.require((reason == "ready") == (text is not None), "a held result had text")
        if fault in (Fault.suspend, Fault.stop):
            self.require(reason != "latency", "a suspend cost a mode")
        if text is not None:
            self.require("spoilt" not in text, f"a spoilt result was released ({fault!r})")
            self.require(in_letters(number) in text.split(), "a result went to another input")
            self.require(
                not self.screened or IDENTIFIER not in text, "unscreened text was released"
            )

    def require(self, holds, violation):
        if not holds:
            self.tally.violations[violation] += 1
        return holds

    def check_ending(self, log):
        """After the lane's command has ended, however it did."""
        with open(self.reports / "log.txt", "a") as file:
            file.write(log)
        self.require("Traceback" not in log, "a command ended in a traceback")
        self.require(not self.world.calls_under_a_hold, "a call ran under a hold")
        _, orphans = psutil.wait_procs(self.processes(), timeout=3)
        for orphan in (each for each in orphans if not is_gone(each)):
            self.require(False, "a process was orphaned")
            orphan.kill()
        self.require(self.cap.read_text().strip() == TOP_KHZ, "a cap was left on the clock")

    def processes(self):
        """Every one that this lane started, whoever its parent is now."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("CAMPAIGN_WORLD") == self.environment["CAMPAIGN_WORLD"]:
                    found.append(process)
        return found
