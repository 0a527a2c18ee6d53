"""The one way to fit a model: on one machine or many, against a deadline, or again for an update."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from penchant.data.dataset import Dataset
from penchant.errors import TrainingError
from penchant.runtime.pool import single_threaded_blas, using_threads
from penchant.scoring.dot import DotScorer
from penchant.scoring.scorer import Scorer
from penchant.store.learned import Arrays
from penchant.store.metadata import Epoch, Metadata, wall_time
from penchant.store.snapshot import Snapshot
from penchant.training.loop import Diverged, Loop
from penchant.training.protocol import Trainable
from penchant.training.validation import Validation

_LR_STEP, _MOST_LR_DIVISOR = 4, 64


def fit(model: Trainable, data: Dataset, loop: Loop, validation: Validation | None = None) -> Snapshot:
    """Choose the settings that `model` leaves out, on `validation` or on held-out rows, and train on all of `data`."""
    rates = [model.get_params()[name] for name, declared in model.settings.items() if declared.is_learning_rate]
    lr_divisor = 1
    while True:
        try:
            resolved = model.resolve(data, loop, validation, lr_divisor)
            arrays = loop.check_finite(resolved.train(data, replace(loop, validation=validation)))
            break
        except Diverged:  # A learning rate that was left to us, a member's too, is ours to lower.
            if any(rates) or lr_divisor >= _MOST_LR_DIVISOR:
                raise
            lr_divisor *= _LR_STEP
            loop.curve.clear()
    if loop.curve and "epochs" in model.settings:  # A deadline may have ended them early.
        resolved = resolved.clone_with(epochs=loop.curve[-1].epoch)
    return snapshot_of(model, resolved, data, arrays, loop.curve)


def snapshot_of(model: Trainable, resolved: Trainable, data: Dataset, arrays: Arrays, curve: list[Epoch]) -> Snapshot:
    """The end of a fit, for arrays that `resolved` has learned from `data`."""
    metadata = Metadata(resolved.goal_for(data.scale), model.portable_params(), wall_time(), curve, data.n_rows)
    snapshot = Snapshot.of(resolved, data, arrays, metadata)
    _check_scorer(resolved.scorer(snapshot), data)
    return snapshot


def _check_scorer(scorer: object, data: Dataset) -> None:
    """One that does not suit the data is refused now, and not at the first request."""
    if not isinstance(scorer, Scorer):
        raise TrainingError(f"scorer() must return a Scorer, not {scorer!r:.60}.")
    if scorer.width != data.n_items:
        raise TrainingError(f"The scorer is for {scorer.width:,} items, and the data has {data.n_items:,}.")
    if isinstance(scorer, DotScorer) and (count := len(scorer.user_factors)) not in (0, data.n_users):
        raise TrainingError(f"The scorer has vectors for {count:,} users, and the data has {data.n_users:,}.")


@contextmanager
def working(model: object, threads: int | None) -> Iterator[None]:
    """All training runs within this."""
    try:
        with using_threads(threads), single_threaded_blas():
            yield
    except MemoryError:
        raise TrainingError(f"{model!r} ran out of memory. Use a smaller model or fewer rows.") from None
