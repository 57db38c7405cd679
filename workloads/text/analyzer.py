"""Turns text into terms, in the same way for documents and for queries."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import Stemmer

from dask_ballast.workloads.text.stopwords import STOPWORDS

_WORD = re.compile(r"\w\w+")
# Scripts from Hebrew to Khmer write vowels as combining marks, which Python's \w does not match.
_MARKS = "".join(mark for mark in map(chr, range(0x590, 0x1800)) if unicodedata.category(mark).startswith("M"))
_WORD_WITH_MARKS = re.compile(rf"\w[\w{_MARKS}]+")


def tokens(text: str) -> list[str]:
    if text.isascii():
        return _WORD.findall(text.lower())
    # Normalise first: a combining accent is not a word character, and would split its word.
    return _WORD_WITH_MARKS.findall(unicodedata.normalize("NFC", text).lower())


@dataclass(frozen=True)
class Analyzer:
    stemmer: str = "none"
    stopwords: str = "none"

    def terms(self, words: Sequence[str]) -> list[str | None]:
        """Each token's term, or None for a stop word. Give it distinct tokens: stemming is slow."""
        stopped = set(STOPWORDS.get(self.stopwords, "").split())
        stems = words if self.stemmer == "none" else Stemmer.Stemmer(self.stemmer, 0).stemWords(words)
        return [None if word in stopped else stem for word, stem in zip(words, stems, strict=True)]
