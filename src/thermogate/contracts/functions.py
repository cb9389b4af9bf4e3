"""The request of a mode that is a function from an image to a JSON value."""

import secrets
from functools import cached_property

from thermogate.contracts.calls import Private
from thermogate.contracts.rasters import Raster
from thermogate.contracts.vision import VLMResult


class FunctionRequest(Private, frozen=True, dict=True):
    """An image with no prompt. Its answer is a `VLMResult` whose text is JSON.

    For a value of over `max_output_bytes`, the text is empty and `finish_reason` is `length`.
    """

    image: Raster
    max_output_bytes: int

    @cached_property
    def digest(self) -> str:
        """Random: it only pairs an answer with its request, and hashing can outlast the call."""
        return secrets.token_hex(32)

    def accepts(self, result: object) -> bool:
        return (
            isinstance(result, VLMResult)
            and len(result.text.encode()) <= self.max_output_bytes
            and not result.evidence
        )
