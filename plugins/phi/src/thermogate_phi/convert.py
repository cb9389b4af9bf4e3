"""From a token-classification checkpoint to int8 ONNX. Only `fetch` imports this."""

import logging
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic


class _Logits(torch.nn.Module):  # type: ignore[misc]
    """Each text is run alone and unpadded, so the graph needs no mask."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any) -> Any:
        return self.model(input_ids=input_ids).logits


def convert(source: str, folder: Path) -> None:
    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        source, use_safetensors=True, trust_remote_code=False, attn_implementation="eager"
    )
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    model.config.to_json_file(folder / "config.json", use_diff=False)
    example = torch.tensor([tokenizer.encode("Some words to trace with.")])
    full = folder / "float.onnx"
    logging.disable(logging.WARNING)  # Both steps give advice that a user can do nothing about.
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _Logits(model).eval(),
                (example,),
                full,
                input_names=["input_ids"],
                dynamic_axes={"input_ids": {1: "tokens"}},
                opset_version=17,
                dynamo=False,
            )
            # Seven bits, since eight overflow in the multiply-add of x86 processors without VNNI.
            quantize_dynamic(
                full,
                folder / "model.onnx",
                per_channel=True,
                reduce_range=True,
                weight_type=QuantType.QInt8,
            )
    finally:
        logging.disable(logging.NOTSET)
    full.unlink()
