"""Users' and items' vectors, for use outside the model."""

import numpy as np

from penchant.data.frames import Columns
from penchant.data.ids import Side
from penchant.errors import SettingError, check_choice
from penchant.runtime.jit import Matrix
from penchant.scoring.dot import DotScorer
from penchant.store.snapshot import Snapshot


def embeddings(snapshot: Snapshot, side: Side, biases: bool, label: str) -> Columns:
    check_choice("side", side, ("item", "user"))
    ids = snapshot.dataset.ids(side)
    vectors = vectors_of(snapshot, side, biases, label, slice(0, len(ids)))
    return {side: ids.take(np.arange(len(ids)))} | {f"f{at}": column for at, column in enumerate(vectors.T.copy())}


def vectors_of(snapshot: Snapshot, side: Side, biases: bool, label: str, span: slice) -> Matrix:
    if biases:
        return _with_biases(snapshot, side, label, span)
    if (vectors := snapshot.scorer.vectors(side)) is None:
        raise SettingError(f"{label} has no {side} vectors. Use a model with factors, such as WMF or MF.")
    return vectors[span]


def _with_biases(snapshot: Snapshot, side: Side, label: str, span: slice) -> Matrix:
    """Three more entries: for the item's bias, for the user's offset, and for the users who get the fallback."""
    scorer = snapshot.scorer
    if not isinstance(scorer, DotScorer):
        raise SettingError(
            f"The scores of {label} are no dot products, so no vectors give its ranking. Use a model such as WMF, "
            "BPR or MF; or go without biases, for vectors that only show which are alike."
        )
    if side == "item":
        biases, popularity = scorer.biases[span], snapshot.for_strangers.popularity[span]
        return np.column_stack([scorer.item_factors[span], biases, np.ones_like(biases), popularity])
    users = np.arange(span.start, span.stop, dtype=np.int32)
    (vectors, offsets), known = scorer.stored(users), snapshot.informative[users]
    return np.column_stack([np.where(known[:, None], vectors, 0), known, offsets * known, ~known])
