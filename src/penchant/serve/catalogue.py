"""The answers that come from the items' attributes, and the rules of a request."""

from typing import Any

import numpy as np

from penchant.data.frames import make_frame
from penchant.data.ids import Ids, Side
from penchant.recommend.audience import audiences
from penchant.recommend.filters import NO_FILTERS, Filters
from penchant.recommend.requests import RequestedIds
from penchant.recommend.rules import RULES, with_rules
from penchant.recommend.shown import Shown
from penchant.recommend.vectors import vectors_of
from penchant.serve import schemas
from penchant.serve.deployment import Deployment
from penchant.serve.schemas import ByAttributes, Refusal, blaming


def apply_rules(
    deployment: Deployment, request: ByAttributes, filters: Filters, users: int = 1
) -> tuple[Filters, Shown | None]:
    """The filters with the request's rules, and the columns that it asks for."""
    catalogue, rules = deployment.model.snapshot.catalogue, {}
    for name in RULES:
        if (rule := getattr(request, name, None)) is not None:
            rules[name] = rule
            with blaming(name):
                with_rules(NO_FILTERS, catalogue, {name: rule})
    filters = with_rules(filters, catalogue, rules)
    if filters.reranking and max(request.n, users) > schemas.MOST_RERANKED:
        field = "n" if request.n > users else "users"
        raise Refusal(field, f"at most {schemas.MOST_RERANKED} with max_per, boost, diversity or explore.")
    if request.columns and request.n * users > schemas.MOST_WITH_COLUMNS:
        raise Refusal("users", f"with columns, the number of users times n is at most {schemas.MOST_WITH_COLUMNS:,}.")
    with blaming("columns"):
        return filters, Shown.of(catalogue, request.columns)


def one_id(name: object, index: int) -> RequestedIds:
    ids, only = Ids(np.array([str(name)], object)), np.zeros(1, np.int32)
    return RequestedIds(ids, only, only + index, ids)


def audience(deployment: Deployment, item: str, n: int, include_seen: bool) -> dict[str, Any]:
    deployment.guard("item", "an audience")
    snapshot, tags = deployment.model.snapshot, deployment.model.tags
    asked = one_id(item, snapshot.dataset.items.find(item))
    found = next(audiences(snapshot, asked, n, include_seen, NO_FILTERS, tags.personal, tags.reranks_candidates))
    users = make_frame({name: found[name] for name in ("user", "score", "fallback")}, "arrow").to_pylist()
    users = [one for one in users if not deployment.has_forgotten(one["user"])]
    return {"users": users, "fallback": bool(users) and all(user["fallback"] for user in users)}


def embedding(deployment: Deployment, item: str | None, user: str | None, biases: bool) -> dict[str, Any]:
    if (item is None) == (user is None):
        raise Refusal("item", "give an item or a user.")
    side: Side = "item" if user is None else "user"
    snapshot = deployment.model.snapshot
    index = snapshot.dataset.items.find(item) if user is None else deployment.find_user(user)
    if user is not None:
        deployment.guard("user", "a user's vector")
    elif not deployment.options.reveals and deployment.is_rare(index):
        index = -1  # A rare item's vector is that of its few people's other items.
    with blaming("biases" if biases else side):
        vectors = vectors_of(snapshot, side, biases, type(deployment.model).__name__, slice(max(index, 0), index + 1))
    return {"vector": vectors[0].tolist() if len(vectors) else None}
