"""Nearest neighbours among items, or among users."""

from functools import partial
from typing import Any, Literal

import numpy as np

from penchant.data.dataset import Dataset, Finder, Revalue
from penchant.data.interactions import Interactions
from penchant.data.statistics import Centres, shrunken
from penchant.errors import SettingError
from penchant.linalg.csr import CSR
from penchant.linalg.similarity import Similarity
from penchant.model.likes import EitherGoal
from penchant.models.neighbors.averages import ItemAverages, UserAverages
from penchant.runtime.jit import Doubles, Floats, Longs
from penchant.runtime.limits import require_memory
from penchant.scoring.item_weights import WeightScorer
from penchant.scoring.query import Query
from penchant.scoring.scorer import Scorer
from penchant.store.learned import Array, Arrays, Declared, Sparse
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Loop
from penchant.training.search import Search
from penchant.training.settings import setting
from penchant.training.tags import Tags

_LINK_BUDGET, _FEWEST_CANDIDATES = 30_000_000, 200
_MOST_ROWS_FOR_USERS = 3_000_000
_BM25_K1, _BM25_B = 1.2, 0.75


class _KNN(EitherGoal):
    neighbors: int = setting(int, "K, the number of neighbours that count", least=1, most=10**6, search=(10, 500))
    similarity: Literal["cosine", "pearson", "baseline"] = setting(
        str,
        "The cosine of the values, of the values less their mean, or of r − b_ui",
        choices=("cosine", "pearson", "baseline"),
    )
    shrink: float = setting(
        float, "A similarity that rests on n shared entries is multiplied by n / (n + shrink)", least=0, search=(1, 500)
    )
    centre: Literal["baseline", "mean"] = setting(
        str, "Ratings: what deviations are taken from", default="baseline", choices=("baseline", "mean")
    )
    damping: float = setting(
        float,
        "Ratings: what is added to Σ s, so that weak neighbours count less; 0 where similarity is given",
        least=0,
        search=(0.01, 3),
    )
    candidates: int = setting(int, "Ratings: how many of the most similar are kept to draw the K from", least=1)
    weighting: Literal["none", "bm25"] = setting(
        str, "Ranking: BM25 discounts what nearly everything shares", choices=("none", "bm25")
    )

    def _common_defaults(self, data: Dataset, members: int) -> dict[str, Any]:
        defaults = super().defaults(data)
        rates = defaults["goal"] == "rating"
        if self.similarity == "baseline" and not rates:
            raise SettingError("similarity='baseline' needs goal='rating'. For ranking use 'cosine' or 'pearson'.")
        if self.weighting == "bm25" and rates:
            raise SettingError("BM25 weighting is for ranking. Add goal='ranking'.")
        return defaults | {
            "similarity": "baseline" if rates else "cosine",
            "damping": 0.0 if self.similarity or not rates else 0.2,
            "candidates": min(members, max(_LINK_BUDGET // members, _FEWEST_CANDIDATES, self.neighbors or 0)),
            "weighting": "none" if rates or self.similarity else "bm25",
        }

    def inactive_params(self) -> set[str]:
        return set() if self.goal == "rating" else {"damping"}

    @property
    def _kept(self) -> int:
        return self.candidates if self.goal == "rating" else self.neighbors

    def _finder(self, weigh: Revalue, members: CSR) -> Finder:
        """From rows like `members` to their neighbours."""
        rates, n = self.goal == "rating", self._kept
        similarity = Similarity(weigh(members), self.shrink, rates, not rates and self.similarity == "pearson")
        return lambda rows, themselves: similarity.nearest(weigh(rows), themselves, n)

    def _compared(self, centres: Centres, means: Revalue, ratings: CSR) -> CSR:
        """What the similarity of ratings is taken of. `means` gives the mean that goes with each rating."""
        if self.similarity == "pearson":
            return ratings.with_values(ratings.data - means(ratings).data)
        return centres.deviations(ratings)[0] if self.similarity == "baseline" else ratings


def _identity(rows: CSR) -> CSR:
    return rows


def _means(sums: Doubles, counts: Longs, otherwise: float) -> Floats:
    return np.where(counts > 0, shrunken(sums, counts, 0), np.float32(otherwise))


def _own_means(rows: CSR) -> CSR:
    return rows.with_values(_means(rows.row_sums(), rows.lengths(), 0)[rows.row_indices()])


def _bm25(members: int, frequencies: Longs, total: float) -> Revalue:
    """Robertson's weighting, with rows as documents and columns as terms, for rows whose values sum to `total`."""
    idf = np.log1p((members - frequencies + 0.5) / (frequencies + 0.5)).astype(np.float32)
    mean_length = total / members

    def weigh(rows: CSR) -> CSR:
        length = (1 - _BM25_B + _BM25_B * rows.row_sums() / mean_length).astype(np.float32)[rows.row_indices()]
        return rows.with_values(idf[rows.indices] * rows.data * (_BM25_K1 + 1) / (rows.data + _BM25_K1 * length))

    return weigh


class ItemKNN(_KNN):
    """Items that are similar to those of the user's history.

        ratings:  centre_ui + Σ s_ij (r_uj − centre_uj) / (Σ s_ij + damping)
        ranking:  Σ s_ij over the user's likes j that are among the K items most similar to i

    For ratings, the sums run over the K items most similar to i among those that u rated. The
    centre is b_ui or the item's mean, and s is taken over the users who rated both. Only positive
    similarities count. All of them are kept for up to about 5,500 items, and beyond that each
    item's `candidates` largest.

    Sarwar et al. 2001, "Item-Based Collaborative Filtering Recommendation Algorithms"; Koren 2008.
    """

    name = "itemknn"
    tags = Tags(goals=("rating", "ranking"), on_cluster={})

    normalised: bool = setting(
        bool, "Ranking: divide s_ij by √(d_i d_j), d being the sum of an item's K; not where similarity is given"
    )

    def defaults(self, data: Dataset) -> dict[str, Any]:
        defaults = self._common_defaults(data, data.n_items) | {"normalised": self.similarity is None}
        if defaults["goal"] == "rating":
            return defaults | {"neighbors": 30, "shrink": 100}
        # A long history has many votes, and can afford weak ones.
        return defaults | {"neighbors": int(np.clip(4 * data.mean_likes[0], 25, 400)), "shrink": 5}

    def search(self, data: Dataset) -> Search | None:
        return Search(("neighbors",), step=2, trusts_rule=True)

    def arrays(self) -> Declared:
        means: Declared = {"item_means": Array("item")} if self.goal == "rating" else {}
        return {**means, "neighbors": Sparse("item", "item")}

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        rates = self.goal == "rating"
        links = data.n_items * min(data.n_items, self._kept)
        require_memory(
            16 * links, f"Keeping {links:,} similarities", "Lower candidates or neighbors, or use MF or WMF."
        )
        revalue: Revalue = partial(data.scale.strengths, strength=self.strength)
        weigh: Revalue = _identity
        means = {}
        if rates:
            means["item_means"] = theirs = _means(data.summed(CSR.column_sums), data.item_counts, data.mean)
            revalue = partial(self._compared, data.biases.centres, lambda rows: rows.with_values(theirs[rows.indices]))
        elif self.weighting == "bm25":
            total = data.summed(lambda part: revalue(part).data.sum(dtype=np.float64))
            weigh = _bm25(data.n_items, data.tally.users, total)
        nearest = data.nearest_items(revalue, partial(self._finder, weigh), self._kept, loop.stack)
        if not rates:
            if self.normalised:  # Otherwise items in tight little cliques outvote all others.
                roots = np.sqrt(np.maximum(nearest.row_sums(), 1e-12))
                nearest = nearest.with_values(nearest.data / (roots[nearest.row_indices()] * roots[nearest.indices]))
            nearest = nearest.transposed()
        return {**means, "neighbors": nearest}

    def scorer(self, snapshot: Snapshot) -> Scorer[Any]:
        links = snapshot.learned["neighbors"]
        if self.goal == "ranking":
            return WeightScorer(snapshot.dataset, links, self.strength)
        means = snapshot.learned["item_means"]
        centres = snapshot.biases.centres if self.centre == "baseline" else Centres(means, np.inf)
        return ItemAverages(snapshot, centres, self.neighbors, self.damping, links)


class UserKNN(_KNN):
    """What users with similar histories think.

        ratings:  centre_ui + Σ s_uv (r_vi − centre_vi) / (Σ s_uv + damping)
        ranking:  Σ s_uv over the K users most similar to u who like i

    For ratings, the sums run over the K users most similar to u among those who rated i; the centre
    is b_ui or the user's mean. Neighbours are found when they are needed, so the model is no larger
    than the histories, and a visitor is served exactly as a stored user is.

    Resnick et al. 1994, "GroupLens"; Herlocker et al. 1999.
    """

    name = "userknn"

    def is_feasible(self, rows: Interactions, seconds: float) -> bool:
        return len(rows) <= _MOST_ROWS_FOR_USERS  # Its work is done when it is asked, and grows with the data.

    def defaults(self, data: Dataset) -> dict[str, Any]:
        defaults = self._common_defaults(data, data.n_users)
        return defaults | (
            {"neighbors": 40, "shrink": 100} if defaults["goal"] == "rating" else {"neighbors": 100, "shrink": 5}
        )

    def search(self, data: Dataset) -> Search | None:
        return Search(("neighbors",), step=2, most_pairs=1_000_000)

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        return {}

    def scorer(self, snapshot: Snapshot) -> Scorer[Any]:
        if self.goal == "ranking":
            likes = snapshot.scale.strengths(snapshot.dataset.histories, self.strength)
            weigh: Revalue = _identity
            if self.weighting == "bm25":
                weigh = _bm25(len(likes), likes.column_counts(), likes.data.sum(dtype=np.float64))
            return _NeighborsLikes(snapshot, likes, self, self._finder(weigh, likes))
        compared = partial(self._compared, snapshot.biases.centres, _own_means)
        find = self._finder(_identity, compared(snapshot.dataset.histories))
        no_means = Centres(np.full(snapshot.n_items, snapshot.biases.mean, np.float32), 0)
        centres = snapshot.biases.centres if self.centre == "baseline" else no_means
        return UserAverages(
            snapshot, centres, self.neighbors, self.damping, lambda rows, users: find(compared(rows), users)
        )


class _NeighborsLikes(WeightScorer):
    """The query is the user's neighbours, and the weights are their likes."""

    def __init__(self, snapshot: Snapshot, likes: CSR, model: UserKNN, find: Finder) -> None:
        super().__init__(snapshot.dataset, likes, model.strength)
        self._find = find

    def n_inputs(self) -> int:
        return self.dataset.n_users

    def fold_in(self, query: Query) -> CSR:
        return self._find(super().fold_in(query), query.users)

    def item_weights(self) -> None:
        return None

    def contributions(self, query: Query, item: int) -> None:
        return None
