"""Named fields: a value where there is evidence for one, and otherwise `None`."""

import json

import pytest

import thermogate as tg
from helpers import SECRET, synthetic

FIELDS = tg.Fields(["total", "date"])
REPLIES = {"What is the total": "$610.00.", "What is the date": "3 May 2026"}


def read(bench, fields=FIELDS, settings=None, **options):
    mode = synthetic("only", **{"replies": REPLIES} | options)
    with bench.engine(mode, **settings or {}) as engine:
        return engine.run(bench.image, fields)


def test_each_field_has_its_value_without_the_sentence_end(bench):
    result = read(bench)
    assert result.fields == {"total": "$610.00", "date": "3 May 2026"}
    assert json.loads(result.text) == result.fields
    assert result.input == str(bench.image)


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("The total is 31.55.", "31.55"),
        ("TOTAL: 31.55", "31.55"),
        ("Total Island Tours", "Total Island Tours"),
    ],
)
def test_a_value_is_taken_out_of_a_sentence(bench, reply, value):
    result = read(bench, replies=REPLIES | {"What is the total": reply})
    assert result.fields["total"] == value


def test_a_field_that_the_model_does_not_see_is_null(bench):
    result = read(bench, replies={"a date in": "No."} | REPLIES)
    assert result.fields == {"total": "$610.00", "date": None}


def test_a_value_that_the_model_doubts_is_null(bench):
    result = read(bench, doubt=0.6)
    assert result.ready
    assert result.fields == {"total": None, "date": None}


@pytest.mark.parametrize("reply", ["word " * 100, "."])
def test_a_value_that_is_cut_short_or_empty_is_null(bench, reply):
    result = read(bench, replies=REPLIES | {"What is the date": reply})
    assert result.fields == {"total": "$610.00", "date": None}
    assert not result.truncated


def test_a_name_in_snake_case_is_asked_as_words_and_kept_as_typed(bench):
    result = read(bench, tg.Fields(["due_date"]), replies={"What is the due date": "Friday"})
    assert result.fields == {"due_date": "Friday"}


def test_the_image_is_read_once_for_all_fields(bench):
    result = read(bench, cache=True)
    assert result.tiles == 1
    assert result.cached_tokens >= 3 * 64


def test_a_mode_that_gives_no_probabilities_is_refused_by_name(bench):
    result = read(bench, plain=True)
    assert (result.reason, result.code, result.fields) == ("invalid_input", "unsupported", None)
    assert "token probabilities" in result.detail


def test_a_failure_after_the_first_field_releases_none(bench):
    result = read(bench, script=["ok", "ok", "ok", "crash"])
    assert not result.ready
    assert (result.fields, result.text) == (None, None)


def test_a_stated_age_is_for_all_the_questions_together(bench):
    budget = {"max_latency_ms": 900, "max_output_age_ms": 900}
    many = tg.Fields([f"total {number}" for number in range(6)])
    result = read(bench, many, {"budget": budget}, latency_ms=100)
    assert (result.reason, result.fields) == ("output_expired", None)


def test_values_are_screened_where_the_task_says(bench):
    screener = {"provider": "synthetic", "options": {"text": SECRET}}
    settings = {"screen": True, "screener": screener}
    result = read(bench, settings=settings, replies={"the total?": "None due", "the date?": SECRET})
    assert result.fields == {"total": "None due", "date": "[REDACTED]"}
    assert SECRET not in result.text
    assert result.screened


@pytest.mark.parametrize("names", ["total", [], [" "], ["x" * 201], list(map(str, range(65))), [1]])
def test_bad_names_are_refused(names):
    with pytest.raises(tg.ContractError, match="field"):
        tg.Fields(names)
