"""Writes a store's small JSON files."""

from __future__ import annotations

import json
from pathlib import Path


def write_json(path: Path, value: object) -> None:
    """A reader sees the old file or the new one, and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (draft := path.with_name(f"{path.name}.new")).write_text(json.dumps(value, indent=2), "utf-8")
    draft.replace(path)
