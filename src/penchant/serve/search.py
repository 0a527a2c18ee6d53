"""Finding items by the words of their titles."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from penchant.runtime.jit import Longs
from penchant.store.snapshot import Snapshot

_MOST_WORDS = 8


def _plain(text: Any) -> Any:
    """Lower case, without accents or apostrophes, and with one space before each word."""
    bare = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKD"), r"[\p{Mn}'’]", "")
    return pc.replace_substring_regex(pc.utf8_lower(bare), r"^[^\pL\pN]*|[^\pL\pN]+", " ")


class TitleSearch:
    """An item without a title goes by its id."""

    def __init__(self, snapshot: Snapshot, people: Longs) -> None:
        names = pa.array(snapshot.dataset.items.values).cast(pa.string())
        if snapshot.dataset.titles is not None:
            titles = pa.array(snapshot.dataset.titles.values, pa.string())
            names = pc.if_else(pc.equal(titles, ""), names, titles)
        self._items, self._by_fame = snapshot.dataset.items, np.argsort(-people, kind="stable")
        self._names = _plain(names.take(self._by_fame))

    def find(self, query: str, n: int) -> Longs:
        """The item with that id, then those where each word starts one, then the rest; the best known first."""
        words = _plain(pa.scalar(query)).as_py().split()[:_MOST_WORDS]
        if not words:
            return self._by_fame[: 0 if query.strip() else n]
        grades = (self._by_fame == self._items.find(query.strip())) * 3
        for start in ("", " "):
            found = [pc.match_substring(self._names, start + word).to_numpy(zero_copy_only=False) for word in words]
            grades += np.logical_and.reduce(found)
        places = np.flatnonzero(grades)
        return self._by_fame[places[np.argsort(-grades[places], kind="stable")[:n]]]
