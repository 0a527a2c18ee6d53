"""The answers for someone who looks around, as on the page: items by title or id, and a user's latest events."""

from typing import Any

import numpy as np

from penchant.data.frames import make_frame
from penchant.runtime.jit import Doubles
from penchant.serve.deployment import Deployment
from penchant.serve.schemas import Refusal

_LAST_SECOND = 253_402_300_799  # of the year 9999


def item_rows(deployment: Deployment, indices: Any, **columns: Any) -> list[dict[str, Any]]:
    return make_frame(deployment.model.snapshot.dataset.item_columns(indices) | columns, "arrow").to_pylist()


def _described(deployment: Deployment, indices: Any) -> list[dict[str, Any]]:
    allowed, rare = deployment.deny_filter.allowed, deployment.is_rare(indices)
    denied = np.zeros_like(rare) if allowed is None else ~allowed[indices]
    return item_rows(deployment, indices, denied=denied, rare=rare)


def items(deployment: Deployment, query: str, ids: list[str], n: int) -> dict[str, Any]:
    if ids:
        if query:
            raise Refusal("id", "does not go with q.")
        indices = deployment.model.snapshot.dataset.items.find_singly(ids)
        known = iter(_described(deployment, indices[indices >= 0]))
        return {"items": [next(known) if index >= 0 else None for index in indices]}
    if query.strip():
        return {"items": _described(deployment, deployment.search.find(query, n))}
    best, allowed = deployment.search.by_popularity, deployment.deny_filter.allowed
    return {"items": _described(deployment, (best if allowed is None else best[allowed[best]])[:n])}


def latest(deployment: Deployment, user: str, n: int) -> dict[str, Any]:
    deployment.guard("user", "this")
    data, index = deployment.model.snapshot.dataset, deployment.find_user(user)
    own = data.events.part(slice(index, index + 1) if index >= 0 else slice(0, 0))
    # Without times, the order of the training rows means nothing.
    stored = [own.filled(name)[: own.size if data.clock else 0] for name in ("times", "items", "values")]
    columns = stored
    if deployment.tail:
        live = deployment.tail.events_of(user)
        columns = [np.append(cells, live[name]) for cells, name in zip(stored, ("time", "item", "value"), strict=True)]
    times, indices, values = columns
    order = np.argsort(times, kind="stable")[::-1][:n]
    rows = item_rows(deployment, indices[order], value=values[order], live=order >= len(stored[0]))
    when = times[order].tolist() if data.clock and not data.clock.dated else _dates(times[order])
    return {"events": [row | {"time": time} for row, time in zip(rows, when, strict=True)], "total": len(times)}


def _dates(seconds: Doubles) -> list[str]:
    whole = seconds.clip(-_LAST_SECOND, _LAST_SECOND).astype("datetime64[s]")
    return list(np.datetime_as_string(whole, timezone="UTC").tolist())
