"""One model with one deny list. A request takes the current deployment once, so it never sees half a switch."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from penchant.data.ids import Ids
from penchant.errors import DataError
from penchant.model.base import Model
from penchant.model.files import load
from penchant.recommend.filters import NO_FILTERS, Filters
from penchant.runtime.jit import Flags, Longs
from penchant.serve.options import Options
from penchant.serve.schemas import Refusal
from penchant.serve.search import TitleSearch


def read_deny_file(path: Path, items: Ids, must_match: bool = False) -> Flags:
    """Which items may still be listed. A new model need not know any of those that are denied."""
    allowed = Filters.of(None, path, Ids(np.array([""], object)), items, must_match=must_match).allowed
    if allowed is None:
        raise DataError(f"{path} should hold one item a row, which is then denied to everyone.")
    return allowed


@dataclass(frozen=True, eq=False)
class Deployment:
    options: Options
    model: Model
    people: Longs
    """How many touched each item; for a ranking model, which goes by nothing else, how many liked it."""
    loaded_at: str
    standing: Filters = NO_FILTERS
    """What the deny file leaves."""
    quick: bool = False
    """Whether a stored user's list costs less than handing the work to a thread would."""

    @classmethod
    def opened(cls, path: Path, options: Options) -> Self:
        model = load(path, mmap=True)  # It is the server's own copy, which nothing writes over.
        snapshot = model.snapshot
        snapshot.check_all()
        ranks = snapshot.goal == "ranking"
        people = snapshot.dataset.tally.items if ranks else snapshot.dataset.evidence.column_counts()
        return cls(options, model, people, datetime.now(UTC).isoformat(timespec="seconds"))

    def denying(self, paths: list[Path]) -> Self:
        allowed = np.logical_and.reduce([read_deny_file(path, self.model.snapshot.dataset.items) for path in paths])
        if allowed.all():
            return replace(self, standing=NO_FILTERS)
        allowed.flags.writeable = False  # This lets a search keep what it derives from them.
        return replace(self, standing=Filters(allowed))

    def filters(self, *filters: Flags | None) -> Filters:
        """What these filters and the deny file all allow."""
        given = [flags for flags in filters if flags is not None]
        if given and self.standing.allowed is not None:
            given.append(self.standing.allowed)
        return Filters(np.logical_and.reduce(given)) if given else self.standing

    def guard(self, field: str, what: str) -> None:
        """The refusal is the same whether or not the user exists."""
        if not self.options.reveals:
            raise Refusal(field, f"{what} would reveal a user's history. The server needs --reveal-histories.", 403)

    @cached_property
    def columns(self) -> list[dict[str, Any]]:
        return list(self.model.snapshot.catalogue.summaries())

    @cached_property
    def denied(self) -> int:
        allowed = self.standing.allowed
        return 0 if allowed is None else int((~allowed).sum())

    @cached_property
    def search(self) -> TitleSearch:
        snapshot = self.model.snapshot
        return TitleSearch(snapshot, snapshot.dataset.evidence.column_counts())
