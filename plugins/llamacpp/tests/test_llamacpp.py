"""Real models. `thermogate fetch` must have run."""

import subprocess
import sys
from pathlib import Path

import pytest

from ggufs import smollm_gguf
from thermogate.testing import ProviderConformance

pytestmark = pytest.mark.model
EXAMPLE = Path(__file__).parents[3] / "examples/gguf/chat.py"


class TestConformance(ProviderConformance):
    plugin = "llamacpp"
    model = "HuggingFaceTB/SmolVLM-256M-Instruct"


def test_the_example_answers():
    smollm_gguf()
    assert "Paris" in subprocess.check_output([sys.executable, EXAMPLE], text=True)
