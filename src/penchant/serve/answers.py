"""Each route's answer, and what is withheld for privacy, with no word of HTTP."""

import time
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from penchant.data.frames import make_frame
from penchant.data.ids import Ids
from penchant.io.attributes import as_cell
from penchant.io.id_lists import flags_at, require_known
from penchant.linalg.csr import CSR
from penchant.recommend.explain import explanation
from penchant.recommend.filters import NO_FILTERS, Filters
from penchant.recommend.lists import Recommendations, rated_list, recommend_one, top_items
from penchant.recommend.predict import listed_ratings, rater_of, score_for_query
from penchant.recommend.requests import context_given, known_part, query_of_one
from penchant.recommend.shown import Shown
from penchant.recommend.similar import similarities
from penchant.scoring.query import Query
from penchant.serve import schemas
from penchant.serve.browsing import item_rows
from penchant.serve.catalogue import apply_rules, one_id
from penchant.serve.deployment import Deployment
from penchant.serve.schemas import (
    ByAttributes,
    ExplainRequest,
    ListRequest,
    PredictRequest,
    Refusal,
    Who,
    blaming,
)
from penchant.store.snapshot import Snapshot

Answer = dict[str, Any]

_NOBODY = "\0"  # No request may name it.


def _given(request: ListRequest, *fields: str) -> list[str]:
    return [field for field in fields if getattr(request, field) != ListRequest.model_fields[field].default]


def _check_features(deployment: Deployment, attributes: Any, context: Any) -> None:
    """One at a time, so that a mistake is blamed on its field."""
    for field, values in (("attributes", attributes), ("context", context)):
        if values:
            snapshot = deployment.model.snapshot
            with blaming(field):
                query = query_of_one(snapshot.dataset, None, [], **{field: values})
                snapshot.scorer.encode(replace(query, users=np.zeros(1, np.int32)))


def _check_rating(snapshot: Snapshot, is_wanted: bool) -> None:
    if is_wanted:
        with blaming("rating"):
            rater_of(snapshot)


def _history(deployment: Deployment, who: Who) -> tuple[Any, list[Any]]:
    """The history to go by, and the items set aside: a rare one leads to whatever else its few people did."""
    if who.history is None:
        if who.user is None and who.attributes is None:
            raise Refusal("user", "give a user, a history or both.")
        return [] if who.user is None else None, []
    if deployment.options.reveals:
        return who.history, []
    find = deployment.model.snapshot.dataset.items.find
    rare = {item for item in who.history if deployment.is_rare(find(item))}
    if isinstance(who.history, dict):
        return {item: value for item, value in who.history.items() if item not in rare}, list(rare)
    return [item for item in who.history if item not in rare], list(rare)


def _person(deployment: Deployment, who: Who) -> tuple[Any, Any, list[Any]]:
    """The user as the model may know them, then `_history` with their live events in front."""
    history, aside = _history(deployment, who)
    if who.user is None or deployment.tail is None:
        return who.user, history, aside
    data, (live, rare) = deployment.model.snapshot.dataset, deployment.live([who.user])
    with blaming("history"):
        given = None if history is None else known_part(data, history)
    if given is not None:
        live = CSR.single(np.append(live.indices, given.indices), np.append(live.data, given.data), live.width)
    user = _NOBODY if deployment.has_forgotten(who.user) else who.user
    return user, live if live.size else None, aside + ([] if rare is None else data.items.listed(rare.indices))


def _is_withheld(deployment: Deployment, item: Any) -> bool:
    """The reasons for a rare item are its few people's other items."""
    index = deployment.model.snapshot.dataset.items.find(item)
    return not deployment.options.reveals and index >= 0 and deployment.is_rare(index)


def _typed_id(known: Ids, name: Any) -> Any:
    """An id in the type that it was trained with; an unknown one as it was given."""
    return name if (index := known.find(name)) < 0 else known.values.item(index)


def _listing(found: Recommendations) -> Answer:
    items: list[Answer]
    if found.titles is None:
        items = [{"item": item, "score": score} for item, score in found]
    else:
        titled = zip(found, found.titles, strict=True)
        items = [{"item": item, "score": score, "title": title} for (item, score), title in titled]
    for place in found.filled:
        items[place]["fallback"] = True
    for place in found.explored:
        items[place]["explored"] = True
    for place, columns in enumerate(found.columns or ()):
        items[place]["columns"] = columns
    for place, rating in enumerate(found.ratings or ()):
        items[place]["rating"] = rating
    return {"items": items, "fallback": found.fallback}


def recommend_stored(deployment: Deployment, user: str, n: int) -> Answer:
    """Without live events."""
    return _listing(recommend_one(deployment.model.snapshot, user, n, False, deployment.deny_filter))


def recommend_plainly(deployment: Deployment, asked: list[tuple[str, int, bool]]) -> list[Answer]:
    """For requests that came together, each with its user, its n and whether it came through a proxy."""
    groups, found = defaultdict(list), dict[int, Answer]()
    for at, (_, n, is_proxied) in enumerate(asked):
        groups[n, is_proxied].append(at)
    for (n, is_proxied), places in groups.items():
        users, seen_as = [asked[at][0] for at in places], deployment.for_others if is_proxied else deployment
        found.update(zip(places, _listings(seen_as, users, n, deployment.deny_filter), strict=True))
    return [found[at] for at in range(len(asked))]


def _listings(
    deployment: Deployment, users: list[Any], n: int, filters: Filters, shown: Shown | None = None,
    rating: bool = False, **asked: Any,
) -> list[Answer]:  # fmt: skip
    """Those with live events are a query of their own, since a model may work out their tastes in another way."""
    snapshot, (live, aside) = deployment.model.snapshot, deployment.live(users)
    data, indices = snapshot.dataset, np.fromiter(map(deployment.find_user, users), np.int32, len(users))
    filters = filters if aside is None or asked.get("include_seen") else filters.excluding(aside)
    filters = deployment.narrowed(filters, users)
    is_live, found = live.lengths() > 0, dict[int, Answer]()
    for has_events in (False, True):
        if len(group := np.flatnonzero(is_live == has_events).astype(np.int32)):
            query = Query(data, indices[group], live.take(group) if has_events else None, **asked)
            lists = top_items(snapshot, query, n, filters.take(group), [users[at] for at in group])
            for row, at in enumerate(group.tolist()):
                one = Recommendations.of(data, lists, row, shown)
                found[at] = _listing(
                    rated_list(snapshot, query.take(np.array([row], np.int32)), one) if rating else one
                )
    return [found[at] for at in range(len(users))]


def recommend(deployment: Deployment, request: ListRequest) -> Answer:
    snapshot = deployment.model.snapshot
    if request.user is not None or request.users is not None:
        # The first two show at once which items are left out as seen.
        for field in _given(request, "include_seen", "allow", "reasons"):
            deployment.guard(field, "for a stored user, this")
    if request.reasons and request.n > schemas.MOST_WITH_REASONS:
        raise Refusal("n", f"at most {schemas.MOST_WITH_REASONS} with reasons.")
    _check_features(deployment, request.attributes, request.context)
    _check_rating(snapshot, request.rating)
    user, history, aside = (None, None, []) if request.users is not None else _person(deployment, request)
    items, denied = snapshot.dataset.items, (request.deny or []) + ([] if request.include_seen else aside)
    with blaming("deny"):
        require_known(items.find_singly(request.deny or []), "deny")
    filters = deployment.filters(
        None if request.allow is None else flags_at(items.find_singly(request.allow), items),
        ~flags_at(items.find_singly(denied), items) if denied else None,
    )
    filters, shown = apply_rules(deployment, request, filters, len(request.users or [None]))
    if request.users is not None:
        return _batch(deployment, request, request.users, filters, shown)
    person = history, request.attributes or None, request.context or None
    filters = deployment.narrowed(filters, [] if request.user is None else [request.user])
    with blaming("history"):
        found = recommend_one(snapshot, user, request.n, request.include_seen, filters, *person, shown)
    query = query_of_one(snapshot.dataset, user, *person) if request.rating else None
    answer = _listing(found if query is None else rated_list(snapshot, query, found))
    if request.reasons:
        deadline = time.thread_time() + schemas.REASONS_SECONDS
        for entry in answer["items"]:
            affordable = time.thread_time() < deadline and not _is_withheld(deployment, entry["item"])
            parts = _parts(deployment, request, user, history, entry["item"]) if affordable else None
            entry["reasons"] = parts and _helpful(parts)[: request.reasons]
    return answer


def _batch(
    deployment: Deployment, request: ListRequest, users: list[Any], filters: Filters, shown: Shown | None
) -> Answer:
    if clashes := _given(request, "user", "history", "attributes", "reasons"):
        raise Refusal(clashes[0], "is for one person, and does not go with a batch of users.")
    if len(users) * request.n > schemas.MOST_PLACES:
        raise Refusal("users", f"the number of users times n is at most {schemas.MOST_PLACES:,}.")
    data = deployment.model.snapshot.dataset
    asked = {"context": context_given(data, request.context or None), "include_seen": request.include_seen}
    found = _listings(deployment, users, request.n, filters, shown, request.rating, **asked)
    return {"lists": [{"user": _typed_id(data.users, user)} | one for user, one in zip(users, found, strict=True)]}


def _parts(deployment: Deployment, who: Who, user: Any, history: Any, item: Any) -> Any:
    snapshot = deployment.model.snapshot
    query = query_of_one(snapshot.dataset, user, history, who.attributes or None, who.context or None)
    return make_frame(explanation(snapshot, query, item, schemas.MOST_ENTRIES_LEFT_OUT), "arrow")


def _shown(parts: Any) -> list[Answer]:
    return parts.drop_columns(["method", "score", "fallback"]).to_pylist()


def _helpful(parts: Any) -> list[Answer]:
    return [part for part in _shown(parts[:20]) if part["source"] != "base" and part["contribution"] > 0]


def explain(deployment: Deployment, request: ExplainRequest) -> Answer:
    if request.user is not None:
        deployment.guard("user", "an explanation")
    user, history, _ = _person(deployment, request)
    _check_features(deployment, request.attributes, request.context)  # This names the field of any mistake.
    with blaming("history"):
        parts = _parts(
            deployment, request, user, history, "" if _is_withheld(deployment, request.item) else request.item
        )
    return {name: parts[name][0].as_py() for name in ("score", "method", "fallback")} | {"parts": _shown(parts)}


def predict(deployment: Deployment, request: PredictRequest) -> Answer:
    if request.history is None or any(pair.user is not None for pair in request.pairs):
        deployment.guard("user", "a prediction")
    # A table's unknown columns would be passed over in silence.
    _check_features(deployment, None, request.context)
    if not (pairs := request.pairs):
        return {"predictions": []}
    columns = {name: [as_cell(cell)] * len(pairs) for name, cell in (request.context or {}).items()}
    users = [_NOBODY if pair.user is None or deployment.has_forgotten(pair.user) else str(pair.user) for pair in pairs]
    items = [_NOBODY if _is_withheld(deployment, pair.item) else str(pair.item) for pair in pairs]
    snapshot, who = deployment.model.snapshot, Who.model_construct(user=pairs[0].user, history=request.history)
    _check_rating(snapshot, request.rating)
    with blaming("history"):
        history = None if request.history is None else _person(deployment, who)[1]
        history = history if history is None else known_part(snapshot.dataset, history)
    with blaming("pairs" if request.interval is None else "interval"):
        asked: dict[str, Any] = {"history": history, "rating": request.rating, "interval": request.interval}
        rows = deployment.model.predict(columns | {"user": users, "item": items}, **asked).to_dict("records")
    if deployment.tail and request.interval is None and request.history is None:
        _predict_live(deployment, request, rows)
    for row, pair in zip(rows, pairs, strict=True):
        row["user"] = None if pair.user is None else _typed_id(snapshot.dataset.users, pair.user)
        row["item"] = _typed_id(snapshot.dataset.items, pair.item)
    return {"predictions": rows}


def _predict_live(deployment: Deployment, request: PredictRequest, rows: list[Answer]) -> None:
    """Revise the `rows` of the users who have live events."""
    snapshot, places = deployment.model.snapshot, defaultdict(list)
    for at, pair in enumerate(request.pairs):
        places[pair.user].append(at)
    users, data = list(places), snapshot.dataset
    live = deployment.live(users)[0]
    if len(group := np.flatnonzero(live.lengths()).astype(np.int32)):
        theirs = [places[users[at]] for at in group]
        which = np.repeat(np.arange(len(group), dtype=np.int32), [*map(len, theirs)])
        items = data.items.find_singly([request.pairs[at].item for own in theirs for at in own])
        indices = np.array([deployment.find_user(users[at]) for at in group], np.int32)
        query = Query(data, indices, live.take(group), context=context_given(data, request.context or None))
        scores, fallback = score_for_query(snapshot, query, which, items, clip=True)
        for at, score, is_fallback in zip(chain(*theirs), scores.tolist(), fallback.tolist(), strict=True):
            rows[at] |= {"score": score, "fallback": is_fallback}
        if request.rating:
            for at, rating in zip(chain(*theirs), listed_ratings(snapshot, query, which, items).tolist(), strict=True):
                rows[at]["rating"] = rating


def similar(
    deployment: Deployment, item: Any, user: str | None, request: ByAttributes, min_users: int | None
) -> Answer:
    snapshot, options = deployment.model.snapshot, deployment.options
    if (item is None) == (user is None):
        raise Refusal("item", "give an item or a user.")
    if user is not None:
        deployment.guard("user", "a list of similar users")
        index, filters = deployment.find_user(user), NO_FILTERS
    else:
        least = options.min_users if min_users is None else min_users
        if least < options.min_users:
            deployment.guard("min_users", f"less than {options.min_users}")
        index, common = snapshot.dataset.items.find(item), deployment.user_counts >= least
        if index >= 0 and not common[index]:  # Its neighbours would be its few people's other items.
            index = -1
        filters = deployment.filters(common)
    side: Any = "item" if user is None else "user"
    (filters, shown), asked = apply_rules(deployment, request, filters), one_id(user or item, index)
    found = next(similarities(snapshot, side, asked, request.n, filters))
    columns = {side: found["similar"]} | {name: found[name] for name in ("score", "title", "fallback") if name in found}
    rows = make_frame(columns, "arrow").to_pylist()
    rows = [row for row in rows if user is None or not deployment.has_forgotten(row["user"])]
    if shown is not None:
        records = shown.records(snapshot.dataset.items.find_singly([row["item"] for row in rows]))
        rows = [row | {"columns": own} for row, own in zip(rows, records, strict=True)]
    return {f"{side}s": rows, "fallback": all(row["fallback"] for row in rows) if rows else index < 0}


def history(deployment: Deployment, user: str, n: int) -> Answer:
    deployment.guard("user", "this")
    snapshot = deployment.model.snapshot
    index, live = deployment.find_user(user), deployment.live([user])[0]
    if index < 0 and not live.size:
        return {"items": [], "total": 0, "known": False}
    row = Query(snapshot.dataset, np.array([index], np.int32), live if live.size else None).histories
    order = np.lexsort((-deployment.user_counts[row.indices], -row.data))[:n]
    return {"items": item_rows(deployment, row.indices[order], value=row.data[order]), "total": row.size, "known": True}


def health(deployment: Deployment, problems: dict[str, str]) -> Answer:
    facts, scale = deployment.model.info(), deployment.model.snapshot.scale
    return {
        "status": "ok",
        **{name: facts.get(name) for name in ("model", "goal", "users", "items", "rows", "trained_at", "updated_at")},
        "loaded_at": deployment.loaded_at,
        "scale": {"kind": scale.kind, "low": scale.low, "high": scale.high, "like": scale.plain_like},
        "denied": deployment.denied,
        "min_users": deployment.options.min_users,
        "reveals_histories": deployment.options.reveals,
        "waiting_events": deployment.tail and deployment.tail.waiting,
        "problems": problems,
    }
