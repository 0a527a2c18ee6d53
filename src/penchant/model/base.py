"""What every model can do. A model adds its settings, how it trains and how it scores."""

import threading
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from penchant.data.frames import FrameKind, join_frames, make_frame
from penchant.data.values import Scale
from penchant.errors import NotFittedError, SettingError, check_choice, check_count
from penchant.io.read import read
from penchant.io.write import StrPath, write_table
from penchant.model.choice import Choice
from penchant.model.learner import Learner
from penchant.recommend.explain import explanation
from penchant.recommend.filters import Filters
from penchant.recommend.lists import RequestedIds, recommendations, similarities
from penchant.recommend.predict import predictions
from penchant.recommend.visitor import Recommendations, recommend_to_one
from penchant.runtime.pool import using_threads
from penchant.store.arrays import Arrays, pack_csr
from penchant.store.file import write_model_file
from penchant.store.fitted import Fitted
from penchant.store.metadata import checked_record
from penchant.store.state import Side, State
from penchant.training.checkpoint import Checkpoint
from penchant.training.corpus import Corpus
from penchant.training.loop import Epoch, Loop
from penchant.training.update import merged, origin_record, read_like, without_users
from penchant.training.validation import Validation

_KINDS: tuple[Any, ...] = ("user", "item", "context")
_MOST_INCREMENTAL = 0.2  # With more new rows than this share, what they teach reaches everyone.
_changing = threading.RLock()  # Of two updates at once, one would otherwise be lost.


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Model(Learner):
    """The base of all models.

    Wherever lists are made, `allow` and `deny` take ids that hold for everyone, or a dict or a
    frame of pairs with a list for each asker. Tables come back as pandas frames unless `frame` is
    "polars" or "arrow".
    """

    _fitted = cast(Fitted | None, None)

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
        with self._working():
            rows, corpus = self._gather(data, implicit, user_features, item_features, context, titles)
            goal, training = self._goal(rows.scale), corpus.training
            judge = None if validation is None else Validation.given(training, rows, read(validation), goal)
            record = origin_record(rows)
            del rows  # Where they came from a file, nothing else holds them.
            saved = None if checkpoint is None else Checkpoint(checkpoint, self._fingerprint(corpus, judge))
            loop = Loop(type(self).__name__, progress, checkpoint=saved)
            resolved, state = self._learned_state(corpus, loop, judge)
            self._adopt(state, resolved, record | {"curve": loop.curve})
        if saved:
            saved.discard()
        return self

    def _fingerprint(self, corpus: Corpus, validation: Validation | None) -> str:
        held_out = pack_csr(validation.held_out) if validation else {}
        return f"{self.name} {self._portable_params()} {corpus.digest(held_out)}"

    def _adopt(self, state: State, resolved: Learner, record: dict[str, Any]) -> Self:
        """End a fit. `record` has its rows, protocol, reading and curve."""
        known: dict[str, Any] = {
            "resolved": resolved._portable_params(),
            "trained_at": _now(),
            "last_update": None,
            "choice": None,
        }
        known |= {"repeats": record["rows"] - state.histories.size, "unlearned": 0}
        self._fitted = Fitted(state, resolved._scorer, known | record)
        return self

    def update(
        self, rows: Any = None, *, user_features: Any = None, item_features: Any = None, titles: Any = None,
        progress: bool | None = None,
    ) -> Self:  # fmt: skip
        """Learn from new rows, which may have new users and items. After an error the model is as it was.

        Rows that the model has had already are skipped; `last_update` counts them. Without rows, only the
        attributes or titles are added.
        """
        tables = {"user": user_features, "item": item_features}
        self._check_features(tables, ())
        with _changing, self._working():
            fitted = self.fitted
            state, resolved = fitted.state, type(self)(**fitted.record["resolved"])
            corpus, change, found = merged(fitted, read_like(fitted, rows), titles, tables, resolved._targets)
            learned, loop = state.all_learned() if change is None else None, Loop(type(self).__name__, progress)
            if change and change.share <= _MOST_INCREMENTAL:
                learned = resolved._updated(change)
            refitted = learned is None
            learned = loop.check_finite(resolved._learn(corpus.training, loop, None) if learned is None else learned)
            kept = {}
            if not refitted:
                kept = change.kept_baseline() if change else state.fallback_arrays()
            changed = corpus.state(state.goal, learned, kept)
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

    @property
    def choice(self) -> Choice | None:
        """For a model from `auto` or `tune`: what was tried, what was chosen and why."""
        found = self.fitted.record["choice"]
        return found and Choice(**found)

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
        askers = RequestedIds.of(users, fitted.state.users, "users")
        candidates = Filters.of(allow, deny, askers.distinct, fitted.state.items)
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
        askers = RequestedIds.of(names, fitted.state.ids(side), f"{side}s")
        candidates = Filters.of(allow, deny, askers.distinct, fitted.state.ids(side), (side, "similar"))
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
        record = checked_record(description)
        check_choice("goal", description["goal"], self.goals)
        n_users, n_items = (check_count(side, description[side]) for side in ("users", "items"))
        state = State(arrays, description["goal"], Scale(**description["scale"]), n_users, n_items)
        resolved = type(self)(**record["resolved"])
        left_out = {name for name, value in resolved.get_params().items() if value is None}
        arrays.ensure(left_out <= set(Model.settings), "description")
        self._fitted = Fitted(state, resolved._scorer, record)
        return self
