"""One person at a time: a stored user, a visitor with a history, or both. This is the low-latency path."""

from array import array
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from penchant.data.ids import Id, Ids
from penchant.data.values import LARGEST_VALUE
from penchant.errors import DataError, SettingError
from penchant.linalg.csr import CSR
from penchant.linalg.topk import TopK
from penchant.recommend.filters import Filters
from penchant.runtime.jit import Ints, Longs, OutInts, kernel
from penchant.scoring.scorer import NO_SITUATION, Scorer, Situation
from penchant.store.fitted import Fitted
from penchant.store.state import State

_ANY = Filters()


class Recommendations(list[tuple[Id, float]]):
    """(item, score) pairs, best first."""

    fallback: bool = False
    """True if nothing was known of the person, so that these are the popular items."""
    titles: list[str] | None = None


class Person(NamedTuple):
    user: int
    history: CSR
    seen: CSR
    fallback: bool
    scorer: Scorer[Any]
    query: Any


def identify(fitted: Fitted, user: object, history: Any, situation: Situation) -> Person:
    """A history is merged into a stored user's own as repeated pairs always are."""
    if user is None and history is None and situation.attributes is None:
        raise SettingError("Give a user, a history or both.")
    state = fitted.state
    index = -1 if user is None else state.users.find(user)
    added, informed = None if history is None else _known_part(state, history), bool(state.informative[index])
    if index >= 0:
        evidence, seen = state.evidence.row(index), state.seen.row(index)
    elif added is None:
        evidence = seen = CSR.empty(1, state.n_items)
    if added is not None:
        add = state.scale.kind == "counts" and state.evidence is state.histories
        evidence = _in_order(added, add) if index < 0 else evidence.union(added, add)
        seen = evidence if index < 0 else seen.union(added)
        informed = state.informs(evidence)
        situation = Situation(situation.attributes, situation.context, int(added.indices[-1]))
    described = situation.attributes is not None and bool(state.encoder("user").stated(situation.attributes).any())
    informed |= described or (state.features is not None and bool(state.informative[index]))
    scorer, users = fitted.scorer.situated(situation) if informed else fitted.popular, np.array([index], np.int32)
    query = scorer.stored(users) if added is None and not described else scorer.fold_in(evidence, users)
    return Person(index, evidence, seen, not informed, scorer, query)


def _in_order(row: CSR, add: bool) -> CSR:
    """Merging costs more than the rest of a visitor's list, and only repeats need it."""
    order = row.indices.argsort()
    columns = row.indices.take(order)
    if np.count_nonzero(columns[1:] == columns[:-1]):
        return CSR.empty(1, row.width).union(row, add)
    return CSR(row.indptr, columns, row.data.take(order), row.width)


def _find(items: Ids, names: Any) -> tuple[Ints, int]:
    """Each index or -1, and how many are -1. A list of integers is looked up several times faster than any ids."""
    if type(names) is list and not items.is_text and items.values.dtype == np.int64:
        try:
            numbers, indices = np.frombuffer(array("q", names), np.int64), np.empty(len(names), np.int32)
        except TypeError, OverflowError:
            pass
        else:
            return indices, _look_up(items.values, numbers, indices)
    indices = items.find_each(names, "history")
    return indices, int(np.count_nonzero(indices < 0))


@kernel
def _look_up(rising: Longs, numbers: Longs, indices: OutInts) -> int:
    """Binary searches side by side, so that none waits for memory or guesses a branch."""
    for at in range(len(numbers)):
        indices[at] = 0
    left, unknown = len(rising), 0
    while left > 1:
        half = left // 2
        for at in range(len(numbers)):
            indices[at] += half * (rising[indices[at] + half] <= numbers[at])
        left -= half
    for at in range(len(numbers)):
        if rising[indices[at]] != numbers[at]:
            indices[at], unknown = -1, unknown + 1
    return unknown


def _known_part(state: State, history: Any) -> CSR | None:
    has_values = isinstance(history, Mapping)
    if hasattr(history, "columns"):
        raise SettingError("A history is a list of items, or a dict from item to value, not a frame.")
    items, unknown = _find(state.items, list(history) if has_values else history)
    values, like = np.empty(len(items), np.float32), state.scale.plain_like
    if has_values:
        values[:] = [like if value is None else _checked(item, value) for item, value in history.items()]
    else:
        values.fill(like)
    if unknown:
        items, values = items[items >= 0], values[items >= 0]
    return CSR.single(items, values, state.n_items) if len(items) else None


def _checked(item: object, value: Any) -> Any:
    if not (isinstance(value, Real | np.bool_) and abs(float(value)) <= LARGEST_VALUE):
        raise DataError(f"The history's value for {item!r} is {value!r}, which is not a usable number.")
    return value


def recommend_to_one(
    fitted: Fitted, user: object, history: Any, n: int, include_seen: bool, allow: Any, deny: Any, situation: Situation
) -> Recommendations:
    candidates = None
    if allow is not None or deny is not None:
        candidates = Filters.of(allow, deny, Ids(np.array([str(user)], object)), fitted.state.items)
    return recommend_among(fitted, user, history, n, include_seen, candidates, situation)


def recommend_among(
    fitted: Fitted, user: object, history: Any, n: int, include_seen: bool,
    candidates: Filters | None, situation: Situation,
) -> Recommendations:  # fmt: skip
    """For a caller whose filter outlasts one call, and so is read only once."""
    state, n = fitted.state, min(n, fitted.state.n_items)
    plain = history is None and candidates is None and not include_seen and situation is NO_SITUATION
    plain &= type(state.seen) is CSR  # In shards, one row is at hand and the others are not.
    if plain and user is not None and (index := state.users.find(user)) >= 0 and state.informative[index]:
        return listed(state, fitted.scorer.top_k_for(index, n, state.seen), False)
    person, candidates = identify(fitted, user, history, situation), candidates or _ANY
    if not include_seen:
        candidates = candidates.barring(person.seen)
    return listed(state, candidates.top_k(person.scorer, person.query, 1, n), person.fallback)


def listed(state: State, best: TopK, fallback: bool) -> Recommendations:
    items, scores = best
    chosen = items[0] if items[0, -1] >= 0 else items[items >= 0]
    result = Recommendations(zip(state.items.listed(chosen), scores.tolist()[0], strict=False))
    result.fallback = fallback
    if state.titles is not None:
        result.titles = state.titles.listed(chosen)
    return result
