"""Warming a model up before it takes requests."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from penchant.linalg.csr import CSR
from penchant.recommend.lists import top_items
from penchant.recommend.requests import known_part
from penchant.scoring.cosine import overlap_cosine
from penchant.scoring.query import Query
from penchant.serve import schemas
from penchant.serve.answers import health, predict, recommend, recommend_stored, similar
from penchant.serve.deployment import Deployment
from penchant.serve.schemas import (
    AskedPair,
    ByAttributes,
    ListRequest,
    PredictRequest,
    Refusal,
)


def warmed(deployment: Deployment) -> Deployment:
    """Ask every kind of question once, so that no request compiles a kernel or finds the model damaged."""
    trial = replace(deployment, options=replace(deployment.options, reveal_histories=True))
    snapshot = deployment.model.snapshot
    lengths = np.where(snapshot.informative[:-1], snapshot.dataset.evidence.lengths(), snapshot.n_items + 1)
    user = str(snapshot.dataset.users.values[lengths.argmin()])
    liked: list[Any] = [str(item) for item in snapshot.dataset.items.values[np.argsort(-deployment.user_counts)[:3]]]
    attributes, context = (
        dict.fromkeys(snapshot.dataset.attributes["user"]),
        dict.fromkeys(snapshot.dataset.context_columns),
    )
    for who, added in ((user, None), (user, liked), (None, liked), (None, liked[:0])):
        asked = ListRequest(user=who, history=added, attributes=attributes, context=context, deny=liked, reasons=1, n=1)
        recommend(trial, asked)
    recommend(trial, ListRequest(users=[user, user]))
    recommend(trial, ListRequest(user=user, include_seen=True))
    names = [column["column"] for column in deployment.columns]
    where, max_per = {name: {"not": None} for name in names[:1]}, dict.fromkeys(names[:1], 1)
    recommend(trial, ListRequest.model_validate({"user": user, "where": where, "max_per": max_per, "explore": 0.5}))
    for people in ([0], [-1], [0, -1]):  # As with live events.
        live = known_part(snapshot.dataset, liked) or CSR.empty(1, snapshot.n_items)
        query = Query(snapshot.dataset, np.array(people, np.int32), live.take(np.zeros(len(people), np.int32)))
        top_items(snapshot, query, 1)
    pairs = [AskedPair(user=user, item=liked[0])]
    predict(trial, PredictRequest(pairs=pairs, context=context))
    if snapshot.rater is not None:
        for brought in (None, liked):
            predict(trial, PredictRequest(pairs=pairs, history=brought, rating=True))
    with suppress(Refusal):  # Few models have intervals.
        predict(trial, PredictRequest(pairs=pairs, interval=0.5))
    health(trial, {})
    if snapshot.scorer.vectors("item") is not None:
        similar(trial, liked[0], None, ByAttributes(n=1), 0)
    # Without vectors, similarity takes a copy of all likes. That waits until it is needed, but its kernels do not.
    two = CSR.single(np.arange(2, dtype=np.int32), np.ones(2, np.float32), 2)
    overlap_cosine(two.where(two.indices > 0).transposed())[0].top_k_for(0, 1, CSR.empty(1, 2))
    sample = [str(name) for name in snapshot.dataset.users.values[:: -(-snapshot.n_users // 16)]]
    started = time.thread_time()
    for name in sample:
        recommend_stored(trial, name, schemas.DEFAULT_N)
    return replace(deployment, list_seconds=(time.thread_time() - started) / len(sample))
