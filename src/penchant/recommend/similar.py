"""Lists of similar items, and of similar users."""

from collections.abc import Iterator

import numpy as np

from penchant.data.frames import Columns
from penchant.data.ids import Side
from penchant.linalg.csr import one_hot
from penchant.recommend.filters import Filters
from penchant.recommend.lists import ranked
from penchant.recommend.requests import RequestedIds
from penchant.scoring.dot import SameForAll
from penchant.scoring.query import Query
from penchant.store.snapshot import Snapshot


def similarities(snapshot: Snapshot, side: Side, asked: RequestedIds, n: int, filters: Filters) -> Iterator[Columns]:
    data, (cosine, has_direction) = snapshot.dataset, snapshot.cosine(side)
    comparable, busiest = np.append(has_direction, False), SameForAll(snapshot.fallback.likes[side])
    for codes in asked.batches(min(n, cosine.width)):
        indices = asked.indices[codes]
        others = filters.take(codes).excluding(one_hot(indices, cosine.width))
        lists = ranked(cosine, busiest, Query(data, indices), comparable[indices], others, n)
        lists = lists._replace(scores=np.where(lists.known[:, None], lists.scores.clip(-1, 1), np.float32(0)))
        rows, ranks, found, scores = lists.long_form()
        similar = data.item_columns(found, "similar") if side == "item" else {"similar": data.users.take(found)}
        yield {side: asked.spelled.take(codes[rows]), **ranks, **similar, **scores}
