"""All that a fit leaves behind. It never changes: it is saved, served and replaced whole."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from penchant.data.catalogue import Catalogue
from penchant.data.dataset import Dataset, Goal
from penchant.data.ids import Side
from penchant.data.statistics import Biases
from penchant.data.values import Scale
from penchant.runtime.jit import Flags, Matrix
from penchant.scoring.content import ContentCosine, side_by_side, sketch
from penchant.scoring.cosine import audience_cosine, overlap_cosine, vector_cosine
from penchant.scoring.fallback import Fallback
from penchant.scoring.query import Query
from penchant.scoring.scorer import Ranker, Scorer
from penchant.store.learned import Arrays, Declared, Learned
from penchant.store.metadata import Metadata
from penchant.store.shards import ShardedCSR


class Resolved(Protocol):
    """A model with every setting filled in."""

    def arrays(self) -> Declared: ...

    def scorer(self, snapshot: Snapshot) -> Scorer[Any]: ...

    def portable_params(self) -> dict[str, Any]: ...

    def rating_member(self, snapshot: Snapshot) -> Snapshot | None: ...


@dataclass(frozen=True, eq=False)
class Snapshot:
    dataset: Dataset
    learned: Learned
    fallback: Fallback
    metadata: Metadata
    model: Resolved
    _cosines: dict[Side, tuple[Ranker[Any], Flags]] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, model: Resolved, data: Dataset, arrays: Arrays, metadata: Metadata, fallback: Fallback | None = None
    ) -> Self:
        learned = Learned.checked(arrays, model.arrays(), data.n_users, data.n_items)
        fallback = fallback or Fallback.of(data, metadata.goal)
        return cls(replace(data), learned, fallback, metadata, model)  # The copy lets go of what training has cached.

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[Any, ...]]:
        """A pickle or a copy leaves out what is derived, some of which belongs to a thread."""
        parts = {one.name: getattr(self, one.name) for one in fields(self) if one.init}
        return type(self), tuple(
            (parts | {"dataset": replace(self.dataset), "fallback": replace(self.fallback)}).values()
        )

    def check_all(self) -> None:
        """Raise now for any damage in its file. Events are otherwise checked when they are first needed."""
        if not isinstance(self.dataset.histories, ShardedCSR):
            self.dataset.events  # noqa: B018

    def member(self, prefix: str, model: Resolved) -> Self:
        """The same data, for one model of several whose arrays are nested under `prefix`."""
        return replace(self, learned=self.learned.under(prefix), model=model)

    @property
    def goal(self) -> Goal:
        return self.metadata.goal

    @property
    def n_users(self) -> int:
        return self.dataset.n_users

    @property
    def n_items(self) -> int:
        return self.dataset.n_items

    @property
    def scale(self) -> Scale:
        return self.dataset.scale

    @property
    def biases(self) -> Biases:
        """For rating models only."""
        assert self.fallback.biases
        return self.fallback.biases

    @cached_property
    def scorer(self) -> Scorer[Any]:
        return self.model.scorer(self)

    @property
    def rater(self) -> Snapshot | None:
        """What predicts ratings: itself, or a member that a ranking model keeps for that."""
        return self if self.goal == "rating" else self._rating_member

    @cached_property
    def _rating_member(self) -> Snapshot | None:
        return self.model.rating_member(self)

    @cached_property
    def for_strangers(self) -> Fallback:
        """What answers where the model has nothing to go on."""
        return self.fallback if (trend := self.scorer.trend) is None else replace(self.fallback, trend=trend)

    @cached_property
    def informative(self) -> Flags:
        """Whether the model has anything to go on, for each user and then for user -1."""
        known = (links["user"] if (links := self.fallback.links) else self.dataset.evidence.lengths()) > 0
        if self.dataset.attributes["user"]:
            known |= self.scorer.places(Query(self.dataset, np.arange(self.n_users, dtype=np.int32)))
        return np.append(known, False)

    def knows(self, query: Query) -> Flags:
        """The same for each person of a query."""
        if query.added is None:
            known = self.informative[query.users]
        elif links := self.fallback.links:
            histories = query.histories
            leads = links["item"].take(histories.indices) * self.scale.is_like(histories.data)
            known = (
                np.array([np.count_nonzero(leads) > 0])
                if len(query) == 1
                else histories.with_values(leads).row_sums() > 0
            )
        else:
            known = query.histories.lengths() > 0
        described = query.attributes or (query.added is not None and self.dataset.attributes["user"])
        return known | self.scorer.places(query) if described else known

    def cosine(self, side: Side) -> tuple[Ranker[Any], Flags]:
        """The similarity of items or of users, and which of them it says anything about."""
        if side not in self._cosines:
            if (vectors := self.scorer.vectors(side)) is not None:
                self._cosines[side] = vector_cosine(vectors)
            else:
                likes = self.scale.likes(self.dataset.histories)
                self._cosines[side] = overlap_cosine(likes) if side == "user" else audience_cosine(likes)
        return self._cosines[side]

    @property
    def catalogue(self) -> Catalogue:
        return self.dataset.catalogue

    @cached_property
    def content_cosine(self) -> ContentCosine:
        return ContentCosine(self.catalogue)

    @cached_property
    def likeness(self) -> Matrix:
        """A unit vector for each item, from the model's own or else from its users, and from its attributes."""
        vectors = self.scorer.vectors("item")
        if vectors is None:
            vectors = sketch(self.scale.strengths(self.dataset.histories.whole(), "binary").transposed())
        content = self.catalogue.content.part(slice(0, self.n_items))
        return side_by_side([vectors, sketch(content)] if content.size else [vectors])
