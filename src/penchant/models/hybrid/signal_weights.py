"""Learning a hybrid's curves in a backtest, and which of its members have earned their place."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from penchant.linalg.csr import CSR, indptr_of
from penchant.models.hybrid.backtest import Backtest
from penchant.models.hybrid.curves import Choices, Curves, Fit, fitted
from penchant.models.hybrid.scorer import QUERIES_PER_TASK, candidates, part_of, signal_values
from penchant.models.hybrid.signals import Pairs, Signals
from penchant.runtime.jit import Flags, Floats, Matrix
from penchant.runtime.pool import run, spans

_FEWEST_TARGETS = 50
_LEAST_GAIN = 0.001  # nats for each target


class SignalWeights(NamedTuple):
    new: Curves
    own: Curves
    kept: Flags
    """For each source. The curves are of their signals alone."""


def prior_weights(sources: Sequence[Signals]) -> SignalWeights:
    slopes = np.array([slope for source in sources for slope in source.priors.values()], np.float32)
    return SignalWeights(Curves.straight(slopes), Curves.straight(slopes), np.ones(len(sources), np.bool_))


class _Examples(NamedTuple):
    pairs: Pairs
    values: Matrix
    is_target: Flags

    def wanted(self, among: Flags) -> Floats:
        """Someone with many targets counts for more, but not for as much as all of them would."""
        targets, which = self.is_target & among, self.pairs.which
        return (targets * np.bincount(which, targets).clip(1)[which] ** -0.5).astype(np.float32)

    def having(self, marks: Flags) -> Flags:
        """For each candidate, whether its person has one that is marked."""
        return np.bincount(self.pairs.which, marks)[self.pairs.which] > 0

    def _indptr(self, keep: Flags) -> np.ndarray:
        lengths = np.bincount(self.pairs.which[keep])
        return indptr_of(lengths[lengths > 0])

    def among_new(self, signals: Flags) -> Choices:
        new = self.pairs.own < 0
        keep = new & self.having(self.is_target & new)
        return Choices(self._indptr(keep), self.values[signals].compress(keep, axis=1), self.wanted(new)[keep])

    def among_all(self, signals: Flags, settled: Curves) -> Choices:
        """The new items, whose scores are `settled`, stand as one candidate."""
        which, new, wanted = self.pairs.which, self.pairs.own < 0, self.wanted(self.is_target)
        values = self.values[signals]
        odds = np.bincount(which, new * np.exp(settled.total(values).clip(-300, 300), dtype=np.float64))
        stands_in = np.zeros_like(new)
        places = np.flatnonzero(new)
        stands_in[places[np.diff(which[places], prepend=-1) > 0]] = True
        keep = (stands_in | ~new) & self.having(self.is_target)
        offsets = np.where(stands_in, np.log(odds.clip(1e-300))[which], 0).astype(np.float32)
        wanted = np.where(stands_in, np.bincount(which, wanted * new)[which], wanted).astype(np.float32)
        return Choices(self._indptr(keep), values.compress(keep, axis=1) * ~new[keep], wanted[keep], offsets[keep])


def learned_weights(sources: Sequence[Signals], backtest: Backtest, optional: Flags) -> SignalWeights:
    """Of the `optional` sources, those that add next to nothing to the others are left out."""
    query, targets = backtest
    repeats = np.count_nonzero(query.histories.holds(targets.row_indices(), targets.indices)) >= _FEWEST_TARGETS

    def examples(span: slice) -> _Examples:
        people = part_of(query, span)
        exclude = CSR.empty(len(people), targets.width) if repeats else people.histories
        pairs = candidates(sources, people, 1, exclude, None)
        return _Examples(
            pairs, signal_values(sources, people, pairs), targets.part(span).holds(pairs.which, pairs.rows.indices)
        )

    parts, start = run(examples, spans(len(query), QUERIES_PER_TASK)), prior_weights(sources)
    if sum(np.count_nonzero(part.is_target) for part in parts) < _FEWEST_TARGETS:
        return start
    source_of = np.repeat(np.arange(len(sources)), [len(source.priors) for source in sources])
    general, slopes = np.array([not source.of_own_items for source in sources])[source_of], start.new.slopes[:, 0]

    def fit(kept: Flags) -> tuple[SignalWeights, list[tuple[Fit, Flags]]]:
        used, fits = kept[source_of], []
        new = own = Curves.straight(slopes[used])
        if choices := _filled(run(lambda part: part.among_new(used & general), parts)):
            fits.append((fitted(choices, slopes[used & general]), used & general))
            new.knots[general[used]], new.slopes[general[used]] = fits[0][0].curves
        if repeats:
            fits.append((fitted(_filled(run(lambda part: part.among_all(used, new), parts)), slopes[used]), used))
            own = fits[-1][0].curves
        return SignalWeights(new, own, kept), fits

    weights, fits = fit(start.kept)
    kept = _worth_keeping(fits, source_of, optional)
    return weights if kept.all() else fit(kept)[0]


def _filled(parts: list[Choices]) -> list[Choices]:
    return [part for part in parts if len(part.wanted)]


def _worth_keeping(fits: list[tuple[Fit, Flags]], source_of: np.ndarray, optional: Flags) -> Flags:
    def loss_without(gone: Flags) -> float:
        return max(fit.loss_without(gone[source_of][signals]) / fit.mass for fit, signals in fits)

    gone = np.zeros_like(optional)
    while len(left := np.flatnonzero(optional & ~gone)):
        losses = [loss_without(gone | (np.arange(len(gone)) == source)) for source in left]
        if min(losses) > _LEAST_GAIN:
            break
        gone[left[np.argmin(losses)]] = True
    return ~gone
