"""`--field`, `--schema` and CSV, and resuming documents and video in either format."""

import csv
import io
import json

import pytest

from documents import make_pdf, make_video
from helpers import cli, lines, synthetic

FIELDS = "--field", "total", "--field", "date of birth"


@pytest.fixture
def output(bench):
    return bench.folder / "out.csv"


@pytest.fixture
def run(bench, output):
    def run(*arguments, output=output, settings=None, **options):
        task = bench.task(synthetic("only", **{"text": "610"} | options), **settings or {})
        return cli("run", "--json", "--task", task, "--output", output, "--resume", *arguments)

    return run


@pytest.fixture
def pdf(bench):
    (bench.folder / "a.pdf").write_bytes(make_pdf(3))
    return bench.folder / "a.pdf"


def read_rows(file, delimiter=","):
    if file.suffix == ".jsonl":
        return lines(file.read_text())
    with open(file, encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream, delimiter=delimiter))


def pages_run(done):
    return [line["page"] for line in lines(done.stdout)]


def test_each_field_gets_a_column_a_key_and_a_line(bench, output, pdf, run):
    replies = {"yes or no": "Yes", "total": "$610", "birth": "1 May 1990", "page": "7"}
    done = run(pdf, *FIELDS, "--field", "page", replies=replies)
    rows = read_rows(output)
    assert list(rows[0])[:7] == [
        *("input", "page", "time_ms", "reason"),
        *("total", "date of birth", "field:page"),
    ]
    assert [row["page"] for row in rows] == ["1", "2", "3"]
    assert {(row["total"], row["field:page"]) for row in rows} == {("$610", "7")}
    fields = {"total": "$610", "date of birth": "1 May 1990", "page": "7"}
    assert [line["fields"] for line in lines(done.stdout)] == [fields] * 3

    def shown(**options):
        task = bench.task(synthetic("only", replies=replies, **options))
        return cli("run", bench.image, "--task", task, *FIELDS).stdout.splitlines()[1:]

    assert shown() == ["  total:          $610", "  date of birth:  1 May 1990"]
    assert shown(doubt=0.9) == ["  total:          (not found)", "  date of birth:  (not found)"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--field", "total", "--prompt", "Why?"], "can't be combined with --prompt"),
        (["--field", " "], "must not be blank"),
        (["-"], "give either - for standard input, or files"),
        (["--live"], "are for video on standard input"),
    ],
)
def test_options_that_cannot_work_are_refused(bench, arguments, cause):
    refused = cli("run", bench.image, *arguments)
    assert refused.exit_code == 2
    assert cause in refused.stderr


def test_a_cell_that_a_spreadsheet_would_run_stays_text(bench, output, run, monkeypatch):
    cells = {
        "=1+1": "'=1+1",
        "+44 20": "'+44 20",
        "-1+2": "'-1+2",
        "@SUM(A1)": "'@SUM(A1)",
        "\t=1": "'\t=1",
        " \n=1": "' \n=1",
        "-12.50": "-12.50",
        'a,"b";\nc £5': 'a,"b";\nc £5',
    }
    answer = {f"key {number}": text for number, text in enumerate(cells)} | {"=list": [1, None]}
    schema = bench.folder / "schema.json"
    schema.write_text(json.dumps({"properties": {key: {} for key in answer}}))
    monkeypatch.chdir(bench.folder)
    bench.image.rename("=cmd.png")
    run("=cmd.png", "--schema", schema, text=json.dumps(answer))
    [row] = read_rows(output)
    assert [row[f"key {number}"] for number in range(len(cells))] == list(cells.values())
    assert row["input"] == "'=cmd.png"
    assert row["'=list"] == "[1, null]"
    assert json.loads(row["text"]) == answer
    assert run("=cmd.png", "--schema", schema, text=json.dumps(answer)).stdout == ""


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_batch_goes_on_from_the_page_or_frame_that_it_had_reached(bench, pdf, run, name):
    video, output = bench.folder / "b.mkv", bench.folder / name
    video.write_bytes(make_video(30))
    assert run(pdf, video, output=output).exit_code == 0
    whole = output.read_bytes().splitlines(keepends=True)
    expected = [(row["page"], row["time_ms"], row["reason"]) for row in read_rows(output)]
    assert len(expected) == 6

    for missing in (5, 2, 0):
        kept = b"".join(whole[: len(whole) - missing])
        output.write_bytes(kept)
        assert len(lines(run(pdf, video, output=output).stdout)) == missing
        assert output.read_bytes().startswith(kept)
        rows = read_rows(output)
        assert [(row["page"], row["time_ms"], row["reason"]) for row in rows] == expected


def test_held_pages_and_an_edited_document_run_again(bench, output, pdf, run):
    bench.set(thermal="critical")
    assert run(pdf).exit_code == 3
    assert [row["page"] for row in read_rows(output)] == ["1", "2", "3"]
    bench.set()
    assert pages_run(run(pdf)) == [1, 2, 3]
    assert [row["reason"] for row in read_rows(output)] == ["ready"] * 3
    pdf.write_bytes(make_pdf(2))
    assert pages_run(run(pdf)) == [1, 2]


def test_a_csv_cut_anywhere_in_a_row_is_resumed(bench, output, pdf, run):
    options = {"text": 'é "x"'}
    run(pdf, **options)
    whole = output.read_bytes()
    last_row = whole.rindex(b"\r\n", 0, -2) + 2
    in_a_character = whole.rindex("é".encode()) + 1
    for cut, padding, pages in [
        (last_row + 1, b"", [3]),
        (last_row, bytes(50), [3]),
        (in_a_character, b"", [3]),
        (whole.rindex(b'"",'), b"", [3]),
        (len(whole) - 3, b"", [3]),
        (len(whole) - 2, b"", []),
    ]:
        output.write_bytes(whole[:cut] + padding)
        assert pages_run(run(pdf, **options)) == pages
        assert [row["text"] for row in read_rows(output)] == [options["text"]] * 3


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig")])
def test_a_csv_saved_again_by_a_spreadsheet_is_resumed(output, pdf, run, delimiter, encoding):
    run(pdf, *FIELDS)
    first, _, third = read_rows(output)
    first |= {"total": "1.234,50", "truncated": "FALSE", "page": "1.0", "checked by": "Zoë"}
    saved = io.StringIO()
    writer = csv.DictWriter(saved, sorted(first), delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows([third, {}, first, {"total": "=SUM(A1:A2)"}])
    output.write_text(saved.getvalue().rstrip("\n"), encoding=encoding)

    assert pages_run(run(pdf, *FIELDS)) == [2]
    rows = read_rows(output, delimiter)
    assert [row["page"] for row in rows] == ["3", "", "1.0", "", "2"]
    assert rows[2] == first
    assert rows[3]["total"] == "=SUM(A1:A2)"


def test_a_held_row_that_a_person_filled_in_is_kept(bench, output, run):
    bench.image.write_bytes(b"not an image")
    run(bench.image, *FIELDS)
    output.write_bytes(output.read_bytes().replace(b'"invalid_input",""', b'"invalid_input","7"'))
    for _ in range(2):
        run(bench.image, *FIELDS)
        assert [row["total"] for row in read_rows(output)] == ["7", ""]


def test_a_csv_that_cannot_be_resumed_is_left_alone(output, pdf, run):
    run(pdf, *FIELDS)
    text = output.read_text(encoding="utf-8-sig")
    for data, cause in [
        (text.encode("utf-16"), "not UTF-8"),
        (text.replace("ready", "prêt", 1).encode("cp1252"), "not UTF-8"),
        (text.replace('"total"', '"sum"').encode(), 'no column "total"'),
        (text.replace('"{', '"', 1).encode(), "resume cell of row 2"),
        (b"name,age\nAda,36\n", 'one named "resume"'),
    ]:
        output.write_bytes(data)
        refused = run(pdf, *FIELDS)
        assert refused.exit_code == 2
        assert cause in refused.stderr
        assert output.read_bytes() == data


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_other_fields_or_another_question_are_refused(bench, pdf, run, name):
    output = bench.folder / name
    run(pdf, *FIELDS, output=output)
    for other in (FIELDS[:2], (*FIELDS, "--field", "tax"), (), (*FIELDS, "--detail", "low")):
        refused = run(pdf, *other, output=output)
        assert refused.exit_code == 2
        assert "another prompt or other fields" in refused.stderr
    assert run(pdf, *FIELDS[2:], *FIELDS[:2], output=output).exit_code == 0


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_another_screener_is_refused_unless_asked_for(bench, pdf, run, name):
    def run_screened(words, *arguments):
        screener = {"provider": "synthetic", "options": {"text": words}}
        settings = {"screen": True, "screener": screener}
        return run(pdf, *arguments, output=bench.folder / name, settings=settings)

    assert run_screened("Ada").exit_code == 0
    refused = run_screened("Grace")
    assert refused.exit_code == 2
    assert "the screener has changed" in refused.stderr
    assert run_screened("Grace", "--mix-models").exit_code == 0
