"""`cluster.recommend`: lists for all users, written by the workers."""

import secrets
import shutil
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from penchant.cluster.connection import Workers, fetched
from penchant.data.frames import make_frame
from penchant.errors import WriteError, check_count
from penchant.io.replace import StrPath, user_path
from penchant.io.write import write_table
from penchant.model.base import Model
from penchant.recommend.filters import Filters
from penchant.recommend.lists import recommendations
from penchant.recommend.requests import RequestedIds
from penchant.recommend.rules import Rules, with_rules
from penchant.recommend.shown import Shown
from penchant.runtime.pool import spans
from penchant.scoring.query import IncludeSeen

_MOST_USERS = 1_000_000  # in one file


def recommend(
    model: Model, folder: StrPath, n: int = 10, include_seen: IncludeSeen = False, allow: Any = None, deny: Any = None,
    *, rating: bool = False, workers: int | None = None, columns: Any = None, **rules: Unpack[Rules],
) -> int:  # fmt: skip
    """Have the workers write every user's list, and return the number of rows.

    Args:
        model: a fitted model.
        folder: where part-00000.parquet and so on go. It must be new or empty, and in reach of every node. It appears
            only when it is whole.
        workers: how many tasks run at once; by default one for each CPU of the cluster.
        n, include_seen, allow, deny, rating, columns, **rules: as for `Model.recommend`.
    """
    snapshot, target, n = model.snapshot, user_path(folder).resolve(), check_count("n", n)
    users = snapshot.dataset.users
    filters = with_rules(Filters.of(allow, deny, users, snapshot.dataset.items), snapshot.catalogue, rules)
    shown = Shown.of(snapshot.catalogue, columns)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise WriteError(f"{folder} is there already. Name a new folder, so that old and new lists are not mixed.")

    def write(span: slice, path: Path) -> int:
        everyone = np.arange(len(users), dtype=np.int32)
        asked = RequestedIds(users, everyone[span], everyone, users)
        batches = recommendations(snapshot, asked, n, include_seen, filters, shown=shown, rating=rating)
        return write_table((make_frame(batch, "arrow") for batch in batches), path)

    pool, scratch = Workers(workers), target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    tasks = spans(len(users), min(-(-len(users) // pool.count), _MOST_USERS))
    try:
        scratch.mkdir()
        count = sum(fetched(pool.map(write, tasks, [scratch / f"part-{at:05}.parquet" for at in range(len(tasks))])))
        scratch.replace(target)
    except OSError as error:
        raise WriteError(f"Cannot write {folder}: {error.strerror or error}.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return count
