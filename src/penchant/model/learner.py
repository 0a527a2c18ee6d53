"""The half of a model that its author writes, and how its settings are filled in and it is trained."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from penchant.data.dataset import Dataset, Goal
from penchant.data.features import Features
from penchant.data.interactions import Interactions
from penchant.data.values import Scale
from penchant.errors import DataError, SettingError, TrainingError
from penchant.io.read import read
from penchant.io.titles import read_titles
from penchant.linalg.csr import CSR
from penchant.model.settings import Configurable, setting
from penchant.runtime.pool import MAX_THREADS, single_threaded_blas, using_threads
from penchant.scoring.scorer import Scorer
from penchant.store.arrays import Named
from penchant.store.state import State
from penchant.training.corpus import Corpus
from penchant.training.ledger import Ledger
from penchant.training.loop import Diverged, Loop
from penchant.training.search import Search, SearchResult, line_search
from penchant.training.update import Change
from penchant.training.validation import Validation


class Learner(Configurable, ABC):
    name: ClassVar[str]
    """On the command line and in model files."""
    goals: ClassVar[tuple[Goal, ...]]
    takes_implicit: ClassVar[bool] = False
    takes_features: ClassVar[bool] = False

    liked: float = setting(float, "The least value that counts as a like; by default the middle of the scale")
    seed: int = setting(int, "The same data and seed give the same model", default=0, least=0)
    threads: int = setting(
        int, "How many to use, which never changes a result; by default all", least=1, most=MAX_THREADS
    )

    # What a model supplies. From `_learn` on, these are called on a copy whose settings are resolved.

    def _goal(self, scale: Scale) -> Goal:
        return self.goals[0]

    def _with_features(self, rows: Interactions, sources: dict[str, Any]) -> tuple[Interactions, Features | None]:
        return rows, None

    def _targets(self, data: Dataset) -> Dataset:
        """The data as the model learns and stores it."""
        return data

    def _defaults(self, data: Dataset) -> dict[str, Any]:
        """Values, from the data, for the settings that may be left out."""
        return {}

    @abstractmethod
    def _learn(self, data: Dataset, loop: Loop, validation: Validation | None) -> Named:
        """The arrays that the scorer needs. One with a row for each user must be named user_…, for `forget`."""

    @abstractmethod
    def _scorer(self, state: State) -> Scorer[Any]: ...

    def _search(self, data: Dataset) -> Search | None:
        return None

    def inactive_params(self) -> set[str]:
        """The settings that have a range to search, but no effect in this form of the model."""
        return set()

    def _without_validation(self, data: Dataset) -> dict[str, Any]:
        """Fallbacks for the settings that are still open once the defaults are in."""
        return {}

    def _validated(self, loop: Loop, validation: Validation) -> tuple[dict[str, Any], float]:
        """The best values of those open settings on held-out rows, and the score there."""
        learned = loop.check_finite(self._learn(validation.training, loop, None))
        loop.keep(learned)
        return {}, validation.score(learned, self._scorer)

    def _updated(self, change: Change) -> Named | None:
        """The arrays after an update, or None to learn them again from all the histories.

        A large model follows small changes in its users' histories with its items fixed, and is retrained only later.
        """
        return change.followed(self._scorer) if change.is_slight and not self.takes_features else None

    # What is done with those.

    def _gather(
        self, data: Any, implicit: Any = None, user_features: Any = None, item_features: Any = None,
        context: Any = (), titles: Any = None,
    ) -> tuple[Interactions, Corpus]:  # fmt: skip
        """The rows, numbered as the model will know them, and all that it keeps of them."""
        tables = {"user": user_features, "item": item_features}
        self._check_features(tables, context)
        rows, views = self._with_views(read(data, context=context or ()), implicit)
        rows, features = self._with_features(rows, tables)
        training = self._training_set(rows, views, features)
        labels = None if titles is None else read_titles(titles, rows.items)
        return rows, Corpus(rows.users, rows.items, labels, training, Ledger.opened(rows, training.histories))

    def _check_features(self, tables: dict[str, Any], context: Any) -> None:
        if not self.takes_features and (context or any(table is not None for table in tables.values())):
            raise SettingError(f"{type(self).__name__} has no use for attributes or context. FM takes them.")

    def _with_views(self, rows: Interactions, implicit: Any) -> tuple[Interactions, CSR | None]:
        if implicit is None:
            return rows, None
        if not self.takes_implicit:
            raise SettingError(f"{type(self).__name__} has no use for an implicit log. SVDpp and its kin take one.")
        log = implicit if isinstance(implicit, Interactions) else read(implicit, value=False, time=False)
        if (rows.users.find_all(log.users) < 0).all() or (rows.items.find_all(log.items) < 0).all():
            raise DataError("The implicit log has no user, or no item, of the ratings. Check that the ids match.")
        rows, log = rows.aligned(log)
        return rows, log.histories()

    def _training_set(self, rows: Interactions, views: CSR | None, features: Features | None) -> Dataset:
        data = Dataset(rows.histories(), rows.scale, views, rows.seen_pairs(), features)
        return self._checked(data, has_values=rows.values is not None)

    def _checked(self, data: Dataset, has_values: bool) -> Dataset:
        """On the model's own scale, unless there is nothing in it for this model to learn."""
        goal, scale = (
            self._goal(data.scale),
            data.scale if self.liked is None else replace(data.scale, liked=self.liked),
        )
        highest = max(data.by_parts(lambda part: float(part.data.max(initial=-np.inf))))
        if scale.kind == "counts":  # Repeats add up to more than any one row.
            scale = replace(scale, high=max(scale.high, highest))
        if goal == "rating" and (not has_values or scale.low == scale.high):
            raise DataError(
                f"{self!r} predicts ratings, but every row has the value {scale.low:g}. "
                "For clicks or purchases use a ranking model, such as WMF or Popular."
            )
        if goal == "ranking" and np.float32(highest) < np.float32(scale.least_like):
            raise DataError(f"No value is high enough to be a like (the highest is {scale.high:g}). Set liked= lower.")
        return self._targets(replace(data, scale=scale))

    def _given(self) -> dict[str, Any]:
        return {name: value for name, value in self.get_params().items() if value is not None}

    def _portable_params(self) -> dict[str, Any]:
        """The settings, less those that belong to the machine."""
        return {name: value for name, value in self.get_params().items() if name != "threads"}

    def clone_with(self, **changes: Any) -> Self:
        return type(self)(**self.get_params() | changes)

    @property
    def _goal_is_open(self) -> bool:
        return "goal" in self.settings and self.get_params()["goal"] is None

    def _aimed_at(self, goal: Goal | None) -> Self:
        """An unfitted copy, with `goal` if it could have either."""
        return self.clone_with(goal=goal) if self._goal_is_open else self.clone_with()

    def _with_defaults(self, data: Dataset, lr_divisor: float = 1) -> Self:
        defaults = self._defaults(data).items()
        return type(self)(
            **{name: value / lr_divisor if name.endswith("lr") else value for name, value in defaults} | self._given()
        )

    def _trial(self, loop: Loop, validation: Validation) -> SearchResult:
        """Train once on the validation's training rows. The defaults must be in."""
        own_loop = replace(loop, curve=[], stage="search")
        found, score = self._validated(own_loop, validation)
        return SearchResult(self.get_params() | found, score, own_loop.curve, own_loop.kept)

    def _resolve(self, data: Dataset, loop: Loop, validation: Validation | None, lr_divisor: float) -> Self:
        """A copy with every setting filled in. Given `epochs`, nothing is searched for."""
        resolved = self._with_defaults(data, lr_divisor)
        search, fallbacks = resolved._search(data), resolved._without_validation(data)
        if search and ({*search.names, "epochs"} & set(self._given()) or data.size > search.most_pairs):
            search = None
        if search or fallbacks:
            validation = validation or self._validation(data)
        if validation is None or not (search or fallbacks):
            return resolved.set_params(**fallbacks)
        best = resolved._trial(loop, validation)
        if search:
            best = line_search(
                best,
                search,
                self.settings,
                lambda changes: resolved.clone_with(**changes)._trial(loop, validation),
                validation,
            )
        loop.curve += best.curve
        return type(self)(**best.params)

    def _validation(self, data: Dataset) -> Validation | None:
        return Validation.drawn(data, self._goal(data.scale), np.random.default_rng([self.seed, 1]))

    def _train(
        self, data: Dataset, loop: Loop, validation: Validation | None, lr_divisor: float = 1
    ) -> tuple[Self, Named]:
        """A learning rate that was left to us and diverges is ours to lower."""
        try:
            resolved = self._resolve(data, loop, validation, lr_divisor)
            return resolved, loop.check_finite(resolved._learn(data, loop, validation))
        except Diverged:
            rates = [value for name, value in self.get_params().items() if name.endswith("lr")]
            if not rates or any(rates) or lr_divisor >= 64:
                raise
        loop.curve.clear()
        return self._train(data, loop, validation, 4 * lr_divisor)

    def _learned_state(self, corpus: Corpus, loop: Loop, validation: Validation | None = None) -> tuple[Self, State]:
        resolved, learned = self._train(corpus.training, loop, validation)
        return resolved, corpus.state(self._goal(corpus.training.scale), learned)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """All training runs within this."""
        try:
            with using_threads(self.threads), single_threaded_blas():
                yield
        except MemoryError:
            raise TrainingError(f"{self!r} ran out of memory. Use a smaller model or fewer rows.") from None
