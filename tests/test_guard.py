import hashlib

import pytest
from msgspec.structs import replace
from PIL import Image

import thermogate as tg
from helpers import REQUEST, Rig, Screener

ASSET = hashlib.sha256(REQUEST.image.data).hexdigest()
OTHER = "0" * 64


def generate(says, image=REQUEST.image, rig=None, **arguments):
    rig = rig or Rig()
    rig.large.alter = lambda result: replace(result, text=says)
    return tg.generate_if_admitted(
        rig.gate, rig.providers, REQUEST.prompt, image, queued_at=rig.world.now, **arguments
    )


@pytest.mark.parametrize(
    ("says", "shown"),
    [
        ("For RENE O'DELL.", "For [REDACTED]."),
        ("For rene\u0301  o dell.", "For [REDACTED]."),
        ("ForRen\u00e9\u200bOdell.", "For[REDACTED]."),
        ("Born \uff14/7/1961, says Mr Wu.", "Born [REDACTED], says Mr [REDACTED]."),
        ("Ann is planning.", "[REDACTED] is planning."),
    ],
)
@pytest.mark.parametrize("image", [REQUEST.image, None])
def test_known_identifiers_are_found_in_any_form(says, shown, image):
    guard = tg.TextGuard(Screener())
    known = guard.digest_identifiers(ASSET, ["Ren\u00e9 O'Dell", "4.7.1961", "Ann"])
    outcome = generate(says, image, guard=guard, asset_digest=ASSET, identifiers=known)
    assert outcome.reason == "ready"
    assert outcome.text == shown
    assert outcome.release_envelope == "redacted"


def test_a_policy_can_withhold_and_clean_text_is_clear(tmp_path):
    Image.new("RGB", (4, 4)).save(file := tmp_path / "scan.png")
    arguments = {
        "guard": tg.TextGuard(Screener(), policy="withhold"),
        "asset_digest": hashlib.sha256(file.read_bytes()).hexdigest(),
    }
    outcomes = generate("Mr Wu", file, **arguments), generate("A scan", file, **arguments)
    assert [(o.text, o.release_envelope) for o in outcomes] == [
        ("", "withheld"),
        ("A scan", "clear"),
    ]


def test_any_doubt_gives_empty_text():
    guard = tg.TextGuard(Screener())
    failing = Screener()
    failing.alter = lambda result: 1 / 0
    for arguments in [
        {"asset_digest": ASSET},
        {"guard": guard},
        {"guard": guard, "asset_digest": OTHER},
        {"guard": tg.TextGuard(failing), "asset_digest": ASSET},
        {
            "guard": guard,
            "asset_digest": ASSET,
            "identifiers": guard.digest_identifiers(OTHER, ["a", "b"]),
        },
        {
            "guard": guard,
            "asset_digest": ASSET,
            "identifiers": tg.TextGuard(Screener()).digest_identifiers(ASSET, ["Wu"]),
        },
    ]:
        outcome = generate("A scan", **arguments)
        assert outcome.reason == "ready"
        assert outcome.text == ""
        assert outcome.release_envelope == "phi_uncertainty"


def test_a_hold_has_no_text():
    rig = Rig()
    rig.world.thermal = tg.ThermalState.SERIOUS
    outcome = generate("A scan", rig=rig, guard=tg.TextGuard(Screener()), asset_digest=ASSET)
    assert outcome.reason == "resources"
    assert outcome.text is None
    assert outcome.release_envelope is None


@pytest.mark.parametrize("reference", ["http://127.0.0.1/a.png", "S3://b/a.png", r"\\host\a.png"])
def test_a_remote_image_is_refused(reference):
    with pytest.raises(ValueError, match="must be local"):
        generate("A scan", reference)


def test_digests_are_keyed():
    first, second = (tg.TextGuard(Screener()).digest_identifiers(ASSET, ["Wu"]) for _ in range(2))
    assert not first.digests & second.digests
    assert repr(first) == "KnownIdentifiers()"
