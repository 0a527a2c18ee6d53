"""What every model can do. A model adds its settings, how it trains and how it scores."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd

from penchant.compute.pool import MAX_THREADS, single_threaded_blas, using_threads
from penchant.compute.rows import Rows
from penchant.core.arrays import Arrays, Named
from penchant.core.candidates import Candidates
from penchant.core.corpus import Corpus
from penchant.core.explanations import explanation
from penchant.core.features import Features
from penchant.core.fitted import Fitted
from penchant.core.ledger import Ledger
from penchant.core.lists import Askers, recommendations, similarities
from penchant.core.model_file import write_model_file
from penchant.core.predictions import predictions
from penchant.core.scorer import Scorer
from penchant.core.search import Search, Trial, line_search
from penchant.core.settings import Configurable, setting
from penchant.core.state import Side, State
from penchant.core.training import Diverged, Epoch, Loop
from penchant.core.training_set import Goal, TrainingSet
from penchant.core.updates import Change, merged, read_like, reading_record, without_users
from penchant.core.validation import Validation
from penchant.core.visitor import Recommendations, recommend_to_one
from penchant.data.frames import FrameKind, join_frames, make_frame
from penchant.data.interactions import Interactions
from penchant.data.reader import read
from penchant.data.titles import read_titles
from penchant.data.values import Scale
from penchant.data.writer import StrPath, write_table
from penchant.errors import DataError, NotFittedError, SettingError, TrainingError, check_choice, check_count

_RECORD = ("resolved", "rows", "repeats", "protocol", "trained_at", "reading", "last_update", "unlearned")
_KINDS: tuple[Any, ...] = ("user", "item", "context")
_MOST_INCREMENTAL = 0.2  # With more new rows than this share, what they teach reaches everyone.
_changing = threading.RLock()  # Of two updates at once, one would otherwise be lost.


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Model(Configurable, ABC):
    """The base of all models.

    Wherever lists are made, `allow` and `deny` take ids that hold for everyone, or a dict or a
    frame of pairs with a list for each asker. Tables come back as pandas frames unless `frame` is
    "polars" or "arrow".
    """

    name: ClassVar[str]
    """On the command line and in model files."""
    goals: ClassVar[tuple[Goal, ...]]
    takes_implicit: ClassVar[bool] = False
    takes_features: ClassVar[bool] = False

    _fitted = cast(Fitted | None, None)

    liked: float = setting(float, "The least value that counts as a like; by default the middle of the scale")
    seed: int = setting(int, "The same data and seed give the same model", default=0, least=0)
    threads: int = setting(
        int, "How many to use, which never changes a result; by default all", least=1, most=MAX_THREADS
    )

    # What a model supplies. `_learn` and `_scorer` are called on a copy whose settings are resolved.

    def _defaults(self, data: TrainingSet) -> dict[str, Any]:
        """Values, from the data, for the settings that may be left out."""
        return {}

    @abstractmethod
    def _learn(self, data: TrainingSet, loop: Loop, validation: Validation | None) -> Named:
        """The arrays that the scorer needs."""

    @abstractmethod
    def _scorer(self, state: State) -> Scorer[Any]: ...

    def _goal(self, scale: Scale) -> Goal:
        return self.goals[0]

    def _search(self, data: TrainingSet) -> Search | None:
        return None

    def _without_validation(self, data: TrainingSet) -> dict[str, Any]:
        """Fallbacks for the settings that are still open once the defaults are in."""
        return {}

    def _validated(self, loop: Loop, validation: Validation) -> tuple[dict[str, Any], float]:
        """The best values of those open settings on held-out rows, and the score there."""
        return {}, validation.judge(loop.sound(self._learn(validation.training, loop, None)), self._scorer)

    def _resolve(self, data: TrainingSet, loop: Loop, validation: Validation | None, caution: float) -> Self:
        """A copy with every setting filled in. Given `epochs`, nothing is searched for."""
        given = {name: value for name, value in self.get_params().items() if value is not None}
        defaults = {
            name: value / caution if name.endswith("lr") else value for name, value in self._defaults(data).items()
        }
        resolved = type(self)(**defaults | given)
        search, fallbacks = resolved._search(data), resolved._without_validation(data)
        if search and ({*search.names, "epochs"} & set(given) or data.histories.size > search.most_pairs):
            search = None
        if search or fallbacks:
            validation = validation or Validation.drawn(
                data, self._goal(data.scale), np.random.default_rng([self.seed, 1])
            )
        if validation is None or not (search or fallbacks):
            return resolved.set_params(**fallbacks)

        def attempt(changes: dict[str, Any]) -> Trial:
            model, own_loop = type(self)(**resolved.get_params() | changes), replace(loop, curve=[], stage="search")
            found, score = model._validated(own_loop, validation)
            return Trial(model.get_params() | found, score, own_loop.curve)

        best = attempt({})
        if search:
            best = line_search(best, search, self.settings, attempt, validation)
        loop.curve += best.curve
        return type(self)(**best.params)

    def _train(
        self, data: TrainingSet, loop: Loop, validation: Validation | None, caution: float = 1
    ) -> tuple[Self, Named]:
        """A learning rate that was left to us and diverges is ours to lower."""
        try:
            resolved = self._resolve(data, loop, validation, caution)
            return resolved, loop.sound(resolved._learn(data, loop, validation))
        except Diverged:
            rates = [value for name, value in self.get_params().items() if name.endswith("lr")]
            if not rates or any(rates) or caution >= 64:
                raise
        loop.curve.clear()
        return self._train(data, loop, validation, 4 * caution)

    def _updated(self, change: Change) -> Named | None:
        """The arrays after an update, or None to learn them again from all the histories.

        A model with no weights for each user follows their histories as it is, and is worth retraining only later.
        """
        learned = change.before.all_learned()
        lasts = change.share <= 0.05 and change.data.histories.size > 100_000 and not self.takes_features
        has_users = any(name.startswith("user_") for name in learned)
        return learned if lasts and not has_users and change.data.n_items == change.before.n_items else None

    def fit(
        self, data: Any, *, implicit: Any = None, user_features: Any = None, item_features: Any = None,
        context: Any = (), validation: Any = None, titles: Any = None, checkpoint: StrPath | None = None,
        progress: bool | None = None,
    ) -> Self:  # fmt: skip
        """Train on whatever `penchant.read` takes. After an error or Ctrl-C the model is as it was.

        Args:
            implicit: for SVDpp, AsymmetricSVD and Integrated, a log of what else each user touched.
            user_features, item_features: for FM, tables of attributes with a column of ids.
            context: for FM, the columns of `data`, such as "time" or "device", that describe each row.
            validation: rows to choose what is left out by, instead of a random part of `data`.
            titles: a table or a dict of items' titles, which results then show.
            checkpoint: a file in which to keep the work so far. The same call again resumes from it.
            progress: whether to show a bar; by default, on a terminal.
        """
        tables = {"user": user_features, "item": item_features}
        self._check_features(tables, context)
        with using_threads(self.threads), single_threaded_blas():
            rows, views = self._with_views(read(data, context=context or ()), implicit)
            rows, features = self._with_features(rows, tables)
            goal = self._goal(rows.scale)
            training = self._training_set(rows, views, goal, features)
            labels = None if titles is None else read_titles(titles, rows.items)
            corpus = Corpus(rows.users, rows.items, labels, training, Ledger.opened(rows, training.histories))
            judge = None if validation is None else Validation.given(training, rows, read(validation), goal)
            record = {"rows": len(rows), "protocol": rows.protocol, "reading": reading_record(rows)}
            del rows  # Where they came from a file, nothing else holds them.
            loop = Loop(type(self).__name__, progress)
            with self._within_memory():
                resolved, learned = self._train(training, loop, judge)
            self._adopt(corpus.state(goal, learned), resolved, record | {"curve": loop.curve})
        return self

    @contextmanager
    def _within_memory(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise TrainingError(f"{self!r} ran out of memory. Use a smaller model or fewer rows.") from None

    def _adopt(self, state: State, resolved: Self, record: dict[str, Any]) -> None:
        """End a fit. `record` has its rows, protocol, reading and curve."""
        known = {"resolved": resolved._portable_params(), "trained_at": _now(), "last_update": None, "unlearned": 0}
        self._fitted = Fitted(
            state, resolved._scorer, known | {"repeats": record["rows"] - state.histories.size} | record
        )

    def update(
        self, rows: Any, *, user_features: Any = None, item_features: Any = None, titles: Any = None,
        progress: bool | None = None,
    ) -> Self:  # fmt: skip
        """Learn from new rows, which may have new users and items. After an error the model is as it was.

        Rows that the model has had already are skipped; `last_update` counts them.
        """
        tables = {"user": user_features, "item": item_features}
        self._check_features(tables, ())
        with _changing, using_threads(self.threads), single_threaded_blas(), self._within_memory():
            fitted = self.fitted
            state, resolved = fitted.state, type(self)(**fitted.record["resolved"])
            corpus, change, found = merged(fitted, read_like(fitted, rows), titles, tables, resolved._targets)
            learned, loop = state.all_learned() if change is None else None, Loop(type(self).__name__, progress)
            if change and change.share <= _MOST_INCREMENTAL:
                learned = resolved._updated(change)
            refitted = learned is None
            learned = loop.sound(resolved._learn(corpus.training, loop, None) if learned is None else learned)
            changed = corpus.state(state.goal, learned, None if change else state.fallback_arrays())
            report = {
                "at": _now(),
                "rows": found.pop("added"),
                "skipped": found.pop("skipped"),
                "new_users": changed.n_users - state.n_users,
                "new_items": changed.n_items - state.n_items,
                "refitted": refitted,
            }
            total = fitted.record["rows"] + report["rows"]
            found |= {"unlearned": 0 if refitted else fitted.record["unlearned"] + report["rows"]}
            found |= {"rows": total, "repeats": total - changed.histories.size, "last_update": report}
            self._fitted = Fitted(changed, resolved._scorer, fitted.record | found)
        return self

    @property
    def last_update(self) -> dict[str, Any] | None:
        """When the model was last updated, the rows counted and skipped, the new ids, and whether it refitted."""
        return self.fitted.record["last_update"]

    def forget(self, users: Any) -> Self:
        """Remove these users' ids, histories, attributes and vectors. Ids that are not known are passed over."""
        with _changing, using_threads(self.threads):
            fitted = self.fitted
            state, count = without_users(fitted.state, users)
            if count:
                rows = fitted.record["rows"] - (fitted.state.histories.size - state.histories.size)
                self._fitted = Fitted(state, fitted.make_scorer, fitted.record | {"rows": rows})
        return self

    def _check_features(self, tables: dict[str, Any], context: Any) -> None:
        if not self.takes_features and (context or any(table is not None for table in tables.values())):
            raise SettingError(f"{type(self).__name__} has no use for attributes or context. FM takes them.")

    def _with_features(self, rows: Interactions, sources: dict[str, Any]) -> tuple[Interactions, Features | None]:
        return rows, None

    def _targets(self, data: TrainingSet) -> TrainingSet:
        """The data as the model learns and stores it."""
        return data

    def _with_views(self, rows: Interactions, implicit: Any) -> tuple[Interactions, Rows | None]:
        if implicit is None:
            return rows, None
        if not self.takes_implicit:
            raise SettingError(f"{type(self).__name__} has no use for an implicit log. SVDpp and its kin take one.")
        log = implicit if isinstance(implicit, Interactions) else read(implicit, value=False, time=False)
        if (rows.users.find_all(log.users) < 0).all() or (rows.items.find_all(log.items) < 0).all():
            raise DataError("The implicit log has no user, or no item, of the ratings. Check that the ids match.")
        rows, log = rows.aligned(log)
        return rows, log.histories()

    def _training_set(
        self, rows: Interactions, views: Rows | None, goal: Goal, features: Features | None
    ) -> TrainingSet:
        histories = rows.histories()
        scale = rows.scale if self.liked is None else replace(rows.scale, liked=self.liked)
        if scale.kind == "counts":  # Repeats add up to more than any one row.
            scale = replace(scale, high=max(scale.high, float(histories.values.max())))
        if goal == "rating" and (rows.values is None or rows.scale.low == scale.high):
            raise DataError(
                f"{self!r} predicts ratings, but every row has the value {scale.low:g}. "
                "For clicks or purchases use a ranking model, such as WMF or Popular."
            )
        if goal == "ranking" and not scale.is_like(histories.values).any():
            raise DataError(f"No value is high enough to be a like (the highest is {scale.high:g}). Set liked= lower.")
        return self._targets(TrainingSet(histories, scale, views, rows.seen_pairs(), features))

    @property
    def fitted(self) -> Fitted:
        """All that the last fit left. It is replaced whole, so take it once for one answer."""
        if self._fitted is None:
            raise NotFittedError(f"{self!r} has not been trained. Call fit(data) first.")
        return self._fitted

    @property
    def resolved_params(self) -> dict[str, Any]:
        """The settings that the last fit used, with those that came from the data."""
        return dict(self.fitted.record["resolved"])

    @property
    def learning_curve(self) -> Any:
        """A row for each epoch, of the "search" for when to stop and of the "fit" on all rows."""
        return pd.DataFrame(self.fitted.record["curve"], columns=Epoch._fields).astype({"validation": float})

    def info(self) -> dict[str, Any]:
        """What the model is and what it was trained on."""
        state, record = self.fitted.state, self.fitted.record
        scale = state.scale
        return {
            "model": self.name,
            "goal": state.goal,
            "users": state.n_users,
            "items": state.n_items,
            **{name: record[name] for name in ("rows", "repeats", "trained_at")},
            **({"updated_at": record["last_update"]["at"]} if record["last_update"] else {}),
            "values": f"{scale.kind} from {scale.low:g} to {scale.high:g}",
            "titles": "titles/starts" in state.arrays,
            **{f"{kind}_columns": names for kind in _KINDS if (names := ", ".join(state.encoder(kind).columns))},
            **{name: value for name, value in record["resolved"].items() if value is not None},
        }

    def predict(
        self, pairs: Any, *, clip: bool = True, interval: float | None = None, frame: FrameKind = "pandas"
    ) -> Any:
        """user, item, score and fallback for each row of `pairs`, in order. Ratings are clipped to the scale.

        FM also takes its context columns from `pairs`. With `interval=0.9`, Bayesian models add low
        and high, between which nine in ten ratings should fall.
        """
        with using_threads(self.threads):
            return make_frame(predictions(self.fitted, pairs, clip, interval), frame)

    def recommend(
        self, users: Any = None, n: int = 10, include_seen: bool = False, allow: Any = None, deny: Any = None,
        *, context: Any = None, frame: FrameKind = "pandas",
    ) -> Any:  # fmt: skip
        """user, rank, item, score and fallback: the n best items for each of `users`, by default for all."""
        batches = self.recommend_batches(users, n, include_seen, allow, deny, context=context, frame=frame)
        return join_frames(batches, frame)

    def recommend_batches(
        self, users: Any = None, n: int = 10, include_seen: bool = False, allow: Any = None, deny: Any = None,
        *, context: Any = None, frame: FrameKind = "pandas",
    ) -> Iterator[Any]:  # fmt: skip
        """`recommend`, a frame of bounded size at a time."""
        fitted = self.fitted.in_context(context)
        askers = Askers.of(users, fitted.state.users, "users")
        candidates = Candidates.of(allow, deny, askers.distinct, fitted.state.items)
        return self._framed(recommendations(fitted, askers, check_count("n", n), include_seen, candidates), frame)

    def recommend_to(
        self, path: StrPath, users: Any = None, n: int = 10, include_seen: bool = False,
        allow: Any = None, deny: Any = None, *, context: Any = None,
    ) -> int:  # fmt: skip
        """`recommend`, streamed to a CSV, TSV or Parquet file. Returns the number of rows."""
        batches = self.recommend_batches(users, n, include_seen, allow, deny, context=context, frame="arrow")
        return write_table(batches, path)

    def recommend_one(
        self, user: object = None, n: int = 10, include_seen: bool = False, allow: Any = None, deny: Any = None,
        *, history: Any = None, attributes: Any = None, context: Any = None,
    ) -> Recommendations:  # fmt: skip
        """A list of (item, score) for one user, or for a visitor's `history`: items, or {item: value}.

        With both, the history is added to the user's own for this call. For FM, `attributes` and
        `context` are dicts such as {"city": "Oslo"} and {"device": "phone"}.
        """
        fitted = self.fitted
        situation = fitted.situation(attributes, context)
        return recommend_to_one(fitted, user, history, check_count("n", n), include_seen, allow, deny, situation)

    def similar_items(
        self,
        items: Any = None,
        n: int = 10,
        allow: Any = None,
        deny: Any = None,
        *,
        frame: FrameKind = "pandas",
    ) -> Any:
        """item, rank, similar, score (a cosine) and fallback, for each of `items`, by default for all."""
        return self._similar("item", items, n, allow, deny, frame)

    def similar_users(
        self,
        users: Any = None,
        n: int = 10,
        allow: Any = None,
        deny: Any = None,
        *,
        frame: FrameKind = "pandas",
    ) -> Any:
        """user, rank, similar, score (a cosine) and fallback, for each of `users`, by default for all."""
        return self._similar("user", users, n, allow, deny, frame)

    def _similar(self, side: Side, names: Any, n: int, allow: Any, deny: Any, frame: FrameKind) -> Any:
        fitted = self.fitted
        askers = Askers.of(names, fitted.state.ids(side), f"{side}s")
        candidates = Candidates.of(allow, deny, askers.distinct, fitted.state.ids(side), (side, "similar"))
        batches = similarities(fitted, side, askers, check_count("n", n), candidates)
        return join_frames(self._framed(batches, frame), frame)

    def _framed(self, batches: Iterator[Any], frame: FrameKind) -> Iterator[Any]:
        while True:
            with using_threads(self.threads):  # Not held across a yield, where the caller's code runs.
                columns = next(batches, None)
            if columns is None:
                return
            yield make_frame(columns, frame)

    def explain(
        self, user: object = None, item: object = None, *, history: Any = None, attributes: Any = None,
        context: Any = None, frame: FrameKind = "pandas",
    ) -> Any:  # fmt: skip
        """What each item of a user's or a visitor's history contributes to the score of `item`, most first.

        Where `method` is "exact" the contributions add up to `score`; a last row whose `source` is
        "base" holds any part that no item brings. Where it is "leave-one-out", a contribution is
        how far the score falls without that item, and they need not add up.
        """
        if item is None:
            raise SettingError("Name the item to explain: explain(user, item).")
        with using_threads(self.threads):
            fitted = self.fitted
            return make_frame(explanation(fitted, user, item, history, fitted.situation(attributes, context)), frame)

    def embeddings(self, side: Side = "item", *, frame: FrameKind = "pandas") -> Any:
        """Each item's or user's vector, as columns f0, f1, ... In pandas the ids are the index."""
        check_choice("side", side, ("item", "user"))
        fitted = self.fitted
        vectors = fitted.scorer.vectors(side)
        if vectors is None:
            raise SettingError(f"{self!r} has no {side} vectors. Use a model with factors, such as WMF or MF.")
        columns = {f"f{at}": column for at, column in enumerate(vectors.T.copy())}
        result = make_frame({side: fitted.state.ids(side).take(np.arange(len(vectors)))} | columns, frame)
        return result.set_index(side) if frame == "pandas" else result

    def save(self, path: StrPath) -> None:
        """Write one file that `penchant.load` opens. If that fails, an older file is left whole."""
        write_model_file(path, self._description(), self.fitted.state.arrays)

    def _portable_params(self) -> dict[str, Any]:
        """The settings, less those that belong to the machine."""
        return {name: value for name, value in self.get_params().items() if name != "threads"}

    def _description(self) -> dict[str, Any]:
        state = self.fitted.state
        shape = {
            "goal": state.goal,
            "scale": asdict(state.scale),
            "users": state.n_users,
            "items": state.n_items,
        }
        return {"model": self.name, "params": self._portable_params(), **shape, **self.fitted.record}

    def _restore(self, description: dict[str, Any], arrays: Arrays) -> Self:
        """The reverse of `_description`, which may have been tampered with."""
        record = {name: description[name] for name in _RECORD}
        record["curve"] = [Epoch(*epoch) for epoch in description["curve"]]
        check_choice("goal", description["goal"], self.goals)
        shape = (check_count(side, description[side]) for side in ("users", "items"))
        state = State(arrays, description["goal"], Scale(**description["scale"]), *shape)
        resolved = type(self)(**record["resolved"])
        left_out = {name for name, value in resolved.get_params().items() if value is None}
        arrays.ensure(left_out <= set(Model.settings), "description")
        self._fitted = Fitted(state, resolved._scorer, record)
        return self
