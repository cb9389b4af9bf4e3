import pytest

import thermogate as tg
from thermogate.testing import ProviderConformance
from thermogate_llamacpp import thermogate_providers


@pytest.mark.model
class TestConformance(ProviderConformance):
    plugin = "llamacpp"
    model = "HuggingFaceTB/SmolVLM-256M-Instruct"


def test_a_folder_without_its_projector_says_what_it_needs(tmp_path):
    (tmp_path / "model.gguf").write_bytes(b"GGUF")
    [offer] = thermogate_providers(str(tmp_path), tg.Options())
    with pytest.raises(tg.ConfigurationError, match="mmproj"):
        offer.metadata()
