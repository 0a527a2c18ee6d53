"""The default for ranking."""

from itertools import compress
from typing import Any, cast

import numpy as np

from penchant.data.clock import Clock
from penchant.extend import Array, Arrays, Change, Dataset, Declared, Loop, Model, Snapshot, Tags, setting
from penchant.models.hybrid.backtest import Backtest, backtest
from penchant.models.hybrid.content_scorer import (
    CONTENT_ARRAYS,
    VECTORS,
    content_curves,
    content_vectors,
    with_new_items,
)
from penchant.models.hybrid.curves import KNOTS, Curves
from penchant.models.hybrid.horizon import ANY, NEXT, WORDS, check_horizon, usual_horizon
from penchant.models.hybrid.likeness import Likeness
from penchant.models.hybrid.members import Members, filled, usual_members
from penchant.models.hybrid.repeats import Repeats, repeat_rates
from penchant.models.hybrid.scorer import HybridScorer
from penchant.models.hybrid.signal_weights import SignalWeights, learned_weights, prior_weights
from penchant.models.hybrid.signals import MemberScore, Signals
from penchant.models.hybrid.stars import WithRater
from penchant.models.hybrid.trends import TREND_ROWS, USUAL, Trends, trend_table
from penchant.models.members import (
    any_remembers,
    caught_up,
    declared_together,
    members_of,
    own_loop,
    portable,
    snapshots_of,
    together,
)
from penchant.models.sequence.durations import duration, on_clock
from penchant.runtime.jit import Flags
from penchant.scoring.fallback import Fallback
from penchant.scoring.scorer import Scorer
from penchant.scoring.sequences import Sequences, calendar
from penchant.store.learned import Learned, optional
from penchant.store.metadata import Metadata

_MEMBERS_SLOPE = 1.5
_MOST_CELLS_TO_SEARCH = 1 << 20  # of a table of items' vectors, which one request would have to read whole


class Hybrid(WithRater):
    """Foresees what people do next: a few cheap models propose candidates, and a learned sum of signals orders them.

        score_ui = Σ_k f_k(signal_k(u, i))

    The signals are the members' scores, the item's likeness to the person's latest ones, its popularity at several
    half-lives, and how often and how lately the person had it. Each f is a line with three bends, and a person's own
    items have a set of their own. They are learned in a backtest, in which the members see the log without its last
    `horizon`. Members that add nothing are then left out, and the others are trained on everything.
    """

    name = "hybrid"
    tags = Tags(goals=("ranking",), uses_order=True, reranks_candidates=True, scores_new_items=True)

    horizon: float | str = duration(
        "What it foresees: a length of time, the next event, the next few, or any item at all", WORDS
    )
    candidates: int = setting(
        int, "How many items each member proposes", default=40, least=1, most=10**5, search=(20, 100)
    )
    members: Any = Members(
        list, "The models whose scores are signals; the first gives the embeddings", is_completed=True
    )

    @property
    def _members(self) -> list[Model]:
        return members_of(self.members, "hybrid") if self.members else []

    def portable_params(self) -> dict[str, Any]:
        return super().portable_params() | {"members": self.members and portable(self._members)}

    def defaults(self, data: Dataset) -> dict[str, Any]:
        horizon = self.horizon or usual_horizon(data)
        check_horizon(data, horizon)
        members = self._members or usual_members(data, horizon, self.seed)
        return {"horizon": horizon, "members": portable([filled(member, data) for member in members])}

    def arrays(self) -> Declared:
        members = self._members
        return declared_together([optional(member.arrays()) for member in members]) | {
            "kept": Array(len(members), dtype=np.uint8),
            "trends": Array(TREND_ROWS, "item"),
            "repeat_rates": Array("item"),
            "knots": Array(2, "signal", KNOTS),
            "slopes": Array(2, "signal", KNOTS + 1),
            **CONTENT_ARRAYS,
            **self._rater_arrays(),
        }

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        weights, content, arrays = self._backtested(data, loop)
        kept, curves = weights.kept[: len(self.members)], (weights.new, weights.own)
        if arrays is None or not kept.all():
            arrays = self._trained(data, kept, loop, "fit")
        arrays |= content | self._new_items(data, arrays) | self._rater_trained(data, loop)
        return arrays | {"knots": [one.knots for one in curves], "slopes": [one.slopes for one in curves]}

    def _backtested(self, data: Dataset, loop: Loop) -> tuple[SignalWeights, Arrays, Arrays | None]:
        """Also the curves of new items; and the members' arrays, if it took none of `data` away from them."""
        held_out = Backtest.given(loop.validation) if loop.validation else backtest(data, self.horizon, self.seed)
        held_out = held_out if held_out and held_out.query.dataset.tally.size else None
        before, count = held_out.query.dataset if held_out else data, len(self.members)
        arrays = self._trained(before, np.ones(count, np.bool_), loop, "fit" if before is data else "search")
        snapshot = self._unfinished(before, arrays)
        sources = self.signals(snapshot, members := self._kept(snapshot))
        # The first member stays, since similar items and embeddings are its.
        may_go = np.array([0 < at < count and at != _guide(members) for at in range(len(sources))])
        weights = learned_weights(sources, held_out, may_go) if held_out else prior_weights(sources)
        taste = members[0].scorer
        known = HybridScorer(before, list(compress(sources, weights.kept)), weights.new, weights.own, taste, None)
        content = content_curves(data, held_out, known, taste, self.candidates, self.seed)
        return weights, content, arrays if before is data else None

    def _unfinished(self, data: Dataset, arrays: Arrays) -> Snapshot:
        checked = Learned.checked(arrays, self.arrays(), data.n_users, data.n_items, whole=False)
        return Snapshot(data, checked, Fallback.of(data, "ranking"), Metadata("ranking"), self)

    def _new_items(self, data: Dataset, arrays: Arrays) -> Arrays:
        if not data.attributes["item"] or data.item_counts.all():
            return {}
        return content_vectors(data, self._snapshots(self._unfinished(data, arrays))[0].scorer)

    def _trained(self, data: Dataset, kept: Flags, loop: Loop, stage: str) -> Arrays:
        members = zip(self._members, kept, strict=True)
        parts = [member.train(data, own_loop(loop, member, stage)) if is_kept else {} for member, is_kept in members]
        return together(parts) | self._counted(data) | {"kept": kept}

    def catch_up(self, change: Change) -> Arrays | None:
        """The curves stay. Each member follows in its own way, and the counts are made afresh."""
        before = change.before.learned
        if change.data.attributes["item"] and "content/slopes" not in before:
            return None
        if change.is_of_attributes and not before.may_hide(change.before.n_users, change.before.n_items):
            return self._with_new_items(change.data, before.moved(change.maps))
        members = zip(self._members, self._snapshots(change.before), before["kept"], strict=True)
        parts = [caught_up(member, own, change) if kept else {} for member, own, kept in members]
        return self._with_new_items(change.data, dict(before) | together(parts) | self._rater_caught_up(change))

    def remembers(self, snapshot: Snapshot) -> bool:
        return any_remembers(self._kept(snapshot)) or super().remembers(snapshot)

    def _with_new_items(self, data: Dataset, arrays: Arrays) -> Arrays:
        arrays = {name: one for name, one in arrays.items() if name != VECTORS} | self._counted(data)
        return arrays | self._new_items(data, arrays)

    def _counted(self, data: Dataset) -> Arrays:
        likes = Sequences.of(data, data.scale.usual_strength)
        return {"trends": trend_table(likes, *self._time(data)), "repeat_rates": repeat_rates(likes, data.likes)}

    def _time(self, data: Dataset) -> tuple[Clock | None, float]:
        """The clock by which trends fade, if any, and a horizon on it."""
        if self.horizon not in WORDS:
            return data.clock, on_clock("horizon", self.horizon, data.clock)
        clock = None if self.horizon == ANY else calendar(data)
        return clock, (clock.now - clock.start) / 10 if clock else 1

    def _snapshots(self, snapshot: Snapshot) -> list[Snapshot]:
        return snapshots_of(self._members, snapshot)

    def _kept(self, snapshot: Snapshot) -> list[Snapshot]:
        flags = snapshot.learned["kept"]
        kept = [own for own, is_kept in zip(self._snapshots(snapshot), flags, strict=True) if is_kept]
        snapshot.learned.ensure(flags[0] and all(len(own.learned) == len(own.learned.declared) for own in kept), "kept")
        return kept

    def signals(self, snapshot: Snapshot, members: list[Snapshot]) -> list[Signals]:
        """Those of the members come first, in their order."""
        data, learned = snapshot.dataset, snapshot.learned
        sources: list[Signals] = [*self._member_scores(members)]
        if self.horizon != ANY and (vectors := members[0].scorer.vectors("item")) is not None:
            sources.append(Likeness(vectors, data.scale.usual_strength))
        clock, horizon = (None, 1.0) if self.horizon in WORDS else self._time(data)
        return [
            *sources,
            Repeats(learned["repeat_rates"], clock, horizon, self.horizon == NEXT),
            Trends(learned["trends"], self.candidates, self.horizon != ANY),
        ]

    def _member_scores(self, members: list[Snapshot]) -> list[MemberScore]:
        """In a large catalogue, the first sparse member proposes in the place of the factor models."""

        def scores(own: Snapshot, proposed: int = self.candidates, guide: MemberScore | None = None) -> MemberScore:
            return MemberScore(repr(own.model), own.scorer, proposed, _MEMBERS_SLOPE / len(self.members), guide)

        if (first := _guide(members)) is None:
            return list(map(scores, members))
        guide = scores(members[first], 2 * self.candidates)
        return [
            guide if at == first else scores(own, guide=guide if _is_large(own) else None)
            for at, own in enumerate(members)
        ]

    def scorer(self, snapshot: Snapshot) -> Scorer[Any]:
        data, learned, members = snapshot.dataset, snapshot.learned, self._kept(snapshot)
        sources = self.signals(snapshot, members)
        new, own = map(Curves, learned["knots"], learned["slopes"], strict=True)
        learned.ensure(learned["slopes"].shape[1] == sum(len(source.priors) for source in sources), "slopes")
        known = HybridScorer(data, sources, new, own, members[0].scorer, learned["trends"][USUAL] / data.n_users)
        return with_new_items(data, learned, known, members[0].scorer, self.candidates)

    def info(self) -> dict[str, Any]:
        names = (type(own.model).__name__ for own in cast(Hybrid, self.snapshot.model)._kept(self.snapshot))
        return super().info() | {"members": ", ".join(names)}


def _is_large(member: Snapshot) -> bool:
    vectors = member.scorer.vectors("item")
    return vectors is not None and vectors.size > _MOST_CELLS_TO_SEARCH


def _guide(members: list[Snapshot]) -> int | None:
    sparse = (at for at, own in enumerate(members) if own.scorer.is_sparse)
    return next(sparse, None) if any(map(_is_large, members)) else None
