"""The conformance suite fails on broken models, and says what is wrong."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import penchant as pc
from penchant.extend import (
    Array,
    DotScorer,
    IterativeModel,
    QueryVectors,
    SameForAll,
    Tags,
    Trainer,
    WeightScorer,
)
from penchant.testing import ConformanceError, check_model, checks_for


class Unseeded(pc.Popular):
    name, fits = "unseeded", itertools.count()

    def arrays(self):
        return {"noise": Array("item")}

    def train(self, data, loop):
        return {"noise": np.random.default_rng(next(self.fits)).random(data.n_items)}


class Impersonal(pc.Popular):
    name, tags = "impersonal", Tags(goals=("ranking",))


class Nameless(pc.Popular):
    pass


class Hoarder(pc.Popular):
    name = "hoarder"

    def arrays(self):
        return {"activity": Array(119)}

    def train(self, data, loop):
        return {"activity": data.histories.lengths()}


class Forgetful(IterativeModel):
    name, tags = "forgetful", pc.Popular.tags

    class Counting(Trainer):
        state = ("scores",)  # It lacks "steps".

        def __init__(self, count):
            self.scores, self.steps = np.zeros(count), 0

        def step(self, epoch):
            self.steps += 1
            self.scores += self.steps
            return 1.0

        def arrays(self):
            return {"scores": self.scores}

    def arrays(self):
        return {"scores": Array("item")}

    def trainer(self, data, generator):
        return self.Counting(data.n_items)

    def scorer(self, snapshot):
        return SameForAll(snapshot.learned["scores"])


class Blind(pc.Popular):
    name = "blind"

    class Scorer(DotScorer):
        def fold_in(self, query):
            return QueryVectors(-np.ones((len(query), 1)), np.zeros(len(query)))

    def scorer(self, snapshot):
        return self.Scorer(np.ones((snapshot.n_users, 1)), snapshot.fallback.popularity[:, None])


def scored_by(kind, **tags):
    class Altered(pc.RP3beta):
        name = "altered"

        def scorer(self, snapshot):
            return kind(snapshot.dataset, snapshot.learned["weights"])

    Altered.tags = Tags(goals=("ranking",), **tags)
    return Altered()


class Rounds(WeightScorer):
    def score_all(self, queries, count):
        return super().score_all(queries, count).round(3)


class Gullible(WeightScorer):
    def fold_in(self, query):
        return query.histories.with_values(np.ones_like(query.histories.data))


class OddCandidates(WeightScorer):
    def top_k(self, queries, n, exclude, allowed):
        few = allowed is None and n < 10
        return super().top_k(queries, n, exclude, np.arange(self.width) % 2 == 1 if few else allowed)


class Misscored(WeightScorer):
    def top_k(self, queries, n, exclude, allowed):
        top = super().top_k(queries, n, exclude, allowed)
        return top._replace(scores=top.scores * 2)


def run(model, name):
    (check,) = (check for check in checks_for(model) if check.name == name)
    check()


@pytest.mark.parametrize(
    "model, name, message",
    [
        (Unseeded(), "same_bits_at_any_thread_count", "'model/noise' with threads=5 and threads=1"),
        (Impersonal(), "beats_the_trivial_model", r"Its nDCG@10 is 0\.\d+, and Popular's"),
        (Nameless(), "a_loaded_or_pickled_model_is_the_same", "WriteError: .* Give its class a `name`"),
        (Hoarder(), "a_forgotten_user_leaves_the_file", "'activity'"),
        (Forgetful(), "a_fit_that_is_cut_off_resumes", "'model/scores' after a cut at step 2 of 6"),
        (Blind(), "a_users_own_history_gives_much_their_scores", "correlation of -1.000"),
        (scored_by(Rounds), "a_block_has_the_bits_of_its_pairs", "For 1 users"),
        (scored_by(Gullible), "a_dislike_is_not_a_like", "A visitor who dislikes items 0 to 9 gets"),
        (scored_by(OddCandidates), "lists_are_the_sorted_pair_scores", "The lists"),
        (scored_by(Misscored, reranks_candidates=True), "lists_are_the_sorted_pair_scores", "score"),
    ],
)
def test_a_broken_model_fails(model, name, message):
    with pytest.raises(ConformanceError, match=rf"(?s)^{name}: .*{message}"):
        run(model, name)


def test_a_tag_allows_lists_of_candidates():
    run(scored_by(OddCandidates, reranks_candidates=True), "lists_are_the_sorted_pair_scores")


def test_every_failure_is_reported_and_can_be_skipped():
    with pytest.raises(ConformanceError, match=r"^Impersonal fails 4 of \d+ checks") as caught:
        check_model(Impersonal, skip=["same_bits_at_any_thread_count"])
    assert list(caught.value.failures) == [
        "beats_the_trivial_model", "lists_follow_tastes", "a_dislike_is_not_a_like",
        "explanations_point_at_the_right_taste",
    ]  # fmt: skip
    left = {check.name for check in checks_for(Impersonal, skip=caught.value.failures)}
    assert left == {check.name for check in checks_for(Impersonal)} - set(caught.value.failures)


def test_a_model_that_cannot_train_fails_once():
    class Empty(Unseeded):
        def train(self, data, loop):
            return {}

    with pytest.raises(ConformanceError, match="'noise' is declared") as caught:
        check_model(Empty())
    assert list(caught.value.failures) == ["fits"]


def test_what_it_cannot_check_is_refused():
    with pytest.raises(pc.SettingError, match="is not a model"):
        check_model("wmf")
    with pytest.raises(pc.SettingError, match="text_ids"):
        check_model(pc.Popular, skip=["text_id"])


@pytest.mark.processes
def test_needs_neither_pytest_nor_assert_statements():
    program = """
import sys
sys.modules.update(dict.fromkeys(["pytest", "sklearn", "polars", "optuna"]))
import penchant as pc
from penchant.testing import checks_for

class Impersonal(pc.Popular):
    tags = pc.RP3beta.tags

next(check for check in checks_for(Impersonal) if check.name == "lists_follow_tastes")()
"""
    result = subprocess.run([sys.executable, "-O", "-c", program], capture_output=True, text=True)
    assert "ConformanceError: lists_follow_tastes" in result.stderr
