"""An autoencoder that learns a batch at a time, which AutoRec and CDAE share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from penchant.linalg.csr import CSR, four_columns, one_hot
from penchant.models.neural.adagrad import Adagrad, step_row
from penchant.models.neural.layers import Activation, InputLayer, activated, before_activation, four_dots
from penchant.runtime.jit import Floats, Ints, Longs, Matrix, OutMatrix, Single, helper, kernel
from penchant.runtime.logistic import logistic
from penchant.runtime.simd import LANES, Lanes, fma, load, padded_zeros, splat, store
from penchant.runtime.state import Stateful

_ZERO = np.float32(0)


@dataclass(frozen=True, eq=False)
class Autoencoder(Stateful):
    state = ("encoder", "biases", "decoder")

    encoder: Adagrad
    biases: Adagrad
    decoder: Adagrad
    activation: Activation
    hidden: int
    logistic_loss: bool = False
    """Otherwise it is half the squared error."""
    sampled: bool = False
    """Whether a target of −n stands for n targets of 0."""

    def descend(self, inputs: CSR, targets: CSR, extra_sums: Matrix | float = 0.0) -> tuple[float, Matrix]:
        """One step on a batch, with a row of `targets` for each output. Returns its squared error, and the gradient by
        each case's hidden sums.
        """
        sums = InputLayer(self.encoder.table, self.biases.table).sums(inputs)
        sums += extra_sums
        codes = activated(sums, self.activation, self.hidden)

        def decode(*part: Any) -> tuple[float, OutMatrix]:
            by_codes = padded_zeros(*codes.shape)
            return _decode(codes, self.logistic_loss, self.sampled, by_codes, *part), by_codes

        losses, (by_codes, *others) = zip(*self.decoder.sweep(targets, decode), strict=True)
        for other in others:
            by_codes += other
        by_sums = before_activation(by_codes, codes, self.activation, self.hidden)
        self.encoder.descend(inputs, by_sums)
        self.biases.descend(one_hot(np.zeros(len(inputs), np.int32), 1), by_sums)
        return sum(losses), by_sums

    def update_average(self, epoch: int, kept: float) -> None:
        for part in (self.encoder, self.biases, self.decoder):
            part.update_average(epoch, kept)

    @property
    def average_encoder(self) -> InputLayer:
        return InputLayer(self.encoder.average, self.biases.average)


@kernel
def _decode(
    codes: Matrix, squashed: bool, sampled: bool, by_codes: OutMatrix, indptr: Longs, cases: Ints, targets: Floats,
    table: OutMatrix, squares: OutMatrix, decays: Floats, by_column: Matrix, lr: Single, gradient: OutMatrix,
) -> float:  # fmt: skip
    """The output layer's scores, both its gradients and its step, with one visit to each unit's weights."""
    loss = 0.0
    for unit in range(len(table)):
        first, last, uses = indptr[unit], indptr[unit + 1] - 1, _ZERO
        for a in range(first, last + 1, 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            four = four_columns(cases, a, last)
            at_a, at_b, at_c, at_d = four_dots(codes, four, table, (unit, unit, unit, unit))
            if squashed:
                at_a, at_b, at_c, at_d = logistic(at_a), logistic(at_b), logistic(at_c), logistic(at_d)
            miss_a, times_a = _miss(at_a, targets[np.uint64(a)], sampled, True)
            miss_b, times_b = _miss(at_b, targets[np.uint64(b)], sampled, b > a)
            miss_c, times_c = _miss(at_c, targets[np.uint64(c)], sampled, c > b)
            miss_d, times_d = _miss(at_d, targets[np.uint64(d)], sampled, d > c)
            slope_a, slope_b, slope_c, slope_d = times_a * miss_a, times_b * miss_b, times_c * miss_c, times_d * miss_d
            loss += (slope_a * miss_a + slope_b * miss_b) + (slope_c * miss_c + slope_d * miss_d)
            uses += (times_a + times_b) + (times_c + times_d)
            for f in range(0, table.shape[1], LANES):
                weights, slope = load(table, unit, f), load(gradient, 0, f)
                slope = _both_ways(slope_a, four[0], f, weights, slope, codes, by_codes)
                slope = _both_ways(slope_b, four[1], f, weights, slope, codes, by_codes)
                slope = _both_ways(slope_c, four[2], f, weights, slope, codes, by_codes)
                store(gradient, 0, f, _both_ways(slope_d, four[3], f, weights, slope, codes, by_codes))
        if first <= last:
            step_row(unit, decays[unit] * uses, by_column, table, squares, lr, gradient)
    return loss


@helper
def _miss(output: np.float32, target: np.float32, sampled: bool, real: bool) -> tuple[np.float32, np.float32]:
    """The error, and how many times it counts. Entries that only fill up a group of four do not."""
    times = (abs(target) if sampled else np.float32(1)) if real else _ZERO
    return output - (max(target, _ZERO) if sampled else target), times


@helper
def _both_ways(
    miss: np.float32, case: int, f: int, weights: Lanes, slope: Lanes, codes: Matrix, by_codes: OutMatrix
) -> Lanes:
    """Add one error's part to the gradient by the code, and return `slope` with its part added."""
    store(by_codes, case, f, fma(splat(miss), weights, load(by_codes, case, f)))
    return fma(splat(miss), load(codes, case, f), slope)
