"""Finding items by the words of their titles, or by their ids."""

from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from penchant.runtime.jit import Flags, Longs
from penchant.store.snapshot import Snapshot

_MOST_WORDS, _MOST_LETTERS = 8, 40
# Unicode does not take these letters apart, but people type them plainly.
_SPELLINGS = {"ς": "σ", "ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ı": "i", "&": " and "}
_ARTICLE = "(?: the| an?)?"


def _plain(text: Any) -> Any:
    """Lower case, without accents or apostrophes, and with one space before each word."""
    bare = pc.utf8_lower(pc.replace_substring_regex(pc.utf8_normalize(text, "NFKD"), r"[\p{Mn}'’]", ""))
    bare = reduce(lambda text, pair: pc.replace_substring(text, *pair), _SPELLINGS.items(), bare)
    return pc.replace_substring_regex(bare, r"^[^\pL\pN]*|[^\pL\pN]+", " ")


def _spaced(letters: str) -> str:
    """A pattern for these letters from the start of a word, with spaces anywhere: "spiderman" finds "Spider-Man"."""
    return " " + " ?".join(letters)


def _matching(texts: Any, pattern: str) -> Flags:
    found: Flags = pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
    return found


class TitleSearch:
    """An item without a title goes by its id."""

    def __init__(self, snapshot: Snapshot, user_counts: Longs) -> None:
        data, self.by_popularity = snapshot.dataset, np.argsort(-user_counts, kind="stable")
        names = ids = pa.array(data.items.values).cast(pa.string()).take(self.by_popularity)
        if data.titles is not None:
            titles = pa.array(data.titles.values, pa.string()).take(self.by_popularity)
            names = pc.if_else(pc.equal(titles, ""), ids, titles)
        self._items, self._titles, self._names = data.items, names, _plain(names)
        self._ids = _plain(ids) if data.items.is_text and data.titles is not None else None

    def find(self, query: str, n: int) -> Longs:
        """The closest matches first, and of equally close ones the best known."""
        words = [word[:_MOST_LETTERS] for word in _plain(pa.scalar(query)).as_py().split()[:_MOST_WORDS]]
        grades = self._title_grades(words) if words else np.zeros(len(self.by_popularity), np.int8)
        is_id = self.by_popularity == self._items.find(query.strip())
        if words and self._ids is not None:
            in_id = _matching(self._ids, pattern := _spaced("".join(words)))
            grades = np.maximum(grades, in_id)
            is_id[in_id] |= _matching(self._ids.filter(in_id), f"^{pattern} ?$")
        grades[is_id] = np.maximum(grades[is_id], 4)
        places = np.flatnonzero(grades)
        return self.by_popularity[places[np.argsort(-grades[places], kind="stable")[:n]]]

    def _title_grades(self, words: list[str]) -> Any:
        """6 for the whole title, 5 for a number that it starts with, 3 for the starts of words, 2 for their insides.

        A whole id gets 4, and a part of one 1.
        """
        names, places = self._names, np.arange(len(self._names))
        for word in sorted(words, key=len, reverse=True):
            holds = _matching(names, f"{word}|{_spaced(word)}")
            names, places = names.filter(holds), places[holds]
        starts = [_matching(names, f" {word}|{_spaced(word)}( |$)") for word in words]
        own = 2 + np.logical_and.reduce(starts).astype(np.int8)
        if (letters := "".join(words)).isdigit():
            own[_matching(names, f"^ {' '.join(words)}( |$)")] = 5
        core = "".join(words[1:]) if len(words) > 1 and words[0] in ("the", "a", "an") else letters
        near = np.flatnonzero(_matching(names, f"^{_ARTICLE}{_spaced(core)}( |$)"))
        # A title is whole without its year, or whatever else ends it in brackets.
        bare = _plain(pc.replace_substring_regex(self._titles.take(places[near]), r"(\s+\([^()]*\))+\s*$", ""))
        whole = f"^{_ARTICLE}{_spaced(core)}{_ARTICLE} ?$"
        own[near[_matching(bare, whole) | _matching(names.take(near), whole)]] = 6
        grades = np.zeros(len(self._names), np.int8)
        grades[places] = own
        return grades
