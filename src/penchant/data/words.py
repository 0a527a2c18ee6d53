"""Free text as words. Costly steps run on the distinct pieces of the text, which are far fewer than its words."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from penchant.data.column import matches
from penchant.linalg.csr import CSR

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
"""The letters of scripts that put no spaces between words."""


class Terms(NamedTuple):
    names: Any
    """An Arrow array of distinct text."""
    rows: CSR
    """How often each cell has each name."""

    @classmethod
    def of(cls, lists: Any) -> Terms:
        """From an Arrow array with a list of names for each cell."""
        coded = pc.dictionary_encode(lists.flatten())
        indptr, indices = lists.offsets.to_numpy().astype(np.int64), coded.indices.to_numpy()
        return cls(coded.dictionary, CSR(indptr, indices, np.ones(len(indices), np.float32), len(coded.dictionary)))

    @classmethod
    def of_lists(cls, lists: list[list[str]]) -> Terms:
        return cls.of(pa.array(lists, pa.list_(pa.large_string())))

    def split(self, into: Terms) -> Terms:
        """With each name replaced by those in its row of `into`."""
        names, parts = into
        rows = parts.take(self.rows.indices)
        return Terms(names, CSR(rows.indptr[self.rows.indptr], rows.indices, rows.data, rows.width))

    def merged(self) -> Terms:
        """Each name once in a row, and none that is empty."""
        rows = self.rows.where(pc.not_equal(self.names, "").to_numpy(zero_copy_only=False)[self.rows.indices])
        return Terms(self.names, rows.canonical(add=True))


def words_of(text: Any) -> Terms:
    """In lower case and without a plural's s. Where a script has no spaces, each pair of letters is a word."""
    pieces = Terms.of(pc.utf8_split_whitespace(text.cast(pa.large_string()).fill_null("")))
    plain = pc.utf8_lower(pc.utf8_normalize(pieces.names, "NFKC"))
    plain = pc.replace_substring_regex(plain, r"[^\p{L}\p{M}\p{N}]+", " ")
    plain = pc.replace_substring_regex(plain, r"([a-z]{2}[a-rt-z])s\b", r"\1")
    unspaced = matches(plain, f".*{UNSPACED}.*")
    if unspaced.any():
        plain = pc.replace_substring_regex(plain, f"{UNSPACED}+", r" \0 ")
    words = pieces.split(Terms.of(pc.utf8_split_whitespace(plain)))
    if unspaced.any():
        runs = zip(words.names.to_pylist(), matches(words.names, f"{UNSPACED}{{2,}}"), strict=True)
        pairs = [[run[at : at + 2] for at in range(len(run) - 1)] if is_run else [run] for run, is_run in runs]
        words = words.split(Terms.of_lists(pairs))
    return words.merged()
