"""Runs the named-entity recognition (NER) model. Importing this imports ONNX Runtime."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from thermogate.adapters import usable_cores
from thermogate_phi.words import Text, Word

Probabilities = np.typing.NDArray[np.float32]

# A sentence longer than a window is read in several, which overlap.
_WINDOW_TOKENS = 128
_OVERLAP_TOKENS = 24
_BATCH_TOKENS = 256
_MAX_TOKENS_PER_WORD = 8
_CACHED_WINDOWS = 4096
_PERSON_LABELS = ("PER", "NAME", "PATIENT", "STAFF", "DOCTOR")

# The probability thresholds that the rules use. They are low, because a missed identifier costs
# more than a needless redaction.
FAINT = 0.02
LIKELY = 0.3
SURE = 0.8


class EntityScores(NamedTuple):
    """The model's probabilities that a word is part of each kind of entity."""

    person: float = 0
    place: float = 0
    """A place, an organisation, or any other kind of identifier that the model has a label for."""
    other: float = 0
    """A name that is not an identifier, such as a language. CoNLL calls it MISC."""

    @property
    def entity(self) -> float:
        """The probability that the word is an identifier of any kind."""
        return self.person + self.place


class _Window(NamedTuple):
    ids: tuple[int, ...]
    words: list[Word | None]
    """The word that each token is part of."""


class EntityModel:
    """A token classifier. It is given one sentence at a time, as such models are in training."""

    def __init__(self, folder: Path) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = usable_cores()
        # Threads that spin-wait would take CPU time from the speech model, and make heat.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            str(folder / "model.onnx"), options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._takes_batches = self._session.get_inputs()[0].shape[0] != 1
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # Treat a user's "[SEP]" as ordinary text.
        self._first, *_, self._last = self._tokenizer.encode("").ids
        labels = json.loads((folder / "config.json").read_bytes())["id2label"]
        self._kinds = np.array([_kind(labels[str(n)]) for n in range(len(labels))], np.float32)
        # A stream screens each sentence many times. The keys are hashes, so no text is kept.
        self._cache: dict[int, Probabilities] = {}

    def read(self, text: Text, undecided: set[Word], *, thorough: bool) -> dict[Word, EntityScores]:
        """Score the words of each sentence that contains one of the `undecided` words.

        With `thorough`, score every sentence and bypass the cache. Unscored words get zeros.
        """
        windows = [
            window
            for sentence in _sentences(text)
            if thorough or not undecided.isdisjoint(sentence)
            for window in self._windows(text, sentence)
            if thorough or not undecided.isdisjoint(window.words)
        ]
        if len(self._cache) > _CACHED_WINDOWS:
            self._cache.clear()
        unread = [each.ids for each in windows if thorough or hash(each.ids) not in self._cache]
        for batch in self._batches(unread if thorough else list(dict.fromkeys(unread))):
            self._cache.update(zip(map(hash, batch), self._classify(batch), strict=True))

        scores: dict[Word, EntityScores] = defaultdict(EntityScores)
        for window in windows:
            probabilities = self._cache[hash(window.ids)].tolist()
            for word, word_scores in zip(
                window.words, map(EntityScores._make, probabilities), strict=True
            ):
                if word and word_scores.entity >= scores[word].entity:
                    scores[word] = word_scores
        return scores

    def _windows(self, text: Text, sentence: list[Word]) -> Iterator[_Window]:
        """Tokenize a sentence, and split it into overlapping windows."""
        start = sentence[0].start
        encoding = self._tokenizer.encode(
            text.plain[start : sentence[-1].end + 1].replace("\n", " "), add_special_tokens=False
        )
        ids: list[int] = []
        words: list[Word | None] = []
        used: dict[Word | None, int] = defaultdict(int)
        for token, (_, end) in zip(encoding.ids, encoding.offsets, strict=True):
            word = text.word_at(start + max(end - 1, 0))
            is_inside = word.start < start + end and bool(word)
            # To save time, drop tokens that add nothing.
            if not is_inside:
                max_tokens = 2  # Of a run of punctuation, such as a line of dashes.
            elif word.text[0].isdigit():
                max_tokens = 1
            else:
                max_tokens = _MAX_TOKENS_PER_WORD
            owner = word if is_inside else None
            used[owner] += 1
            if used[owner] <= max_tokens:
                ids.append(token)
                words.append(owner)
            if is_inside:
                used[None] = 0
        step = _WINDOW_TOKENS - _OVERLAP_TOKENS
        for first in range(0, max(len(ids) - _OVERLAP_TOKENS, 1), step):
            part = slice(first, first + _WINDOW_TOKENS)
            yield _Window(tuple(ids[part]), words[part])

    def _batches(self, windows: list[tuple[int, ...]]) -> Iterator[list[tuple[int, ...]]]:
        """Group windows of equal length into batches, so that they need no padding."""
        by_length = defaultdict(list)
        for window in windows:
            by_length[len(window)].append(window)
        for length, same_length in by_length.items():
            size = _BATCH_TOKENS // (length + 2) if self._takes_batches else 1
            yield from (
                same_length[first : first + size] for first in range(0, len(same_length), size)
            )

    def _classify(self, batch: list[tuple[int, ...]]) -> Probabilities:
        """Run the model. Returns the fields of `EntityScores` for each token of each window."""
        tokens = np.array([(self._first, *ids, self._last) for ids in batch], np.int64)
        others = {"attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
        inputs = {name: others.get(name, tokens) for name in self._inputs}
        logits = self._session.run(None, inputs)[0][:, 1:-1]
        weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=-1, keepdims=True) @ self._kinds)


def _kind(label: str) -> EntityScores:
    """Map one of the model's labels, such as B-PER, to the kind of entity that it stands for."""
    label = label.upper()
    if label == "O":
        return EntityScores()
    if "MISC" in label:
        return EntityScores(other=1)
    return (
        EntityScores(person=1)
        if any(part in label for part in _PERSON_LABELS)
        else EntityScores(place=1)
    )


def _sentences(text: Text) -> Iterator[list[Word]]:
    sentence: list[Word] = []
    for word in text.words:
        sentence.append(word)
        following = word.next
        is_wrapped = following.gap == "\n" and following.written[:1].islower()
        is_stop = following.gap[0] in ".?!" and following.gap != "."
        is_break = "\n" in following.gap and not is_wrapped
        if is_break or (is_stop and not following.follows_abbreviation):
            yield sentence
            sentence = []
