"""fields read right from the real receipts that nothing was tuned on, in int8 beside float32.

THERMOGATE_RECEIPTS names a folder of receipts with their `fields.jsonl`. Each field is one
unchecked question at high detail, so that only rounding differs. It takes about 10 s a receipt.
"""

import thermogate
from known_documents import Document, is_right, receipts
from support import SMALL, row

PRECISIONS = ("int8", "float32")


def fetched_task(precision: str) -> thermogate.Task:
    from thermogate_onnx import thermogate_providers

    options = {"precision": precision, "split": True}
    [offer] = thermogate_providers(SMALL, thermogate.Options(options))
    if not offer.is_fetched():
        offer.fetch()
    return thermogate.Task.from_dict(
        {
            "allow_unmonitored_heat": True,
            "modes": [{"provider": "onnx", "model": SMALL, "options": options}],
            "limits": {"max_output_tokens": 32, "max_prompt_bytes": 200},
        }
    )


def mark_fields(engine: thermogate.Engine, documents: list[Document]) -> list[bool]:
    """Whether each field that a receipt has was read right."""
    marks = []
    for document in documents:
        for name, truth in document.fields.items():
            if truth is not None:
                result = engine.run(document.file, f"What is the {name}? Give a very brief answer.")
                assert result.ready, result.reason
                marks.append(is_right(result.text, truth))
    return marks


def main() -> None:
    documents = receipts(tuning=False)
    if not documents:
        print("Skipped: set THERMOGATE_RECEIPTS to the folder of receipts.")
        return
    marks = []
    for precision in PRECISIONS:
        with thermogate.Engine(fetched_task(precision)) as engine:
            marks.append(mark_fields(engine, documents))
    pairs = list(zip(*marks, strict=True))
    shares = (f"{sum(each)} ({sum(each) / len(each):.1%})" for each in marks)
    row("Fields", "Right in int8", "Right in float32", "Only int8", "Only float32")
    row(len(pairs), *shares, pairs.count((True, False)), pairs.count((False, True)))
