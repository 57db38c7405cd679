"""The lexicon, which every worker has: term numbers, document frequencies, score bounds and the lists' holders."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array, U, kernel

# The words as zero-terminated UTF-8, and the offset of each.
_Packed = tuple[Array, Array]


class Spellings:
    """A hash table of terms in arrays. A dict would take five times the memory, on every worker."""

    def __init__(self, terms: Sequence[str]) -> None:
        self._packed = _packed(terms)
        self._table = np.full(1 << (len(terms) * 3 // 2).bit_length(), -1, np.int32)
        _find(self._packed, self._table, self._packed, True, np.empty(len(terms), np.int64))

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in (*self._packed, self._table))

    def numbers(self, terms: Sequence[str]) -> Array:
        """Each term's number, or -1 if it is unknown."""
        found = np.empty(len(terms), np.int64)
        _find(self._packed, self._table, _packed(terms), False, found)
        return found


@dataclass(frozen=True)
class Lexicon:
    spellings: Spellings
    frequencies: Array
    # Each list's greatest impact, and a lower bound on its k-th greatest.
    maxima: Array
    kth: Array
    # A bit for each worker that holds some of the list. No bits under the local layout, where all do.
    holder_bits: Array

    def __sizeof__(self) -> int:
        arrays = (self.frequencies, self.maxima, self.kth, self.holder_bits)
        return self.spellings.__sizeof__() + sum(array.nbytes for array in arrays)

    def holders(self, terms: Array, workers: int) -> Array:
        return np.unpackbits(self.holder_bits.take(terms, axis=0), axis=1, count=workers).view(bool)


def _packed(words: Sequence[str]) -> _Packed:
    letters = np.frombuffer(bytearray("\0".join([*words, ""]), "utf-8"), np.uint8)
    return letters, np.append(0, np.flatnonzero(letters == 0) + 1)


@kernel
def _find(known: _Packed, table: Array, asked: _Packed, inserting: bool, out: Array) -> None:
    """Look the words up, or insert them, with FNV-1a hashing and linear probing."""
    (letters, starts), (wanted, places), mask = known, asked, U(len(table) - 1)
    for word in range(len(out)):
        code = U(0xCBF29CE484222325)
        for at in range(places[word], places[word + 1]):
            code = (code ^ U(wanted[at])) * U(0x100000001B3)
        slot = (code ^ code >> U(32)) & mask
        while table[slot] >= 0:
            ours, theirs = starts[table[slot]], places[word]
            while letters[ours] and letters[ours] == wanted[theirs]:
                ours, theirs = ours + 1, theirs + 1
            if letters[ours] == wanted[theirs]:
                break
            slot = (slot + U(1)) & mask
        if inserting:
            table[slot] = word
        out[word] = table[slot]
