"""What a model holds, in forms that other programs take."""

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.frames import Columns
from penchant.data.ids import Ids
from penchant.data.labelled import LabelledMatrix
from penchant.errors import SettingError
from penchant.store.snapshot import Snapshot


def item_weights(snapshot: Snapshot) -> LabelledMatrix:
    if (weights := snapshot.scorer.item_weights()) is None:
        raise SettingError(
            f"{type(snapshot.model).__name__} has no weights between items. SLIM, EASE, ItemKNN, RP3beta and "
            "Transitions have them; a model with factors has embeddings()."
        )
    return LabelledMatrix.of(weights, snapshot.dataset.items, snapshot.dataset.items)


def training_matrix(data: Dataset) -> LabelledMatrix:
    return LabelledMatrix.of(data.histories.whole(), data.users, data.items)


def dismissed_pairs(data: Dataset) -> Columns:
    if not (own := data.dismissals):
        return {"user": data.users.take(np.arange(0)), "item": data.items.take(np.arange(0))}
    items = Ids(data.items.restate(own.items, data.items.find_all(own.items)))
    return {"user": data.users.take(own.pairs.row_indices()), "item": items.take(own.pairs.indices)}
