"""What the networks share.

A network is shown one *case* at a time, an item or a user, and has a visible *unit* for each member
of the other side. A *code* is a case's hidden layer. Its column after the last hidden unit is always
on, so that the same column of a table of weights holds the biases.
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.ids import Side
from penchant.data.statistics import USER_SHRINK, Centres
from penchant.linalg.csr import CSR
from penchant.linalg.products import times_dense
from penchant.models.factors.tables import MOST_FACTORS
from penchant.runtime.jit import Floats, Ints, Matrix, OutMatrix, helper, kernel
from penchant.runtime.limits import require_memory
from penchant.runtime.pool import run, spans
from penchant.runtime.simd import LANES, LINE, fma, load, padded_width, padded_zeros, splat, totals
from penchant.store.learned import Array, Arrays
from penchant.store.snapshot import Snapshot
from penchant.training.settings import setting

Activation = Literal["sigmoid", "tanh", "relu", "identity"]
Four = tuple[int, int, int, int]

_CELLS_PER_TASK = 1 << 21
_FEWEST_HIDDEN, _MOST_WORK = 31, 1.2e9  # The work is pairs times hidden units.
MOST_PAIRS_TO_SEARCH = 300_000


def hidden_setting() -> Any:
    return setting(int, "The number of hidden units", least=1, most=MOST_FACTORS, search=(20, 500))


def usual_hidden(rows: CSR, most: int) -> int:
    """Little data or a narrow matrix can fill few units, and much data makes each one costly."""
    wanted = min(rows.size**0.5 / 2, min(rows.shape) / 2, _MOST_WORK / rows.size)
    return int(np.clip(round(wanted / LINE) * LINE - 1, _FEWEST_HIDDEN, most))  # The bias completes a cache line.


def batch_setting() -> Any:
    return setting(int, "How many users, or items, the network is shown for each step", least=1)


def usual_batch(cases: int, steps_per_epoch: int) -> int:
    return int(np.clip(cases // steps_per_epoch, 32, 1024))


def averaging_setting(default: float) -> Any:
    meaning = "The share of the weights' running average that is kept at each epoch"
    return setting(float, meaning, default=default, least=0, most=0.99)


def by_setting() -> Any:
    meaning = "Whose ratings the network is shown at once; an item's, unless the catalogue is tiny"
    return setting(str, meaning, choices=("item", "user"))


def usual_side(data: Dataset) -> Side:
    """A hundred items are too few cases to learn from, where their audiences are many thousands."""
    return "user" if data.n_items < 300 and data.n_users > 20 * data.n_items else "item"


def activation_setting(default: Activation) -> Any:
    return setting(
        str,
        "The hidden layer's activation function g",
        default=default,
        choices=("sigmoid", "tanh", "relu", "identity"),
    )


def slope_of(activation: Activation) -> float:
    """At 0. A flatter g needs larger weights for the same effect, so a lighter penalty and longer steps."""
    return 0.25 if activation == "sigmoid" else 1.0


def other(side: Side) -> Side:
    return "user" if side == "item" else "item"


def count_of(side: Side, data: Dataset | Snapshot) -> int:
    return data.n_users if side == "user" else data.n_items


def as_cases(by_user: CSR, by: Side) -> CSR:
    return by_user if by == "user" else by_user.transposed()


def require_units(rows: int, hidden: int) -> None:
    """For all the rows of weights, codes and their copies that a trainer holds."""
    needed = 4 * rows * padded_width(hidden + 1)
    require_memory(needed, f"A network with {hidden} hidden units", "Use a smaller hidden layer.")


def batches(cases: CSR, size: int, generator: np.random.Generator) -> Iterator[Ints]:
    """The cases that have entries, in a random order."""
    order = generator.permutation(np.flatnonzero(cases.lengths())).astype(np.int32)
    return (order[span] for span in spans(len(order), size))


def activated(sums: OutMatrix, activation: Activation, hidden: int, biased: bool = True) -> OutMatrix:
    """Turn sums into codes, in place. Each unit gives g(sum) − g(0), which trains faster and moves only the biases."""
    if activation == "sigmoid":
        sums *= 0.5
        np.tanh(sums, out=sums)
        sums *= 0.5
    elif activation == "tanh":
        np.tanh(sums, out=sums)
    elif activation == "relu":
        np.maximum(sums, 0, out=sums)
    sums[:, hidden] = biased
    return sums


def before_activation(gradient: OutMatrix, codes: Matrix, activation: Activation, hidden: int) -> OutMatrix:
    """Turn a gradient by the codes into the gradient by their sums, in place."""
    if activation == "relu":
        gradient *= codes > 0
    elif activation != "identity":
        gradient *= slope_of(activation) - np.square(codes)
    gradient[:, hidden] = 0
    return gradient


def outputs(codes: Matrix, cases: Ints, weights: Matrix, units: Ints, depth: int = 1) -> OutMatrix:
    """codes[case]·weights[unit·depth + k] for each pair, in a row for each k. Each pair rounds as if alone."""
    result = np.empty((depth, len(units)), np.float32)
    tasks = spans(len(units), max(1, _CELLS_PER_TASK // (depth * codes.shape[1])))
    run(lambda span: _outputs(codes, cases, weights, units, span.start, span.stop, result), tasks)
    return result


def widened(weights: Matrix) -> OutMatrix:
    """With room for the column that is always on."""
    table = padded_zeros(len(weights), weights.shape[1] + 1)
    table[:, : weights.shape[1]] = weights
    return table


class InputLayer(NamedTuple):
    """The way from inputs to the hidden units' sums."""

    weights: Matrix
    biases: Matrix
    """One row."""

    @staticmethod
    def declared(hidden: int) -> dict[str, Array]:
        return {"item_encoder": Array("item", hidden), "hidden_biases": Array(hidden)}

    @classmethod
    def kept(cls, snapshot: Snapshot) -> Self:
        weights = snapshot.learned["item_encoder"]
        return cls(widened(weights), widened(snapshot.learned["hidden_biases"][None]))

    def sums(self, inputs: CSR) -> OutMatrix:
        sums = times_dense(inputs, self.weights)
        sums += self.biases
        return sums


class Expected(NamedTuple):
    """The frozen baseline b_ui that a network of ratings starts from, or zeros."""

    users: Floats
    centres: Centres

    @classmethod
    def of(cls, data: Dataset, used: bool) -> Self:
        if used:
            return cls(data.biases.users, data.biases.centres)
        return cls(np.zeros(data.n_users, np.float32), Centres(np.zeros(data.n_items, np.float32), np.inf))

    @classmethod
    def kept(cls, snapshot: Snapshot, used: bool) -> Self:
        centres = Centres(snapshot.learned["item_centres"], USER_SHRINK if used else np.inf)
        return cls(snapshot.learned["user_offsets"], centres)

    @staticmethod
    def declared() -> dict[str, Array]:
        return {"user_offsets": Array("user"), "item_centres": Array("item")}

    def arrays(self) -> Arrays:
        return {"user_offsets": self.users, "item_centres": self.centres.items}

    def at(self, ratings: CSR) -> Floats:
        """For each of all users' ratings."""
        return np.repeat(self.users, ratings.lengths()) + self.centres.items[ratings.indices]


@helper
def four_dots(left: Matrix, lefts: Four, right: Matrix, rights: Four) -> Any:
    """The products of four pairs of rows. Four chains of multiply-adds keep the processor busy."""
    sum_a = sum_b = sum_c = sum_d = splat(0)
    for f in range(0, left.shape[1], LANES):
        sum_a = fma(load(left, lefts[0], f), load(right, rights[0], f), sum_a)
        sum_b = fma(load(left, lefts[1], f), load(right, rights[1], f), sum_b)
        sum_c = fma(load(left, lefts[2], f), load(right, rights[2], f), sum_c)
        sum_d = fma(load(left, lefts[3], f), load(right, rights[3], f), sum_d)
    return totals(sum_a, sum_b, sum_c, sum_d)


@kernel
def _outputs(
    codes: Matrix, cases: Ints, weights: Matrix, units: Ints, first: int, stop: int, result: OutMatrix
) -> None:
    depth, last = len(result), stop - 1
    for a in range(first, stop, 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for k in range(depth):
            rows = units[a] * depth + k, units[b] * depth + k, units[c] * depth + k, units[d] * depth + k
            sums = four_dots(codes, (cases[a], cases[b], cases[c], cases[d]), weights, rows)
            result[k, a], result[k, b], result[k, c], result[k, d] = sums
