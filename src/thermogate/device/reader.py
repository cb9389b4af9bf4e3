"""Reading sensors with a time limit."""

import contextlib
import queue
import threading
from collections.abc import Sequence

from thermogate.contracts.plugins import Sensor
from thermogate.contracts.readings import PlatformObservation

MAX_READ_S = 0.5
_Answer = PlatformObservation | str


class Reader:
    """Reads sensors on a thread of its own, so that a read that hangs can't hang the engine."""

    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self._sensors = sensors
        self._requests: queue.SimpleQueue[list[_Answer] | None] = queue.SimpleQueue()
        self._finished: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.overdue = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(
            target=self._read_on_request, name="thermogate-sensors", daemon=True
        )
        self._thread.start()

    def read(self, timeout_s: float) -> list[_Answer]:
        """Each sensor's reading, or a description of its failure."""
        answers: list[_Answer] = []
        with self._lock:
            # Don't queue behind a hung read. Its answer is discarded, as it will be too old.
            if not self.overdue or self._wait(timeout_s):
                self.overdue = True
                self._requests.put(answers)
                self._wait(timeout_s)
        in_time = answers[:]
        return in_time + ["gave no answer in time"] * (len(self._sensors) - len(in_time))

    def close(self) -> None:
        self._requests.put(None)
        self._thread.join(MAX_READ_S)

    def _wait(self, timeout_s: float) -> bool:
        try:
            self._finished.get(timeout=timeout_s)
        except queue.Empty:
            return False
        self.overdue = False
        return True

    def _read_on_request(self) -> None:
        while (answers := self._requests.get()) is not None:
            for sensor in self._sensors:
                try:
                    reading = sensor.observe()
                    is_reading = isinstance(reading, PlatformObservation)
                    answers.append(reading if is_reading else "gave no PlatformObservation")
                except Exception as error:
                    answers.append(f"raised {type(error).__name__}")
            self._finished.put(None)
        for sensor in self._sensors:
            with contextlib.suppress(Exception):  # There is no caller left to report to.
                sensor.close()
