"""A model's state together with what is derived from it on demand."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from penchant.data.attributes import one_row
from penchant.linalg.csr import CSR
from penchant.runtime.jit import Flags
from penchant.scoring.cosine import overlap_cosine, vector_cosine
from penchant.scoring.dot import SameForAll
from penchant.scoring.scorer import NO_SITUATION, Ranker, Scorer, Situation
from penchant.store.state import Side, State


@dataclass(frozen=True, eq=False)
class Fitted:
    state: State
    make_scorer: Callable[[State], Scorer[Any]]
    record: dict[str, Any] = field(default_factory=dict)
    """How it was trained: the resolved settings, the learning curve, the rows and the time."""
    _cosines: dict[Side, tuple[Ranker[Any], Flags]] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy leaves out what is derived, some of which belongs to a thread."""
        return type(self), (self.state, self.make_scorer, self.record)

    @cached_property
    def scorer(self) -> Scorer[Any]:
        return self.make_scorer(self.state)

    @cached_property
    def popular(self) -> SameForAll:
        return SameForAll(self.state.popularity)

    def situation(self, attributes: Any, context: Any) -> Situation:
        def encoded(values: Any, kind: Any, what: str) -> CSR | None:
            return None if values is None else self.state.encoder(kind).encode(one_row(values, what), 1, what)

        if attributes is None and context is None:
            return NO_SITUATION
        return Situation(encoded(attributes, "user", "attributes"), encoded(context, "context", "context"))

    def in_context(self, context: Any) -> Fitted:
        """The same for a request that has one context for everyone."""
        if context is None:
            return self
        scorer = self.scorer.situated(self.situation(None, context))
        return Fitted(self.state, lambda state: scorer, self.record)

    def cosine(self, side: Side) -> tuple[Ranker[Any], Flags]:
        if side not in self._cosines:
            if (vectors := self.scorer.vectors(side)) is not None:
                self._cosines[side] = vector_cosine(vectors)
            else:
                likes = self.state.scale.likes(self.state.histories)
                self._cosines[side] = overlap_cosine(likes if side == "user" else likes.transposed())
        return self._cosines[side]
