"""`cluster.fit`: a model's own training, on data that is spread over the cluster."""

import inspect
import secrets
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from penchant.cluster.blocks import Blocks, SpreadLoop
from penchant.cluster.connection import Ref, Workers, fetched
from penchant.cluster.regrouping import Regrouped, regrouped
from penchant.data.dataset import Dataset, Deferred
from penchant.data.events import Events
from penchant.errors import SettingError, check_choice
from penchant.io.read import read
from penchant.io.replace import StrPath
from penchant.linalg.csr import CSR, indptr_of
from penchant.model.base import Model
from penchant.runtime.limits import memory_limit
from penchant.selection.suitable import as_model
from penchant.store.file import check_replaceable
from penchant.store.layout import events_of_shards
from penchant.store.shards import ShardedCSR, shard_folder, shard_paths, write_shard
from penchant.training import fit as training
from penchant.training.fit import working
from penchant.training.gather import prepared, with_titles
from penchant.training.search import given_params

_BYTES_PER_ROW = 96  # to gather the events and the pairs, and to have room left for working with them


def fit(
    model: Any, source: Any, workers: int | None = None, *, titles: Any = None, beside: StrPath | None = None,
    histories: Literal["model", "shards"] | None = None, progress: bool | None = None, **options: Any,
) -> Model:  # fmt: skip
    """Train WMF, MF (by ALS), SLIM or ItemKNN on files that every node can read, and return the model.

    Args:
        model: a model, a class or a name.
        source: a path, a pattern or a list of them.
        titles, progress: as for `Model.fit`.
        workers: how many tasks run at once; by default one for each CPU of the cluster.
        beside: where the model will be saved. Histories too large for this machine go to a folder next to it.
        histories: "shards" or "model" decides that, whatever their size.
        **options: as for `read`.
    """
    model = model if isinstance(model, Model) else as_model(model)
    learner = _distributable(model)
    if unknown := sorted(set(options) - set(inspect.signature(read).parameters)):
        raise SettingError(f"{unknown[0]}= is no option of reading, and does not work on a cluster.")
    check_choice("place for histories", histories, (None, "model", "shards"))
    if beside is not None:
        check_replaceable(beside)
    pool = Workers(workers)
    with working(model, model.threads):
        found = regrouped(source, options, pool)
        too_large = _BYTES_PER_ROW * found.n_rows > memory_limit()
        in_shards = histories == "shards" or (histories is None and too_large)
        if in_shards and beside is None:
            raise SettingError("The histories are to stay in shards. Say where the model will be saved, with beside=.")
        blocks = prepared(learner, with_titles(Blocks.spread_over(found, pool), titles), found.first.columns["values"])
        snapshot = training.fit(learner, blocks, SpreadLoop(type(model).__name__, progress, workers=pool))
        folder = shard_folder(beside) if in_shards and beside else None
        return model.adopt(replace(snapshot, dataset=_gathered(cast(Blocks, blocks), found, folder)))


def _distributable(model: Model) -> Model:
    """A copy to train, small enough to send."""
    needed, given = model.tags.on_cluster, given_params(model)
    if needed is None or any(given.get(name, value) != value for name, value in needed.items()):
        raise SettingError(
            f"{model!r} cannot be trained across a cluster. WMF and MF by ALS can, and SLIM and ItemKNN; "
            "any model's tune and compare trials can run on one."
        )
    return model.clone_with(**needed)


def _gathered(blocks: Blocks, found: Regrouped, folder: Path | None) -> Dataset:
    """The dataset on this machine; or with a `folder`, its pairs in shards there."""

    def whole(parts: list[Ref]) -> CSR:
        return _sharded(parts, blocks, folder) if folder else CSR.stacked(fetched(parts))

    histories = whole(blocks.blocks)
    seen = whole(blocks.workers.map(Events.seen_pairs, blocks.event_blocks)) if found.first.columns["seen"] else None
    if folder:
        events = Deferred(partial(events_of_shards, histories, seen, blocks.clock))
    else:
        events = Deferred.of(Events.stacked(fetched(blocks.event_blocks)))
    shared: dict[str, Any] = {one.name: getattr(blocks, one.name) for one in fields(Dataset)}
    return replace(Dataset(**shared), histories=histories, seen_pairs=seen, event_source=events)


def _sharded(parts: list[Ref], blocks: Blocks, folder: Path) -> ShardedCSR:
    def write(rows: CSR, span: slice, path: Path) -> np.ndarray:
        write_shard(path, rows, span.start)
        return rows.lengths()

    token, spans = secrets.randbits(64), blocks.spans
    paths, edges = shard_paths(folder, token, len(spans)), np.array([0, *(span.stop for span in spans)])
    folder.mkdir(0o700, exist_ok=True)
    lengths = fetched(blocks.workers.map(write, parts, spans, paths))
    return ShardedCSR(indptr_of(np.concatenate(lengths)), blocks.n_items, edges, token, paths)
