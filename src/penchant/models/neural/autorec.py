"""An autoencoder of ratings."""

from functools import cached_property
from typing import Any, Literal

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.ids import Side
from penchant.errors import SettingError
from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import QueryVectors
from penchant.models.factors.tables import random_table
from penchant.models.neural.adagrad import Adagrad
from penchant.models.neural.batched import Autoencoder
from penchant.models.neural.layers import (
    MOST_PAIRS_TO_SEARCH,
    Activation,
    InputLayer,
    activated,
    activation_setting,
    averaging_setting,
    batch_setting,
    batches,
    by_setting,
    count_of,
    hidden_setting,
    other,
    require_units,
    slope_of,
    usual_batch,
    usual_hidden,
    usual_side,
)
from penchant.models.neural.network import Network, NetworkScorer, NetworkTrainer, Wiring
from penchant.runtime.jit import Matrix
from penchant.runtime.simd import padded_zeros
from penchant.scoring.dot import DotScorer
from penchant.scoring.query import Query
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Stopping, Trainer
from penchant.training.search import Search
from penchant.training.settings import setting


class AutoRec(Network):
    """A network that reconstructs an item's ratings, or a user's, and so fills in the missing ones.

        x = (r − b_ui) / unit + presence  where there is a rating, and 0 elsewhere
        r̂ = f(b_ui + unit (W g(V x + a) + b))
        minimise  Σ ((r − r̂) / unit)² over the ratings  +  reg/2 (|V|² + |W|²) + bias_reg/2 |b|²

    b_ui is a frozen baseline. The paper's network is `baseline=False` with `reg` given. An epoch is
    a pass of Adagrad over small batches, or one step of L-BFGS on all the ratings.

    Sedhain, Menon, Sanner and Xie 2015, "AutoRec: Autoencoders Meet Collaborative Filtering".
    """

    name = "autorec"

    by: Side = by_setting()
    hidden: int = hidden_setting()
    activation: Activation = activation_setting("sigmoid")
    reg: float = setting(float, "The penalty on weights", least=0, search=(5, 500))
    bias_reg: float = setting(float, "The penalty on the outputs' biases; 0 without the baseline", least=0)
    baseline: bool = setting(
        bool, "Whether the network learns on top of the baseline; without it, b_ui is 0", default=True
    )
    presence: float = setting(
        float, "What an input gains by being rated at all; 0 without the baseline", search=(0.3, 3)
    )
    unit: float = setting(
        float,
        "What errors are divided by; by default the ratings' standard deviation, or 1 where reg is given",
        above=0,
    )
    solver: Literal["adagrad", "lbfgs"] = setting(
        str,
        "How to train; by default Adagrad, but L-BFGS without the baseline or with a sigmoid output",
        choices=("adagrad", "lbfgs"),
    )
    lr: float = setting(float, "Adagrad's learning rate", above=0, is_learning_rate=True, search=(0.005, 0.1))
    batch: int = batch_setting()
    averaging: float = averaging_setting(0.7)

    def defaults(self, data: Dataset) -> dict[str, Any]:
        by = self.by or usual_side(data)
        pairs, cases, slope = data.histories.size, count_of(by, data), slope_of(self.activation)
        # Where most cells are filled, being rated says nothing, and would only saturate the hidden units.
        telling = max(0.0, 1 - 1.5 * pairs / (data.n_users * data.n_items))
        return {
            "by": by,
            "hidden": usual_hidden(data.histories, 207 if by == "item" else 127),
            "reg": slope * max(17 * pairs**0.25, 0.8 * pairs / count_of(other(by), data)),
            "bias_reg": 20.0 * self.baseline,
            "presence": (2.3 if by == "item" else 0.5) * telling * self.baseline,
            "unit": data.spread if self.reg is None else 1.0,
            "init_sd": 0.003 if by == "item" else 0.01,
            "solver": "adagrad" if self.baseline and self.output_activation == "identity" else "lbfgs",
            # Short cases are soon learned by heart, and the best point should not fall between two epochs.
            "lr": 0.0055 / slope * min(1, (pairs / cases / 50) ** 0.5),
            "batch": usual_batch(cases, 64),
        }

    def search(self, data: Dataset) -> Search | None:
        # With Adagrad, stopping early does what a better penalty would.
        return Search(("reg",), most_pairs=MOST_PAIRS_TO_SEARCH) if self.solver == "lbfgs" else None

    def stopping(self, data: Dataset) -> Stopping:
        if self.solver == "lbfgs":
            return super().stopping(data)
        return Stopping(usual=40, fewest=2, most=60, patience=3, least_gain=2e-4)

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        if self.solver == "lbfgs":
            return super().trainer(data, generator)
        if self.output_activation == "sigmoid":
            raise SettingError(
                'output_activation="sigmoid" is trained by L-BFGS only. Leave solver out, or make it "lbfgs".'
            )
        require_units(8 * count_of(other(self.by), data) + 2 * count_of(self.by, data), self.hidden)
        return _BatchTrainer(self, data, generator)

    @property
    def _wiring(self) -> Wiring:
        return Wiring(
            self.by, self.hidden, self.activation, self.unit, self.baseline, True, self.reg / 2, 0.0, self.bias_reg / 2
        )

    def _inputs(self, deviations: CSR) -> CSR:
        return deviations.with_values(deviations.data / self.unit + self.presence)

    def _linear_scorer(self, snapshot: Snapshot) -> DotScorer:
        return _ByUser(self, snapshot) if self.by == "user" else super()._linear_scorer(snapshot)


class _BatchTrainer(NetworkTrainer):
    state = ("_generator", "_network")

    def __init__(self, model: AutoRec, data: Dataset, generator: np.random.Generator) -> None:
        super().__init__(model, data)
        self._model, self._generator, hidden, ratings = model, generator, model.hidden, self._ratings
        self._targets = ratings.with_values((ratings.data - self._starts) / model.unit)
        encoder, decoder = (random_table(ratings.width, hidden, model.init_sd, generator, spare=1) for _ in range(2))
        decoder[:, hidden] = self._first_bias
        # Each rating of a unit carries an equal share of the penalty on its weights.
        shares, penalties = 1 / np.maximum(ratings.column_counts(), 1), padded_zeros(1, hidden + 1)
        penalties[0, :hidden], penalties[0, hidden] = self._wiring.ridge, self._wiring.bias_ridge
        self._network = Autoencoder(
            Adagrad(encoder, model.lr, shares, penalties),
            Adagrad(padded_zeros(1, hidden + 1), model.lr, 0.0),
            Adagrad(decoder, model.lr, shares, penalties),
            model.activation,
            hidden,
        )

    def step(self, epoch: int) -> float:
        model, network, targets = self._model, self._network, self._targets
        loss = sum(
            network.descend(self._inputs.take(cases), targets.take(cases).transposed())[0]
            for cases in batches(targets, model.batch, self._generator)
        )
        network.update_average(epoch, model.averaging)
        return loss / targets.size * model.unit**2

    def _layers(self) -> tuple[InputLayer, Matrix]:
        return self._network.average_encoder, self._network.decoder.average


class _ByUser(NetworkScorer):
    """A visitor's ratings go through the network like anyone's."""

    def __init__(self, model: AutoRec, snapshot: Snapshot) -> None:
        super().__init__(model._wiring, snapshot)
        self._model, self._snapshot = model, snapshot

    @cached_property
    def _encoder(self) -> InputLayer:
        return InputLayer.kept(self._snapshot)

    def fold_in(self, query: Query) -> QueryVectors:
        model, (deviations, offsets) = self._model, self._expected.centres.deviations(query.histories)
        codes = activated(self._encoder.sums(model._inputs(deviations)), model.activation, model.hidden)
        return QueryVectors(codes[:, : model.hidden].copy(), offsets)
