import pytest

from thermogate.testing import ProviderConformance


@pytest.mark.model
class TestConformance(ProviderConformance):
    plugin = "llamacpp"
    model = "HuggingFaceTB/SmolVLM-256M-Instruct"
