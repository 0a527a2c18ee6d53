"""One model with one deny list. A request takes the current deployment once, so it never sees half a switch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from penchant.data.ids import Ids
from penchant.errors import DataError
from penchant.linalg.csr import CSR
from penchant.model.base import Model
from penchant.model.files import load
from penchant.recommend.filters import NO_FILTERS, Filters
from penchant.runtime.jit import Flags, Ints, Longs
from penchant.serve.live.tail import Tail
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
    user_counts: Longs
    """How many touched each item; for a ranking model, which goes by nothing else, how many liked it."""
    loaded_at: str
    deny_filter: Filters = NO_FILTERS
    """What the deny file leaves."""
    list_seconds: float = math.inf
    """What a stored user's list costs."""
    tail: Tail | None = None
    """The live events that the model has not taken in."""

    @classmethod
    def opened(cls, path: Path, options: Options) -> Self:
        model = load(path, mmap=True)  # It is the server's own copy, which nothing writes over.
        snapshot = model.snapshot
        snapshot.check_all()
        ranks = snapshot.goal == "ranking"
        counts = snapshot.dataset.tally.items if ranks else snapshot.dataset.evidence.column_counts()
        return cls(options, model, counts, datetime.now(UTC).isoformat(timespec="seconds"))

    def denying(self, paths: list[Path]) -> Self:
        allowed = np.logical_and.reduce([read_deny_file(path, self.model.snapshot.dataset.items) for path in paths])
        if allowed.all():
            return replace(self, deny_filter=NO_FILTERS)
        allowed.flags.writeable = False  # This lets a search keep what it derives from them.
        return replace(self, deny_filter=Filters(allowed))

    def filters(self, *filters: Flags | None) -> Filters:
        """What these filters and the deny file all allow."""
        given = [flags for flags in filters if flags is not None]
        if given and self.deny_filter.allowed is not None:
            given.append(self.deny_filter.allowed)
        return Filters(np.logical_and.reduce(given)) if given else self.deny_filter

    @cached_property
    def for_others(self) -> Self:
        """For requests that come through a proxy, and so not from this machine."""
        if not self.options.reveals or self.options.reveal_histories:
            return self
        return replace(self, options=replace(self.options, reveal_histories=False))

    def is_rare(self, items: int | Ints) -> Any:
        """For an item's index, or for each of several."""
        return self.user_counts[items] < self.options.min_users

    def has_forgotten(self, user: object) -> bool:
        return self.tail is not None and self.tail.has_forgotten(user)

    def find_user(self, user: object) -> int:
        """Their index; or -1, also if they have been forgotten since the model was saved."""
        return -1 if self.has_forgotten(user) else self.model.snapshot.dataset.users.find(user)

    def live(self, users: Sequence[object]) -> tuple[CSR, CSR | None]:
        """Each one's live events, latest last; and any that are set aside, as a history's rare items are."""
        if self.tail is None:
            return CSR.empty(len(users), self.model.snapshot.n_items), None
        rows = self.tail.histories(users)
        if self.options.reveals or not (rare := self.is_rare(rows.indices)).any():
            return rows, None
        return rows.where(~rare), rows.where(rare).canonical()

    def narrowed(self, filters: Filters, users: Sequence[object]) -> Filters:
        """With the corrections that the model has not taken in, for these users' lists."""
        return filters if self.tail is None else self.tail.narrowed(filters, users)

    def guard(self, field: str, what: str) -> None:
        """The refusal is the same whether or not the user exists."""
        if not self.options.reveals:
            raise Refusal(field, f"{what} would reveal a user's history. The server needs --reveal-histories.", 403)

    @cached_property
    def columns(self) -> list[dict[str, Any]]:
        return list(self.model.snapshot.catalogue.summaries())

    @cached_property
    def denied(self) -> int:
        allowed = self.deny_filter.allowed
        return 0 if allowed is None else int((~allowed).sum())

    @cached_property
    def search(self) -> TitleSearch:
        snapshot = self.model.snapshot
        return TitleSearch(snapshot, snapshot.dataset.evidence.column_counts())
