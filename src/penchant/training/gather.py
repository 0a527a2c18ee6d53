"""From what `fit` and `update` are given to a model's dataset."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from penchant.data.attributes import Attribute, revised
from penchant.data.catalogue import Catalogue, Described
from penchant.data.dataset import Dataset
from penchant.data.id_map import IdMap
from penchant.data.ids import Ids, Side
from penchant.data.interactions import Interactions
from penchant.data.kinds import IGNORE, KINDS, Cells
from penchant.errors import DataError, SettingError, check_choice
from penchant.io.attributes import matched, read_features
from penchant.io.read import read
from penchant.io.titles import read_titles
from penchant.training.protocol import Trainable

type Tables = dict[Side, Described]


def gather(
    model: Trainable, data: Any, *, implicit: Any = None, user_features: Any = None, item_features: Any = None,
    context: Any = (), titles: Any = None, kinds: Any = None,
) -> Dataset:  # fmt: skip
    check_takes_attributes(model, user_features is not None or bool(context))
    rows, views = _with_views(model, read(data, context=context or ()), implicit)
    has_values = rows.values is not None
    dataset = replace(Dataset.of(rows if model.tags.uses_attributes else replace(rows, context={})), views=views)
    del rows  # Where they came from a file, nothing else holds them.
    known: dict[Side, Ids] = {"user": dataset.users, "item": dataset.items}
    tables = read_tables({"user": user_features, "item": item_features}, known, must_match=True)
    dataset = prepared(model, with_titles(extended(model, dataset, known, tables, kinds)[0], titles), has_values)
    model.check_data(dataset)
    return dataset


def check_takes_attributes(model: Trainable, given: bool) -> None:
    if given and not model.tags.uses_attributes:
        raise SettingError(f"{type(model).__name__} has no use for users' attributes or context. FM takes them.")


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
    return {side: Described(*read_features(source, side, known[side], must_match)) for side, source in given.items()}


def read_catalogue(source: Any, items: Ids, kinds: Any = None) -> Catalogue:
    """A table about these items, and perhaps others, for rules that are no one model's."""
    if isinstance(source, Catalogue):
        return source
    ids, columns = read_features(source, "item", items, must_match=True)
    given = {name: kind for name, kind in _checked_kinds(kinds).items() if name in columns}
    return Catalogue(ids, {name: replace(one, kind=given.get(name)) for name, one in columns.items()})


def extended(
    model: Trainable, data: Dataset, ids: dict[Side, Ids], tables: Tables, kinds: Any = None
) -> tuple[Dataset, dict[Side, IdMap]]:
    """Over `ids`, which include its own, and those of the tables that the model can score; with their attributes."""
    kinds = _checked_kinds(kinds)
    tables = {side: _continuing(table, data, side, kinds) for side, table in tables.items()}
    joining = (side for side in tables if side == "user" or model.tags.scores_new_items)
    ids = ids | {side: ids[side].union(tables[side].ids)[0] for side in joining}
    data, maps = data.reindexed(ids["user"], ids["item"])
    if data.waiting and ("item" in tables or not maps["item"].is_identity):
        data = _with_table(replace(data, waiting=None), "item", data.waiting)
    for side, table in tables.items():
        data = _with_table(data, side, table)
    return _with_kinds(data, kinds), maps


def _continuing(table: Described, data: Dataset, side: Side, kinds: Mapping[str, str]) -> Described:
    """A later table has the first one's columns, and any that `kinds` names; and numbers where that had numbers."""
    if not (former := data.attributes[side]):
        return table
    columns = matched(table.columns, [*former, *(name for name in kinds if name in table.columns)], "the features")
    known = Catalogue(data.ids(side), former, data.waiting if side == "item" else None).columns
    for name, column in columns.items():
        cells = None if name in kinds else known.get(name)
        if cells and cells.kind in ("number", "flag", "date") and not np.isnan(cells.read_as(cells.kind)).all():
            Cells(name, replace(column, kind=former[name].kind)).read_as(cells.kind)
    return Described(table.ids, columns)


def _with_table(data: Dataset, side: Side, table: Described) -> Dataset:
    places = data.ids(side).find_all(table.ids)
    inside, waiting = places >= 0, data.waiting
    columns = {name: one.take(inside) for name, one in table.columns.items()}
    own = revised(data.attributes[side], len(data.ids(side)), places[inside], columns)
    if not inside.all():
        waiting = waiting.revised(table.subset(~inside)) if waiting else table.subset(~inside)
    if waiting and side == "item":
        blank = Attribute.blank(len(waiting.ids))
        waiting = Described(waiting.ids, {name: waiting.columns.get(name, blank) for name in own})
    return replace(data, attributes={**data.attributes, side: own}, waiting=waiting)


def _checked_kinds(kinds: Any) -> Mapping[str, str]:
    if kinds is not None and not isinstance(kinds, Mapping):
        raise SettingError(f"kinds is a dict from column to kind, such as {{'size': 'category'}}, not {kinds!r:.60}.")
    for kind in (kinds or {}).values():
        check_choice("kind of column", kind, KINDS)
    return {str(name): kind for name, kind in (kinds or {}).items()}


def _with_kinds(data: Dataset, kinds: Mapping[str, str]) -> Dataset:
    if not kinds:
        return data
    names = [name for own in data.attributes.values() for name in own]
    if not names:
        raise SettingError("kinds= is about the columns of item_features or user_features, and there are none.")
    kinds = matched(kinds, names, "kinds")
    attributes = {
        side: {name: replace(one, kind=kinds[name]) if name in kinds else one for name, one in own.items()}
        for side, own in data.attributes.items()
    }
    for side, own in attributes.items():
        for name, cells in Catalogue(data.ids(side), own, data.waiting if side == "item" else None).columns.items():
            if kinds.get(name) in ("number", "date"):
                cells.read_as(kinds[name])
    return replace(data, attributes=attributes)


def teaches(model: Trainable, before: Dataset, after: Dataset) -> bool:
    """Whether the attributes have changed in a way that this model learns from."""
    if not (model.tags.uses_attributes or model.tags.scores_new_items):
        return False
    old, new = (
        {(side, name): one for side, own in data.attributes.items() for name, one in own.items() if one.kind != IGNORE}
        for data in (before, after)
    )
    return old != new or (before.n_users, before.n_items) != (after.n_users, after.n_items)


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
