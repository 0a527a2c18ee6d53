"""Lists of similar items, and of similar users."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from penchant.data.frames import Columns
from penchant.data.ids import Side
from penchant.linalg.csr import one_hot
from penchant.recommend.filters import Filters
from penchant.recommend.lists import Lists, by_groups, reranked
from penchant.recommend.requests import RequestedIds
from penchant.recommend.shown import Shown
from penchant.runtime.jit import Ints
from penchant.scoring.dot import SameForAll
from penchant.scoring.query import Query
from penchant.store.snapshot import Snapshot


def similarities(
    snapshot: Snapshot, side: Side, asked: RequestedIds, n: int, filters: Filters, shown: Shown | None = None
) -> Iterator[Columns]:
    """An item without rows is compared by its attributes."""
    data, (cosine, has_direction) = snapshot.dataset, snapshot.cosine(side)
    comparable, busiest = np.append(has_direction, False), SameForAll(snapshot.fallback.likes[side])
    rows, is_new = asked.indices, np.zeros(len(asked.distinct), np.bool_)
    if side == "item" and data.attributes["item"]:
        rows = snapshot.catalogue.find_all(asked.distinct)
        has_rows = comparable[asked.indices] & (snapshot.fallback.likes["item"][asked.indices] > 0)
        is_new = snapshot.catalogue.describes(np.where(has_rows, -1, rows))

    def lists_of(codes: Ints, by_content: bool, group: Ints) -> Lists:
        codes = codes[group]
        indices = asked.indices[codes]
        others = filters.take(codes).excluding(one_hot(indices, cosine.width))
        if by_content:
            return reranked(snapshot.content_cosine, busiest, Query(data, rows[codes]), is_new[codes], others, n)
        return reranked(cosine, busiest, Query(data, indices), comparable[indices], others, n)

    for codes in asked.batches(min(n, cosine.width)):
        lists = by_groups(is_new[codes], partial(lists_of, codes))
        lists = lists._replace(scores=np.where(lists.known[:, None], lists.scores.clip(-1, 1), np.float32(0)))
        which, ranks, found, scores = lists.long_form()
        similar = data.item_columns(found, "similar") if side == "item" else {"similar": data.users.take(found)}
        columns = {side: asked.spelled.take(codes[which]), **ranks, **similar, **scores}
        yield columns if shown is None else shown.beside(columns, found)
