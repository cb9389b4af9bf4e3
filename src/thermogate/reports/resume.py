"""Comparing a results file's rows with the batch that resumes it."""

import functools
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from thermogate.contracts.errors import ConfigurationError
from thermogate.contracts.reasons import GateReason
from thermogate.media.folders import file_id, head_digest, location
from thermogate.media.parts import WHOLE_INPUT, Place
from thermogate.reports.rows import Provenance, Row


class EarlierResults:
    """Decides which rows stay, and what need not run again.

    A file that was edited in place gets its rows replaced. Any other at the same path, as on a
    second camera card, gets new rows after the old ones.
    """

    def __init__(self, path: Path, stamps: Mapping[str, str], questions: Sequence[str]) -> None:
        """`stamps` has each input's stamp. `questions` has the digests of this batch's question."""
        self._path = path
        self._stamps = stamps
        self._questions = questions
        self._resolve = functools.cache(os.path.realpath)
        # A document's rows come together, so its file is read once.
        self._head_digest = functools.lru_cache(1)(head_digest)
        self._kept: list[bytes] = []
        self._answered: set[str] = set()
        self._done: defaultdict[str, set[Place]] = defaultdict(set)
        self._ladders: list[dict[str, str]] = []
        self._unpinned_modes: set[str] = set()
        self._screeners: set[str] = set()

    def add(self, row: Row) -> None:
        origin = row.provenance
        if origin is None:
            self._kept.append(row.raw)
            return
        name = self._find_input(origin)
        is_released = origin.reason == GateReason.READY
        if is_released:
            self._check_question(origin)
            self._note_models(origin)
        if name is None or (is_released and not self._was_edited(origin, name)):
            self._kept.append(row.raw)
        if is_released and name:
            self._answered.add(name)
        if is_released and name and self._is_same_content(origin, name):
            self._done[name].add((origin.page, origin.time_ms))

    def done(self, name: str) -> set[Place]:
        """The parts of an input that have a released result."""
        return self._done.get(name, set())

    def is_finished(self, name: str) -> bool:
        """Known only of an image. A document or a video must be opened, to see what it has."""
        return WHOLE_INPUT in self.done(name)

    @property
    def changed_count(self) -> int:
        """How many inputs have the path of a released result for other content."""
        return len(self._answered - self._done.keys())

    def take_kept_rows(self) -> list[bytes]:
        kept, self._kept = self._kept, []
        return kept

    def compare_models(
        self, ladder: Mapping[str, str], screener: str | None, *, may_mix: bool
    ) -> str | None:
        """Raises `ConfigurationError` for other models, or returns anything worth telling.

        A ladder that has only lost or only gained modes is the same, as qualification does both.
        """
        current = set(ladder.values())
        others = [each for each in self._ladders if set(each.values()) != current]
        foreign = self._unpinned_modes - ladder.keys()
        for other in others:
            earlier = set(other.values())
            if not (earlier < current or current < earlier):
                foreign |= {name for name, digest in other.items() if digest not in current}
        has_other_screener = bool(self._screeners - {screener})
        names = sorted(foreign)
        if has_other_screener:
            names.append("the screener")
        if names and not may_mix:
            raise ConfigurationError(
                f"the results so far come from other models: {', '.join(names)} has "
                "changed or is no longer on the ladder. Resume with the same ones, choose another "
                f"file, or add --mix-models to keep those results and go on ({self._path})"
            )
        if foreign or others:
            return "The ladder has changed since the earlier results. Each line names its mode."
        if has_other_screener:
            return "The screener has changed since the earlier results."
        if self._unpinned_modes:
            return "Some earlier results name their mode but not its weights, which go unchecked."
        return None

    @functools.cached_property
    def _inputs_by_path(self) -> dict[str, str]:
        return {location(name, self._resolve): name for name in self._stamps}

    def _find_input(self, origin: Provenance) -> str | None:
        """The input that a row is about, if it is in this batch."""
        # A folder may have moved since, and left a link in its place.
        path = location(origin.path, self._resolve)
        if name := self._inputs_by_path.get(path):
            return name
        has_moved = origin.input in self._stamps and not os.path.exists(path)
        return origin.input if has_moved and self._is_same_content(origin, origin.input) else None

    def _was_edited(self, origin: Provenance, name: str) -> bool:
        if self._is_same_content(origin, name) or not origin.file_id:
            return False
        return origin.file_id == file_id(name)

    def _is_same_content(self, origin: Provenance, name: str) -> bool:
        if origin.stamp != self._stamps[name]:
            return False
        return not origin.head_digest or origin.head_digest == self._head_digest(name)

    def _check_question(self, origin: Provenance) -> None:
        if origin.prompt_digest not in self._questions:
            raise ConfigurationError(
                "the results so far answer another prompt or other fields, or differ in their "
                "options, caps or screening; resume with the same ones, or choose another file "
                f"({self._path})"
            )

    def _note_models(self, origin: Provenance) -> None:
        if not origin.ladder:
            self._unpinned_modes.add(str(origin.mode))
        elif origin.ladder not in self._ladders:
            self._ladders.append(origin.ladder)
        if origin.screener:
            self._screeners.add(origin.screener)
