"""What every model can do. A model adds its settings, how it trains and how it scores."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, Unpack, cast

import numpy as np
import pandas as pd

from penchant.data.frames import FrameKind, join_frames, make_frame
from penchant.data.ids import Ids, Side
from penchant.data.labelled import LabelledMatrix
from penchant.errors import NotFittedError, SettingError, check_count
from penchant.io.read import read
from penchant.io.replace import StrPath
from penchant.io.write import write_table
from penchant.model.files import save
from penchant.model.learner import Learner
from penchant.recommend.audience import audiences
from penchant.recommend.explain import explanation
from penchant.recommend.exports import dismissed_pairs, item_weights, training_matrix
from penchant.recommend.filters import NO_FILTERS, Filters
from penchant.recommend.lists import Recommendations, rated_list, recommend_one, recommendations
from penchant.recommend.predict import predictions
from penchant.recommend.requests import RequestedIds, context_given, query_of_one
from penchant.recommend.rules import Rules, with_rules
from penchant.recommend.shown import Shown, described_columns
from penchant.recommend.similar import similarities
from penchant.recommend.vectors import embeddings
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
    """The base of all models. A model takes its settings as keywords, and every model has the methods below.

    Tables come back as pandas frames, unless `frame` is "polars" or "arrow". In them, `fallback` marks the answers
    for which the model knew too little of the user or the item.
    """

    _snapshot = cast(Snapshot | None, None)

    def fit(
        self, data: Any, *, implicit: Any = None, user_features: Any = None, item_features: Any = None,
        context: Any = (), validation: Any = None, titles: Any = None, checkpoint: StrPath | None = None,
        kinds: Mapping[str, str] | None = None, progress: bool | None = None,
    ) -> Self:  # fmt: skip
        """Train the model, and return it. After an error or Ctrl-C the model is as it was.

        Args:
            data: anything that `penchant.read` takes.
            implicit: for SVDpp, AsymmetricSVD and Integrated, a log of what else each user touched.
            item_features: a table of attributes with a column of ids. Every model keeps it for its rules, and
                Hybrid and FM also learn from it.
            user_features: for FM, the same about users.
            kinds: what columns of those tables hold, where `describe_columns` shows a wrong guess: "category", "text",
                "number" or "date". With "ignore" a column is for rules only.
            context: for FM, the columns of `data`, such as "time" or "device", that describe each row.
            validation: rows on which to choose the settings that you left out, instead of a part of `data`.
            titles: a table or a dict of items' titles, which results then show.
            checkpoint: a file in which to keep the work so far. The same call again resumes from it.
            progress: whether to show a bar; by default, on a terminal.
        """
        with working(self, self.threads):
            features = {"user_features": user_features, "item_features": item_features, "kinds": kinds}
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
        kinds: Mapping[str, str] | None = None, progress: bool | None = None,
    ) -> Self:  # fmt: skip
        """Learn from new rows, which may have new users and items. After an error the model is as it was.

        Args:
            rows: the new rows, or the whole log. Those that the model has had are skipped; `last_update` counts them.
            user_features, item_features: attributes to change. A table may have only some of the ids and columns.
            titles, kinds, progress: as for `fit`. Titles, kinds and attributes can also come without any rows.
        """
        check_takes_attributes(self, user_features is not None)
        with _changing.held(), working(self, self.threads):
            features: dict[Side, Any] = {"user": user_features, "item": item_features}
            loop = Loop(type(self).__name__, progress)
            return self.adopt(updated(self.snapshot, rows, features, titles, loop, kinds))

    @property
    def last_update(self) -> UpdateReport | None:
        """When the model was last updated, the rows counted, skipped and dropped, the new ids, and what it learned."""
        return self.snapshot.metadata.last_update

    def forget(self, users: Any) -> Self:
        """Remove these `users` with their events, attributes and vectors, and the items that nobody else has.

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
        """A `frame` with the user and the item of each dismissed pair. A new `fit` starts without any."""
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

    def describe_columns(self, side: Side = "item", *, frame: FrameKind = "pandas") -> Any:
        """A `frame` that shows how each attribute of a `side`, "item" or "user", was understood."""
        return make_frame(described_columns(self.snapshot.dataset, side), frame)

    def _repr_html_(self) -> str | None:
        """In a notebook, a fitted model shows its `info`."""
        facts = pd.Series(self.info(), name=f"{self!r}, fitted").astype(str) if self._snapshot else None
        return None if facts is None else facts.to_frame().to_html()

    def predict(
        self, pairs: Any, *, history: Any = None, rating: bool = False, clip: bool = True,
        interval: float | None = None, frame: FrameKind = "pandas",
    ) -> Any:  # fmt: skip
        """A table with the user, item, score and fallback of each pair, in the order given.

        Args:
            pairs: (user, item) tuples, or a frame or a file. For FM it can also have the columns of context.
            history: as for `recommend_one`. It is added to each user's own, and `pairs` may then be items alone.
            clip: whether to keep predicted ratings within the scale.
            interval: a share such as 0.9. Bayesian models then add low and high, between which that share should fall.
            rating, frame: as for `recommend`.
        """
        with using_threads(self.threads):
            return make_frame(predictions(self.snapshot, pairs, clip, interval, history, rating), frame)

    def recommend(
        self, users: Any = None, n: int = 10, include_seen: IncludeSeen = False, allow: Any = None, deny: Any = None,
        *, context: Any = None, columns: Any = None, rating: bool = False, frame: FrameKind = "pandas",
        **rules: Unpack[Rules],
    ) -> Any:  # fmt: skip
        """A table of each user's best items, with the columns user, rank, item, score and fallback.

        Args:
            users: their ids; by default everyone.
            n: the length of each list.
            include_seen: True lists the items that a user has had among the new ones, and "only" lists just those.
            allow, deny: the only items to list, and items not to list. Each is ids that hold for everyone, or a dict,
                a frame or a file with a list for each user.
            context: for FM, the circumstances of the request, such as {"device": "phone"}.
            columns: the items' attributes to add to the table, or True for all.
            rating: whether to add the predicted rating. It needs a rating model, or Hybrid on ratings.
            frame: "pandas", "polars" or "arrow".
            **rules: the keywords below, for which the model's `item_features` supply the attributes.
            where: conditions on attributes, such as {"brand": ["acme", "zen"], "price": {"max": 50}}.
            boost: what to divide places by, for items or for values: {"sku-1": 2, "brand": {"acme": 0.5}}.
            diversity: from 0 to 1, how much it counts that an item differs from those above it.
            max_per: the most items with one value of a column, such as {"brand": 2}.
            explore: the share of places that go to items drawn by lot, which the column `explored` marks.
            seed: for those draws.
        """
        batches = self.recommend_batches(
            users, n, include_seen, allow, deny, context=context, columns=columns, rating=rating, frame=frame, **rules
        )
        return join_frames(batches, frame)

    def recommend_batches(
        self, users: Any = None, n: int = 10, include_seen: IncludeSeen = False, allow: Any = None, deny: Any = None,
        *, context: Any = None, columns: Any = None, rating: bool = False, frame: FrameKind = "pandas",
        **rules: Unpack[Rules],
    ) -> Iterator[Any]:  # fmt: skip
        """The table of `recommend` in parts of bounded size, so that it is never held whole.

        Args:
            users, n, include_seen, allow, deny, context, columns, rating, frame, **rules: as for `recommend`.
        """
        snapshot = self.snapshot
        data = snapshot.dataset
        asked = RequestedIds.of(users, data.users, "users")
        filters = with_rules(Filters.of(allow, deny, asked.distinct, data.items), data.catalogue, rules)
        context, shown = context_given(data, context), Shown.of(data.catalogue, columns)
        return self._framed(
            recommendations(snapshot, asked, check_count("n", n), include_seen, filters, context, shown, rating), frame
        )

    def recommend_to(
        self, path: StrPath, users: Any = None, n: int = 10, include_seen: IncludeSeen = False,
        allow: Any = None, deny: Any = None, **options: Any,
    ) -> int:  # fmt: skip
        """Write the table of `recommend` to a file in bounded memory, and return the number of rows.

        Args:
            path: a name that ends in .csv, .tsv, .csv.gz or .parquet.
            users, n, include_seen, allow, deny, **options: as for `recommend`.
        """
        batches = self.recommend_batches(users, n, include_seen, allow, deny, frame="arrow", **options)
        return write_table(batches, path)

    def recommend_one(
        self, user: object = None, n: int = 10, include_seen: IncludeSeen = False, allow: Any = None, deny: Any = None,
        *, history: Any = None, attributes: Any = None, context: Any = None, columns: Any = None, rating: bool = False,
        **rules: Unpack[Rules],
    ) -> Recommendations:  # fmt: skip
        """One person's list, as `Recommendations`. This is the call for low latency, and it changes nothing.

        Args:
            user: an id, or None for a visitor.
            history: items in order with the latest last, or {item: value}. It is added to the user's own, if any.
            attributes: for FM, what is known of the person, such as {"city": "Oslo"}.
            n, include_seen, allow, deny, context, columns, rating, **rules: as for `recommend`.
        """
        snapshot, filters = self.snapshot, NO_FILTERS
        if allow is not None or deny is not None:
            filters = Filters.of(allow, deny, Ids(np.array([str(user)], object)), snapshot.dataset.items)
        if rules:
            filters = with_rules(filters, snapshot.catalogue, rules)
        n, shown = check_count("n", n), None if columns is None else Shown.of(snapshot.catalogue, columns)
        person = history, attributes, context
        found = recommend_one(snapshot, user, n, include_seen, filters, *person, shown)
        return rated_list(snapshot, query_of_one(snapshot.dataset, user, *person), found) if rating else found

    def audience(
        self, items: Any, n: int = 10, include_seen: bool = False, allow: Any = None, deny: Any = None,
        *, frame: FrameKind = "pandas",
    ) -> Any:  # fmt: skip
        """A table of the users most likely to want each item, with the columns item, rank, user, score and fallback.

        Args:
            items: their ids.
            include_seen: whether to list the users who have the item already.
            n, allow, deny, frame: as for `recommend`, but they count and name users.
        """
        snapshot = self.snapshot
        asked = RequestedIds.of(items, snapshot.dataset.items, "items")
        filters = Filters.of(allow, deny, asked.distinct, snapshot.dataset.users, ("item", "user"))
        traits = self.tags.personal, self.tags.reranks_candidates
        batches = audiences(snapshot, asked, check_count("n", n), include_seen, filters, *traits)
        return join_frames(self._framed(batches, frame), frame)

    def similar_items(
        self, items: Any = None, n: int = 10, allow: Any = None, deny: Any = None,
        *, where: Any = None, max_per: Any = None, columns: Any = None, frame: FrameKind = "pandas",
    ) -> Any:  # fmt: skip
        """A table of each item's nearest items, with the columns item, rank, similar, score (a cosine) and fallback.

        Args:
            items: their ids; by default all. An item without rows is compared by its attributes.
            n, allow, deny, where, max_per, columns, frame: as for `recommend`.
        """
        return self._similar("item", items, n, allow, deny, frame, columns, where=where, max_per=max_per)

    def similar_users(
        self, users: Any = None, n: int = 10, allow: Any = None, deny: Any = None, *, frame: FrameKind = "pandas"
    ) -> Any:
        """As `similar_items`, with the same `n`, `allow`, `deny` and `frame`, but for `users`; by default for all."""
        return self._similar("user", users, n, allow, deny, frame)

    def _similar(
        self, side: Side, names: Any, n: int, allow: Any, deny: Any, frame: FrameKind, columns: Any = None, **rules: Any
    ) -> Any:
        snapshot = self.snapshot
        asked = RequestedIds.of(names, snapshot.dataset.ids(side), f"{side}s")
        filters = Filters.of(allow, deny, asked.distinct, snapshot.dataset.ids(side), (side, "similar"))
        filters, shown = with_rules(filters, snapshot.catalogue, rules), Shown.of(snapshot.catalogue, columns)
        batches = similarities(snapshot, side, asked, check_count("n", n), filters, shown)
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
        """A table of what each item of a person's history contributes to one score, the largest first.

        Where `method` is "exact" the contributions add up to `score`; a last row whose `source` is
        "base" holds any part that no item brings. Where it is "leave-one-out", a contribution is
        how far the score falls without that item, and they need not add up.

        Args:
            item: the item whose score is explained.
            user, history, attributes, context, frame: as for `recommend_one` and `recommend`.
        """
        if item is None:
            raise SettingError("Name the item to explain: explain(user, item).")
        with using_threads(self.threads):
            snapshot = self.snapshot
            query = query_of_one(snapshot.dataset, user, history, attributes, context)
            return make_frame(explanation(snapshot, query, item), frame)

    def embeddings(self, side: Side = "item", *, biases: bool = False, frame: FrameKind = "pandas") -> Any:
        """A `frame` with each vector of a `side`, "item" or "user", as the columns f0, f1 and so on.

        In pandas the ids are the index. With `biases`, the dot product of a user's vector and an item's ranks
        items as the model does.
        """
        result = make_frame(embeddings(self.snapshot, side, biases, repr(self)), frame)
        return result.set_index(side) if frame == "pandas" else result

    def item_weights(self) -> LabelledMatrix:
        """What each item of a history (row) adds to each item (column), for models such as SLIM, EASE and ItemKNN.

        Like `to_csr`, it returns a SciPy matrix and the ids of its rows and of its columns.
        """
        return item_weights(self.snapshot)

    def to_csr(self) -> LabelledMatrix:
        """The data that the model holds now, as a SciPy matrix of users by items and the ids of both."""
        return training_matrix(self.snapshot.dataset)

    def save(self, path: StrPath) -> None:
        """Write one file at `path`, which `penchant.load` opens. If that fails, an older file is left whole."""
        save(path, self, self.snapshot)
