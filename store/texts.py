"""What a text must lose before it is stored or printed."""

from __future__ import annotations

import json
from typing import Any


def storable(text: str) -> str:
    """With "?" for each byte that Python could not decode, as in a file's name."""
    return text.encode(errors="replace").decode()


def from_json(text: str) -> Any:
    """JSON can carry such bytes as escapes, and pandas refuses them."""
    value = json.loads(text)
    return json.loads(storable(json.dumps(value, ensure_ascii=False))) if "\\ud" in text else value


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in text)
