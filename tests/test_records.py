import math
import subprocess
import sys

import msgspec
import pytest
from rich.pretty import pretty_repr

import thermogate as tg
from helpers import ENVELOPE, PROFILE, REQUEST, SECRET, Rig

DIGEST = "a" * 64
METADATA = tg.LocalProviderMetadata("torch", DIGEST, DIGEST)
RUNTIME = tg.RuntimeMetadata(METADATA, 1.0, 1)
BUDGET = tg.EdgeBudget(100, 100, 100)
MODE = tg.LocalMode(DIGEST, DIGEST, ENVELOPE, 0)
READING = tg.PlatformObservation(0.0)
RESULT = tg.VLMResult(DIGEST, RUNTIME, SECRET)
NOT_NUMBERS = [True, math.nan, math.inf, "1", 10**400]

BAD_VALUES = [
    (READING, "observed_at", [*NOT_NUMBERS, None]),
    (READING, "thermal", [0, "nominal", tg.MemoryPressure.NORMAL]),
    (READING, "memory_pressure", [0, tg.ThermalState.NOMINAL]),
    (READING, "available_bytes", [*NOT_NUMBERS, -1, 1.5]),
    (READING, "headroom_c", NOT_NUMBERS),
    (BUDGET, "max_latency_ms", [*NOT_NUMBERS, 0, -1]),
    (BUDGET, "max_queue_ms", [*NOT_NUMBERS, 0, 3_600_001]),
    (BUDGET, "max_output_age_ms", [*NOT_NUMBERS, 99]),
    (BUDGET, "max_observation_age_ms", [*NOT_NUMBERS, 0]),
    (BUDGET, "window", [True, 0, 1025, 2.0]),
    (BUDGET, "max_operations", [True, 0, 1_000_001]),
    (PROFILE, "modality", ["smell", None]),
    (PROFILE, "required_features", ["text", [1], [""]]),
    (ENVELOPE, "capabilities", [["image"], ENVELOPE.capabilities * 2]),
    (MODE, "adapter_digest", ["A" * 64, "a" * 63, DIGEST + "\n", None]),
    (MODE, "required_available_bytes", [*NOT_NUMBERS, -1]),
    (MODE, "max_thermal", [tg.ThermalState.CRITICAL, 1]),
    (MODE, "max_memory_pressure", [tg.MemoryPressure.CRITICAL]),
    (REQUEST.image, "data", [b"", SECRET, bytearray(b"x"), bytes(32 * 2**20 + 1)]),
    (REQUEST.image, "media_type", ["text/plain", SECRET]),
    (REQUEST.image, "width", [True, 0, 12_500_001]),
    (REQUEST.prompt, "text", ["", " ", f"{SECRET}\ud800", b"x"]),
    (REQUEST.prompt, "max_output_tokens", [True, 0]),
    (REQUEST, "regions", [[tg.ImageRegion(4, 4, 5, 1)], [(0, 0, 1, 1)]]),
    (METADATA, "requires_network", [0, None]),
    (RUNTIME, "duration_ms", [*NOT_NUMBERS, -1]),
    (RESULT, "evidence", [[tg.RegionEvidence(0, 0, 999)]]),
]


@pytest.mark.parametrize(("record", "field", "values"), BAD_VALUES, ids=[v[1] for v in BAD_VALUES])
def test_a_bad_value_names_its_field_and_no_content(record, field, values):
    for value in values:
        with pytest.raises(ValueError, match=field) as caught:
            type(record)(**msgspec.structs.asdict(record) | {field: value})
        assert SECRET not in repr((caught.value, caught.value.__context__))


def test_records_are_frozen_and_keep_no_list_of_the_callers():
    features = ["colour"]
    profile = tg.ModalityProfile("p", "image", features)
    features.append("depth")
    assert profile.required_features == ("colour",)
    with pytest.raises(AttributeError):
        REQUEST.prompt = None


@pytest.mark.parametrize("show", [repr, str, pretty_repr])
def test_no_repr_shows_content(show):
    result = tg.Result(input=SECRET, reason=tg.GateReason.READY, text=SECRET)
    for record in (REQUEST, REQUEST.image, RESULT, Rig().run(), result, tg.Task(prompt=SECRET)):
        assert SECRET not in show(record)


def test_a_request_digest_covers_every_part():
    image, prompt, replace = REQUEST.image, REQUEST.prompt, msgspec.structs.replace
    requests = [
        REQUEST,
        tg.VLMRequest(image, prompt, [tg.ImageRegion(0, 0, 1, 1)]),
        *(
            tg.VLMRequest(replace(image, **change), prompt)
            for change in ({"data": b"x"}, {"media_type": "image/gif"}, {"width": 9}, {"height": 9})
        ),
        *(
            replace(REQUEST, prompt=replace(prompt, **{key: "x" if key == "text" else 7}))
            for key in ("text", "max_output_tokens", "max_output_bytes", "seed")
        ),
    ]
    assert len({request.digest for request in requests}) == len(requests)
    assert tg.VLMRequest(image, prompt).digest == REQUEST.digest
    assert REQUEST.digest is REQUEST.digest


def test_an_adapter_digest_covers_backend_model_and_preprocessing():
    def digest(*fields):
        return tg.vlm_adapter_digest(tg.LocalProviderMetadata(*fields))

    other = "b" * 64
    assert digest(tg.RuntimeBackend.TORCH, DIGEST, other) == digest("torch", DIGEST, other)
    fields = [("torch", DIGEST, other), ("hailo", DIGEST, other), ("torch", other, DIGEST)]
    assert len({digest(*each) for each in fields}) == 3


def test_every_public_name_imports():
    assert all(getattr(tg, name) is not None for name in tg.__all__)


def test_importing_loads_no_plugin_command_or_runtime():
    script = "import sys, thermogate; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = ("thermogate.builtin", "thermogate.cli", "thermogate_", "click", "rich", "PIL", "torch")
    assert not [name for name in loaded if name.startswith(heavy)]
