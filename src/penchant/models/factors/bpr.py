"""Bayesian personalized ranking."""

from functools import cached_property
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.ids import SIDES
from penchant.data.values import Scale, Strength
from penchant.errors import SettingError
from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.products import times_dense
from penchant.model.iterative import IterativeModel
from penchant.model.likes import FromLikes
from penchant.models.factors.pooled import by_length
from penchant.models.factors.sampled import Rates, SampledSGD, doubt, hardest
from penchant.models.factors.sampling import entry_filter
from penchant.models.factors.tables import factor_arrays, factors_setting, random_table, require_room
from penchant.recommend.predict import score_pairs
from penchant.runtime.jit import Bytes, Floats, Ints, Longs, Matrix, OutFloats, OutMatrix, Single, kernel
from penchant.runtime.pool import run, spans
from penchant.runtime.random import scramble
from penchant.runtime.simd import LANES, fma, load, padded, splat, store
from penchant.scoring.dot import DotScorer
from penchant.scoring.query import Query
from penchant.store.learned import Array, Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.change import Change
from penchant.training.loop import Stopping, Trainer
from penchant.training.settings import setting
from penchant.training.tags import Tags

_VISITOR_EPOCHS = 30
_HEAVIEST = 3
_NUDGE_EPOCHS = 4
_HALF_RARE = 10  # users
_PACES = 20, 200  # old likes that an update trains on for each new one
_PEERS = 64


class BPR(FromLikes, IterativeModel):
    """Matrix factorization that learns to put each like above an item that the user does not like.

        s_ui = b_i + q_i·p_u
        maximise  Σ ln σ(s_ui − s_uj) − ½ (user_reg |p_u|² + positive_reg |q_i|² + negative_reg |q_j|²)

    An epoch takes each like once. The paper draws j uniformly; the hard sampler takes the
    best-scoring of several draws, which learns more about the top of the list. A visitor's vector
    is trained in the same way against the fixed items. `preference` gives σ(s_ui − s_uj).

    Rendle et al. 2009, "BPR: Bayesian Personalized Ranking from Implicit Feedback"; Zhang et al. 2013.
    """

    name = "bpr"
    tags = Tags(goals=("ranking",))

    factors: int = factors_setting()
    sampler: Literal["hard", "uniform"] = setting(
        str, "How the negative item j is chosen", default="hard", choices=("hard", "uniform")
    )
    draws: int = setting(int, "How many random items the hard sampler chooses from", least=1, most=1000, search=(2, 64))
    lr: float = setting(float, "SGD's learning rate", above=0, is_learning_rate=True, search=(0.01, 0.4))
    lr_decay: float = setting(
        float, "What the learning rate is multiplied by after each epoch; 1 where lr is given", above=0, most=1
    )
    reg: float = setting(float, "The penalty, each time a vector is used", least=0, search=(0.001, 0.1))
    user_reg: float = setting(float, "The penalty on the user's vector; by default reg", follows="reg", least=0)
    positive_reg: float = setting(
        float, "The penalty on the liked item's vector; by default reg", follows="reg", least=0
    )
    negative_reg: float = setting(
        float, "The penalty on the negative item's vector; by default reg", follows="reg", least=0
    )
    biases: bool = setting(bool, "Whether items have a bias b_i, which has the same penalty as q_i", default=True)
    init_sd: float = setting(float, "The standard deviation of the factors at the start", default=0.05, above=0)

    def defaults(self, data: Dataset) -> dict[str, Any]:
        reg = self.reg if self.reg is not None else 0.03 if self.sampler == "hard" else 0.01
        lr, decay = (0.25, 0.88) if self.sampler == "hard" else (0.15, 0.93)
        return super().defaults(data) | {
            "factors": 128 if data.likes.size > 300_000 else 64,
            "draws": usual_draws(data),
            "lr": lr,
            "lr_decay": decay if self.lr is None else 1.0,
            **dict.fromkeys(("reg", "user_reg", "positive_reg", "negative_reg"), reg),
        }

    def stopping(self, data: Dataset) -> Stopping:
        if self.sampler == "uniform":
            return Stopping(usual=40, fewest=15, most=60, patience=5, least_gain=2e-3)
        # The usual rate has all but died away by then, so there is nothing left for stopping to find.
        return Stopping(usual=30, fewest=15, most=60, patience=5, least_gain=2e-3, trusted_unless=("lr", "lr_decay"))

    def inactive_params(self) -> set[str]:
        return set() if self.sampler == "hard" else {"draws"}

    @property
    def _draws(self) -> int:
        return self.draws if self.sampler == "hard" else 1

    @property
    def _visitor_rates(self) -> Floats:
        """The training schedule, squeezed into fewer epochs."""
        rates = self.lr * self.lr_decay ** np.linspace(0, self.epochs - 1, _VISITOR_EPOCHS)
        return (rates * min(self.epochs / _VISITOR_EPOCHS, 3)).astype(np.float32)

    def arrays(self) -> Declared:
        return factor_arrays(self.factors) | {"item_biases": Array("item")}

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        require_room(data, self.factors)
        return _Trainer(self, data, generator)

    def scorer(self, snapshot: Snapshot) -> DotScorer:
        return _Scorer(self, snapshot)

    def catch_up(self, change: Change) -> Arrays:
        data, size = change.data, self.factors
        users, items = (padded(change.carried(f"{side}_factors")) for side in SIDES)
        biases, generator = change.carried("item_biases"), np.random.default_rng([self.seed, data.n_rows])
        rates = self._visitor_rates.reshape(-1, 2).sum(axis=1)  # The training that follows smooths such long steps.
        nudges = np.full(_NUDGE_EPOCHS, 0.1 * rates.sum() / _NUDGE_EPOCHS, np.float32)
        # The fewer users an item has, the more slowly it settles, and the less a long step shakes the lists.
        lr, rarities = float(rates.sum()) / 300, 1 / (1 + data.item_counts / _HALF_RARE)

        def likes_of(rows: CSR, chosen: Ints) -> CSR:
            return like_weights(rows.take(chosen), data.scale, self.strength)

        def train(chosen: Ints, rows: CSR, *epochs: tuple[float, Any]) -> None:
            """Each epoch is the users' learning rate, and how many times that is each item's."""
            if (likes := likes_of(rows, chosen)).size:
                sgd = SampledSGD(likes, users[chosen], items, generator)
                sgd.biases[:] = biases
                for epoch, (rate, mobilities) in enumerate(epochs):
                    sgd.mobilities[:] = mobilities
                    sgd.sweep(epoch, self._rates(rate), pairwise=True, samples=self._draws)
                users[chosen], biases[:] = sgd.users, sgd.biases

        # What is known of a new item comes from its audience, so it is no candidate until that has vectors.
        known = np.flatnonzero(change.maps["item"].sources >= 0).astype(np.int32)
        catalogue = Catalogue(items, biases.reshape(-1, 1), known)
        fresh, start = likes_of(data.histories, change.unsettled), 0 * users[change.unsettled]
        users[change.unsettled] = catalogue.fold_in(fresh, start, self._draws, rates, self.user_reg)
        if change.removed:
            users[change.settled] = self._unlearned(change, users[change.settled], nudges)
        added, liked = (likes_of(rows, change.settled) for rows in (change.added, data.histories))
        users[change.settled] = catalogue.fold_in(added, users[change.settled], self._draws, nudges, 0, liked)
        _place_newcomers(change, users, items, biases)
        train(change.users, change.added, *[(lr, 30 * rarities)] * 2)
        # New likes alone only ever raise their items, since what holds an item down is everyone else's draws.
        pace = np.clip(self._affordable_likes(data) / (change.added.size + 1), *_PACES)
        due = np.union1d(change.due("user", pace), change.unsettled)
        train(due, data.histories, (3 * lr, 5 * rarities), (lr, 1))
        return {"user_factors": users[:, :size], "item_factors": items[:, :size], "item_biases": biases}

    def _unlearned(self, change: Change, vectors: Matrix, rates: Floats) -> Matrix:
        """Those of the settled users, less the nudge that their removed likes would give them."""
        before, users = change.before, change.settled
        former = before.dataset.histories.take(change.maps["user"].sources[users])
        lost, liked = (like_weights(rows, before.scale, self.strength) for rows in (change.lost(users), former))
        catalogue = Catalogue.of(cast(DotScorer, before.scorer))
        return 2 * vectors - catalogue.fold_in(lost, vectors, self._draws, rates, 0, liked)

    def _affordable_likes(self, data: Dataset) -> float:
        """So many can be trained on in the time that the rest of a small update takes, which copies every vector."""
        return (9000 + 5 * (data.n_users + data.n_items)) * 20 / (self._draws + 10) * min(1, 64 / self.factors)

    def _rates(self, lr: float) -> Rates:
        return Rates(lr, self.user_reg, self.positive_reg, self.negative_reg, lr * self.biases)

    def preference(self, user: Any, item: Any, other: Any) -> Any:
        """The probability that `user` prefers `item` to `other`: a float, or for lists of ids an array.

        It is NaN where the model knows nothing of the user or of either item.
        """
        snapshot, asked = self.snapshot, (user, item, other)
        found = (
            ids.find_each(names, "ids")
            for ids, names in zip((snapshot.dataset.users, *[snapshot.dataset.items] * 2), asked, strict=True)
        )
        try:
            users, items, others = (indices.copy() for indices in np.broadcast_arrays(*found))
        except ValueError:
            raise SettingError("Lists of users, items and others must be equally long.") from None
        (first, unknown), (second, also_unknown) = (
            score_pairs(snapshot, users, side, False) for side in (items, others)
        )
        chances = np.where(unknown | also_unknown, np.nan, 0.5 + 0.5 * np.tanh((first - second) / 2))
        return float(chances[0]) if all(np.isscalar(names) for names in asked) else chances


def usual_draws(data: Dataset) -> int:
    """The sparser the likes, the fewer random items are worth learning from."""
    return int(np.clip(1.2 / data.density**0.5, 2, 32))


def like_weights(histories: CSR, scale: Scale, strength: Strength) -> CSR:
    """A like's weight multiplies its step, so it is taken against the user's mean, and capped."""
    likes = scale.strengths(histories, strength)
    means = np.repeat(likes.row_sums() / np.maximum(likes.lengths(), 1), likes.lengths())
    return likes.with_values(np.minimum(likes.data / np.maximum(means, 1e-30), _HEAVIEST))


class Catalogue(NamedTuple):
    """Fixed items, against which a user's vector can be trained."""

    items: Matrix
    biases: Matrix
    candidates: Ints

    @classmethod
    def of(cls, ranker: DotScorer) -> Catalogue:
        return cls(padded(ranker.item_factors), ranker.biases.reshape(-1, 1), np.arange(ranker.width, dtype=np.int32))

    def fold_in(
        self, likes: CSR, start: Matrix, draws: int, rates: Floats, reg: float, spared: CSR | None = None
    ) -> Matrix:
        """An epoch for each of `rates`. The penalty is on the distance from `start`. No negative is among `spared`."""
        spared = spared or likes
        like_filter, centres = entry_filter(spared), padded(start)
        vectors = centres.copy()

        def work(span: slice) -> None:
            _fold_in(
                span.start, span.stop, likes.indptr, likes.indices, likes.data,
                spared.indptr, spared.indices, like_filter, *self, draws, rates, reg, centres, vectors,
            )  # fmt: skip

        run(work, spans(len(likes), 16))
        return vectors[:, : start.shape[1]].copy()


def _place_newcomers(change: Change, users: Matrix, items: OutMatrix, biases: OutFloats) -> None:
    """An item that is new, or has doubled its audience, differs from others of its size as its audience does."""
    sizes = change.data.item_counts
    young, old = (np.flatnonzero(which).astype(np.int32) for which in (change.is_young, ~change.is_young))
    classes = np.log2(sizes[young]).astype(int)
    for size_class in np.unique(classes) if len(old) else ():
        members = young[classes == size_class]
        peers = old[np.argsort(abs(np.log2(sizes[old] + 0.1) - size_class - 0.25), kind="stable")[:_PEERS]]
        likers = change.data.scale.likes(change.audiences(np.concatenate([peers, members])))
        tastes = times_dense(by_length(likers.with_values(np.ones(likers.size)), 1), users)
        theirs, own = np.split(tastes - tastes[: len(peers)].mean(axis=0), [len(peers)])
        slope = (theirs * items[peers]).sum() / max(np.square(theirs).sum(), 1e-12)
        items[members], biases[members] = items[peers].mean(axis=0) + slope * own, biases[peers].mean()


class _Trainer(Trainer):
    state = ("_sgd",)

    def __init__(self, model: BPR, data: Dataset, generator: np.random.Generator) -> None:
        self._model, likes = model, like_weights(data.histories, data.scale, model.strength)
        tables = (random_table(size, model.factors, model.init_sd, generator) for size in likes.shape)
        self._sgd = SampledSGD(likes, next(tables), next(tables), generator)

    def step(self, epoch: int) -> float:
        model = self._model
        rates = model._rates(model.lr * model.lr_decay**epoch)
        return self._sgd.sweep(epoch, rates, pairwise=True, samples=model._draws)

    def arrays(self) -> Arrays:
        sgd, size = self._sgd, self._model.factors
        tables = {"user_factors": sgd.users[:, :size], "item_factors": sgd.items[:, :size]}
        return tables | {"item_biases": sgd.biases}


class _Scorer(DotScorer):
    def __init__(self, model: BPR, snapshot: Snapshot) -> None:
        super().__init__(
            snapshot.learned["user_factors"],
            snapshot.learned["item_factors"],
            biases=snapshot.learned["item_biases"],
        )
        self._model, self._snapshot = model, snapshot

    @cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue.of(self)

    def fold_in(self, query: Query) -> QueryVectors:
        model, likes = self._model, like_weights(query.histories, self._snapshot.scale, self._model.strength)
        start = np.zeros((len(likes), model.factors), np.float32)
        vectors = self._catalogue.fold_in(likes, start, model._draws, model._visitor_rates, model.user_reg)
        return QueryVectors(vectors, np.zeros(len(likes), np.float32))


@kernel
def _fold_in(
    first: int, stop: int, indptr: Longs, liked: Ints, weights: Floats,
    spared_indptr: Longs, spared: Ints, like_filter: Bytes, items: Matrix, biases: Matrix, candidates: Ints,
    draws: int, rates: Floats, reg: Single, centres: Matrix, vectors: OutMatrix,
) -> None:  # fmt: skip
    """A like's draws depend on its item alone, so leaving one like out leaves the others' as they were."""
    for row in range(first, stop):
        for epoch in range(len(rates)):
            for entry in range(indptr[row], indptr[row + 1]):
                positive, counter = liked[entry], np.int64(scramble(liked[entry] * len(rates) + epoch))
                negative = hardest(
                    vectors, row, row, candidates, draws, counter, items, biases, spared_indptr, spared, like_filter
                )
                if negative >= 0:
                    error = weights[entry] * doubt(vectors, row, items, biases, positive, negative)
                    step, pull = splat(rates[epoch] * error), splat(rates[epoch] * reg)
                    for f in range(0, items.shape[1], LANES):
                        towards = load(items, positive, f) - load(items, negative, f)
                        vector = load(vectors, row, f)
                        store(vectors, row, f, fma(step, towards, fma(pull, load(centres, row, f) - vector, vector)))
