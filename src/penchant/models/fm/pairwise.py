"""The BPR loss for factorization machines: each case against the same case with an item that its user does not like."""

import numpy as np

from penchant.linalg.csr import CSR, one_hot
from penchant.models.factors.sampled import hardest
from penchant.models.factors.sampling import entry_filter
from penchant.models.fm.cases import Cases
from penchant.models.fm.descent import Descent, doubts
from penchant.models.fm.design import Design
from penchant.models.fm.polynomials import Layout, power_sums
from penchant.models.fm.problem import FEWEST_USERS
from penchant.models.fm.solver import Targets
from penchant.runtime.jit import Bytes, Flags, Floats, Ints, Longs, Matrix, OutInts, kernel
from penchant.runtime.pool import run, spans
from penchant.runtime.random import new_stream
from penchant.runtime.simd import padded

_BATCHES_PER_LOOK = 4
_COLD_SHARE = 0.1


class Pairwise(Descent):
    """The first two blocks are users and items, and the targets are the cases' weights.

    A like is taken out of the history features on both sides, or they would simply give it away. Now and then a
    user or a pair of items has only its attributes, so that those learn to stand alone for a newcomer.
    """

    def __init__(
        self, design: Design, layout: Layout, targets: Targets, init_sd: float, generator: np.random.Generator,
        penalties: list[float], lr: float, likes: CSR, touched: Flags, draws: int,
    ) -> None:  # fmt: skip
        """Negatives are among the `touched` items, so that one which is only ever disliked is pushed down too."""
        super().__init__(design, layout, targets, init_sd, generator, penalties, lr)
        self._likes, self._filter, self._draws = likes, entry_filter(likes), draws
        self._sides = design.matrix.part(slice(0, design.row_spans[1].stop))
        self._candidates = np.flatnonzero(touched).astype(np.int32)
        pools = likes.lengths().clip(1), likes.column_counts().clip(FEWEST_USERS)
        self._weights = [(count**-0.5).astype(np.float32) for count in pools]
        features, described = design.features, np.zeros(design.matrix.width, np.bool_)
        self._described = [
            features[name].stop > features[name].start for name in ("user_attributes", "item_attributes")
        ]
        described[features["user_attributes"]] = described[features["item_attributes"]] = True
        alone = one_hot(np.arange(design.matrix.width), design.matrix.width)
        self._matrix = CSR.stacked([design.matrix, self._sides.where(described[self._sides.indices]), alone])

    def _cases(self, chosen: Longs, batch: int) -> Cases:
        design, n_users = self.design, len(self._likes)
        if batch % _BATCHES_PER_LOOK == 0:
            self._look()
        rows = design.rows[:, chosen]
        users, items = rows[0].copy(), rows[1] - n_users
        negatives = self._negatives(users)
        rows = np.tile(rows, 2)
        rows[1, len(chosen) :] = n_users + np.where(negatives < 0, items, negatives)
        terms = [(row, np.ones(len(row), np.float32)) for row in rows]
        for side, name, other in ((0, "other_items", items), (1, "other_users", users)):
            cold = self._generator.random(len(chosen)) < _COLD_SHARE * self._described[side]
            rows[side] += len(design.matrix) * np.tile(cold, 2)
            if name in design.features:
                own = len(design.matrix) + len(self._sides) + design.features[name].start + other
                weights = self._weights[side][(users, items)[side]] * ~cold
                terms.append((np.tile(own, 2), np.concatenate([weights, weights * (side == 0)])))
        signs = np.where(np.arange(len(terms)) < len(rows), 1, -1).astype(np.float32)
        self._has_negative = negatives >= 0
        return Cases(np.stack([row for row, _ in terms]), np.stack([scales for _, scales in terms]), signs)

    def _look(self) -> None:
        """Hard negatives are found with vectors that may be a few batches old."""
        users, items = np.split(self.layout.expansion(power_sums(self._sides, self._tables)), [len(self._likes)])
        self._vectors = padded(users[:, 1:]), padded(self.layout.facing(items)[:, 1:]), items[:, :1].copy()

    def _negatives(self, users: Ints) -> Ints:
        likes, negatives, stream = self._likes, np.empty_like(users), new_stream(self._generator)

        def work(span: slice) -> None:
            _choose(
                users[span], *self._vectors, self._candidates, self._draws, stream + span.start,
                likes.indptr, likes.indices, self._filter, negatives[span],
            )  # fmt: skip

        run(work, spans(len(users), 4096))
        return negatives

    def _slopes(self, scores: Floats, chosen: Longs) -> tuple[Floats, float]:
        wrong = doubts(scores[: len(chosen)] - scores[len(chosen) :]) * self._has_negative
        slopes = wrong * self.targets.values[chosen]
        return np.concatenate([-slopes, slopes]), float(wrong.sum(dtype=np.float64))


@kernel
def _choose(
    users: Ints, user_vectors: Matrix, item_vectors: Matrix, biases: Matrix, candidates: Ints, draws: int, stream: int,
    indptr: Longs, liked: Ints, like_filter: Bytes, negatives: OutInts,
) -> None:  # fmt: skip
    for at in range(len(users)):
        user = users[at]
        negatives[at] = hardest(
            user_vectors, user, user, candidates, draws, stream + at, item_vectors, biases, indptr, liked, like_filter
        )
