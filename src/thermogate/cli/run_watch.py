"""`run --watch`: files as they arrive in a folder."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from thermogate.cli.run_report import Report
from thermogate.contracts.errors import HeldError, InvalidInputError
from thermogate.contracts.reasons import GateReason
from thermogate.engine.batches import Batch, run_live
from thermogate.engine.chat import Question
from thermogate.engine.engine import Engine
from thermogate.engine.result import refusal
from thermogate.media.frames import Frames
from thermogate.media.watch import FolderWatch
from thermogate.task import Task


class Watcher:
    """Runs files in order of arrival, or newest first if the task limits their age."""

    def __init__(
        self,
        folder: str,
        ignore: Sequence[str],
        task: Task,
        question: Question,
        every_s: float,
        report: Report,
    ) -> None:
        self._folder = folder
        self._task = task
        self._question = question
        self._every_s = every_s
        self._report = report
        self._watch = FolderWatch(folder, task.limits.max_file_bytes, ignore)
        self._handed_over: Counter[str] = Counter()
        """The files that have left the backlog for the engine's queue, and have no result yet."""
        self._handing_over = threading.Lock()

    def run(self, open_engine: Callable[[], Engine]) -> None:
        """Run until Ctrl-C, a `stopped` result, or the folder's removal."""
        watch = self._watch
        budget = self._task.budget
        try:
            with watch:  # First, so that what arrives during qualification is accounted for.
                engine = open_engine()
                if (hold := engine.prepare()) and hold.stopped:
                    raise HeldError(GateReason(hold.reason), hold.detail or "")
                self._report.say(
                    f"Watching {self._folder} for new files. Those already there are left alone."
                )
                if budget.max_queue_ms or budget.max_output_age_ms:
                    self._run_freshest(engine)
                else:
                    self._run_in_order(engine)
        finally:
            self._report.add_undone([*self._handed_over.elements(), *watch.undone()])
        if watch.failure:
            raise watch.failure

    def _run_in_order(self, engine: Engine) -> None:
        backlog = self._watch.backlog
        with Batch(engine, self._question, self._every_s) as batch:
            while not batch.stop and (file := backlog.first()):
                try:
                    results = batch.run(self._watch.read(file))
                except InvalidInputError as error:
                    results = iter([refusal(error)])
                for result in results:
                    # An image is finished with its one result, and a document only after its last.
                    if result.page is None and result.time_ms is None:
                        backlog.finish(file)
                    self._report.add(replace(result, input=file.path), file.stamp)
                    self._report.count()
                backlog.finish(file)

    def _run_freshest(self, engine: Engine) -> None:
        frames = Frames(self._task.budget.max_waiting_frames)
        threading.Thread(
            target=self._feed, args=[frames], name="thermogate-feed", daemon=True
        ).start()
        try:
            for result in run_live(engine, frames, self._question, self._every_s):
                with self._handing_over:
                    self._handed_over -= Counter([result.input or ""])
                self._report.add(result)
                self._report.count()
        finally:
            with self._handing_over:
                frames.close()

    def _feed(self, frames: Frames) -> None:
        backlog = self._watch.backlog
        with frames:
            while file := backlog.first():
                name = file.path
                with self._handing_over:
                    # Given the path, the engine reads the file, or says what is wrong with it.
                    if not frames.put(file.data or name, name):
                        return
                    self._handed_over.update([name])
                    backlog.finish(file)
