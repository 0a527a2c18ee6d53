"""The networks against their formulas, written out densely in NumPy."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import all_scores, assert_descends, copied, dense, learned, make_ratings, trainer_of
from scipy.special import expit, logsumexp, softmax

import penchant as pc
from penchant.models.neural.lbfgs import LBFGS
from penchant.runtime.simd import padded_zeros

ACTIVATIONS = {"sigmoid": lambda x: expit(x) - 0.5, "tanh": np.tanh, "relu": lambda x: x.clip(0), "identity": np.array}
FORMS = [pc.AutoRec(), pc.AutoRec(by="user", solver="lbfgs"), pc.MFNet(), pc.RBM(), pc.RBM(by="user"), pc.CDAE()]
LR = 1e-4


@pytest.fixture(scope="module")
def few():
    return make_ratings(9, 7, 0.6)


def to_plain_descent(*optimizers):
    """With a long past behind it, Adagrad steps by `LR` times the gradient where its `lr` is 1."""
    for optimizer in optimizers:
        optimizer._squares[:] = LR**-2


def baseline_of(arrays):
    return arrays["user_offsets"][:, None] + arrays["item_centres"]


def autorec_loss(model, stars, baseline, weights):
    stars, baseline = (matrix.T if model.by == "item" else matrix for matrix in (stars, baseline))
    inputs = np.nan_to_num((stars - baseline) / model.unit + model.presence)
    codes = ACTIVATIONS[model.activation](inputs @ weights["V"] + weights["a"])
    predicted = baseline + model.unit * (codes @ weights["W"].T + weights["b"])
    if model.output_activation == "sigmoid":
        low, high = np.nanmin(stars), np.nanmax(stars)
        predicted = low + (high - low) * expit(4 * (predicted - (low + high) / 2) / (high - low))
    penalty = model.reg * ((weights["V"] ** 2).sum() + (weights["W"] ** 2).sum())
    penalty += model.bias_reg * (weights["b"] ** 2).sum()
    return (np.nansum(((stars - predicted) / model.unit) ** 2) + penalty / 2) / 2


def named(encoder, decoder):
    parts = {"V": encoder.weights[:, :3], "a": encoder.biases[0, :3], "W": decoder[:, :3], "b": decoder[:, 3]}
    return {name: part.astype(np.float64) for name, part in parts.items()}


def full_batch_step(trainer):
    """The weights before and after a step of 1 against the gradient that L-BFGS is given."""
    point = trainer._optimizer.point
    trainer.objective(point, gradient := np.zeros_like(point))
    return named(*trainer._apart(point)), named(*trainer._apart(point - gradient))


class TestAutoRec:
    @pytest.mark.parametrize(
        "given",
        [
            {"by": "item", "activation": "sigmoid"},
            {"by": "user", "activation": "tanh", "output_activation": "sigmoid"},
            {"by": "item", "activation": "relu", "baseline": False},
            {"by": "user", "activation": "identity"},
        ],
        ids=str,
    )
    def test_gradient(self, few, given):
        given = given | {"hidden": 3, "epochs": 1, "reg": 0.7, "bias_reg": 3, "presence": 0.4, "unit": 1.3}
        model = pc.AutoRec(solver="lbfgs", init_sd=0.3, **given)
        trainer = trainer_of(model, few)
        trainer._optimizer.point[:, :4] += 0.05  # so that no bias is zero
        baseline = baseline_of(copied(trainer))

        def loss(weights):
            return autorec_loss(model, dense(few), baseline, weights)

        assert_descends(*full_batch_step(trainer), 1, loss, 1e-3)

    @pytest.mark.parametrize("by", ["item", "user"])
    def test_batches_descend_the_same_objective(self, few, by):
        model = pc.AutoRec(by=by, hidden=3, epochs=1, reg=2, bias_reg=9, presence=0.4, unit=1.3, init_sd=0.3, lr=1)
        trainer = trainer_of(model.set_params(activation="sigmoid", averaging=0), few)
        network = trainer._network
        network.decoder.table[:, 3] = network.decoder.average[:, 3] = 0.5
        to_plain_descent(network.encoder, network.biases, network.decoder)
        before, baseline = named(*trainer._layers()), baseline_of(copied(trainer))
        trainer.step(0)

        def loss(weights):
            return autorec_loss(model, dense(few), baseline, weights)

        assert_descends(before, named(*trainer._layers()), LR, loss, 0.01)

    @pytest.mark.parametrize("output", ["identity", "sigmoid"])
    def test_scores_and_visitors_follow_the_formula(self, ratings, output):
        model = pc.AutoRec(by="user", hidden=5, epochs=8, reg=5, presence=0.5, output_activation=output).fit(ratings)
        baseline = learned(model, "user_offsets")[:, None] + learned(model, "item_centres")
        sums = np.nan_to_num(dense(ratings) - baseline + 0.5) @ learned(model, "item_encoder")
        codes = expit(sums + learned(model, "hidden_biases")) - 0.5
        expected = baseline + codes @ learned(model, "item_decoder").T + learned(model, "item_biases")
        expected = expected if output == "identity" else 1 + 4 * expit(expected - 3)
        np.testing.assert_allclose(all_scores(model), expected, atol=1e-4)
        history = ratings[ratings.user == 10].set_index("item").rating.to_dict()
        visiting = dict(model.recommend_one(history=history, n=99, include_seen=True))
        np.testing.assert_allclose([visiting[item] for item in sorted(visiting)], expected[0], atol=1e-4)

    def test_a_sigmoid_output_needs_lbfgs(self, few):
        with pytest.raises(pc.SettingError, match="lbfgs"):
            pc.AutoRec(output_activation="sigmoid", solver="adagrad").fit(few)


class TestMFNet:
    def test_gradient(self, few):
        model = pc.MFNet(factors=3, epochs=1, reg=0.1, ridge=0.5, bias_ridge=2, unit=1.3, init_sd=0.4)
        trainer = trainer_of(model, few)
        trainer._optimizer.point[:, :4] += 0.05  # so that no bias is zero
        stars, baseline = dense(few), baseline_of(copied(trainer))
        by_user, by_item = (0.5 + 0.1 * np.isfinite(stars).sum(axis) for axis in (1, 0))

        def loss(w):
            predicted = baseline + 1.3 * (w["W"] @ np.tanh(w["V"] + w["a"]).T + w["b"][:, None])
            penalty = by_user @ (w["W"] ** 2).sum(1) + by_item @ (w["V"] ** 2).sum(1) + 2 * (w["b"] ** 2).sum()
            return (np.nansum(((stars - predicted) / 1.3) ** 2) + penalty) / 2

        assert_descends(*full_batch_step(trainer), 1, loss, 1e-3)

    def test_the_linear_form_has_the_gradients_of_mf(self, few):
        shared = {"factors": 3, "epochs": 1, "reg": 0.1, "biases": False, "init_sd": 0.5}
        mf = trainer_of(pc.MF(lr=LR, **shared), few)
        start = copied(mf)
        mf.step(0)
        network = trainer_of(pc.MFNet(activation="identity", **shared), few)
        encoder, decoder = network._layers()
        encoder.weights[:, :3], decoder[:, :3] = start["item_factors"], start["user_factors"]
        before, after = full_batch_step(network)
        for ours, theirs in (("V", "item_factors"), ("W", "user_factors")):
            expected = (start[theirs] - copied(mf)[theirs]) / LR
            np.testing.assert_allclose(before[ours] - after[ours], expected, atol=0.03)
        assert not after["a"].any()
        assert not after["b"].any()


def test_lbfgs_finds_the_bottom_of_a_narrow_valley():
    def rosenbrock(point, gradient):
        x, y = point[0, :2].astype(float)
        gradient[0, :2] = 2 * (x - 1) - 400 * x * (y - x * x), 200 * (y - x * x)
        return (1 - x) ** 2 + 100 * (y - x * x) ** 2

    start = padded_zeros(1, 2)
    start[0, :2] = -1.2, 1
    optimizer = LBFGS(start, np.ones_like(start))
    for _ in range(100):
        optimizer.step(rosenbrock)
    np.testing.assert_allclose(optimizer.point[0, :2], 1, atol=1e-3)


class TestCDAE:
    @pytest.mark.parametrize("loss, activation", [("logistic", "sigmoid"), ("squared", "tanh")])
    def test_gradient(self, few, loss, activation):
        model = pc.CDAE(hidden=3, epochs=1, loss=loss, activation=activation, reg=0.1, lr=1, init_sd=0.5)
        trainer = trainer_of(model.set_params(averaging=0, gain=2), few)
        network, users = trainer._network, np.flatnonzero(trainer._likes.lengths()).astype(np.int32)
        to_plain_descent(network.encoder, network.biases, network.decoder, trainer._users)
        trainer._users.table[users, :3] = trainer._users.average[users, :3] = 0.3
        inputs, targets = trainer._corrupted(users), trainer._targets(users, 0)
        trainer._corrupted, trainer._targets = (
            lambda batch, *_, rows=rows: rows.take(users.searchsorted(batch)) for rows in (inputs, targets)
        )

        def weights():
            return named(network.average_encoder, network.decoder.average) | {"U": copied(trainer)["user_inputs"]}

        def objective(w):
            codes = ACTIVATIONS[activation](inputs.to_scipy() @ w["V"] + w["U"][users] + w["a"])
            samples = targets.row_indices(), targets.indices, targets.data > 0
            cases, items, wanted = (np.repeat(part, abs(targets.data).astype(int)) for part in samples)
            scores = (codes @ w["W"].T + w["b"])[cases, items]
            losses = np.logaddexp(0, scores) - wanted * scores if loss == "logistic" else (scores - wanted) ** 2 / 2
            used = w["V"][inputs.indices], w["W"][items], w["b"][items], w["U"][users]
            return losses.sum() + 0.05 * (sum((part**2).sum() for part in used) + len(users) * (w["a"] ** 2).sum())

        before = weights()
        trainer.step(0)
        assert_descends(before, weights(), LR, objective, 0.01)

    def test_what_it_is_shown_and_asked(self, ratings):
        trainer = trainer_of(pc.CDAE(epochs=1, dropout=0.6, negatives=4, alpha=0, gain=1), ratings)
        likes, users = dense(ratings) >= 3, np.arange(120, dtype=np.int32)
        inputs, targets = trainer._corrupted(users), trainer._targets(users, 0)
        assert likes[inputs.row_indices(), inputs.indices].all()
        assert inputs.size / likes.sum() == pytest.approx(0.4, abs=0.04)
        np.testing.assert_allclose(inputs.data, 2.5)
        asked = targets.to_scipy().toarray()
        np.testing.assert_array_equal(asked.clip(0), likes)
        np.testing.assert_array_equal(-asked.clip(None, 0).sum(1), 4 * likes.sum(1))

    def test_scores_follow_the_formula(self, ratings):
        model, likes = pc.CDAE(hidden=5, epochs=5, alpha=0.5).fit(ratings), dense(ratings) >= 3
        sums = likes / np.sqrt(likes.sum(1, keepdims=True)) @ learned(model, "item_encoder")
        sums += learned(model, "hidden_biases")

        def scores(sums):
            return (expit(sums) - 0.5) @ learned(model, "item_decoder").T + learned(model, "item_biases")

        np.testing.assert_allclose(all_scores(model), scores(sums + learned(model, "user_inputs")), atol=1e-4)
        history = ratings[ratings.user == 10].set_index("item").rating.to_dict()
        visiting = dict(model.recommend_one(history=history, n=99, include_seen=True))
        np.testing.assert_allclose([visiting[item] for item in sorted(visiting)], scores(sums)[0], atol=1e-4)


class TestRBM:
    def test_long_chains_climb_the_exact_likelihood(self):
        """Three items, three levels and two hidden units are few enough to sum over every state."""
        kinds, copies = [{0: 1, 1: 3, 2: 3}, {0: 1, 1: 3}, {1: 2, 2: 3}, {0: 3, 2: 1}], 4000
        rows = [(4 * copy + at, *rating) for copy in range(copies) for at in range(4) for rating in kinds[at].items()]
        model = pc.RBM(by="user", hidden=2, epochs=1, steps=8, reg=0, lr=1, batch=10**6, averaging=0, init_sd=1.2)
        trainer = trainer_of(model, pd.DataFrame(rows, columns=["user", "item", "rating"]))
        to_plain_descent(trainer._weights, trainer._presence, trainer._biases)
        start = copied(trainer)
        before = {name: start[name] for name in ("item_weights", "item_presence", "hidden_biases")}
        tilts = baseline_of(start)[:4, :, None] - start["level_tilting"][0]
        priors = start["level_logits"] + tilts * start["level_slopes"]
        states = np.array(list(itertools.product((-0.5, 0.5), repeat=2)))

        def log_weight(w, kind, levels):
            items = list(kinds[kind])
            links = w["item_weights"][items, levels].sum(0)
            drive = links[:2] + w["item_presence"][items].sum(0) + w["hidden_biases"]
            return logsumexp(states @ drive) + links[2] + priors[kind, items, levels].sum()

        def surprise(w):
            total = 0
            for at, kind in enumerate(kinds):
                every = [log_weight(w, at, list(levels)) for levels in itertools.product(range(3), repeat=len(kind))]
                total += np.logaddexp.reduce(every) - log_weight(w, at, [star - 1 for star in kind.values()])
            return copies * total

        trainer.step(0)
        assert_descends(before, copied(trainer), LR, surprise, 0.1)

    @pytest.mark.parametrize("by", ["item", "user"])
    def test_probabilities_follow_the_formula(self, ratings, by):
        model, units = pc.RBM(by=by, hidden=4, epochs=3).fit(ratings), "user" if by == "item" else "item"
        weights, codes = learned(model, f"{units}_weights"), learned(model, f"{by}_codes")
        sums = np.einsum("jkf,cf->jck", weights, np.column_stack([codes, np.ones(len(codes))]))
        tilts = learned(model, "user_offsets")[:, None] + learned(model, "item_centres") - ratings.rating.mean()
        logits = learned(model, "level_logits") + tilts[:, :, None] * learned(model, "level_slopes")
        expected = softmax(logits + (sums if by == "item" else sums.swapaxes(0, 1)), axis=2)
        users, items = (np.unique(ratings[side], return_inverse=True)[1] for side in ("user", "item"))
        found = model.probabilities(ratings)
        assert list(found.columns) == ["user", "item", "level", "probability", "fallback"]
        pd.testing.assert_frame_equal(found[["user", "item"]][::5].reset_index(drop=True), ratings[["user", "item"]])
        np.testing.assert_allclose(found.probability, expected[users, items].ravel(), atol=1e-5)
        np.testing.assert_allclose(all_scores(model), expected @ np.arange(1, 6), atol=1e-4)

    def test_probabilities_of_the_unknown(self, ratings):
        model = pc.RBM(epochs=1).fit(ratings)
        found = model.probabilities([(99, 1000), (10, 1000), (10, 5)])
        assert found.fallback.tolist() == [True] * 5 + [False] * 5 + [True] * 5
        np.testing.assert_allclose(found.probability.to_numpy().reshape(3, 5).sum(1), 1, atol=1e-5)
        assert model.probabilities([(99, 5)]).fallback.all()
        assert model.probabilities(ratings[:0]).empty

    def test_half_stars_are_levels(self, films):
        levels = pc.RBM(epochs=1, hidden=2).fit(films).probabilities([(1, 31)]).level
        assert levels.tolist() == [half / 2 for half in range(1, 11)]

    @pytest.mark.parametrize("levels, count", [(None, 8), (3, 3)])
    def test_a_continuous_scale_is_binned(self, ratings, levels, count):
        values = ratings.rating + np.random.default_rng(0).normal(0, 0.3, len(ratings))
        centres = learned(pc.RBM(epochs=1, levels=levels).fit(ratings.assign(rating=values)), "level_values")
        bins = abs(values.to_numpy()[:, None] - centres).argmin(1)
        assert len(centres) == count
        np.testing.assert_allclose(centres, values.groupby(bins).mean(), atol=0.03)

    @pytest.mark.parametrize("baseline", [True, False])
    def test_a_visitor_to_the_item_form_keeps_their_level(self, ratings, baseline):
        model = pc.RBM(epochs=10, baseline=baseline).fit(ratings)
        harsh, kind = (
            np.mean([score for _, score in model.recommend_one(history=dict.fromkeys(range(1000, 1280, 7), stars))])
            for stars in (1, 5)
        )
        assert harsh + 1 < kind


@pytest.mark.parametrize("blank", FORMS, ids=repr)
class TestEveryNetwork:
    def test_a_pickled_trainer_carries_on_alike(self, blank, ratings):
        trainer = trainer_of(type(blank)(**blank.get_params() | {"epochs": 1}), ratings)
        trainer.step(0)
        again = pickle.loads(pickle.dumps(trainer))
        assert again.step(1) == trainer.step(1)
        np.testing.assert_equal(again.arrays(), trainer.arrays())

    def test_arrays_are_named_after_their_rows(self, blank, ratings):
        sides = {120: "user", 60: "item"}
        for name, array in trainer_of(type(blank)(**blank.get_params() | {"epochs": 1}), ratings).arrays().items():
            assert sides.get(len(array)) == (name[:4] if name[:4] in sides.values() else None), name
            assert not sides.keys() & array.shape[1:], name


@pytest.mark.parametrize("kind", [pc.AutoRec, pc.RBM])
def test_a_tiny_catalogue_is_learned_by_user(kind):
    sides = (kind(epochs=1).fit(make_ratings(users, 20)).resolved_params["by"] for users in (100, 1000))
    assert list(sides) == ["item", "user"]
