"""What every model can do. A model adds its settings, how it trains and how it scores."""

from collections.abc import Callable, Iterator
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from penchant.data.frames import FrameKind, join_frames, make_frame
from penchant.data.ids import Ids, Side
from penchant.data.labelled import LabelledMatrix
from penchant.errors import NotFittedError, SettingError, check_choice, check_count
from penchant.io.read import read
from penchant.io.replace import StrPath
from penchant.io.write import write_table
from penchant.model.files import save
from penchant.model.learner import Learner
from penchant.recommend.explain import explanation
from penchant.recommend.exports import dismissed_pairs, item_weights, training_matrix
from penchant.recommend.filters import NO_FILTERS, Filters
from penchant.recommend.lists import Recommendations, rated_list, recommend_one, recommendations
from penchant.recommend.predict import predictions
from penchant.recommend.requests import RequestedIds, context_given, query_of_one
from penchant.recommend.similar import similarities
from penchant.runtime.pool import ForkSafeLock, using_threads
from penchant.scoring.query import IncludeSeen
from penchant.store.choice import Choice
from penchant.store.metadata import Epoch, UpdateReport
from penchant.store.snapshot import Snapshot
from penchant.training import corrections
from penchant.training.checkpoint import Checkpoint, fingerprint
from penchant.training.fit import fit, working
from penchant.training.gather import check_takes_attributes, gather
from penchant.training.loop import Loop
from penchant.training.update import updated, without_users
from penchant.training.validation import Validation

_changing = ForkSafeLock()  # Of two updates at once, one would otherwise be lost.


class Model(Learner):
    """The base of all models.

    Wherever lists are made, `allow` and `deny` take ids that hold for everyone, or a dict or a
    frame of pairs with a list for each asker. Tables come back as pandas frames unless `frame` is
    "polars" or "arrow". With `rating=True`, a rating model or `Hybrid` adds the predicted rating, on the scale.
    """

    _snapshot = cast(Snapshot | None, None)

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
            validation: rows to choose what is left out by, instead of a part of `data`.
            titles: a table or a dict of items' titles, which results then show.
            checkpoint: a file in which to keep the work so far. The same call again resumes from it.
            progress: whether to show a bar; by default, on a terminal.
        """
        with working(self, self.threads):
            features = {"user_features": user_features, "item_features": item_features}
            dataset = gather(self, data, implicit=implicit, context=context, titles=titles, **features)
            given = (
                None
                if validation is None
                else Validation.given(dataset, read(validation), self.goal_for(dataset.scale))
            )
            saved = None
            if checkpoint is not None:
                identity = fingerprint(self.name, self.portable_params(), dataset, given.held_out if given else None)
                saved = Checkpoint(checkpoint, identity)
            self.adopt(fit(self, dataset, Loop(type(self).__name__, progress, checkpoint=saved), given))
        if saved:
            saved.discard()
        return self

    def adopt(self, snapshot: Snapshot) -> Self:
        """Answer from this snapshot from now on."""
        self._snapshot = snapshot
        return self

    def update(
        self, rows: Any = None, *, user_features: Any = None, item_features: Any = None, titles: Any = None,
        progress: bool | None = None,
    ) -> Self:  # fmt: skip
        """Learn from new rows, which may have new users and items. After an error the model is as it was.

        Rows that the model has had already are skipped; `last_update` counts them. Without rows, only the
        attributes or titles are added.
        """
        check_takes_attributes(self, user_features is not None or item_features is not None)
        with _changing.held(), working(self, self.threads):
            features: dict[Side, Any] = {"user": user_features, "item": item_features}
            return self.adopt(updated(self.snapshot, rows, features, titles, Loop(type(self).__name__, progress)))

    @property
    def last_update(self) -> UpdateReport | None:
        """When the model was last updated, the rows counted, skipped and dropped, the new ids, and what it learned."""
        return self.snapshot.metadata.last_update

    def forget(self, users: Any) -> Self:
        """Remove these users' ids, events, attributes and vectors, and the items that nobody else has.

        Ids that are not known are passed over.
        """
        return self._changed(without_users, users)

    def remove(self, pairs: Any) -> Self:
        """Take back every event of these `pairs` of user and item, and any dismissal. Unknown ones are passed over.

        A user or an item of which nothing is left goes too.
        """
        return self._changed(corrections.without_pairs, pairs)

    def remove_items(self, items: Any) -> Self:
        """Withdraw these `items` with all their events. Unknown ones are passed over."""
        return self._changed(corrections.without_items, items)

    def merge_items(self, merges: Any) -> Self:
        """Make each old item's events those of a new one, which need not be known. `merges` is {old: new}."""
        return self._changed(corrections.with_merges, merges)

    def dismiss(self, pairs: Any) -> Self:
        """Note that in each of these `pairs` the user is not interested in the item. It is never listed for them."""
        return self._changed(corrections.with_dismissals, pairs)

    def dismissals(self, *, frame: FrameKind = "pandas") -> Any:
        """user and item for each pair that is dismissed. A new `fit` starts without any."""
        return make_frame(dismissed_pairs(self.snapshot.dataset), frame)

    def _changed(self, change: Callable[[Snapshot, Any, Loop], Snapshot], named: Any) -> Self:
        with _changing.held(), working(self, self.threads):
            return self.adopt(change(self.snapshot, named, Loop(type(self).__name__, None)))

    @property
    def snapshot(self) -> Snapshot:
        """All that the last fit left. It is replaced whole, so take it once for one answer."""
        if self._snapshot is None:
            raise NotFittedError(f"{self!r} has not been trained. Call fit(data) first.")
        return self._snapshot

    @property
    def resolved_params(self) -> dict[str, Any]:
        """The settings that the last fit used, with those that came from the data."""
        return self.snapshot.model.portable_params()

    @property
    def learning_curve(self) -> Any:
        """A row for each epoch, of the "search" for when to stop and of the "fit" on all rows."""
        return pd.DataFrame(self.snapshot.metadata.curve, columns=Epoch._fields).astype({"validation": float})

    @property
    def choice(self) -> Choice | None:
        """For a model from `auto` or `tune`: what was tried, what was chosen and why."""
        return self.snapshot.metadata.choice

    def info(self) -> dict[str, Any]:
        """What the model is and what it was trained on."""
        snapshot = self.snapshot
        data, metadata, scale = snapshot.dataset, snapshot.metadata, snapshot.scale
        columns = [*data.attributes.items(), ("context", data.context_columns)]
        return {
            "model": self.name,
            "goal": metadata.goal,
            "users": data.n_users,
            "items": data.n_items,
            "rows": data.n_rows,
            "repeats": data.n_rows - data.histories.size,
            "trained_at": metadata.trained_at,
            **({"updated_at": metadata.last_update["at"]} if metadata.last_update else {}),
            "values": f"{scale.kind} from {scale.low:g} to {scale.high:g}",
            "titles": data.titles is not None,
            **{f"{kind}_columns": ", ".join(names) for kind, names in columns if names},
            **{name: value for name, value in snapshot.model.portable_params().items() if value is not None},
        }

    def predict(
        self, pairs: Any, *, history: Any = None, rating: bool = False, clip: bool = True,
        interval: float | None = None, frame: FrameKind = "pandas",
    ) -> Any:  # fmt: skip
        """user, item, score and fallback for each row of `pairs`, in order. Ratings are clipped to the scale.

        A `history`, as in `recommend_one`, is added to each user's own; `pairs` may then be items alone, for a
        visitor. FM also takes its context columns from `pairs`. With `interval=0.9`, Bayesian models add low
        and high, between which nine in ten ratings should fall.
        """
        with using_threads(self.threads):
            return make_frame(predictions(self.snapshot, pairs, clip, interval, history, rating), frame)

    def recommend(
        self, users: Any = None, n: int = 10, include_seen: IncludeSeen = False, allow: Any = None, deny: Any = None,
        *, context: Any = None, rating: bool = False, frame: FrameKind = "pandas",
    ) -> Any:  # fmt: skip
        """user, rank, item, score and fallback: the n best items for each of `users`, by default for all."""
        batches = self.recommend_batches(
            users, n, include_seen, allow, deny, context=context, rating=rating, frame=frame
        )
        return join_frames(batches, frame)

    def recommend_batches(
        self, users: Any = None, n: int = 10, include_seen: IncludeSeen = False, allow: Any = None, deny: Any = None,
        *, context: Any = None, rating: bool = False, frame: FrameKind = "pandas",
    ) -> Iterator[Any]:  # fmt: skip
        """`recommend`, a frame of bounded size at a time."""
        snapshot = self.snapshot
        data = snapshot.dataset
        asked = RequestedIds.of(users, data.users, "users")
        filters, context = Filters.of(allow, deny, asked.distinct, data.items), context_given(data, context)
        return self._framed(
            recommendations(snapshot, asked, check_count("n", n), include_seen, filters, context, rating=rating), frame
        )

    def recommend_to(
        self, path: StrPath, users: Any = None, n: int = 10, include_seen: IncludeSeen = False,
        allow: Any = None, deny: Any = None, *, context: Any = None, rating: bool = False,
    ) -> int:  # fmt: skip
        """`recommend`, streamed to a CSV, TSV or Parquet file. Returns the number of rows."""
        options: dict[str, Any] = {"context": context, "rating": rating, "frame": "arrow"}
        return write_table(self.recommend_batches(users, n, include_seen, allow, deny, **options), path)

    def recommend_one(
        self, user: object = None, n: int = 10, include_seen: IncludeSeen = False, allow: Any = None, deny: Any = None,
        *, history: Any = None, attributes: Any = None, context: Any = None, rating: bool = False,
    ) -> Recommendations:  # fmt: skip
        """A list of (item, score) for one user, or for a visitor's `history`: items, or {item: value}.

        With both, the history is added to the user's own for this call. For FM, `attributes` and
        `context` are dicts such as {"city": "Oslo"} and {"device": "phone"}.
        """
        snapshot, filters = self.snapshot, NO_FILTERS
        if allow is not None or deny is not None:
            filters = Filters.of(allow, deny, Ids(np.array([str(user)], object)), snapshot.dataset.items)
        person = history, attributes, context
        found = recommend_one(snapshot, user, check_count("n", n), include_seen, filters, *person)
        return rated_list(snapshot, query_of_one(snapshot.dataset, user, *person), found) if rating else found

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
        snapshot = self.snapshot
        asked = RequestedIds.of(names, snapshot.dataset.ids(side), f"{side}s")
        filters = Filters.of(allow, deny, asked.distinct, snapshot.dataset.ids(side), (side, "similar"))
        batches = similarities(snapshot, side, asked, check_count("n", n), filters)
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
            snapshot = self.snapshot
            query = query_of_one(snapshot.dataset, user, history, attributes, context)
            return make_frame(explanation(snapshot, query, item), frame)

    def embeddings(self, side: Side = "item", *, frame: FrameKind = "pandas") -> Any:
        """Each item's or user's vector, as columns f0, f1, ... In pandas the ids are the index."""
        check_choice("side", side, ("item", "user"))
        snapshot = self.snapshot
        vectors = snapshot.scorer.vectors(side)
        if vectors is None:
            raise SettingError(f"{self!r} has no {side} vectors. Use a model with factors, such as WMF or MF.")
        columns = {f"f{at}": column for at, column in enumerate(vectors.T.copy())}
        result = make_frame({side: snapshot.dataset.ids(side).take(np.arange(len(vectors)))} | columns, frame)
        return result.set_index(side) if frame == "pandas" else result

    def item_weights(self) -> LabelledMatrix:
        """For SLIM, EASE, ItemKNN and their kin: what each item of a history (row) adds to each item (column)."""
        return item_weights(self.snapshot)

    def to_csr(self) -> LabelledMatrix:
        """The data that the model holds now, with a row for each user and a column for each item."""
        return training_matrix(self.snapshot.dataset)

    def save(self, path: StrPath) -> None:
        """Write one file that `penchant.load` opens. If that fails, an older file is left whole."""
        save(path, self, self.snapshot)
