"""The synthetic provider and a sensor, which act out a lane's world.

Never import this in the test process itself, since it replaces the clock.
"""

import os
import signal
import time
from pathlib import Path

import psutil

import thermogate as tg
from campaign.faults import (
    MEMORY_MIB,
    WARM_READS,
    answer_text,
    output_bytes,
    strike,
    take_fault,
    world,
)
from campaign.world import MARKER, Fault, number_of
from thermogate.builtin.synthetic.provider import Settings, SyntheticOffer, SyntheticProvider

real_clock = time.clock_gettime
time.clock_gettime = lambda which: real_clock(which) + world.clock_offset_s


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


class Sensor(tg.Sensor):
    name = "campaign"
    synthetic = True
    measures_memory = True

    def __init__(self, clock):
        self.clock = clock
        self.stamp = clock()

    def observe(self):
        is_written = output_bytes() != world.output_bytes
        if world.sensor_fault and is_written:
            world.bad_reads_left -= 1
            if world.bad_reads_left < 0:
                world.sensor_fault = 0
        fault = world.sensor_fault
        if fault == Fault.flap:
            fault = (
                (Fault.hot, 0, Fault.blind, 0, 0)[world.bad_reads_left % 5]
                if is_written
                else Fault.hot
            )
        if fault == Fault.broken:
            raise OSError(MARKER)
        if fault != Fault.frozen:
            self.stamp = self.clock()
        if fault == Fault.stuck:
            time.sleep(0.6)
        leaked = world.leaked_mib if os.path.exists(f"/proc/{world.leaker}") else 0
        heat = {Fault.hot: tg.ThermalState.SERIOUS, Fault.blind: None}
        memory = tg.judge_memory((MEMORY_MIB - leaked) * 2**20, MEMORY_MIB * 2**20)
        if world.doomed and is_stopped(world.doomed):
            world.doomed = world.warm_reads_left = 0
            world.cap_at_kill_khz = int(Path(os.environ["CAMPAIGN_CAP"]).read_text())
            os.kill(os.getpid(), signal.SIGKILL)
        if world.warm_reads_left > 0 and not fault:
            # First just under the limit, which lowers the clock, and then over it.
            world.warm_reads_left -= 1
            headroom_c = 0.1 if world.warm_reads_left > WARM_READS // 2 else -1
            state = tg.judge_heat(-headroom_c, limit_c=0)
            return tg.PlatformObservation(self.stamp, state, *memory, headroom_c)
        return tg.PlatformObservation(self.stamp, heat.get(fault, tg.ThermalState.NOMINAL), *memory)


class Provider(SyntheticProvider):
    def infer(self, request):
        is_speech = isinstance(request, tg.SpeechRequest)
        number = number_of(request.pcm if is_speech else request.image.data[-3:])
        fault = take_fault(number)
        strike(fault, engine=os.getppid())
        text = answer_text(number, fault)
        digest = "0" * 64 if fault == Fault.misanswer else request.digest
        runtime = tg.RuntimeMetadata(self.metadata, 0, 4)
        if is_speech:
            return tg.SpeechResult(digest, runtime, [tg.Phrase(0, 1, text)], "en")
        return tg.VLMResult(digest, runtime, text)

    def answer(self, request):
        if isinstance(request, tg.SpeechRequest):
            return tg.SpeechResult(
                request.digest, tg.RuntimeMetadata(self.metadata, 0, 0), [], "en"
            )
        return super().answer(request)


class Offer(SyntheticOffer):
    def load(self):
        return Provider(self.metadata(), self.settings)


@tg.hookimpl
def thermogate_providers(model, options):
    return [Offer(model, 0, options.read(Settings))]


@tg.hookimpl
def thermogate_sensors(host):
    return [Sensor(host.clock)]
