"""How good ranked lists are.

`hits[u, r]` says whether place r of user u's list is relevant, and `relevant[u]`, at least 1, how
many items are. `hits` has n columns, or fewer if the catalogue is smaller than n.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from penchant.linalg.csr import CSR
from penchant.linalg.products import cells_of_product
from penchant.runtime.jit import Doubles, Flags, Floats, Longs, Matrix, OutDoubles, kernel
from penchant.runtime.pool import spans

_PAIRS_AT_ONCE = 1 << 22


def find_hits(lists: NDArray[np.int32], relevant: CSR) -> Flags:
    owners = np.repeat(np.arange(len(lists), dtype=np.int32), lists.shape[1])
    return relevant.holds(owners, lists.ravel()).reshape(lists.shape)


def precision(hits: Flags, relevant: Longs, n: int) -> Doubles:
    return hits @ np.ones(hits.shape[1]) / n


def recall(hits: Flags, relevant: Longs, n: int) -> Doubles:
    return hits.sum(axis=1) / relevant


def capped_recall(hits: Flags, relevant: Longs, n: int) -> Doubles:
    """As in Liang et al. 2018, a list that holds nothing but relevant items scores 1."""
    return hits.sum(axis=1) / np.minimum(relevant, n)


def hit_rate(hits: Flags, relevant: Longs, n: int) -> Doubles:
    return np.asarray(hits.any(axis=1), np.float64)


def ndcg(hits: Flags, relevant: Longs, n: int) -> Doubles:
    ideal_length = np.minimum(relevant, n)
    gains = 1 / np.log2(np.arange(max(hits.shape[1], ideal_length.max(initial=0))) + 2)
    return (hits * gains[: hits.shape[1]]).sum(axis=1) / gains.cumsum()[ideal_length - 1]


def average_precision(hits: Flags, relevant: Longs, n: int) -> Doubles:
    precisions = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    return (precisions * hits).sum(axis=1) / np.minimum(relevant, n)


def reciprocal_rank(hits: Flags, relevant: Longs, n: int) -> Doubles:
    return hits.any(axis=1) / (hits.argmax(axis=1) + 1)


HIT_METRICS: dict[str, Callable[[Flags, Longs, int], Doubles]] = {
    "precision": precision,
    "recall": recall,
    "capped_recall": capped_recall,
    "ndcg": ndcg,
    "map": average_precision,
    "mrr": reciprocal_rank,
    "hit_rate": hit_rate,
}


def coverage(lists: NDArray[np.int32], audience: Doubles) -> float:
    """The share of the catalogue that is in some list."""
    return len(np.unique(lists[lists >= 0])) / len(audience)


def novelty(lists: NDArray[np.int32], audience: Doubles) -> float:
    """The mean of −log₂ `audience`, the share of users who have an item, over all that is listed."""
    listed = lists[lists >= 0]
    return float(-np.log2(audience[listed]).mean()) if len(listed) else 0.0


CATALOGUE_METRICS: dict[str, Callable[[NDArray[np.int32], Doubles], float]] = {
    "coverage": coverage,
    "novelty": novelty,
}


def diversity(lists: NDArray[np.int32], owned: CSR) -> Doubles:
    """For each list, 1 − the mean cosine between the sets of users of two of its items. NaN for fewer than two.

    `owned` has each user's items.
    """
    sets = owned.with_values(np.ones(owned.size)).scaled(columns=owned.column_counts().clip(1) ** -0.5)
    holders, (firsts, seconds), result = sets.transposed(), np.triu_indices(lists.shape[1], 1), np.empty(len(lists))
    for span in spans(len(lists), max(1, _PAIRS_AT_ONCE // max(len(firsts), 1))):
        left, right = lists[span][:, firsts], lists[span][:, seconds]
        whole, cosines = (left >= 0) & (right >= 0), np.zeros(left.shape)
        pairs, places = np.unique(left[whole].astype(np.int64) * owned.width + right[whole], return_inverse=True)
        which, wanted = (part.astype(np.int32) for part in np.divmod(pairs, owned.width))
        cosines[whole] = cells_of_product(holders, sets, which, wanted)[places]
        result[span] = 1 - cosines.sum(axis=1) / np.where(whole.any(axis=1), whole.sum(axis=1), np.nan)
    return result.clip(0, 1)


def auc(scores: Matrix, relevant: CSR) -> Doubles:
    """For each user, the chance that a relevant item outscores another; ties count half.

    Items that score −inf are no candidates. NaN for a user without candidates of both kinds.
    `scores` is used up.
    """
    owners = relevant.row_indices()
    positives = relevant.with_values(scores[owners, relevant.indices])
    scores[owners, relevant.indices] = -np.inf
    scores.sort(axis=1)
    result = np.empty(len(scores))
    _auc(scores, positives.indptr, positives.data, result)
    return result


@kernel
def _auc(sorted_others: Matrix, starts: Longs, positives: Floats, result: OutDoubles) -> None:
    for user in range(len(result)):
        others = sorted_others[user]
        exclude = np.searchsorted(others, -np.inf, "right")
        wins = pairs = 0.0
        for score in positives[starts[user] : starts[user + 1]]:
            if score > -np.inf:
                wins += (np.searchsorted(others, score, "left") + np.searchsorted(others, score, "right")) / 2 - exclude
                pairs += len(others) - exclude
        result[user] = wins / pairs
