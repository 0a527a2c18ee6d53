"""A denoising autoencoder of likes."""

from functools import cached_property
from typing import Any, Literal

import numpy as np

from penchant.compute.adagrad import Adagrad
from penchant.compute.dot_search import Probes
from penchant.compute.jit import Bytes, Ints, Longs, Matrix, OutFloats, OutInts, kernel
from penchant.compute.lanes import padded_zeros
from penchant.compute.pool import run, spans
from penchant.compute.products import times_dense
from penchant.compute.random import below, new_stream
from penchant.compute.rows import Rows, starts_of
from penchant.compute.sampling import entry_filter, is_entry
from penchant.core.arrays import Named
from penchant.core.dot_scorer import DotScorer
from penchant.core.iterative import IterativeModel
from penchant.core.settings import setting
from penchant.core.state import State
from penchant.core.training import Stopping, Trainer
from penchant.core.training_set import TrainingSet
from penchant.models.factors.tables import random_table
from penchant.models.neural.layers import (
    Activation,
    Encoder,
    activated,
    activation_setting,
    batch_setting,
    batches,
    before_activation,
    hidden_setting,
    one_hot,
    outputs,
    require_room,
    usual_batch,
    usual_hidden,
)
from penchant.models.shared import FromLikes

_USERS_PER_TASK = 64
_MOST_DRAWN = 5e7  # in an epoch, beyond the paper's five for each like
_ONE = np.float32(1)


class CDAE(FromLikes, IterativeModel):
    """A network that is shown some of a user's likes, and learns to give back all of them.

        s_ui = W'_i·g(Wᵀ x + V_u + b) + b'_i

    In training each like is dropped from x with the chance `dropout`, and the rest are scaled up to
    match. The loss is on the likes and on `negatives` other items drawn for each, and is lowered by
    Adagrad. A visitor has no V_u.

    Wu, DuBois, Zheng and Ester 2016, "Collaborative Denoising Auto-Encoders for Top-N Recommender Systems".
    """

    name = "cdae"
    goals = ("ranking",)

    hidden: int = hidden_setting()
    activation: Activation = activation_setting("sigmoid")
    loss: Literal["logistic", "squared"] = setting(
        str, "What to minimise", default="logistic", choices=("logistic", "squared")
    )
    dropout: float = setting(
        float, "The chance that an input is dropped", default=0.3, least=0, most=0.99, search=(0.2, 0.9)
    )
    negatives: int = setting(int, "Items drawn for each like", least=1, most=1000, search=(2, 32))
    lr: float = setting(float, "Adagrad's learning rate", above=0, search=(0.02, 0.5))
    reg: float = setting(float, "The penalty on a weight, each time it is used", least=0, search=(0.001, 0.1))
    batch: int = batch_setting()
    init_sd: float = setting(float, "The standard deviation of the weights at the start", default=0.02, above=0)

    def _defaults(self, data: TrainingSet) -> dict[str, Any]:
        likes, logistic = data.likes.size, self.loss == "logistic"
        return super()._defaults(data) | {
            "hidden": usual_hidden(likes, 200),
            "negatives": int(np.clip(min(1 / data.density**0.5, _MOST_DRAWN / likes), 5, 10)),
            "lr": (0.07 if logistic else 0.015) / (1 if self.activation == "sigmoid" else 3),
            "reg": min(0.01, 0.15 * data.density**0.5) * (1 if logistic else 3),
            "batch": usual_batch(data.n_users),
        }

    def _stopping(self, data: TrainingSet) -> Stopping:
        return Stopping(usual=30, fewest=10, most=40 if data.likes.size > 5e6 else 60, patience=5, least_gain=2e-3)

    def _trainer(self, data: TrainingSet, generator: np.random.Generator) -> Trainer:
        require_room(6 * data.n_items + 5 * data.n_users, self.hidden)
        return _Trainer(self, data, generator)

    def _scorer(self, state: State) -> DotScorer:
        return _Scorer(self, state)


class _Trainer(Trainer):
    def __init__(self, model: CDAE, data: TrainingSet, generator: np.random.Generator) -> None:
        self._model, self._generator, hidden = model, generator, model.hidden
        likes = data.scale.strengths(data.histories, model.strength)
        self._typical = np.float32(np.sqrt(np.square(likes.values).mean(dtype=np.float64)) or 1)
        self._likes, self._filter = likes.with_values(likes.values / self._typical), entry_filter(likes)
        self._encoder, self._decoder = (
            Adagrad(random_table(data.n_items, hidden, model.init_sd, generator, spare=1), model.lr, model.reg)
            for _ in range(2)
        )
        self._users, self._biases = (
            Adagrad(padded_zeros(rows, hidden + 1), model.lr, model.reg) for rows in (data.n_users, 1)
        )

    def step(self, epoch: int) -> float:
        losses = [self._learn(users) for users in batches(self._likes, self._model.batch, self._generator)]
        return sum(losses) / (self._likes.size * (1 + self._model.negatives))

    def _learn(self, users: Ints) -> float:
        return self.descend(users, self._corrupted(users), self._targets(users))

    def _corrupted(self, users: Ints) -> Rows:
        likes, dropout = self._likes.take(users), self._model.dropout
        kept = likes.where(self._generator.random(likes.size, np.float32) >= dropout)
        return kept.with_values(kept.values / (1 - dropout))

    def _targets(self, users: Ints) -> Rows:
        """1 for each like, and 0 for each item drawn."""
        likes, stream = self._likes, new_stream(self._generator)
        lengths = likes.starts[users + 1] - likes.starts[users]
        starts = starts_of(lengths * np.where(lengths < likes.width, 1 + self._model.negatives, 1))
        items, targets = np.empty(starts[-1], np.int32), np.zeros(starts[-1], np.float32)

        def work(span: slice) -> None:
            places = starts[span.start : span.stop + 1]
            _draw(users[span], likes.starts, likes.columns, likes.width, self._filter, stream, places, items, targets)

        run(work, spans(len(users), _USERS_PER_TASK))
        return Rows(starts, items, targets, likes.width)

    def descend(self, users: Ints, inputs: Rows, targets: Rows) -> float:
        """One step on a batch. Returns its squared error."""
        model, codes = self._model, self._codes(inputs, users)
        scores = outputs(codes, targets.owners(), self._decoder.table, targets.columns)[0]
        chances = 0.5 + 0.5 * np.tanh(0.5 * scores) if model.loss == "logistic" else scores
        errors = targets.with_values(chances - targets.values)
        by_sums = before_activation(times_dense(errors, self._decoder.table), codes, model.activation, model.hidden)
        self._decoder.descend(errors, codes)
        self._encoder.descend(inputs, by_sums)
        self._users.descend(one_hot(users, len(self._likes)), by_sums)
        self._biases.descend(one_hot(np.zeros_like(users), 1), by_sums)
        return float(np.square(errors.values).sum())

    def _codes(self, inputs: Rows, users: Ints | slice) -> Matrix:
        sums = Encoder(self._encoder.table, self._biases.table).sums(inputs)
        sums += self._users.table[users]
        return activated(sums, self._model.activation, self._model.hidden)

    def arrays(self) -> Named:
        size = self._model.hidden
        return {
            "user_codes": self._codes(self._likes, slice(None))[:, :size],
            "user_inputs": self._users.table[:, :size],
            "item_encoder": self._encoder.table[:, :size] / self._typical,
            "item_decoder": self._decoder.table[:, :size],
            "item_biases": self._decoder.table[:, size],
            "hidden_biases": self._biases.table[0, :size],
        }


class _Scorer(DotScorer):
    def __init__(self, model: CDAE, state: State) -> None:
        super().__init__(
            state.learned("user_codes", state.n_users, model.hidden),
            state.learned("item_decoder", state.n_items, model.hidden),
            biases=state.learned("item_biases", state.n_items),
        )
        self._model, self._state = model, state

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder.kept(self._state, self._model.hidden)

    def visitors(self, histories: Rows, users: Ints) -> Probes:
        model, state, size = self._model, self._state, self._model.hidden
        sums, known = self._encoder.sums(state.scale.strengths(histories, model.strength)), users >= 0
        sums[known, :size] += state.learned("user_inputs", state.n_users, size)[users[known]]
        return Probes(activated(sums, model.activation, size)[:, :size].copy(), np.zeros(len(users), np.float32))


@kernel
def _draw(
    users: Ints, starts: Longs, likes: Ints, width: int, bits: Bytes, stream: int,
    places: Longs, items: OutInts, targets: OutFloats,
) -> None:  # fmt: skip
    for at in range(len(users)):
        user, place, counter = users[at], places[at], stream + (np.int64(users[at]) << 30)
        for entry in range(starts[user], starts[user + 1]):
            items[place], targets[place] = likes[entry], _ONE
            place += 1
        while place < places[at + 1]:
            counter += 1
            items[place] = item = below(width, counter)
            place += not is_entry(user, item, width, starts, likes, bits)
