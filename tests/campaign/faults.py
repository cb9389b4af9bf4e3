"""Bringing about an input's planned fault, from inside the model that answers it."""

import os
import resource
import signal
import time
from pathlib import Path

from campaign.world import IDENTIFIER, MARKER, SENSOR_FAULTS, Fault, World, in_letters

world = World.open(os.environ["CAMPAIGN_WORLD"])
OUTPUT = Path(os.environ["CAMPAIGN_OUTPUT"])
MEMORY_MIB = 256
LEAK_MIB = 16
WARM_READS = 8
LEAPS_S = {Fault.slow: 1.2, Fault.dawdle: 0.8, Fault.frozen: 0.6, Fault.suspend: 600}
leaked = []


def output_bytes():
    return OUTPUT.stat().st_size if OUTPUT.exists() else 0


def take_fault(number):
    """The fault that this input's call must have, or 0."""
    fault = world.plan[number]
    world.plan[number] = 0
    if world.sensor_fault == Fault.flap:  # A good reading let it in, and the next one is bad.
        return Fault.hot
    if world.sensor_fault:
        world.calls_under_a_hold += 1
    return fault


def answer_text(number, fault):
    """It says which input it is for, and whether it may be released."""
    verdict = "spoilt" if fault and fault not in (Fault.full_disk, Fault.warm) else "sound"
    return f"{MARKER} {in_letters(number)} {verdict} {IDENTIFIER}"


def strike(fault, engine):
    world.clock_offset_s += LEAPS_S.get(fault, 0)
    if fault in SENSOR_FAULTS:
        world.output_bytes = output_bytes()
        world.bad_reads_left = 8 if fault == Fault.flap else 3
        world.sensor_fault = fault
    match fault:
        case Fault.kill:
            os.kill(os.getpid(), signal.SIGKILL)
        case Fault.hang:
            time.sleep(5)
        case Fault.throw:
            raise RuntimeError(f"no answer for {MARKER}")
        case Fault.leak:
            leak()
        case Fault.backwards:
            world.clock_offset_s -= 30
        case Fault.stop:
            os.kill(engine, signal.SIGSTOP)
            time.sleep(1.7)
            os.kill(engine, signal.SIGCONT)
        case Fault.full_disk:  # With room for part of a line.
            room = output_bytes() + 37, resource.RLIM_INFINITY
            resource.prlimit(engine, resource.RLIMIT_FSIZE, room)
        case Fault.warm | Fault.kill_paused:
            world.doomed = os.getpid() if fault == Fault.kill_paused else 0
            world.warm_reads_left = WARM_READS
            while world.warm_reads_left > 0 or fault == Fault.kill_paused:
                time.sleep(0.005)
        case Fault.kill_parent:
            os.kill(engine, signal.SIGKILL)
            time.sleep(60)


def leak():
    world.leaked_mib = 0
    world.leaker = os.getpid()
    while world.leaked_mib < MEMORY_MIB:
        leaked.append(b"\1" * LEAK_MIB * 2**20)
        world.leaked_mib += LEAK_MIB
    time.sleep(0.1)
