"""A denoising autoencoder of likes."""

from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from penchant.data.dataset import Dataset
from penchant.linalg.csr import CSR, one_hot
from penchant.linalg.dot_search import QueryVectors
from penchant.model.iterative import IterativeModel
from penchant.model.likes import FromLikes
from penchant.models.factors.pooled import by_length
from penchant.models.factors.sampling import entry_filter, is_entry
from penchant.models.factors.tables import random_table
from penchant.models.neural.adagrad import Adagrad
from penchant.models.neural.batched import Autoencoder
from penchant.models.neural.layers import (
    Activation,
    InputLayer,
    activated,
    activation_setting,
    averaging_setting,
    batch_setting,
    batches,
    hidden_setting,
    require_units,
    slope_of,
    usual_batch,
    usual_hidden,
)
from penchant.runtime.jit import Bytes, Ints, Longs, OutFloats, OutInts, OutLongs, kernel
from penchant.runtime.pool import run, spans
from penchant.runtime.random import below, new_stream
from penchant.runtime.simd import padded_zeros
from penchant.scoring.dot import DotScorer
from penchant.scoring.query import Query
from penchant.store.learned import Array, Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Stopping, Trainer
from penchant.training.settings import setting
from penchant.training.tags import Tags

_BATCHES_AHEAD = 8
_MOST_DRAWN = 5e7  # in an epoch, beyond the paper's five for each like
_ONE = np.float32(1)


class CDAE(FromLikes, IterativeModel):
    """A network that is shown some of a user's likes, and learns to give back all of them.

        s_ui = W'_i·g(Wᵀ x + V_u + b) + b'_i
        x = gain c^-alpha  at each of the user's c likes, and 0 elsewhere

    In training each like is dropped from x with the chance `dropout`, and the rest are scaled up to
    match. The loss is on the likes and on `negatives` other items drawn for each, and is lowered by
    Adagrad. A visitor has no V_u. The paper's network is `alpha=0, gain=1, averaging=0`.

    Wu, DuBois, Zheng and Ester 2016, "Collaborative Denoising Auto-Encoders for Top-N Recommender Systems".
    """

    name = "cdae"
    tags = Tags(goals=("ranking",))

    hidden: int = hidden_setting()
    activation: Activation = activation_setting("sigmoid")
    loss: Literal["logistic", "squared"] = setting(
        str, "What to minimise", default="logistic", choices=("logistic", "squared")
    )
    dropout: float = setting(
        float, "The chance that an input is dropped", default=0.3, least=0, most=0.99, search=(0.2, 0.9)
    )
    negatives: int = setting(int, "Items drawn for each like", least=1, most=1000, search=(2, 32))
    lr: float = setting(float, "Adagrad's learning rate", above=0, is_learning_rate=True, search=(0.02, 0.5))
    reg: float = setting(float, "The penalty on a weight, each time it is used", least=0, search=(0.001, 0.1))
    alpha: float = setting(
        float, "How far a long history's inputs are scaled down", default=0.75, least=0, most=1, search=(0.3, 1)
    )
    gain: float = setting(float, "What all inputs are multiplied by", above=0, search=(0.5, 20))
    batch: int = batch_setting()
    averaging: float = averaging_setting(0.6)
    init_sd: float = setting(float, "The standard deviation of the weights at the start", default=0.02, above=0)

    def defaults(self, data: Dataset) -> dict[str, Any]:
        return super().defaults(data) | {
            "hidden": usual_hidden(data.likes, 127),
            "negatives": int(np.clip(min(1 / data.density**0.5, _MOST_DRAWN / data.likes.size), 5, 10)),
            "lr": (0.065 if self.loss == "logistic" else 0.02) / slope_of(self.activation) ** 0.5,
            "reg": min(0.01, 0.04 * data.density**0.5),
            "gain": 7.0 * data.mean_likes[0] ** (self.alpha - 0.75),
            "batch": usual_batch(data.n_users, int(np.clip(data.mean_likes[1], 32, 64))),
        }

    def stopping(self, data: Dataset) -> Stopping:
        return Stopping(usual=30, fewest=4, most=20 if data.likes.size > 5e5 else 60, patience=3, least_gain=4e-3)

    def arrays(self) -> Declared:
        users = dict.fromkeys(("user_codes", "user_inputs"), Array("user", self.hidden))
        items = {"item_decoder": Array("item", self.hidden), "item_biases": Array("item")}
        return users | items | InputLayer.declared(self.hidden)

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        require_units(8 * data.n_items + 6 * data.n_users, self.hidden)
        return _Trainer(self, data, generator)

    def scorer(self, snapshot: Snapshot) -> DotScorer:
        return _Scorer(self, snapshot)


class _Trainer(Trainer):
    state = ("_generator", "_network", "_users")

    def __init__(self, model: CDAE, data: Dataset, generator: np.random.Generator) -> None:
        self._model, self._generator, hidden = model, generator, model.hidden
        likes = data.scale.strengths(data.histories, model.strength)
        self._scaling = np.float32(model.gain / (np.sqrt(np.square(likes.data).mean(dtype=np.float64)) or 1))
        self._likes = by_length(likes.with_values(likes.data * self._scaling), model.alpha)
        self._filter = entry_filter(likes)
        encoder, decoder = (random_table(data.n_items, hidden, model.init_sd, generator, spare=1) for _ in range(2))
        # Starting from popularity spares Adagrad the large first gradients, which would slow it for good.
        odds = (likes.column_counts() + 0.5) * likes.width / (model.negatives * likes.size)
        decoder[:, hidden] = np.log(odds) if model.loss == "logistic" else odds / (1 + odds)
        learner, biases = partial(Adagrad, lr=model.lr, decays=model.reg), padded_zeros(1, hidden + 1)
        self._network = Autoencoder(
            learner(encoder), learner(biases), learner(decoder), model.activation, hidden, model.loss == "logistic",
            sampled=True,
        )  # fmt: skip
        self._users = learner(padded_zeros(data.n_users, hidden + 1))

    def step(self, epoch: int) -> float:
        model, total = self._model, 0.0
        groups = list(batches(self._likes, model.batch, self._generator))
        for ahead in spans(len(groups), _BATCHES_AHEAD):  # One batch is too little to share between threads.
            drawn = [(users, self._corrupted(users), new_stream(self._generator)) for users in groups[ahead]]
            all_targets = run(lambda batch: self._targets(batch[0], batch[2]).transposed(), drawn)
            for (users, inputs, _), targets in zip(drawn, all_targets, strict=True):
                loss, by_sums = self._network.descend(inputs, targets, self._users.table[users])
                self._users.descend(one_hot(users, len(self._likes)), by_sums)
                total += loss
        self._network.update_average(epoch, model.averaging)
        self._users.update_average(epoch, model.averaging)
        return total / (self._likes.size * (1 + model.negatives))

    def _corrupted(self, users: Ints) -> CSR:
        likes, dropout = self._likes.take(users), self._model.dropout
        kept = likes.where(self._generator.random(likes.size, np.float32) >= dropout)
        return kept.with_values(kept.data / (1 - dropout))

    def _targets(self, users: Ints, stream: int) -> CSR:
        """1 for each like, and −n for each item that is drawn n times."""
        likes, negatives = self._likes, self._model.negatives
        room = np.minimum((likes.indptr[users + 1] - likes.indptr[users]) * (1 + negatives), likes.width).sum() + 1
        starts, items, targets = (
            np.zeros(len(users) + 1, np.int64),
            np.empty(room, np.int32),
            np.empty(room, np.float32),
        )
        times = np.zeros(likes.width, np.float32)
        _draw(users, likes.indptr, likes.indices, self._filter, negatives, stream, times, starts, items, targets)
        return CSR(starts, items[: starts[-1]], targets[: starts[-1]], likes.width)

    def arrays(self) -> Arrays:
        size, encoder, decoder = self._model.hidden, self._network.average_encoder, self._network.decoder.average
        sums = encoder.sums(self._likes)
        sums += self._users.average
        return {
            "user_codes": activated(sums, self._model.activation, size)[:, :size],
            "user_inputs": self._users.average[:, :size],
            "item_encoder": encoder.weights[:, :size] * self._scaling,
            "item_decoder": decoder[:, :size],
            "item_biases": decoder[:, size],
            "hidden_biases": encoder.biases[0, :size],
        }


class _Scorer(DotScorer):
    kept_as = ("user_codes",)

    def __init__(self, model: CDAE, snapshot: Snapshot) -> None:
        super().__init__(
            snapshot.learned["user_codes"],
            snapshot.learned["item_decoder"],
            biases=snapshot.learned["item_biases"],
        )
        self._model, self._snapshot = model, snapshot

    @cached_property
    def _encoder(self) -> InputLayer:
        return InputLayer.kept(self._snapshot)

    def fold_in(self, query: Query) -> QueryVectors:
        model, snapshot, size = self._model, self._snapshot, self._model.hidden
        inputs = by_length(snapshot.scale.strengths(query.histories, model.strength), model.alpha)
        sums, known = self._encoder.sums(inputs), query.users >= 0
        sums[known, :size] += snapshot.learned["user_inputs"][query.users[known]]
        return QueryVectors(activated(sums, model.activation, size)[:, :size].copy(), np.zeros(len(query), np.float32))


@kernel
def _draw(
    users: Ints, indptr: Longs, likes: Ints, bits: Bytes, negatives: int, stream: int,
    times: OutFloats, places: OutLongs, items: OutInts, targets: OutFloats,
) -> None:  # fmt: skip
    width, place = len(times), np.uint64(0)
    for at in range(len(users)):
        user, counter = users[at], stream + (np.int64(users[at]) << 30)
        for entry in range(indptr[user], indptr[user + 1]):
            items[place], targets[place] = likes[entry], _ONE
            place += np.uint64(1)
        length, first_drawn = indptr[user + 1] - indptr[user], place
        wanted = negatives * length if length < width else 0
        while wanted:
            counter += 1
            items[place] = item = np.uint32(below(width, counter))
            counts = not is_entry(user, item, width, indptr, likes, bits)
            place += np.uint64(counts & (times[item] == 0))
            times[item] += np.float32(counts)
            wanted -= counts
        for entry in range(first_drawn, place):
            item = np.uint32(items[entry])
            targets[entry], times[item] = -times[item], 0
        places[at + 1] = place
