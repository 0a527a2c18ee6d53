"""Bayesian personalized ranking."""

from functools import cached_property
from typing import Any, Literal

import numpy as np

from penchant.compute.dot_search import Probes
from penchant.compute.jit import Bytes, Floats, Ints, Longs, Matrix, OutMatrix, Single, kernel
from penchant.compute.lanes import LANES, fma, load, padded, padded_zeros, splat, store
from penchant.compute.pool import run, spans
from penchant.compute.random import scramble
from penchant.compute.rows import Rows
from penchant.compute.sampling import entry_filter
from penchant.core.arrays import Named
from penchant.core.dot_scorer import DotScorer
from penchant.core.iterative import IterativeModel
from penchant.core.predictions import score_pairs
from penchant.core.settings import setting
from penchant.core.state import State
from penchant.core.training import Stopping, Trainer
from penchant.core.training_set import TrainingSet
from penchant.data.values import Scale
from penchant.errors import SettingError
from penchant.models.factors.sampled import Rates, SampledSGD, doubt, hardest
from penchant.models.factors.tables import factors_setting, random_table, require_room
from penchant.models.shared import FromLikes

_VISITOR_EPOCHS = 30
_HEAVIEST = 3


class BPR(FromLikes, IterativeModel):
    """Matrix factorization that learns to put each like above an item that the user does not like.

        s_ui = b_i + q_i·p_u
        maximise  Σ ln σ(s_ui − s_uj) − ½ (user_reg |p_u|² + positive_reg |q_i|² + negative_reg |q_j|²)

    An epoch takes each like once. The paper draws j uniformly; the hard sampler takes the
    best-scoring of several draws, which learns more about the top of the list. A visitor's vector
    is trained in the same way against the fixed items. `preference` gives σ(s_ui − s_uj).

    Rendle et al. 2009, "BPR: Bayesian Personalized Ranking from Implicit Feedback"; Zhang et al. 2013.
    """

    name = "bpr"
    goals = ("ranking",)

    factors: int = factors_setting()
    sampler: Literal["hard", "uniform"] = setting(str, "How j is chosen", default="hard", choices=("hard", "uniform"))
    draws: int = setting(int, "How many the hard sampler chooses from", least=1, most=1000, search=(2, 64))
    lr: float = setting(float, "SGD's learning rate", above=0, search=(0.005, 0.2))
    lr_decay: float = setting(float, "Multiplies it after each epoch; 1 where lr is given", above=0, most=1)
    reg: float = setting(float, "The penalty, each time a vector is used", least=0, search=(0.001, 0.1))
    user_reg: float = setting(float, "By default reg", least=0)
    positive_reg: float = setting(float, "By default reg", least=0)
    negative_reg: float = setting(float, "By default reg", least=0)
    biases: bool = setting(bool, "Whether there is b_i, whose penalty is q_i's", default=True)
    init_sd: float = setting(float, "The standard deviation of the factors at the start", default=0.05, above=0)

    def _defaults(self, data: TrainingSet) -> dict[str, Any]:
        reg = self.reg if self.reg is not None else 0.03 if self.sampler == "hard" else 0.01
        return super()._defaults(data) | {
            "factors": 128 if data.likes.size > 300_000 else 64,
            # The sparser the likes, the fewer random items are worth learning from.
            "draws": int(np.clip(1.2 / data.density**0.5, 2, 32)),
            "lr": 0.15,
            "lr_decay": 0.93 if self.lr is None else 1.0,
            **dict.fromkeys(("reg", "user_reg", "positive_reg", "negative_reg"), reg),
        }

    def _stopping(self, data: TrainingSet) -> Stopping:
        return Stopping(usual=40, fewest=15, most=60, patience=5, least_gain=2e-3)

    @property
    def _draws(self) -> int:
        return self.draws if self.sampler == "hard" else 1

    def _weighted_likes(self, histories: Rows, scale: Scale) -> Rows:
        """A like's weight multiplies its step, so it is taken against the user's mean, and capped."""
        likes = scale.strengths(histories, self.strength)
        means = np.repeat(likes.row_sums() / np.maximum(likes.lengths(), 1), likes.lengths())
        return likes.with_values(np.minimum(likes.values / np.maximum(means, 1e-30), _HEAVIEST))

    def _trainer(self, data: TrainingSet, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors)
        return _Trainer(self, data, generator)

    def _scorer(self, state: State) -> DotScorer:
        return _Scorer(self, state)

    def preference(self, user: Any, item: Any, other: Any) -> Any:
        """The probability that `user` prefers `item` to `other`: a float, or for lists of ids an array.

        It is NaN where the model knows nothing of the user or of either item.
        """
        fitted, asked = self.fitted, (user, item, other)
        found = (
            ids.find_each(names, "ids")
            for ids, names in zip((fitted.state.users, *[fitted.state.items] * 2), asked, strict=True)
        )
        try:
            users, items, others = (indices.copy() for indices in np.broadcast_arrays(*found))
        except ValueError:
            raise SettingError("Lists of users, items and others must be equally long.") from None
        (first, unknown), (second, also_unknown) = (score_pairs(fitted, users, side, False) for side in (items, others))
        chances = np.where(unknown | also_unknown, np.nan, 0.5 + 0.5 * np.tanh((first - second) / 2))
        return float(chances[0]) if all(np.isscalar(names) for names in asked) else chances


class _Trainer(Trainer):
    def __init__(self, model: BPR, data: TrainingSet, generator: np.random.Generator) -> None:
        self._model, likes = model, model._weighted_likes(data.histories, data.scale)
        tables = (random_table(size, model.factors, model.init_sd, generator) for size in likes.shape)
        self._sgd = SampledSGD(likes, next(tables), next(tables), generator)

    def step(self, epoch: int) -> float:
        model, lr = self._model, self._model.lr * self._model.lr_decay**epoch
        rates = Rates(lr, model.user_reg, model.positive_reg, model.negative_reg, lr * model.biases)
        return self._sgd.sweep(epoch, rates, pairwise=True, samples=model._draws)

    def arrays(self) -> Named:
        sgd, size = self._sgd, self._model.factors
        tables = {"user_factors": sgd.users[:, :size], "item_factors": sgd.items[:, :size]}
        return tables | {"item_biases": sgd.biases}


class _Scorer(DotScorer):
    def __init__(self, model: BPR, state: State) -> None:
        super().__init__(
            state.learned("user_factors", state.n_users, model.factors),
            state.learned("item_factors", state.n_items, model.factors),
            biases=state.learned("item_biases", state.n_items),
        )
        self._model, self._state = model, state

    @cached_property
    def _catalogue(self) -> tuple[Matrix, Matrix, Ints]:
        return padded(self.members), self.biases.reshape(-1, 1), np.arange(self.width, dtype=np.int32)

    def visitors(self, histories: Rows, users: Ints) -> Probes:
        model, likes = self._model, self._model._weighted_likes(histories, self._state.scale)
        like_filter = entry_filter(likes)
        vectors = padded_zeros(len(likes), model.factors)
        # The training schedule, squeezed into fewer epochs.
        rates = model.lr * model.lr_decay ** np.linspace(0, model.epochs - 1, _VISITOR_EPOCHS)
        steps = (rates * min(model.epochs / _VISITOR_EPOCHS, 3)).astype(np.float32)

        def work(span: slice) -> None:
            _fold_in(
                span.start, span.stop, likes.starts, likes.columns, likes.values, like_filter, *self._catalogue,
                model._draws, steps, model.user_reg, vectors,
            )  # fmt: skip

        run(work, spans(len(likes), 16))
        return Probes(vectors[:, : model.factors].copy(), np.zeros(len(likes), np.float32))


@kernel
def _fold_in(
    first: int, stop: int, starts: Longs, liked: Ints, weights: Floats, like_filter: Bytes,
    items: Matrix, biases: Matrix, candidates: Ints,
    draws: int, rates: Floats, reg: Single, vectors: OutMatrix,
) -> None:  # fmt: skip
    """A like's draws depend on its item alone, so leaving one like out leaves the others' as they were."""
    for row in range(first, stop):
        for epoch in range(len(rates)):
            for entry in range(starts[row], starts[row + 1]):
                positive, counter = liked[entry], np.int64(scramble(liked[entry] * len(rates) + epoch))
                negative = hardest(
                    vectors, row, row, candidates, draws, counter, items, biases, starts, liked, like_filter
                )
                if negative >= 0:
                    error = weights[entry] * doubt(vectors, row, items, biases, positive, negative)
                    step, keep = splat(rates[epoch] * error), splat(1 - rates[epoch] * reg)
                    for f in range(0, items.shape[1], LANES):
                        towards = load(items, positive, f) - load(items, negative, f)
                        store(vectors, row, f, fma(step, towards, keep * load(vectors, row, f)))
