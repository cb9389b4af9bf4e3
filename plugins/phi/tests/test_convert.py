"""The converted graph against transformers, on tiny models with random weights."""

import numpy as np
import onnxruntime
import pytest

import thermogate as tg
from thermogate.adapters import Checkpoint
from thermogate_phi.convert import convert

SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def save_model(folder, architecture):
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=50, num_labels=3, initializer_range=0.1, **SIZES
    )
    model = transformers.AutoModelForTokenClassification.from_config(config).eval()
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("[CLS]\n[SEP]\n[UNK]\n")
    return model


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["bert", "distilbert", "roberta", "xlm-roberta"])
def test_the_graph_gives_the_originals_logits(tmp_path, architecture):
    torch = pytest.importorskip("torch")
    model = save_model(tmp_path / "source", architecture)
    convert(Checkpoint(tmp_path / "source"), tmp_path)
    ids = np.arange(4, 28).reshape(2, 12)
    [logits] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input_ids": ids})
    expected = model(torch.tensor(ids)).logits.detach().numpy()
    assert np.abs(logits - expected).max() < 0.1 * np.abs(expected).max()


def test_another_architecture_is_refused_with_a_workaround(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "deberta-v2"}')
    with pytest.raises(tg.ConfigurationError, match="Export any other to ONNX"):
        convert(Checkpoint(tmp_path), tmp_path)
