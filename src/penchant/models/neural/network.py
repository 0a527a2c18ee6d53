"""What AutoRec and MFNet share: one hidden layer, and a squared loss on the observed outputs."""

from abc import abstractmethod
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.ids import Side
from penchant.data.values import Scale
from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.least_squares import LeastSquares, Terms
from penchant.linalg.products import times_dense
from penchant.model.iterative import IterativeModel
from penchant.models.factors.tables import random_table
from penchant.models.neural.layers import (
    Activation,
    Expected,
    InputLayer,
    activated,
    as_cases,
    before_activation,
    other,
    outputs,
    require_units,
)
from penchant.models.neural.lbfgs import LBFGS, combine
from penchant.runtime.jit import Doubles, Floats, Ints, Matrix, OutMatrix
from penchant.runtime.simd import padded_zeros
from penchant.scoring.dot import DotScorer
from penchant.scoring.query import Query
from penchant.scoring.scorer import Ranker
from penchant.store.learned import Array, Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Stopping, Trainer
from penchant.training.settings import setting
from penchant.training.tags import Tags

_STIFFNESS = 0.02  # about the square of a hidden unit's output


class Wiring(NamedTuple):
    """A model's settings, as the network takes them."""

    by: Side
    hidden: int
    activation: Activation
    unit: float
    baseline: bool
    biased: bool
    ridge: float
    """The penalty on each row of weights."""
    per_rating: float
    bias_ridge: float


class Network(IterativeModel):
    tags = Tags(goals=("rating",))

    output_activation: Literal["identity", "sigmoid"] = setting(
        str,
        "The output layer's activation function f; the sigmoid spans the scale",
        default="identity",
        choices=("identity", "sigmoid"),
    )
    init_sd: float = setting(float, "The standard deviation of the weights at the start", above=0)

    @property
    @abstractmethod
    def _wiring(self) -> Wiring: ...

    @abstractmethod
    def _inputs(self, deviations: CSR) -> CSR:
        """The input layer for each case, given its ratings less their baseline."""

    def stopping(self, data: Dataset) -> Stopping:
        return Stopping(usual=40, fewest=4, most=100, patience=5, least_gain=2e-4)

    def arrays(self) -> Declared:
        by, hidden, units = self._wiring.by, self._wiring.hidden, other(self._wiring.by)
        arrays = {
            f"{by}_codes": Array(by, hidden),
            f"{units}_decoder": Array(units, hidden),
            f"{units}_biases": Array(units),
        }
        return arrays | Expected.declared() | (InputLayer.declared(hidden) if by == "user" else {})

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        return FullBatchTrainer(self, data, generator)

    def scorer(self, snapshot: Snapshot) -> DotScorer:
        scorer = self._linear_scorer(snapshot)
        return scorer if self.output_activation == "identity" else _Squashed(scorer, snapshot.scale)

    def _linear_scorer(self, snapshot: Snapshot) -> DotScorer:
        return NetworkScorer(self._wiring, snapshot)


def squashed(sums: Floats, scale: Scale) -> tuple[Floats, Floats]:
    """The sigmoid from end to end of the scale that is the identity at its middle, and its slope."""
    middle, reach = (scale.high + scale.low) / 2, (scale.high - scale.low) / 2
    share: Floats = np.tanh((sums - middle) / reach)
    return share * np.float32(reach) + np.float32(middle), 1 - np.square(share)


class NetworkTrainer(Trainer):
    """The data by case, and the way from weights to the arrays that are kept."""

    def __init__(self, model: Network, data: Dataset) -> None:
        self._wiring = wiring = model._wiring
        self._expected, by_user = Expected.of(data, wiring.baseline), data.histories
        self._ratings = ratings = as_cases(by_user, wiring.by)
        self._starts = as_cases(by_user.with_values(self._expected.at(by_user)), wiring.by).data
        self._inputs = model._inputs(ratings.with_values(ratings.data - self._starts))
        self._first_bias = data.mean / wiring.unit * (wiring.biased and not wiring.baseline)

    @abstractmethod
    def _layers(self) -> tuple[InputLayer, Matrix]:
        """The encoder and the decoder, as of now."""

    def _codes(self, encoder: InputLayer) -> Matrix:
        wiring = self._wiring
        return activated(encoder.sums(self._inputs), wiring.activation, wiring.hidden, wiring.biased)

    def arrays(self) -> Arrays:
        wiring, (encoder, decoder) = self._wiring, self._layers()
        size, units = wiring.hidden, other(wiring.by)
        arrays = self._expected.arrays() | {
            f"{wiring.by}_codes": self._codes(encoder)[:, :size],
            f"{units}_decoder": wiring.unit * decoder[:, :size],
            f"{units}_biases": wiring.unit * decoder[:, size],
        }
        if wiring.by == "user":  # Only then does a visitor go through the encoder.
            arrays |= {"item_encoder": encoder.weights[:, :size], "hidden_biases": encoder.biases[0, :size]}
        return arrays


class FullBatchTrainer(NetworkTrainer):
    """L-BFGS on one matrix: a row for each input, one of hidden biases, and a row for each output."""

    state = ("_optimizer", "_error")

    def __init__(self, model: Network, data: Dataset, generator: np.random.Generator) -> None:
        super().__init__(model, data)
        wiring, ratings = self._wiring, self._ratings
        self._scale = data.scale if model.output_activation == "sigmoid" else None
        self._split, hidden = self._inputs.width, wiring.hidden
        height = self._split + 1 + ratings.width
        require_units((LBFGS.COPIES + 4) * height + 4 * len(ratings), hidden)

        self._owners, self._by_input = ratings.row_indices(), self._inputs.transposed()
        # Entry numbers ride through the transposition in the place of the values, bit for bit.
        numbers = np.arange(ratings.size, dtype=np.int32).view(np.float32)
        self._by_unit = ratings.with_values(numbers).transposed()

        fed = self._by_input.with_values(ratings.lengths()[self._by_input.indices]).row_sums()
        counts = np.concatenate([fed, [ratings.size], self._by_unit.lengths()])
        self._penalties = padded_zeros(height, hidden + 1)
        self._penalties[:, :hidden] = (wiring.ridge + wiring.per_rating * counts)[:, None]
        self._penalties[self._split], self._penalties[self._split + 1 :, hidden] = 0, wiring.bias_ridge
        start = random_table(height, hidden, model.init_sd, generator, spare=1)
        start[self._split] = 0
        start[self._split + 1 :, hidden] = self._first_bias
        self._optimizer, self._error = LBFGS(start, self._scaling(counts)), 0.0

    def _scaling(self, counts: Doubles) -> Matrix:
        """One over a rough curvature for each weight, given how many ratings depend on its row."""
        split, hidden = self._split, self._wiring.hidden
        stiffness = _STIFFNESS * np.maximum(counts, 1)
        stiffness[: split + 1] *= len(self._inputs) / self._inputs.size
        curvatures = self._penalties + stiffness[:, None].astype(np.float32)
        curvatures[split + 1 :, hidden] += counts[split + 1 :]
        return np.reciprocal(curvatures, out=curvatures)

    def step(self, epoch: int) -> float:
        self._optimizer.step(self.objective)
        return self._error

    def objective(self, weights: Matrix, gradient: OutMatrix) -> float:
        """Half the penalised squared error."""
        wiring, ratings, split = self._wiring, self._ratings, self._split
        encoder, decoder = self._apart(weights)
        codes = self._codes(encoder)
        predictions = self._starts + wiring.unit * outputs(codes, self._owners, decoder, ratings.indices)[0]
        predictions, slopes = squashed(predictions, self._scale) if self._scale else (predictions, 1)
        errors = (predictions - ratings.data) / wiring.unit
        loss = float(np.square(errors).sum(dtype=np.float64))
        self._error = loss / ratings.size * wiring.unit**2
        errors *= slopes

        by_sums = times_dense(ratings.with_values(errors), decoder)
        before_activation(by_sums, codes, wiring.activation, wiring.hidden)
        penalty = combine(gradient, 1, weights, 0, weights, weights, self._penalties)
        gradient[:split] += times_dense(self._by_input, by_sums)
        gradient[split] = by_sums.sum(axis=0) * wiring.biased
        by_unit = self._by_unit.with_values(errors.take(self._by_unit.data.view(np.int32)))
        gradient[split + 1 :] += times_dense(by_unit, codes)
        return (loss + penalty) / 2

    def _apart(self, weights: Matrix) -> tuple[InputLayer, Matrix]:
        return InputLayer(weights[: self._split], weights[self._split][None]), weights[self._split + 1 :]

    def _layers(self) -> tuple[InputLayer, Matrix]:
        return self._apart(self._optimizer.point)


class NetworkScorer(DotScorer):
    """Where users are the outputs, a visitor is one more, whose weights are fitted to the items' codes."""

    def __init__(self, wiring: Wiring, snapshot: Snapshot) -> None:
        self._wiring, self._expected = wiring, Expected.kept(snapshot, wiring.baseline)
        units, offsets, centres = other(wiring.by), self._expected.users, self._expected.centres.items
        codes = snapshot.learned[f"{wiring.by}_codes"]
        decoder = snapshot.learned[f"{units}_decoder"]
        biases = snapshot.learned[f"{units}_biases"]
        if wiring.by == "item":
            super().__init__(decoder, codes, offsets + biases, centres)
        else:
            super().__init__(codes, decoder, offsets, centres + biases)

    @cached_property
    def _problem(self) -> LeastSquares:
        wiring = self._wiring
        ridge = np.append(np.full(wiring.hidden, wiring.ridge), wiring.bias_ridge)
        per_rating = np.append(np.full(wiring.hidden, wiring.per_rating), 0)
        return LeastSquares.with_constant(self.item_factors, ridge, per_rating, constant=wiring.biased)

    def fold_in(self, query: Query) -> QueryVectors:
        deviations, offsets = self._expected.centres.deviations(query.histories)
        solutions, size = self._problem.solve(Terms.of(deviations)), self._wiring.hidden
        return QueryVectors(solutions[:, :size].copy(), offsets + solutions[:, size])

    def user_rows(self, query: Query) -> Arrays:
        (vectors, offsets), expected = self.fold_in(query), self._expected.centres.offsets(query.histories)
        if self._wiring.by == "user":
            return {"user_codes": vectors, "user_offsets": expected}
        return {"user_decoder": vectors, "user_offsets": expected, "user_biases": offsets - expected}


class _Squashed(DotScorer):
    """The sigmoid can make two scores equal, so lists are chosen after it."""

    def __init__(self, linear: DotScorer, scale: Scale) -> None:
        super().__init__(linear.user_factors, linear.item_factors, linear.offsets, linear.biases)
        self._linear, self._scale = linear, scale

    def fold_in(self, query: Query) -> QueryVectors:
        return self._linear.fold_in(query)

    def score_pairs(self, queries: QueryVectors, which: Ints, items: Ints) -> Floats:
        return squashed(super().score_pairs(queries, which, items), self._scale)[0]

    def score_all(self, queries: QueryVectors, count: int) -> OutMatrix:
        return squashed(super().score_all(queries, count), self._scale)[0]

    def user_rows(self, query: Query) -> Arrays | None:
        return self._linear.user_rows(query)

    top_k, top_k_for = Ranker.top_k, Ranker.top_k_for
