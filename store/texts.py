"""Removes characters that cannot be stored or safely printed from strings."""

from __future__ import annotations

import json
from typing import Any


def storable(text: str) -> str:
    """Replace each byte that Python could not decode, as in a file name, by "?"."""
    return text.encode(errors="replace").decode()


def from_json(text: str) -> Any:
    """``json.loads`` with ``storable`` strings. JSON can escape undecodable bytes, and pandas rejects them."""
    value = json.loads(text)
    return json.loads(storable(json.dumps(value, ensure_ascii=False))) if "\\ud" in text else value


def printable(text: str) -> str:
    """Replace control characters, which a terminal would interpret, by "?". Newlines stay."""
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in text)
