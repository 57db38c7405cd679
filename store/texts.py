"""What a text must lose before it is stored: bytes that are no characters, and secrets."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

MASK = "***"
_SECRET_WORD = r"(?:passw|passphrase|pwd|secret|token(?!s|i[sz])|credential|auth(?!or(?!i[sz]))|[a-z][-_]key\b|apikey)"
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}|^-*(?:key|pass)$", re.IGNORECASE)
_IN_ANY_TEXT = re.compile(
    r"(://[^/\s:@]*:)[^/\s]+(?=@)"  # a URL's password
    rf"|([?&;][\w-]{{0,40}}(?:{_SECRET_WORD}|sig|key)[\w-]{{0,40}}=)[^&;\s'\"]+"
    r"|(Bearer )[\w.~+/=-]+"
    r"|()\b(?-i:AKIA[A-Z0-9]{16}|(?:gh[pousr]_|github_pat_|hf_|sk-|xox[abp]-|eyJ)[\w.-]{20,})",
    re.IGNORECASE,
)
_ASSIGNED = re.compile(
    rf"""((?:{_SECRET_WORD}\w{{0,40}}|["']key)["']?\]?\s*(?::\s*str\s*)?[=:]\s*\(?[bfr]*(["']))(?:(?!\2).)+""",
    re.IGNORECASE,
)


def storable(text: str) -> str:
    """With "?" for each byte that Python could not decode, as in a file's name."""
    return text.encode(errors="replace").decode()


def from_json(text: str) -> Any:
    """JSON can carry such bytes as escapes, and pandas refuses them."""
    value = json.loads(text)
    return json.loads(storable(json.dumps(value, ensure_ascii=False))) if "\\ud" in text else value


def masked(text: str) -> str:
    """Of code or a message. It keeps its lines."""
    text = _IN_ANY_TEXT.sub(lambda found: found[found.lastindex or 0] + MASK, storable(text))
    return _ASSIGNED.sub(rf"\1{MASK}", text)


def masked_arguments(arguments: Sequence[str]) -> list[str]:
    kept = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        name, equals, _ = argument.partition("=")
        if before.startswith("-") and "=" not in before and _SECRET_NAME.search(before) and argument[:2] != "--":
            kept.append(MASK)
        else:
            kept.append(masked(f"{name}={MASK}" if equals and _SECRET_NAME.search(name) else argument))
    return kept
