"""From a data set to the design matrix and the targets of an `FM`."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from penchant.data.attributes import Attributes
from penchant.data.dataset import Dataset
from penchant.data.ids import SIDES
from penchant.data.values import Scale
from penchant.linalg.csr import CSR, one_hot
from penchant.models.factors.bpr import like_weights
from penchant.models.factors.pooled import pool_weights
from penchant.models.fm.design import Block, Design, Part, distinct_rows
from penchant.models.fm.encoding import Encoder
from penchant.models.fm.solver import Targets
from penchant.runtime.jit import Floats

if TYPE_CHECKING:
    from penchant.models.fm.fm import FM

FEWEST_USERS = 30


def audience_weights(by_item: CSR) -> CSR:
    """1/√count for each of an item's users, and less where they are few.

    At a whole 1, an item's only user would be a second id for it, and its one rating would be believed twice.
    """
    lengths = by_item.lengths()
    return by_item.with_values(np.repeat(np.maximum(lengths, FEWEST_USERS) ** -0.5, lengths).astype(np.float32))


class Encoded(NamedTuple):
    encoder: Encoder
    rows: CSR

    @classmethod
    def of(cls, attributes: Attributes, count: int, calendar: bool = False) -> Encoded:
        encoder = Encoder.learned(attributes, calendar)
        return cls(encoder, encoder.encode(attributes, count))


class _Cases:
    """The cases to learn from: a pair each, or with context or order, the rows as they happened."""

    def __init__(self, model: FM, data: Dataset) -> None:
        pairs = data.histories
        if model.goal == "ranking":
            pairs = like_weights(pairs, data.scale, model.strength)
        self.pairs, self.context_encoder = pairs, Encoder()
        self.previous = self.contexts = None
        self.users, self.items, self.values = pairs.row_indices(), pairs.indices, pairs.data
        self.last_items = np.full(len(pairs), -1)
        if not (model.last_item or model.goal == "binary" or data.context_columns):
            return
        events = data.events
        self.last_items = events.last_items()
        owners, previous, values = events.users(), np.roll(events.items, 1), events.filled("values")
        previous[np.diff(owners, prepend=-1) > 0] = -1
        places = pairs.find(owners, events.items)
        chosen = self._chosen(model, data.scale, places, values)
        self.users, self.items, self.previous = owners[chosen], events.items[chosen], previous[chosen]
        self.values = values if model.goal == "binary" else pairs.data[places[chosen]]
        self.context_encoder, contexts = Encoded.of(events.context, events.size, calendar=True)
        self.contexts = contexts.take(chosen)
        if model.goal == "ranking":  # A pair's weight is shared between its rows.
            self.values = self.values / np.bincount(places[chosen])[places[chosen]].astype(np.float32)

    @staticmethod
    def _chosen(model: FM, scale: Scale, places: np.ndarray, values: Floats) -> np.ndarray:
        if model.goal == "binary":
            return np.arange(len(places))
        if model.goal == "ranking" and scale.kind == "counts":
            return np.flatnonzero((places >= 0) & (values > 0))
        latest = np.full(places.max() + 2, -1)
        latest[places] = np.arange(len(places))
        return np.sort(latest[:-1][latest[:-1] >= 0])


class Problem:
    """The blocks are users, items, and then any last item and context."""

    def __init__(self, model: FM, data: Dataset) -> None:
        self.cases = _Cases(model, data)
        self.sides = {side: Encoded.of(data.attributes[side], len(data.ids(side))) for side in SIDES}
        self.blocks = self._blocks(model)
        self.design, values = Design.of(self.blocks), self.cases.values
        ranks = model.goal == "ranking"  # Then the targets are the cases' weights.
        self.targets = Targets(values, binary=False) if ranks else Targets.of(values, model.goal == "binary")

    def _blocks(self, model: FM) -> list[Block]:
        rows, (n_users, n_items) = self.cases, self.cases.pairs.shape
        blocks = []
        for side, count, cases in zip(SIDES, (n_users, n_items), (rows.users, rows.items), strict=True):
            encoded = self.sides[side]
            parts: dict[str, Part] = {side: Part(one_hot(np.arange(count), count))}
            parts[f"{side}_attributes"] = Part(encoded.rows, encoded.encoder.groups())
            if side == "user" and model.other_items:
                parts["other_items"] = Part(pool_weights(rows.pairs), centred=True)
            if side == "item" and model.other_users:
                parts["other_users"] = Part(audience_weights(rows.pairs.transposed()), centred=True)
            blocks.append(Block(parts, cases))
        if model.last_item and rows.previous is not None:
            blocks.append(Block({"last_item": Part(one_hot(np.arange(-1, n_items), n_items))}, rows.previous + 1))
        if (encoder := rows.context_encoder).width and rows.contexts is not None:
            distinct, codes = distinct_rows(encoder.known(rows.contexts))
            blocks.append(Block({"context": Part(distinct, encoder.groups())}, codes))
        return blocks
