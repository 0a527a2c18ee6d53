"""`update` and `forget`: from one fitted state to the next, without touching the first."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from penchant.data.dataset import Dataset
from penchant.data.event_weights import fading
from penchant.data.features import read_tables
from penchant.data.ids import Ids
from penchant.data.interactions import Interactions
from penchant.data.roles import NoSuchColumn
from penchant.data.times import in_seconds, ticks_per_second
from penchant.errors import DataError
from penchant.io.id_lists import flagged
from penchant.io.read import NoRows, context_of, read_with_context
from penchant.io.titles import read_titles
from penchant.linalg.csr import CSR
from penchant.linalg.merging import chosen_columns, merged_csr
from penchant.runtime.jit import Flags, Floats, Ints
from penchant.scoring.scorer import Scorer
from penchant.store.arrays import Named
from penchant.store.fitted import Fitted
from penchant.store.state import Side, State, is_per_user
from penchant.training.corpus import Corpus

_RELEARNING_GROWTH = 1.1
_SLIGHT_SHARE, _LARGE = 0.05, 100_000


@dataclass(frozen=True, eq=False)
class Change:
    """What an update brings, for a model that can learn from it without starting again."""

    before: State
    data: Dataset
    added: CSR
    """The new rows, numbered as `data` is."""
    sources: dict[str, Ints]
    share: float
    """The rows that have come since the model last learned from all, over the pairs that it had before these."""

    def carried(self, side: Side, name: str, *shape: int) -> NDArray[Any]:
        """A learned array with a row for each user or item, with zeros for the new ones."""
        old = self.before.learned(name, self.before.n_users if side == "user" else self.before.n_items, *shape)
        array = old.take(self.sources[side], axis=0)
        array[self.sources[side] < 0] = 0
        return array

    @property
    def is_slight(self) -> bool:
        """Whether it is small beside a large model, and leaves the items and the scale of ratings as they were."""
        before, data = self.before, self.data
        same_frame = data.n_items == before.n_items and (before.goal == "ranking" or data.scale == before.scale)
        return same_frame and self.share <= _SLIGHT_SHARE and data.size > _LARGE

    def kept_baseline(self) -> Named:
        """Users' vectors that were only followed stand on the items' biases as they were."""
        before = self.before
        if not (self.is_slight and before.goal == "rating" and any(map(is_per_user, before.all_learned()))):
            return {}
        return _baseline(before, self.data.per_user(before.biases.centres.offsets))

    def followed(self, make_scorer: Callable[[State], Scorer[Any]]) -> Named | None:
        """The learned arrays, with each user's rows moved as far as the new entries would move a visitor's."""
        learned, former = self.before.all_learned(), self.sources["user"][self.users]
        if not (per_user := list(filter(is_per_user, learned))):
            return learned
        if self.data.scale.faded:  # Then everyone's history has changed.
            return None
        rows_of = make_scorer(self.before).user_rows
        now = rows_of(self.data.evidence.take(self.users), former)
        if now is None or (then := rows_of(self.before.evidence.take(former), former)) is None:
            return None
        learned |= {name: self.carried("user", name, *learned[name].shape[1:]) for name in per_user}
        for name in now:
            then[name][former < 0] = 0
            learned[name][self.users] += now[name] - then[name]
        return learned

    @cached_property
    def users(self) -> Ints:
        """Those with new rows."""
        return np.flatnonzero(self.added.lengths()).astype(np.int32)

    @cached_property
    def items(self) -> Ints:
        """Those worth learning afresh: new ones, and each other one whenever its audience has grown by a tenth."""
        now = self.data.item_counts
        steps = (
            np.log(counts + 0.5) // np.log(_RELEARNING_GROWTH) for counts in (now - self.added.column_counts(), now)
        )
        return np.flatnonzero(np.not_equal(*steps)).astype(np.int32)

    def audiences(self, items: Ints) -> CSR:
        return chosen_columns(self.data.histories, items, self.data.item_counts)

    @cached_property
    def unsettled(self) -> Ints:
        """Those of `users` who have so much that is new that they are best learned afresh."""
        return self.users[self._is_unsettled]

    @cached_property
    def settled(self) -> Ints:
        """The others, whose vectors need only a nudge."""
        return self.users[~self._is_unsettled]

    @cached_property
    def _is_unsettled(self) -> Flags:
        return 10 * self.added.lengths()[self.users] > self.data.histories.lengths()[self.users]


def origin_record(rows: Interactions) -> dict[str, Any]:
    """What a model was trained on, and how that was read and faded, so that later rows can be treated alike."""
    record: dict[str, Any] = {"columns": rows.origin.columns, "options": rows.origin.options}
    if rows.half_life:
        times = rows.required_times()
        record |= {"half_life": rows.half_life / ticks_per_second(times), "latest": float(in_seconds(times).max())}
    return {"rows": len(rows), "protocol": rows.protocol, "reading": record}


def read_like(fitted: Fitted, source: Any, **given: Any) -> Interactions:
    """More rows of the kind that the model was trained on, under the same column names or under obvious ones."""
    state, reading = fitted.state, fitted.record["reading"]
    context = state.encoder("context").columns
    names = dict(reading["columns"])
    if isinstance(source, Interactions):
        uncounted = names and not {"value", "event"} & set(names) and not source.scale.weighted
        return replace(source, values=None) if uncounted else source
    options = reading["options"] | ({"values": state.scale.kind} if "value" in names else {"value": False})
    while source is not None:
        try:
            return read_with_context(source, context, **options | names | given)
        except NoRows:
            break
        except NoSuchColumn as missing:
            if missing.role in given or names.pop(missing.role, None) is None:
                raise
    nobody, indices = Ids(np.empty(0, np.int64)), np.empty(0, np.int32)
    return Interactions(nobody, nobody, indices, indices, None, None, state.scale)


def merged(
    fitted: Fitted,
    rows: Interactions,
    titles: Any,
    features: dict[str, Any],
    finish: Callable[[Dataset], Dataset],
) -> tuple[Corpus, Change | None, dict[str, Any]]:
    """The model's data with `rows` in it; what there is to learn from, if anything; and the record's changes."""
    state, reading = fitted.state, dict(fitted.record["reading"])
    if len(rows):
        _check_fit(state, rows, "half_life" in reading)
    known = {"user": state.users.union(rows.users)[0], "item": state.items.union(rows.items)[0]}
    tables, known = read_tables(features, known, must_match=False)
    corpus, sources = Corpus.of(state).among(known["user"], known["item"], tables)
    data = corpus.training
    if titles is not None:
        given = read_titles(titles, corpus.items)
        corpus = replace(corpus, titles=given if corpus.titles is None else np.where(given == "", corpus.titles, given))
    rows = replace(rows, scale=data.scale, half_life=None).among(corpus.users, corpus.items)
    is_new = corpus.ledger.is_new(rows, data.histories) if len(rows) else np.zeros(0, np.bool_)
    record: dict[str, Any] = {"added": int(is_new.sum()), "skipped": int((~is_new).sum())}
    # Even a row that is skipped keeps its item out of lists: that is safe to do twice, and harmful to miss.
    if len(rows) and (data.seen is not None or rows.seen is not None):
        exclude = rows.seen_pairs()
        seen = (data.histories if data.seen is None else data.seen).union(
            rows.histories() if exclude is None else exclude
        )
        corpus = replace(corpus, training=(data := replace(data, seen=seen)))
    if not is_new.any():
        return corpus, Change(state, data, CSR.empty(*data.histories.shape), sources, 1) if tables else None, record
    rows = rows.take(is_new).among(corpus.users, corpus.items)

    older, faded = data.histories, rows
    if "half_life" in reading:
        half_life, latest = reading["half_life"], max(reading["latest"], float(in_seconds(rows.required_times()).max()))
        older = older.with_values(older.data * fading(np.array([latest - reading["latest"]]), half_life))
        faded = rows.faded_to(latest, half_life)
        reading["latest"] = latest
    added = faded.histories()
    histories = merged_csr(older, added, add=data.scale.kind == "counts")
    described = data.features
    if described and described.events.size:
        described = described.followed_by(rows, context_of(rows, described.context.encoder.columns))
    scale = data.scale.covering(histories.data if data.scale.kind == "counts" else added.data)
    if scale.least_like != data.scale.least_like:  # One stray rating must not turn everyone's likes into dislikes.
        scale = replace(scale, liked=data.scale.least_like)
    training = finish(replace(data, histories=histories, scale=scale, features=described))
    corpus = replace(corpus, training=training, ledger=corpus.ledger.extended(rows, data.histories, histories))
    share = (fitted.record["unlearned"] + len(rows)) / older.size
    return corpus, Change(state, training, added, sources, share), record | {"reading": reading}


def _check_fit(state: State, rows: Interactions, fades: bool) -> None:
    scale = state.scale
    if scale.is_predictable and rows.values is None:
        raise DataError("The model holds ratings, and the new rows have none. Name their column with read(value=).")
    if rows.lacks_weights(scale):
        raise DataError("The model was trained on weighted events. Read the new rows with the same weights=.")
    if fades and rows.times is None:
        raise DataError(
            "The model fades its rows with age, so new ones need times. Name their column with read(time=)."
        )
    if scale.kind == "ratings" and rows.values is not None:
        # A little beyond the ratings so far is a new extreme; far beyond is another scale, or another column.
        room = 0 if scale.stated else max(scale.high - scale.low, abs(scale.high)) * 0.75
        if not scale.low - room <= rows.values.min() <= rows.values.max() <= scale.high + room:
            raise DataError(
                f"The new values run from {rows.values.min():g} to {rows.values.max():g}, but the model's ratings "
                f"from {scale.low:g} to {scale.high:g}. Mend them, or fit again on all rows."
            )


def without_users(state: State, names: Any) -> tuple[State, int]:
    """The state as if these users were unknown, but for what they have taught it; and how many it knew."""
    stays = ~flagged(names, state.users, "user")
    corpus, _ = Corpus.of(state).among(state.users.subset(stays), state.items, {})
    if not corpus.training.histories.size:
        raise DataError("That would leave the model no rows at all. Delete its file instead.")
    learned = state.all_learned()
    for name, array in learned.items():
        if is_per_user(name):
            state.arrays.ensure(array.shape[:1] == (state.n_users,), name)
            learned[name] = array[stays]
    kept = _baseline(state, state.biases.users[stays]) if state.goal == "rating" else {}
    return corpus.state(state.goal, learned, kept), int((~stays).sum())


def _baseline(state: State, user_biases: Floats) -> Named:
    """Some models have learned their weights on top of the baseline, which must then stay as it is."""
    kept = {name: state.arrays[name] for name in ("fallback/mean", "fallback/item_biases")}
    return kept | {"fallback/user_biases": user_biases}
