"""The real screener. `thermogate fetch` must have run. Every identifier here is invented."""

import importlib
import json
import os
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import thermogate as tg
from thermogate.testing import ScreenerConformance

pytestmark = pytest.mark.model
ROOT = Path(__file__).parents[3]
NOTES = (Path(__file__).parent / "notes/reported.jsonl").read_text(encoding="utf-8")
REPORTED = [json.loads(line) for line in NOTES.splitlines()]


@pytest.fixture(scope="module")
def redactor():
    return tg.Redactor()


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
    return importlib.import_module("bench_screening")


def with_options(**options):
    return tg.Redactor(tg.Task.from_dict({"screener": {"provider": "phi", "options": options}}))


def streamed(redactor, text):
    spans = redactor.find_in_stream(re.findall(r"\s*(?:\S+\s*){1,5}", text))
    for start, end in reversed(spans):
        text = f"{text[:start]}[REDACTED]{text[end:]}"
    return text


@pytest.mark.parametrize(
    "marked",
    [
        "Please ask <Dr. Okonkwo-Hale> at <St. Brigid's Infirmary> before <3 March 2024>.",
        "The invoice for <Priya Raman> was paid from <GB29 NWBK 6016 1331 9268 19> today.",
        "Log in from <192.168.4.21> or <2001:db8::ff00:42:8329> at <https://example.org/a?b=1>.",
        "She lives at <14 Larkspur Lane, Leeds> <LS6 2QT> and drives plate <KX58 TRV>.",
        "Please call <202. 255.0146> about the licence <K. 744912B> for a <94>-year-old.",
        "Born <1961-07-04>, seen <04.07.2023> and again on <12-Mar-24>.",
        "my name is <tobias fenn> and my number is <oh seven seven double oh nine hundred one two>",
        "write to <t dot fenn at example dot co dot uk> by the <fifth of june twenty twenty four>",
        "Write to <tfenn at. Example dot com> or <bcole... at example.org> or <dray@. example.com>",
        "Use <zorblat at gmail. Dot com> or <quux dot. Blort at example, dot org> today.",
        "the surname is <f e n n> and the code is <four four nine one>",
        "Call <\uff155\uff15\u2011\uff10\uff11\u200b\uff18\uff18> for <Zoe\u0308 M\u00fcller>.",
        "she lives at <twelve b orchard close> and the postcode is <l s six two q t>",
        "DOB <14th of the 3rd, 1962>. She is <92>, and he is 95 kilos.",
        "The reference is <B, 481 207>, and the surname is <speltq-u-i-n-n>.",
        "It says <T-334-419> or <481, 207>, and to take 250-500 mg.",
        "Take 500 mg twice a day, and 1,000 IU. BP 130/85, pulse 72, platelets 150,000, age 89.",
        "The next picture shows Apple on the table. Give <Hope> the results.",
        "Parkinson's disease, a Wells score of 3, and Vitamin D. It began in 2019.",
        "take two hundred and fifty milligrams for three or four days he is seventy two years old",
    ],
)
def test_what_is_redacted_and_what_is_kept(redactor, marked):
    text = re.sub("[<>]", "", marked)
    kept = re.sub("<[^>]*>", " ", marked)
    shown = redactor.redact(text).replace("[REDACTED]", " ")
    assert re.findall(r"\w+", shown) == re.findall(r"\w+", kept)


@pytest.mark.parametrize(
    "case",
    json.loads((ROOT / "tests/data/stream_cases.json").read_text()),
    ids=lambda case: case["name"],
)
def test_stream_cases(redactor, case):
    buffer = tg.WithholdingBuffer(redactor.screener, screen_artifact_digest=redactor.digest)
    released = []
    for chunk in case["chunks"]:
        buffer.finalize(buffer.append(chunk))
        released += buffer.release_ready()
    buffer.end_utterance()
    shown = "".join(segment.text for segment in (*released, *buffer.release_ready()))
    assert [word for word in case["absent"] if word in shown] == []
    assert [word for word in case["present"] if word not in shown] == []


@pytest.mark.parametrize("case", REPORTED, ids=lambda case: case["text"][:24])
def test_reported_notes_whole_and_streamed(redactor, case):
    for shown in (redactor.redact(case["text"]), streamed(redactor, case["text"])):
        assert [word for word in case["must_not_release"] if word in shown] == []
        assert [word for word in case["must_keep"] if word not in shown] == []


@pytest.mark.parametrize(
    ("name", "most_leaked", "most_lost"), [("tuning", 0.02, 0.03), ("held_out", 0.03, 0.05)]
)
def test_notes_in_many_shapes(redactor, benchmark_module, name, most_leaked, most_lost):
    leaked, lost = benchmark_module.score_notes(redactor.find, benchmark_module.load_notes(name))
    assert sum(leaked) <= most_leaked * len(leaked)
    assert sum(lost) <= most_lost * len(lost)


FILLER = "The wound is clean and the dressing was changed.\n"


def test_a_name_found_once_is_redacted_wherever_it_recurs_in_a_long_text(redactor):
    bare = "Long: better. It was a long night.\n"
    assert redactor.redact(bare) == bare
    shown = redactor.redact(f"{bare}{FILLER * 1500}Mr Long slept.\n{FILLER * 1500}{bare}")
    assert "Long" not in shown
    assert shown.count("a long night") == 2


def test_a_stream_remembers_its_names_and_its_tables_heading(redactor):
    assert "Long" not in streamed(redactor, f"Mr Long slept.\n{FILLER * 30}Long: better.")
    table = "bed, surname, age, pulse\n" + "4, Pain, 93, 97\n" * 80
    assert streamed(redactor, table).count("4, [REDACTED], [REDACTED], 97\n") == 80


def test_a_term_at_the_end_of_a_chunk_waits_for_its_noun(redactor):
    text = f"{FILLER * 10}There is fluid at Morison's pouch and the Ottawa ankle rules apply. "
    assert redactor.find_in_stream(re.findall(r"\S+\s*", text + FILLER * 8)) == []


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", " | ", "    "])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_table_keeps_its_rows_and_columns(redactor, separator, line_end):
    def table(*rows):
        return "".join(separator.join(row) + line_end for row in rows)

    heading = "mrn", "last", "first", "dx", "sodium", "phone"
    row = "204417", "Price", "Summer", "Graves", "139", "555 0134"
    shown = "[REDACTED]", "[REDACTED]", "[REDACTED]", "Graves", "139", "[REDACTED]"
    assert redactor.redact(table(heading, row, row)) == table(heading, shown, shown)


def test_a_quoted_cell_of_several_lines_does_not_end_its_table(redactor):
    rows = 'surname,notes,bed\nPain,"Better,\nand eating\nwell",4\nLong,Slept,5\n'
    assert redactor.redact(rows) == re.sub("Pain|Long", "[REDACTED]", rows)


def test_a_terminals_colour_codes_hide_no_name(redactor):
    assert "Price" not in redactor.redact("Name: \x1b[32mPrice\x1b[0m")


PIECES = ["Dr", "Okafor", "Name:", "14", "March", "555", "0134", "MRN", "Road", "é", "王", "'s"]
GAPS = [" ", "\n", "\r\n", "\t", "|", ", ", ". ", "-", "\u2028", "\u200b", ""]


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from(GAPS)), max_size=12))
def test_no_span_holds_a_line_break_or_a_columns_edge(redactor, pieces):
    text = "".join(word + gap for word, gap in pieces)
    hidden = "".join(text[start:end] for start, end in redactor.find(text))
    assert not set(hidden) & set("\r\n\t|\u2028")


def test_a_long_chain_of_underscores_is_no_address(redactor):
    assert redactor.find("a_" * 5000) == []


def test_progress_is_reported_during_a_long_text(redactor):
    done = []
    redactor.find(FILLER * 2000, on_progress=done.append)
    assert len(done) > 2
    assert done == sorted(done)
    assert done[-1] == len(FILLER) * 2000


def test_text_longer_than_the_models_window_is_screened_whole(redactor):
    filler = "The weather stayed mild and nothing much happened that week. "
    text = "".join(f"{filler * count}We met Ingrid Halvorsen there. " for count in range(12, 20))
    shown = redactor.redact(text)
    assert shown.count("[REDACTED]") == 8
    assert "Halvorsen" not in shown


def test_the_users_own_names(tmp_path):
    (tmp_path / "names.txt").write_bytes("\ufeffRiver Table\r\n\r\nJo\r\n".encode())
    own = with_options(names_file=str(tmp_path / "names.txt"))
    assert (
        own.redact("so table's sore and jo is jolly")
        == "so [REDACTED] sore and [REDACTED] is jolly"
    )


def test_words_to_keep_stay_unless_a_title_or_a_label_names_them(redactor):
    own = with_options(keep=["Bair Hugger", "okafor", "ZX-48213"])
    text = "We used the Bair Hugger, as Okafor says, with kit ZX-48213."
    assert redactor.redact(text).count("[REDACTED]") == 3
    assert own.redact(text) == text
    assert own.redact("Dr Okafor. MRN: ZX-48213") == "[REDACTED]. MRN: [REDACTED]"


def test_a_tasks_lists_cannot_be_guessed_from_its_digest(tmp_path, monkeypatch):
    digests = []
    for host in ("one", "two"):
        monkeypatch.setenv("THERMOGATE_HOME", str(tmp_path / host))
        digests.append(with_options(names=["Jane Example"]).digest)
    assert digests[0] != digests[1]


def test_a_damaged_lexicon_is_written_again(tmp_path):
    from thermogate_phi.lexicon import Lexicon

    (file := tmp_path / "lexicon.npz").write_bytes(b"PK\3\4" + bytes(100))
    drug, name = Lexicon(file).look_up(["eliquis", "okafor"])
    assert drug.drug
    assert name.only_name


@pytest.mark.skipif(
    "THERMOGATE_PHI_DATA" not in os.environ,
    reason="set THERMOGATE_PHI_DATA to the folder with the public text",
)
@pytest.mark.parametrize(
    ("name", "least_caught"), [("asq_written", 0.985), ("asq_spoken", 0.97), ("consultations", 0)]
)
def test_the_held_out_half_of_the_public_text(redactor, benchmark_module, name, least_caught):
    caught, total, spoilt, _ = benchmark_module.score(redactor.find, benchmark_module.load(name))
    assert caught >= least_caught * total
    assert spoilt <= 0.02


class TestConformance(ScreenerConformance):
    plugin = "phi"
    identifiers = [("Ring 415 555 0134.", "415 555 0134"), ("Ask Mrs Okonkwo today.", "Okonkwo")]
