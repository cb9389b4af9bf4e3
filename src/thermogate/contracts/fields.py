"""Named values to read from an image, such as an invoice's total."""

from collections.abc import Sequence

from msgspec.structs import force_setattr

from thermogate.contracts.calls import Private
from thermogate.contracts.checks import utf8_size
from thermogate.contracts.errors import ContractError

MAX_FIELDS = 64
MAX_NAME_BYTES = 200


class Fields(Private, frozen=True):
    """Give this in place of a prompt, and the result's `fields` has a value or `None` for each."""

    names: Sequence[str]

    def __post_init__(self) -> None:
        if not isinstance(self.names, list | tuple):
            raise ContractError('fields must be a list of names, such as ["total", "date"]')
        for name in self.names:
            if utf8_size("a field's name", name) > MAX_NAME_BYTES or not name.strip():
                raise ContractError(
                    f"a field's name must not be blank, and at most {MAX_NAME_BYTES} bytes"
                )
        names = tuple(dict.fromkeys(name.strip() for name in self.names))
        if not 0 < len(names) <= MAX_FIELDS:
            raise ContractError(f"fields must number from 1 to {MAX_FIELDS}")
        force_setattr(self, "names", names)
