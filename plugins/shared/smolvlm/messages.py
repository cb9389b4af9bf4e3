"""Preparing messages for the chat template of any model."""

import re
from collections.abc import Iterable
from typing import Any

TOKEN_BREAK = "\ud800"
"""Marks a place that no token may span. No valid text holds a lone surrogate."""


class ControlTokens:
    """The spellings that a tokenizer would turn into control tokens, such as <|im_end|>."""

    def __init__(self, spellings: Iterable[str]) -> None:
        choices = "|".join(re.escape(each) for each in spellings if len(each) > 1)
        self._first_character = re.compile(f"(?={choices or '(?!)'}).", re.DOTALL)

    def cut(self, text: str, mark: str) -> str:
        """The text with `mark` after the first character of each, so that it stays plain text."""
        return self._first_character.sub(lambda match: match[0] + mark, text)


def as_strings(messages: list[dict[str, Any]], image_mark: str = "") -> list[dict[str, Any]]:
    """The messages with each one's parts joined, as the templates of text models take them."""
    return [
        message | {"content": "".join(part.get("text", image_mark) for part in message["content"])}
        for message in messages
    ]
