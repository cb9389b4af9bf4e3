"""One request through a gate of the caller's own, and then through a text guard."""

import hashlib
import os
import re
from collections.abc import Sequence

from thermogate.admission.gate import ThermalGate
from thermogate.contracts.calls import Private, Provider
from thermogate.contracts.errors import ContractError
from thermogate.contracts.rasters import ImageFile
from thermogate.contracts.reasons import GateReason
from thermogate.contracts.vision import ImageInput, Prompt, TextRequest, VLMRequest
from thermogate.media.images import read_file, read_image
from thermogate.privacy.guard import KnownIdentifiers, ReleaseEnvelope, TextGuard
from thermogate.task import Limits

# A URL of any scheme, or a network share. One letter and a colon is a Windows drive.
_REMOTE = re.compile(r"\s*([a-z][a-z0-9+.-]+:/|//|\\\\)", re.IGNORECASE)


class GuardedOutcome(Private, frozen=True):
    reason: GateReason
    text: str | None
    """`None` on a hold. It can be empty on `ready`, where the guard released nothing."""
    release_envelope: ReleaseEnvelope | None
    mode_index: int | None
    report_json: str

    def __repr__(self) -> str:
        return f"GuardedOutcome(reason={self.reason}, release_envelope={self.release_envelope})"


def generate_if_admitted(
    gate: ThermalGate,
    providers: Sequence[Provider],
    prompt: Prompt,
    image: ImageInput | ImageFile | None = None,
    *,
    queued_at: float,
    guard: TextGuard | None = None,
    asset_digest: str | None = None,
    identifiers: KnownIdentifiers | None = None,
) -> GuardedOutcome:
    """`asset_digest` names the source. For an image, it is the SHA-256 of the bytes given."""
    request: TextRequest | VLMRequest = TextRequest(prompt)
    if image is not None:
        if isinstance(image, str | os.PathLike) and _REMOTE.match(os.fspath(image)):
            raise ContractError("image must be local: a remote reference is never opened")
        if isinstance(image, ImageInput):
            data = image.data
        else:
            data = read_file(image, Limits().max_file_bytes)
            image = read_image(data)
        if asset_digest != hashlib.sha256(data).hexdigest():
            asset_digest = None
        request = VLMRequest(image, prompt)

    outcome = gate.run_vlm(providers, request, queued_at=queued_at)
    text, envelope = None, None
    if outcome.value is not None:
        text, envelope = "", ReleaseEnvelope.PHI_UNCERTAINTY
        if guard:
            text, envelope = guard.release(outcome.value.text, asset_digest, identifiers)
    return GuardedOutcome(outcome.reason, text, envelope, outcome.mode_index, outcome.report_json)
