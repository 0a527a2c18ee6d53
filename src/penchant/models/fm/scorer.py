"""Scoring with a factorization machine: still one dot product, whatever is known of the user and the moment."""

from copy import copy
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from penchant.data.encoding import Encoder
from penchant.data.features import Features
from penchant.data.values import Strength
from penchant.linalg.csr import CSR, one_hot
from penchant.linalg.dot_search import QueryVectors
from penchant.models.factors.bpr import Catalogue, like_weights
from penchant.models.factors.pooled import pool_weights
from penchant.models.fm.folding import Folding
from penchant.models.fm.machine import probabilities
from penchant.models.fm.polynomials import Layout, Tables, as_expansions, as_vectors, power_sums
from penchant.models.fm.posterior import predictive_variances
from penchant.runtime.jit import Floats, Ints, Matrix
from penchant.scoring.dot import DotScorer
from penchant.scoring.scorer import NO_SITUATION, Situation
from penchant.store.state import State

_VISITOR_RATES = (0.1 * 0.9 ** np.arange(30)).astype(np.float32)
_LABEL_MARGIN = 1.25  # What a visitor's label is fitted to: about nine chances in ten.


class Recipe(NamedTuple):
    """The settings that scoring needs."""

    layout: Layout
    drawn_width: int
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
        return parts | ({"context": context.encode({}, len(histories), "")} if context.width else {})

    @staticmethod
    def joined(parts: dict[str, CSR]) -> CSR:
        return reduce(CSR.beside, parts.values())


class _Lazy:
    """What only visitors and contexts need, shared by all the situations of one scorer."""

    def __init__(self, recipe: Recipe, state: State, ranker: DotScorer) -> None:
        self._recipe, self._state, self._ranker = recipe, state, ranker

    @cached_property
    def features(self) -> Features:
        if self._state.features is None:
            raise self._state.arrays.damaged("features")
        return self._state.features

    @cached_property
    def tables(self) -> Tables:
        recipe, state = self._recipe, self._state
        count = state.encoder("user").width + state.encoder("context").width
        count += state.n_items * (recipe.other_items + recipe.last_item)
        return recipe.layout.tables(state.learned("shared_features", count, recipe.layout.width))

    @cached_property
    def last_items(self) -> np.ndarray:
        return np.append(self.features.last_items(), -1)

    @cached_property
    def nobody(self) -> CSR:
        return self.features.user.encoder.encode({}, 1, "")

    @cached_property
    def usual_context(self) -> CSR:
        return self.features.context.encoder.encode({}, 1, "")

    @cached_property
    def folding(self) -> Folding:
        return Folding(self._ranker, self._state.learned("ridges", self._recipe.layout.width))

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.of(self._ranker)


class FMScorer(DotScorer):
    def __init__(self, recipe: Recipe, state: State) -> None:
        super().__init__(
            state.learned("user_factors", state.n_users, recipe.layout.width - 1),
            state.learned("item_factors", state.n_items, recipe.layout.width - 1),
            state.learned("user_biases", state.n_users),
            state.learned("item_biases", state.n_items),
        )
        self._recipe, self._state, self._situation, self._lazy = recipe, state, NO_SITUATION, _Lazy(recipe, state, self)

    def situated(self, situation: Situation) -> FMScorer:
        scorer = copy(self)
        scorer._situation = situation
        return scorer

    def stored(self, indices: Ints) -> QueryVectors:
        return self._now(super().stored(indices))

    def _now(self, queries: QueryVectors) -> QueryVectors:
        return queries if self._situation.context is None else self.in_context(queries, self._situation.context)

    def in_context(self, queries: QueryVectors, contexts: CSR) -> QueryVectors:
        """Queries are in the usual context. Taking its power sums off those of another gives the change."""
        layout, tables = self._recipe.layout, [table[len(table) - contexts.width :] for table in self._lazy.tables]
        sums = zip(power_sums(contexts, tables), power_sums(self._lazy.usual_context, tables), strict=True)
        return as_vectors(
            layout.joined(as_expansions(queries), layout.expansion([new.minus(old) for new, old in sums]))
        )

    def fold_in(self, histories: CSR, users: Ints) -> QueryVectors:
        """Shared features give what is expected of such a person, and their own vector is learned on top."""
        recipe, lazy = self._recipe, self._lazy
        if recipe.goal == "ranking":
            histories = like_weights(histories, self._state.scale, recipe.strength)
        expected = as_vectors(self._expected(histories, users))
        if recipe.goal == "ranking":
            vectors = lazy.catalogue.fold_in(histories, expected.vectors, recipe.draws, _VISITOR_RATES, recipe.reg)
            return self._now(QueryVectors(vectors, expected.offsets))
        if recipe.goal == "binary":
            histories = histories.with_values(np.where(histories.data > 0, _LABEL_MARGIN, -_LABEL_MARGIN))
        return self._now(lazy.folding.completed(expected, histories))

    def _expected(self, histories: CSR, users: Ints) -> Matrix:
        lazy, (given, _, last_item) = self._lazy, self._situation
        encoder = lazy.features.user.encoder
        attributes = lazy.features.user.rows.take(users).union(lazy.nobody.take(np.where(users < 0, 0, -1)))
        if given is not None:  # A stored user keeps the columns that are not given.
            attributes = encoder.overlaid(attributes, given.take(np.zeros_like(users)), encoder.stated(given))
        last_items = np.full(len(users), last_item) if last_item >= 0 else lazy.last_items[users]
        parts = self._recipe.user_parts(attributes, histories, last_items, lazy.features.context.encoder)
        return self._recipe.layout.expansion(power_sums(Recipe.joined(parts), lazy.tables))

    def outcomes(self, scores: Floats, users: Ints, items: Ints) -> Floats:
        recipe = self._recipe
        if recipe.goal != "binary":
            return scores
        # The mean of the draws' probabilities is nearer to a half than the probability of their mean.
        spread: Any = np.sqrt(self._variances(users, items)) if self._state.has_learned("user_draws") else 1
        return probabilities(scores / spread, recipe.solver)

    def variances(self, users: Ints, items: Ints) -> Floats | None:
        return (
            self._variances(users, items) if (self._recipe.goal, self._recipe.solver) == ("rating", "gibbs") else None
        )

    def _variances(self, users: Ints, items: Ints) -> Floats:
        return predictive_variances(self._state, self, self._recipe.drawn_width, users, items)
