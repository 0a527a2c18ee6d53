"""Choosing a blend's weights on held-out rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from penchant.linalg.csr import CSR
from penchant.linalg.topk import top_k_of_rows
from penchant.runtime.jit import Doubles
from penchant.store.snapshot import Snapshot
from penchant.training.validation import Validation

_GREEDY_STEPS = 12
_FEWEST_CANDIDATES = 40


class Blender:
    """Each model is asked once. For ranking, only items that some model puts near the top are looked at."""

    def __init__(self, validation: Validation, models: list[Snapshot]) -> None:
        self._validation = validation
        if validation.goal == "rating":
            self._scores = np.stack([validation.predictions(model, clip=False) for model in models])
            return
        users, n_items = validation.ranked_users, validation.training.n_items
        lists = np.hstack(
            [validation.lists(model, max(validation.list_length, _FEWEST_CANDIDATES)) for model in models]
        )
        owners, items = np.nonzero(lists >= 0)[0].astype(np.int32), lists[lists >= 0]
        self._listed = listed = CSR.merge(owners, items, np.ones(len(items), np.float32), (len(users), n_items), False)
        owners = listed.row_indices()
        self._scores = np.stack([validation.listed_scores(model, listed) for model in models])
        means = (listed.with_values(scores).row_sums() / np.maximum(listed.lengths(), 1) for scores in self._scores)
        spreads = np.array([np.std(scores - mean[owners]) for scores, mean in zip(self._scores, means, strict=True)])
        self._units = 1 / np.where(spreads > 0, spreads, 1)

    def best(self, members: Iterable[int]) -> tuple[Doubles, float]:
        """A weight for every model, which is 0 for all but `members`; and the score with those."""
        chosen, weights = list(members), np.zeros(len(self._scores))
        weights[chosen] = self._least_squares(chosen) if self._validation.goal == "rating" else self._greedy(chosen)
        return weights, self._score(weights)

    def shares(self, weights: Doubles) -> Doubles:
        """How much say each model has, which for ranking its weight alone does not show."""
        says = weights if self._validation.goal == "rating" else weights / self._units
        return says / says.sum()

    def _score(self, weights: Doubles) -> float:
        validation, used = self._validation, np.flatnonzero(weights)
        scores: Any = sum(np.float32(weights[at]) * self._scores[at] for at in used)
        if validation.goal == "rating":
            return validation.rating_score(
                np.clip(scores, validation.training.scale.low, validation.training.scale.high)
            )
        return validation.list_score(top_k_of_rows(self._listed.with_values(scores), validation.list_length).indices)

    def _least_squares(self, chosen: list[int]) -> Doubles:
        """Where weights add up to 1, the blend's error is the same blend of the errors; a last row asks for that."""
        from scipy.optimize import nnls

        errors = (self._scores[chosen] - self._validation.held_out.data).T.astype(np.float64)
        errors /= np.linalg.norm(errors, axis=0).mean() or 1
        system = np.vstack([np.linalg.qr(errors, "r"), np.ones(len(chosen))])
        weights = nnls(system, np.eye(len(system))[-1])[0]
        return weights / weights.sum()

    def _greedy(self, chosen: list[int]) -> Doubles:
        """Give one vote at a time to the model that helps most (Caruana et al. 2004), which is slow to overfit."""
        ballots, votes, best = np.diag(self._units)[chosen], np.zeros(len(self._scores)), (-1.0, self._units)
        for _ in range(_GREEDY_STEPS):
            scores = [self._score(votes + ballot) for ballot in ballots]
            votes = votes + ballots[np.argmax(scores)]
            best = (max(scores), votes) if max(scores) > best[0] else best
        return best[1][chosen] / best[1].sum()
