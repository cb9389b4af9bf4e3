"""The loaded screener, which combines all the rules. Importing this imports ONNX Runtime.

The rules apply in this order:

1. Words with a label or a title, and the task's own names, are always redacted.
2. Words on the task's `keep` list, and words used as clinical terms, are kept.
3. The rest are judged by their format, the word lists and the NER model.
4. Each name that was found is also redacted wherever else it occurs.
"""

import re
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from thermogate import LocalProviderMetadata, RuntimeMetadata, ScreenRequest, ScreenResult, Span
from thermogate_phi.addresses import find_addresses
from thermogate_phi.ages import find_ages
from thermogate_phi.cues import acts_like_person
from thermogate_phi.dates import find_dates
from thermogate_phi.fields import find_fields, read_values
from thermogate_phi.known import Phrases, TaskNames, find_recurring, words_to_remember
from thermogate_phi.labels import Field
from thermogate_phi.lexicon import Lexicon
from thermogate_phi.model import EntityModel
from thermogate_phi.numbers import find_numbers
from thermogate_phi.patterns import find_patterns
from thermogate_phi.people import People
from thermogate_phi.places import Places, cue_before
from thermogate_phi.tables import Tables
from thermogate_phi.terms import could_be_name, find_terms
from thermogate_phi.words import Case, Finding, Text, Word, make_finding, plain_text, source_offsets

# Long text is screened in pieces, each with context on both sides, to keep memory use constant.
_PIECE_CHARS = 30_000
_CONTEXT_CHARS = 600
# "Murphy's" can't be judged until it is known whether "sign" follows.
_LOOKAHEAD_CHARS = 60
_REMEMBERED_NAMES = 5000
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]{0,20}m")
_WITHIN_A_CELL = re.compile(r"[^\s|](?:[^\n\t|]*[^\s|])?")


class _Piece:
    """Part of the request's text, with context. It reports the findings that overlap `own`."""

    def __init__(self, source: str, own: range, header: str, lexicon: Lexicon) -> None:
        self._offset = max(0, own.start - _CONTEXT_CHARS)
        source = source[self._offset : own.stop + _CONTEXT_CHARS]
        # An ANSI colour code would look like part of a word, so replace it with invisible text.
        source = _COLOUR_CODE.sub(lambda code: "\u200b" * len(code[0]), source)
        self._source_offsets = source_offsets(source)
        self._own = range(self.plain_offset(own.start), self.plain_offset(own.stop))
        self.tables = Tables(plain_text(source), header)
        self.text = Text(self.tables.marked, lexicon)

    def plain_offset(self, source_offset: int) -> int:
        """Convert an offset in the request's text to one in this piece's normalized text."""
        return bisect_left(self._source_offsets, source_offset - self._offset)

    def owned(self, findings: Iterable[Finding]) -> list[Finding]:
        own = self._own
        return [each for each in findings if each.start < own.stop and each.end > own.start]

    def spans(self, findings: Iterable[Finding]) -> Iterator[Span]:
        """Convert findings to spans of the request's text, split at line breaks and columns."""
        for start, end, kind, _ in findings:
            for part in _WITHIN_A_CELL.finditer(self.text.plain, start, end):
                start, end = (self._offset + self._source_offsets[at] for at in part.span())
                yield Span(start, end, kind)


class PhiScreener:
    def __init__(
        self,
        folder: Path,
        lexicon: Lexicon,
        metadata: LocalProviderMetadata,
        names: Iterable[str],
        keep: Iterable[str],
    ) -> None:
        self.metadata = metadata
        self.on_progress: Callable[[int], None] = lambda characters: None
        self._model = EntityModel(folder)
        self._lexicon = lexicon
        self._task_names = TaskNames(names)
        self._keep = Phrases(keep)

    def infer(self, request: ScreenRequest) -> ScreenResult:
        return self._screen(request, thorough=False)

    def rehearse(self, request: ScreenRequest) -> ScreenResult:
        """Screen in the slowest way, with the model reading every sentence, for qualification."""
        return self._screen(request, thorough=True)

    def _screen(self, request: ScreenRequest, *, thorough: bool) -> ScreenResult:
        started = time.perf_counter()
        source = request.text
        # A stream's memory holds the current table's header line, and then the names found so far.
        header, *remembered = request.memory or ("",)
        names = dict.fromkeys(remembered)
        held_from = len(source) if request.held_from is None else request.held_from
        until = max(held_from, len(source) - _LOOKAHEAD_CHARS)
        spans: list[Span] = []
        read: list[tuple[range, str, int]] = []
        for start in range(0, until, _PIECE_CHARS):
            own = range(start, min(start + _PIECE_CHARS, until))
            piece = _Piece(source, own, header, self._lexicon)
            spans += piece.spans(self._find(piece, names, thorough=thorough))
            read.append((own, header, len(names)))
            header = piece.tables.header_at(piece.plain_offset(min(own.stop, held_from)))
            self.on_progress(own.stop)
        for own, its_header, count in read:
            if count < len(names):  # Names were found after this piece, and may occur in it too.
                piece = _Piece(source, own, its_header, self._lexicon)
                words = find_recurring(piece.text, names)
                spans += piece.spans(
                    piece.owned(make_finding(word, word, "name") for word in words)
                )
        runtime = RuntimeMetadata(self.metadata, (time.perf_counter() - started) * 1000, 0)
        memory = header, *list(names)[-_REMEMBERED_NAMES:]
        return ScreenResult(request.digest, runtime, _merge(source, spans), memory=memory)

    def _find(self, piece: _Piece, names: dict[str, None], *, thorough: bool) -> list[Finding]:
        """Find the piece's identifiers, and add the names among them to `names`."""
        text = piece.text
        kept = {word for phrase in self._keep.find(text) for word in phrase}
        headings = text.covered_by(cell for cell in piece.tables.headings if cell.field)
        values = read_values(text, piece.tables)
        clinical = {word for field, words in values if field is Field.CLINICAL for word in words}
        terms = find_terms(text, clinical) | kept | headings

        findings = [*find_dates(text)]
        findings += find_numbers(text, text.covered_by(findings))
        findings += [*find_patterns(text), *find_fields(values)]
        findings += list(find_addresses(text, findings))
        findings += self._task_names.find(text)

        # The model is slow, so it reads only sentences with a word that the rules haven't decided.
        decided = terms | text.covered_by([each for each in findings if each.kind != "name"])
        undecided = {word for word in text.words if _needs_model(word)} - decided
        scores = self._model.read(text, undecided, thorough=thorough)

        people = People(text, terms, scores)
        places = Places(text, terms, scores)
        findings += places.find()
        for finding in people.find():
            first = text.word_at(finding.start)
            last = text.word_at(finding.end - 1)
            findings.append(finding)
            if finding.kind == "place" or places.is_part_of_place(last):
                findings.append(make_finding(*places.expand(first, last), "place"))
        findings += find_ages(text, text.covered_by([f for f in findings if f.kind == "name"]))

        findings = [
            each
            for each in piece.owned(findings)
            if each.is_explicit or not kept.issuperset(text.words_in(each.start, each.end))
        ]
        names.update(dict.fromkeys(words_to_remember(text, findings)))
        covered = text.covered_by(findings)
        for word in find_recurring(text, names):
            if word not in covered:
                ends = people.expand(word) if word.is_alphabetic else (word, word)
                findings += piece.owned([make_finding(*ends, "name")])
        return findings


def _needs_model(word: Word) -> bool:
    """Whether any rule would need the model's scores for this word."""
    if could_be_name(word):
        return True
    if word.is_function or not word.is_alphabetic:
        return False
    if word.case is Case.TITLE and (not word.starts_phrase or acts_like_person(word)):
        return True
    cue = cue_before(word)
    if word.listed.medical or not cue:
        return word.text == "va"
    return not word.listed.english or (word.case is Case.UNCASED and cue != "in")


def _merge(source: str, spans: list[Span]) -> tuple[Span, ...]:
    """Merge spans that overlap, or that have only a space or a hyphen between them."""
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and (
            span.start <= merged[-1].end or source[merged[-1].end : span.start] in (" ", "-")
        ):
            merged[-1] = Span(merged[-1].start, max(span.end, merged[-1].end), merged[-1].kind)
        else:
            merged.append(span)
    return tuple(merged)
