"""From what `fit` and `update` are given to a model's dataset."""

from dataclasses import replace
from typing import Any

import numpy as np

from penchant.data.attributes import Attributes, revised
from penchant.data.dataset import Dataset
from penchant.data.id_map import IdMap
from penchant.data.ids import Ids, Side
from penchant.data.interactions import Interactions
from penchant.errors import DataError, SettingError
from penchant.io.attributes import matched, read_features
from penchant.io.read import read
from penchant.io.titles import read_titles
from penchant.training.protocol import Trainable

type Tables = dict[Side, tuple[Ids, Attributes]]


def gather(
    model: Trainable, data: Any, *, implicit: Any = None, user_features: Any = None, item_features: Any = None,
    context: Any = (), titles: Any = None,
) -> Dataset:  # fmt: skip
    check_takes_attributes(model, user_features is not None or item_features is not None or bool(context))
    rows, views = _with_views(model, read(data, context=context or ()), implicit)
    has_values = rows.values is not None
    dataset = replace(Dataset.of(rows if model.tags.uses_attributes else replace(rows, context={})), views=views)
    del rows  # Where they came from a file, nothing else holds them.
    known: dict[Side, Ids] = {"user": dataset.users, "item": dataset.items}
    tables = read_tables({"user": user_features, "item": item_features}, known, must_match=True)
    dataset = prepared(model, with_titles(extended(dataset, known, tables)[0], titles), has_values)
    model.check_data(dataset)
    return dataset


def check_takes_attributes(model: Trainable, given: bool) -> None:
    if given and not model.tags.uses_attributes:
        raise SettingError(f"{type(model).__name__} has no use for attributes or context. FM takes them.")


def _with_views(model: Trainable, rows: Interactions, implicit: Any) -> tuple[Interactions, Any]:
    if implicit is None:
        return rows, None
    if not model.tags.uses_implicit:
        raise SettingError(f"{type(model).__name__} has no use for an implicit log. SVDpp and its kin take one.")
    log = implicit if isinstance(implicit, Interactions) else read(implicit, value=False, time=False)
    if (rows.users.find_all(log.users) < 0).all() or (rows.items.find_all(log.items) < 0).all():
        raise DataError("The implicit log has no user, or no item, of the ratings. Check that the ids match.")
    rows, log = rows.aligned(log)
    return rows, log.histories()


def read_tables(sources: dict[Side, Any], known: dict[Side, Ids], must_match: bool) -> Tables:
    given = {side: source for side, source in sources.items() if source is not None}
    return {side: read_features(source, side, known[side], must_match) for side, source in given.items()}


def extended(data: Dataset, ids: dict[Side, Ids], tables: Tables) -> tuple[Dataset, dict[Side, IdMap]]:
    """Over `ids`, which include its own, and those of the tables; and with the tables' attributes."""
    ids = ids | {side: ids[side].union(own)[0] for side, (own, _) in tables.items()}
    data, maps = data.reindexed(ids["user"], ids["item"])
    attributes = dict(data.attributes)
    for side, (own, columns) in tables.items():
        columns = matched(columns, attributes[side], "the features") if attributes[side] else columns
        attributes[side] = revised(attributes[side], len(ids[side]), ids[side].find_all(own), columns)
    return replace(data, attributes=attributes), maps


def with_titles(data: Dataset, source: Any) -> Dataset:
    """An item that `source` has no title for keeps its own."""
    if source is None:
        return data
    given = read_titles(source, data.items)
    return replace(data, titles=Ids(given if data.titles is None else np.where(given == "", data.titles.values, given)))


def prepared(model: Trainable, data: Dataset, has_values: bool) -> Dataset:
    """On the model's own scale, unless there is nothing in it for this model to learn."""
    goal, scale = model.goal_for(data.scale), data.scale
    scale = scale if model.liked is None else replace(scale, liked=model.liked)
    highest = max(data.by_parts(lambda part: float(part.data.max(initial=-np.inf))))
    if scale.kind == "counts":  # Repeats add up to more than any one row.
        scale = replace(scale, high=max(scale.high, highest))
    if goal == "rating" and (not has_values or scale.low == scale.high):
        raise DataError(
            f"{model!r} predicts ratings, but every row has the value {scale.low:g}. "
            "For clicks or purchases use a ranking model, such as WMF or Popular."
        )
    if goal == "ranking" and np.float32(highest) < np.float32(scale.least_like):
        raise DataError(f"No value is high enough to be a like (the highest is {scale.high:g}). Set liked= lower.")
    return model.prepare(replace(data, scale=scale))
