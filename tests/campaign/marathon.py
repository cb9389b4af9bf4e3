"""Images and speech at once through one `thermogate serve`, which must outlast every fault."""

import base64
import contextlib
import io
import json
import os
import re
import resource
import signal
import threading
import time
import wave
from concurrent.futures import ThreadPoolExecutor

import psutil

from campaign.lane import IN_A_CALL, Lane
from campaign.world import MARKER, Fault, stamped
from helpers import is_gone, wait_until
from serving import CHAT, Server, question

SPARE_INPUT = 2**20 - 1
SPEECH_SHARE = 0.1
GROWTH_ALLOWED_MIB = 6
UPLOAD_S = {Fault.linger: 1.2, Fault.dawdle: 0.8}
FORM = (
    f'--edge\r\nContent-Disposition: form-data; name="file"; filename="{MARKER}.wav"\r\n\r\n%b'
    "\r\n--edge--\r\n"
).encode()


class Marathon(Lane):
    kinds = (*IN_A_CALL, Fault.idle_kill, *UPLOAD_S)
    screened = True

    def run(self, operations, faults):
        planned = self.draw_faults(operations, faults)
        self.sent = []
        footprints = []
        self.main_client = threading.current_thread()
        with Server(self.task, "--evidence", self.evidence, **self.environment) as self.server:
            self.world.server = self.server.process.pid
            self.connections = {is_main: self.server.connect() for is_main in (True, False)}
            for number in range(20):  # So that all that is imported late has been.
                self.ask(operations + number, speech=number % 2)
            for number in range(operations):
                if number in (operations // 10, operations - 1):
                    footprints.append(self.footprint())
                speech = self.random.random() < SPEECH_SHARE
                fault = planned.get(number)
                if fault in UPLOAD_S:  # These move the clock once one request is queued.
                    self.strike(number, fault, speech=False)
                elif fault:
                    with self.busy_with_the_other_job(not speech):
                        self.strike(number, fault, speech)
                else:
                    self.ask_until_run(number, speech)
            for connection in self.connections.values():
                connection.close()
            metrics = self.server.ask("/metrics")[2]
        (self.reports / "metrics.txt").write_text(metrics)
        counted = sum(map(float, re.findall(r"(?m)^thermogate_requests_total\S+ (.*)", metrics)))
        self.require(counted == len(self.sent), "a request was not accounted for once")
        self.check_ending("".join(self.server.log))
        self.require("failed with" not in "".join(self.server.log), "a request ended in a 500")

        (early_mib, early_files), (late_mib, late_files) = footprints
        self.require(late_mib - early_mib <= GROWTH_ALLOWED_MIB, "memory grew")
        self.require(late_files <= early_files, "descriptors grew")
        self.tally.notes.append(
            f"The server went from {early_mib:.1f} to {late_mib:.1f} MiB, and from {early_files} "
            f"to {late_files} descriptors."
        )

    @contextlib.contextmanager
    def busy_with_the_other_job(self, speech):
        """A second client, whose requests have no fault of their own."""
        done = threading.Event()

        def keep_asking():
            while not done.wait(0.02):
                self.ask(SPARE_INPUT, speech)

        with ThreadPoolExecutor(1) as threads:
            asking = threads.submit(keep_asking)
            try:
                yield
            finally:
                done.set()
            asking.result()

    def strike(self, number, fault, speech):
        process = self.server.process
        if fault == Fault.idle_kill:
            self.settle()
            with contextlib.suppress(psutil.NoSuchProcess):
                self.random.choice(wait_until(self.descendants)).kill()
            self.ask_until_run(number, speech)
        elif fault == Fault.linger:
            self.world.plan[number] = fault
            self.ask(number, speech, fault)
        else:
            self.world.plan[number] = fault
            self.ask_until_run(number, speech, fault)
        if self.world.sensor_fault:
            self.ask(number, speech)
            self.world.sensor_fault = 0
        if fault == Fault.full_disk:  # Giving up a mode is what writes a record.
            self.world.plan[number] = Fault.kill
            self.ask(number, speech)
            process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        self.tally.faults[fault.name] += 1

    def ask_until_run(self, number, speech, fault=None):
        """Retry as a client and an operator would: wait if that helps, or else requalify."""
        for _ in range(1000):
            reason, waiting_helps = self.ask(number, speech, fault)
            if not self.world.plan[number] and (fault or reason == "ready"):
                return
            if waiting_helps:
                time.sleep(0.05)
            else:
                self.requalify()
        self.require(False, f"the server never came back ({reason})")

    def ask(self, number, speech, fault=None):
        path, media, body = self.recording(number) if speech else self.chat(number)
        connection = self.connections[threading.current_thread() is self.main_client]
        connection.request("POST", path, self.upload(body, fault), {"content-type": media})
        response = connection.getresponse()
        answer = json.load(response)
        self.sent.append(None)
        if "error" in answer:
            reason = answer["error"]["code"]
            text = None
            self.require(MARKER not in str(answer), "content leaked into an error")
        else:
            reason = "ready"
            text = answer["text"] if speech else answer["choices"][0]["message"]["content"]
        self.judge(number, reason, text, None if self.world.plan[number] else fault)
        return reason, "retry-after" in response.headers

    def upload(self, body, fault):
        if fault not in UPLOAD_S:
            return body

        def slowly():
            yield body[:10]
            wait_until(lambda: self.server.metric("queued_requests"))
            self.world.clock_offset_s += UPLOAD_S[fault]
            yield body[10:]

        self.settle()
        return slowly()

    def chat(self, number):
        url = "data:image/x-portable-pixmap;base64," + base64.b64encode(self.image(number)).decode()
        asked = question(url, f"{MARKER} {number}", user=MARKER)
        return CHAT, "application/json", json.dumps(asked).encode()

    def recording(self, number):
        with wave.open(buffer := io.BytesIO(), "wb") as out:
            out.setparams((1, 2, 16_000, 0, "NONE", ""))
            out.writeframes(stamped(number).ljust(3200, b"\1"))
        media = "multipart/form-data; boundary=edge"
        return "/v1/audio/transcriptions", media, FORM % buffer.getvalue()

    def requalify(self):
        def sessions():
            return sum("Ladder:" in line or "Keeping the old" in line for line in self.server.log)

        before = sessions()
        self.server.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: sessions() > before)

    def descendants(self):
        """The server's workers, and any keeper or model server that goes with one."""
        children = self.server.process.children(recursive=True)
        return [each for each in children if not is_gone(each)]

    def settle(self):
        """Send requests until all three workers are loaded."""
        for speech in (True, False):
            self.ask_until_run(SPARE_INPUT, speech)

    def footprint(self):
        """The server's MiB, and its descriptors other than connections, which come and go."""
        self.settle()
        process = self.server.process
        wait_until(lambda: self.server.metric("mode_floor") == 0 or self.requalify())
        self.settle()
        statuses = {worker.status() for worker in self.descendants()}
        self.require(psutil.STATUS_STOPPED not in statuses, "a worker was left stopped")
        wait_until(lambda: len(process.net_connections()) <= 3)
        connections = {str(each.fd) for each in process.net_connections()}
        descriptors = set(os.listdir(f"/proc/{process.pid}/fd")) - connections
        return process.memory_info().rss / 2**20, len(descriptors)
