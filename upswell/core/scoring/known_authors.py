"""Who has posted before: a Bloom filter that sets all of an author's bits in one word.

It never forgets an author that was added. It takes 2 bytes an author, and then mistakes about one stranger
in 200 for a known author. Past `MAX_WORDS` it mistakes more of them, which counts against nobody.
"""

from dataclasses import dataclass

import numpy as np

AUTHORS_PER_WORD = 4
MAX_WORDS = 1 << 24  # 128 MB
_BITS_PER_AUTHOR = 5


@dataclass
class KnownAuthors:
    bits: np.ndarray  # uint64; filters of one size merge by `|`

    @classmethod
    def sized(cls, authors: int) -> "KnownAuthors":
        return cls(np.zeros(min(authors // AUTHORS_PER_WORD + 64, MAX_WORDS), np.uint64))

    def add(self, authors: np.ndarray) -> None:
        np.bitwise_or.at(self.bits, *self._places(authors))

    def contains(self, authors: np.ndarray) -> np.ndarray:
        words, masks = self._places(authors)
        return self.bits[words] & masks == masks

    def _places(self, authors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Authors are hashes already: the high half picks the word, and the low half its bits."""
        masks = np.zeros(len(authors), np.uint64)
        for step in range(_BITS_PER_AUTHOR):
            masks |= np.uint64(1) << (authors >> 6 * step & 63)
        return ((authors >> 32) * len(self.bits) >> 32).astype(np.intp), masks
