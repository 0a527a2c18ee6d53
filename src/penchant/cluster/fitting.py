"""`cluster.fit`: a model's own training, on data that is spread over the cluster."""

import inspect
import secrets
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from penchant.cluster.blocks import Blocks, SpreadLoop
from penchant.cluster.connection import Ref, Workers, fetched
from penchant.cluster.regrouping import Regrouped, regrouped
from penchant.errors import SettingError, check_choice
from penchant.io.read import read
from penchant.io.titles import read_titles
from penchant.io.write import StrPath, check_writable
from penchant.linalg.csr import CSR, indptr_of
from penchant.model.base import Model
from penchant.runtime.limits import memory_limit
from penchant.selection.suitable import as_model
from penchant.store.arrays import Arrays, Named, nested, pack_csr
from penchant.store.shards import shard_folder, shard_names, write_shard
from penchant.store.state import State
from penchant.training.corpus import Corpus
from penchant.training.ledger import Ledger

_BYTES_PER_ROW = 48  # to gather the histories and to have room left for working with them


def fit(
    model: Any, source: Any, workers: int | None = None, *, titles: Any = None, beside: StrPath | None = None,
    histories: Literal["model", "shards"] | None = None, progress: bool | None = None, **options: Any,
) -> Model:  # fmt: skip
    """Train WMF, MF (by ALS), SLIM or ItemKNN on files that every node can read, and return the model.

    Args:
        workers: how many tasks run at once; by default one for each CPU of the cluster.
        beside: where the model will be saved. Histories too large for this machine go to a folder next to it.
        histories: "shards" or "model" decides that, whatever their size.
        options: as for `read`.
    """
    model = model if isinstance(model, Model) else as_model(model)
    learner = _spreadable(model)
    if unknown := sorted(set(options) - set(inspect.signature(read).parameters)):
        raise SettingError(f"{unknown[0]}= is no option of reading, and does not work on a cluster.")
    check_choice("place for histories", histories, (None, "model", "shards"))
    if beside is not None:
        check_writable(beside)
    pool = Workers(workers)
    with model._working():
        found = regrouped(source, options, pool)
        too_large = _BYTES_PER_ROW * found.record["rows"] > memory_limit()
        in_shards = histories == "shards" or (histories is None and too_large)
        if in_shards and beside is None:
            raise SettingError("The histories are to stay in shards. Say where the model will be saved, with beside=.")
        nobody = CSR.empty(len(found.users), len(found.items))
        blocks = Blocks(nobody, found.scale, workers=pool, spans=found.spans, blocks=found.histories)
        data, labels = (
            learner._checked(blocks, found.has_values),
            None if titles is None else read_titles(titles, found.items),
        )
        loop = SpreadLoop(type(model).__name__, progress, workers=pool)
        corpus = Corpus(found.users, found.items, labels, data, Ledger(None, nobody, np.empty(0)))
        resolved, state = learner._learned_state(corpus, loop)
        state = _with_histories(state, found, pool, shard_folder(beside) if in_shards and beside else None)
        return model._adopt(state, resolved, found.record | {"curve": loop.curve})


def _spreadable(model: Model) -> Model:
    """A copy to train, small enough to send."""
    solver = model.get_params().get("solver") or "als"
    if model.name not in ("wmf", "mf", "slim", "itemknn") or solver != "als":
        raise SettingError(
            f"{model!r} cannot be trained across a cluster. WMF and MF by ALS can, and SLIM and ItemKNN; "
            "any model's tune and compare trials can run on one."
        )
    return model.clone_with(solver=solver) if "solver" in model.settings else model.clone_with()


def _with_histories(state: State, found: Regrouped, workers: Workers, folder: Path | None) -> State:
    arrays = {name: state.arrays[name] for name in state.arrays if not name.startswith("histories/")}
    for name, blocks in (("histories", found.histories), ("seen", found.seen)):
        if blocks:
            packed = (
                _sharded(blocks, found.spans, workers, folder) if folder else pack_csr(CSR.stacked(fetched(blocks)))
            )
            arrays |= nested(name, packed)
    if found.pair_times and folder:
        until = max(fetched(workers.map(lambda times: float(times.max(initial=-np.inf)), found.pair_times)))
        arrays |= Ledger(None, state.histories, np.empty(0), until).packed()
    elif found.pair_times:
        arrays |= Ledger(np.concatenate(fetched(found.pair_times)), state.histories, np.empty(0)).packed()
    return replace(state, arrays=Arrays(arrays, shard_folder=folder or Path()))


def _sharded(blocks: list[Ref], spans: list[slice], workers: Workers, folder: Path) -> Named:
    def write(rows: CSR, span: slice, name: str) -> np.ndarray:
        write_shard(folder / name, rows, span.start)
        return rows.lengths()

    token = secrets.randbits(64)
    folder.mkdir(0o700, exist_ok=True)
    lengths = fetched(workers.map(write, blocks, spans, shard_names(token, len(spans))))
    return {
        "starts": indptr_of(np.concatenate(lengths)),
        "shard_edges": np.array([0, *(span.stop for span in spans)]),
        "shard_token": np.array([token], np.uint64),
    }
