"""Checks for `__post_init__`. Each names the field and never repeats the value."""

import math
import re
from enum import Enum
from itertools import repeat
from typing import TypeGuard, TypeVar

from msgspec import Struct
from msgspec.structs import force_setattr

from thermogate.contracts.errors import ContractError

MAX_MEMORY_BYTES = 2**63 - 1

_DIGEST = re.compile(r"[0-9a-f]{64}")
_COLLECTIONS = (tuple, list, set, frozenset)
_T = TypeVar("_T")


def is_finite(value: object) -> TypeGuard[float]:
    """Whether this is a real number: not a bool, NaN or infinity."""
    if isinstance(value, float):
        return math.isfinite(value)
    return type(value) is int and abs(value) <= MAX_MEMORY_BYTES


def check_finite(field: str, value: object) -> None:
    if not (type(value) is float and math.isfinite(value)) and not is_finite(value):
        raise ContractError(f"{field} must be a finite number")


def check_whole(
    field: str,
    value: object,
    low: int,
    high: int = MAX_MEMORY_BYTES,
    error: type[ContractError] = ContractError,
) -> None:
    if type(value) is not int or not low <= value <= high:
        raise error(f"{field} must be a whole number from {low:,} to {high:,}")


def check_type(
    field: str, value: object, kind: type, error: type[ContractError] = ContractError
) -> None:
    if not isinstance(value, kind):
        raise error(f"{field} must be of type {kind.__name__}")


def check_digest(field: str, value: object) -> None:
    if not isinstance(value, str) or not _DIGEST.fullmatch(value):
        raise ContractError(f"{field} must be 64 lower-case hex characters")


def check_label(field: str, value: object) -> None:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= 128 or not value.isprintable():
        raise ContractError(f"{field} must be 1 to 128 printable characters")


def utf8_size(field: str, value: object) -> int:
    """Check that a value is valid text, and return its size in UTF-8 bytes."""
    if isinstance(value, str):
        try:
            return len(value.encode())
        except UnicodeEncodeError:
            pass  # Raise outside this block: chaining this exception would leak the text.
    raise ContractError(f"{field} must be valid Unicode text")


def freeze_items(
    record: Struct, field: str, kind: type[_T], error: type[ContractError] = ContractError
) -> tuple[_T, ...]:
    """Store a field's collection as a tuple, so that the caller's list can't change the record."""
    items = getattr(record, field)
    if not isinstance(items, _COLLECTIONS) or not all(map(isinstance, items, repeat(kind))):
        raise error(f"{field} must be a sequence of {kind.__name__}")
    frozen = tuple(items)
    force_setattr(record, field, frozen)
    return frozen


def freeze_choice(record: Struct, field: str, choices: type[Enum]) -> None:
    """Store a field as its enum member, whether it was given as the member or as its value."""
    value = getattr(record, field)
    for member in choices:
        if member == value:
            force_setattr(record, field, member)
            return
    raise ContractError(f"{field} must be one of: {', '.join(map(str, choices))}")
