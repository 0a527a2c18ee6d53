"""Scoring with a factorization machine: still one dot product, whatever is known of the user and the moment."""

from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from penchant.data.values import Strength
from penchant.linalg.csr import CSR, one_hot
from penchant.linalg.dot_search import QueryVectors
from penchant.models.factors.bpr import Catalogue, like_weights
from penchant.models.factors.pooled import pool_weights
from penchant.models.fm.encoding import Encoder
from penchant.models.fm.folding import Folding
from penchant.models.fm.machine import probabilities
from penchant.models.fm.polynomials import Layout, Tables, as_expansions, as_vectors, power_sums
from penchant.models.fm.posterior import predictive_variances
from penchant.runtime.jit import Flags, Floats, Ints
from penchant.scoring.dot import DotScorer
from penchant.scoring.query import Query
from penchant.store.learned import Learned
from penchant.store.snapshot import Snapshot

_VISITOR_RATES = (0.1 * 0.9 ** np.arange(30)).astype(np.float32)
SHARED_FEATURES = {
    "attribute_features": "user_attributes", "other_item_features": "other_items", "last_item_features": "last_item",
    "context_features": "context",
}  # fmt: skip
"""The learned arrays of the features that users share, in order, and the part of the design that each is."""
_LABEL_MARGIN = 1.25  # What a visitor's label is fitted to: about nine chances in ten.


class Recipe(NamedTuple):
    """The settings that scoring needs."""

    layout: Layout
    goal: str
    solver: str
    other_items: bool
    last_item: bool
    strength: Strength
    draws: int
    reg: float

    def user_parts(self, attributes: CSR, histories: CSR, last_items: np.ndarray, context: Encoder) -> dict[str, CSR]:
        """Users' features but for their ids, in the usual context. These are the features that they share."""
        parts = {"user_attributes": attributes}
        if self.other_items:
            parts["other_items"] = pool_weights(histories)
        if self.last_item:
            parts["last_item"] = one_hot(last_items, histories.width)
        return parts | ({"context": context.encode({}, len(histories))} if context.width else {})

    @staticmethod
    def joined(parts: dict[str, CSR]) -> CSR:
        return reduce(CSR.beside, parts.values())


def kept_encoders(learned: Learned) -> tuple[Encoder, Encoder]:
    """Of users' attributes, and of context."""

    def kept(name: str, table: str) -> Encoder:
        try:
            encoder = Encoder.from_json(learned[name])
        except ValueError, TypeError, RecursionError:
            raise learned.error(name, "is no encoder") from None
        learned.ensure(encoder.width == len(learned[table]), table)
        return encoder

    return kept("user_encoder", "attribute_features"), kept("context_encoder", "context_features")


class FMScorer(DotScorer):
    def __init__(self, recipe: Recipe, snapshot: Snapshot) -> None:
        learned = snapshot.learned
        super().__init__(
            learned["user_factors"], learned["item_factors"], learned["user_biases"], learned["item_biases"]
        )
        self._recipe, self._snapshot = recipe, snapshot
        self._user_encoder, self._context_encoder = kept_encoders(learned)

    @cached_property
    def _tables(self) -> Tables:
        return self._recipe.layout.tables(np.concatenate([self._snapshot.learned[name] for name in SHARED_FEATURES]))

    @cached_property
    def _attributes(self) -> CSR:
        """Each stored user's, and then those of someone of whom nothing is known."""
        data, encoder = self._snapshot.dataset, self._user_encoder
        return CSR.stacked([encoder.encode(data.attributes["user"], data.n_users), encoder.encode({}, 1)])

    @cached_property
    def _usual_context(self) -> CSR:
        return self._context_encoder.encode({}, 1)

    @cached_property
    def _folding(self) -> Folding:
        return Folding(self, self._snapshot.learned["ridges"])

    @cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue.of(self)

    def _given(self, query: Query) -> CSR | None:
        """The attributes that came with the query, if they say anything."""
        if query.attributes and self not in query.memo:
            row = self._user_encoder.encode(query.attributes, 1)
            query.memo[self] = row if self._user_encoder.stated(row).any() else None
        return query.memo.get(self)

    def _attributes_of(self, query: Query) -> CSR:
        """A stored user keeps the columns that are not given."""
        users, encoder = query.users, self._user_encoder
        own = self._attributes.take(np.where(users < 0, self._snapshot.n_users, users))
        given = self._given(query)
        return own if given is None else encoder.overlaid(own, given.take(np.zeros_like(users)), encoder.stated(given))

    def places(self, query: Query) -> Flags:
        return (self._user_encoder.known(self._attributes_of(query)).lengths() > 0) | (self._given(query) is not None)

    def encode(self, query: Query) -> QueryVectors:
        if query.added is None and self._given(query) is None:
            return self._in_context(self.stored(query.users), query)
        return self.fold_in(query)

    def _in_context(self, vectors: QueryVectors, query: Query) -> QueryVectors:
        """Vectors are in the usual context. Taking its power sums off those of another gives the change."""
        if not query.context:
            return vectors
        contexts = self._context_encoder.encode(query.context, len(next(iter(query.context.values())).codes))
        layout, tables = self._recipe.layout, [table[len(table) - contexts.width :] for table in self._tables]
        sums = zip(power_sums(contexts, tables), power_sums(self._usual_context, tables), strict=True)
        return as_vectors(
            layout.joined(as_expansions(vectors), layout.expansion([new.minus(old) for new, old in sums]))
        )

    def fold_in(self, query: Query) -> QueryVectors:
        """Shared features give what is expected of such a person, and their own vector is learned on top."""
        recipe, histories = self._recipe, query.histories
        if recipe.goal == "ranking":
            histories = like_weights(histories, self._snapshot.scale, recipe.strength)
        last_items = query.events.last_items() if recipe.last_item else query.users
        parts = recipe.user_parts(self._attributes_of(query), histories, last_items, self._context_encoder)
        expected = as_vectors(recipe.layout.expansion(power_sums(Recipe.joined(parts), self._tables)))
        if recipe.goal == "ranking":
            vectors = self._catalogue.fold_in(histories, expected.vectors, recipe.draws, _VISITOR_RATES, recipe.reg)
            return self._in_context(QueryVectors(vectors, expected.offsets), query)
        if recipe.goal == "binary":
            histories = histories.with_values(np.where(histories.data > 0, _LABEL_MARGIN, -_LABEL_MARGIN))
        return self._in_context(self._folding.completed(expected, histories), query)

    def outcomes(self, scores: Floats, users: Ints, items: Ints) -> Floats:
        recipe = self._recipe
        if recipe.goal != "binary":
            return scores
        # The mean of the draws' probabilities is nearer to a half than the probability of their mean.
        spread: Any = np.sqrt(self._variances(users, items)) if "user_draws" in self._snapshot.learned else 1
        return probabilities(scores / spread, recipe.solver)

    def variances(self, users: Ints, items: Ints) -> Floats | None:
        return (
            self._variances(users, items) if (self._recipe.goal, self._recipe.solver) == ("rating", "gibbs") else None
        )

    def _variances(self, users: Ints, items: Ints) -> Floats:
        return predictive_variances(self._snapshot, self, users, items)
