"""Runs one request through the caller's own gate, and its answer through a text guard."""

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
    """The result of `generate_if_admitted`."""

    reason: GateReason
    text: str | None
    """`None` on a hold. Empty if the gate released the answer but the guard withheld it."""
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
    """Run a prompt through the gate, and its answer through the guard.

    `asset_digest` identifies the source document. For an image, it must be the SHA-256 of the
    image's bytes. Without a guard or the right digest, no text is released.
    """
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
    text = None
    envelope = None
    if outcome.value is not None:
        text = ""
        envelope = ReleaseEnvelope.PHI_UNCERTAINTY
        if guard:
            text, envelope = guard.release(outcome.value.text, asset_digest, identifiers)
    return GuardedOutcome(outcome.reason, text, envelope, outcome.mode_index, outcome.report_json)
