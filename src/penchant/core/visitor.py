"""One person at a time: a stored user, a visitor with a history, or both. This is the low-latency path."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from penchant.compute.rows import Rows
from penchant.compute.topk import Best
from penchant.core.candidates import Candidates
from penchant.core.fitted import Fitted
from penchant.core.scorer import NO_SITUATION, Scorer, Situation
from penchant.core.state import State
from penchant.data.ids import Id, Ids
from penchant.data.values import LARGEST_VALUE
from penchant.errors import DataError, SettingError


class Recommendations(list[tuple[Id, float]]):
    """(item, score) pairs, best first."""

    fallback: bool = False
    """True if nothing was known of the person, so that these are the popular items."""
    titles: list[str] | None = None


class Person(NamedTuple):
    user: int
    history: Rows
    seen: Rows
    fallback: bool
    scorer: Scorer[Any]
    query: Any


def identify(fitted: Fitted, user: object, history: Any, situation: Situation) -> Person:
    """A history is merged into a stored user's own as repeated pairs always are."""
    if user is None and history is None and situation.attributes is None:
        raise SettingError("Give a user, a history or both.")
    state = fitted.state
    index = -1 if user is None else state.users.find(user)
    evidence = seen = Rows.empty(1, state.n_items)
    if index >= 0:
        evidence, seen = state.evidence.row(index), state.seen.row(index)
    added, informed = None if history is None else _known_part(state, history), bool(state.informative[index])
    if added is not None:
        evidence = evidence.union(added, add=state.scale.kind == "counts" and state.evidence is state.histories)
        seen = evidence if index < 0 else seen.union(added)
        informed = state.informs(evidence)
        situation = situation._replace(last_item=int(added.columns[-1]))
    described = situation.attributes is not None and state.encoder("user").known(situation.attributes).size > 0
    informed |= described or (state.features is not None and bool(state.informative[index]))
    scorer, users = fitted.scorer.situated(situation) if informed else fitted.popular, np.array([index], np.int32)
    query = scorer.stored(users) if added is None and not described else scorer.visitors(evidence, users)
    return Person(index, evidence, seen, not informed, scorer, query)


def _known_part(state: State, history: Any) -> Rows | None:
    if isinstance(history, Mapping):
        items = state.items.find_each(list(history), "history")
        given = [_checked(item, value) for item, value in history.items()]
        values = np.array([state.scale.plain_like if value is None else value for value in given], np.float32)
    else:
        if hasattr(history, "columns"):
            raise SettingError("A history is a list of items, or a dict from item to value, not a frame.")
        items = state.items.find_each(history, "history")
        values = np.full(len(items), state.scale.plain_like, np.float32)
    known = items >= 0
    return Rows.single(items[known], values[known], state.n_items) if known.any() else None


def _checked(item: object, value: Any) -> Any:
    if value is not None and not (isinstance(value, Real | np.bool_) and abs(float(value)) <= LARGEST_VALUE):
        raise DataError(f"The history's value for {item!r} is {value!r}, which is not a usable number.")
    return value


def recommend_to_one(
    fitted: Fitted, user: object, history: Any, n: int, include_seen: bool, allow: Any, deny: Any, situation: Situation
) -> Recommendations:
    state, n = fitted.state, min(n, fitted.state.n_items)
    plain = history is None and allow is None and deny is None and not include_seen and situation is NO_SITUATION
    if plain and user is not None and (index := state.users.find(user)) >= 0 and state.informative[index]:
        return _listed(state, fitted.scorer.best_for(index, n, state.seen), False)
    person, candidates = identify(fitted, user, history, situation), Candidates()
    if allow is not None or deny is not None:
        candidates = Candidates.of(allow, deny, Ids(np.array([str(user)], object)), state.items)
    if not include_seen:
        candidates = candidates.barring(person.seen)
    return _listed(state, candidates.best(person.scorer, person.query, 1, n), person.fallback)


def _listed(state: State, best: Best, fallback: bool) -> Recommendations:
    items, scores = best
    chosen = items[0] if items[0, -1] >= 0 else items[items >= 0]
    result = Recommendations(zip(state.items.values.take(chosen).tolist(), scores.tolist()[0], strict=False))
    result.fallback = fallback
    if state.titles is not None:
        result.titles = state.titles.values.take(chosen).tolist()
    return result
