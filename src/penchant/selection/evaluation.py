"""`evaluate`: the accuracy of a fitted model, or of any lists, on held-out rows."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from penchant.data.dataset import Dataset
from penchant.data.ids import Ids
from penchant.errors import DataError, SettingError
from penchant.io.later_rows import read_test_rows
from penchant.io.read import read
from penchant.metrics.names import parse_metrics
from penchant.model.base import Model
from penchant.recommend.rules import Rules
from penchant.runtime.jit import Doubles
from penchant.runtime.pool import single_threaded_blas, using_threads
from penchant.scoring.query import IncludeSeen
from penchant.selection.answers import GivenLists
from penchant.selection.evaluator import Evaluator
from penchant.selection.targets import Conditions, Protocol, Targets
from penchant.store.file import is_model_file
from penchant.training.gather import read_catalogue

DEFAULT_METRICS = {
    "rating": ("rmse", "mae"),
    "ranking": ("ndcg@10", "recall@10", "precision@10", "coverage@10"),
}
_FURTHER_COUNTS = {
    "filtered_rows": "{:,} likes that the filters keep out of every list are not among the targets.",
    "first_rows": "{:,} rows with nothing before them were not asked for.",
}
_GAPS_IN_LISTS = {
    "users_without_a_list": "{:,} users have no list, and score 0.",
    "longest_list": "No list has more than {:,} items, which is fewer than the metrics ask for.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Mapping[str, float]):
    """The result of `evaluate`: a mapping from each metric's name to its value over all test users.

    `known` and `new` are the same for the users whom the model knows, and for the others. `counts` says how many rows
    and users of each kind there were, and `protocol` how they were tested.
    """

    overall: dict[str, float]
    known: dict[str, float]
    new: dict[str, float]
    """Like `known`, it lacks a metric for which there is nobody to measure."""
    counts: dict[str, int]
    protocol: str
    _users: Ids
    _user_scores: dict[str, Doubles]

    def __getitem__(self, metric: str) -> float:
        return self.overall[metric]

    def __iter__(self) -> Iterator[str]:
        return iter(self.overall)

    def __len__(self) -> int:
        return len(self.overall)

    @cached_property
    def per_user(self) -> Any:
        """A frame with a column for each metric, indexed by the users who were measured.

        Coverage and novelty belong to all the lists together, and are left out.
        """
        return user_frame(self._users, self._user_scores)

    def to_frame(self) -> Any:
        """A row for each metric, over all users, the known ones and the new ones."""
        groups = {"all": self.overall, "known_users": self.known, "new_users": self.new}
        return pd.DataFrame(groups, index=list(self), dtype=float).rename_axis("metric").reset_index()

    def summary(self) -> str:
        """The protocol, and on whom it was measured."""
        return f"Protocol: {self.protocol}.\n{counts_in_words(self.counts)}{gaps_in_words(self.counts)}"

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, na_rep="", float_format="{:.4f}".format)
        return f"{table}\n{self.summary()}"


def user_frame(users: Ids, scores: dict[str, Doubles]) -> Any:
    return pd.DataFrame(scores, pd.Index(users.values, name="user")).dropna(how="all")


def _sentences(texts: Mapping[str, str], counts: Mapping[str, int]) -> str:
    return "".join(f" {text.format(counts[name])}" for name, text in texts.items() if counts.get(name))


def gaps_in_words(counts: Mapping[str, int]) -> str:
    """What given lists lack, if anything."""
    return _sentences(_GAPS_IN_LISTS, counts)


def counts_in_words(counts: Mapping[str, int]) -> str:
    return (
        f"{counts['rows']:,} test pairs of {counts['users']:,} users ({counts['new_users']:,} new). Pairs with a new "
        f"user: {counts['new_user_rows']:,}; with a new item: {counts['new_item_rows']:,}; seen before: "
        f"{counts['overlap_rows']:,}.{_sentences(_FURTHER_COUNTS, counts)}"
    )


def is_table(source: Any) -> bool:
    """Whether it could be lists, and not a model or a model's name."""
    if isinstance(source, str | os.PathLike):
        return os.path.isfile(source) and not is_model_file(source)  # noqa: PTH113
    return hasattr(source, "columns") or (isinstance(source, Mapping) and {"user", "item"} <= set(source))


def evaluate(
    model: Any, test: Any, metrics: Any = None, *, protocol: Protocol = "future", liked: float | None = None,
    include_seen: IncludeSeen = False, allow: Any = None, deny: Any = None, history: Any = None, train: Any = None,
    item_features: Any = None, **rules: Unpack[Rules],
) -> Evaluation:  # fmt: skip
    """Measure a fitted model, or lists from anywhere, on held-out rows.

    Args:
        model: a fitted model; or lists, as a frame or a file with the columns user, item and rank.
        test: the held-out rows, as anything that `penchant.read` takes. They are read as the training rows were.
        metrics: rmse, mae, auc, and with a list length such as "@10": precision, recall, capped_recall, ndcg, map,
            mrr, hit_rate, coverage, novelty and diversity. A metric of your own is a function of a list of ids and the
            set of relevant ids, alone or as {"name@20": function}. By default, the usual ones for the model's goal,
            and with rules those that show their cost and their gain.
        protocol: "future" asks for one list for each user, against all their test rows. "next" asks for each test
            row from all that came before it, the user's earlier test rows included.
        liked: the least test value that is relevant; by default, as in the model's training data.
        include_seen: whether items that a user has had are listed and asked for, as in `recommend`.
        allow: the only items to rank, as in `recommend`. The others leave the targets.
        deny: items not to rank, as in `recommend`. They leave the targets.
        history: rows of the test users that the model is given when it is asked, without being trained on them.
        train: for lists, the rows that they were made from. Their pairs then count as seen.
        item_features: the attributes for the rules to go by, instead of the model's own.
        **rules: `where`, `max_per`, `boost`, `diversity`, `explore` and `seed`, as in `recommend`. What `where` keeps
            out leaves the targets.
    """
    conditions = Conditions(protocol, liked, include_seen, allow, deny, rules)
    source: Any
    if isinstance(model, Model):
        if train is not None:
            raise SettingError("A model knows its own training rows. train= is for lists from elsewhere.")
        source, trained, threads = model.snapshot, [model.snapshot.dataset], model.threads
        usual = DEFAULT_METRICS["ranking" if conditions.about_lists else source.goal]
        usual = (*usual, "novelty@10", "diversity@10") if conditions.rules else usual
        conditions = replace(conditions, catalogue=source.catalogue)
    elif is_table(model):
        source, trained, threads = GivenLists.of(model), [] if train is None else [Dataset.of(read(train))], None
        usual = DEFAULT_METRICS["ranking"][: None if trained else -1]
    else:
        raise SettingError(
            f"evaluate takes a fitted model, such as penchant.load(path), or a table of lists, not {model!r:.60}."
        )
    wanted = parse_metrics(usual if metrics is None else metrics)
    conditions.check_metrics(wanted)
    with using_threads(threads), single_threaded_blas():
        read_test = partial(read_test_rows, trained[0]) if trained else read
        rows, given = read_test(test), None if history is None else read_test(history)
        if item_features is not None:
            conditions = replace(conditions, catalogue=read_catalogue(item_features, rows.items))
        targets = Targets(rows, conditions, trained, given)
        evaluator = Evaluator(source, targets, max(metric.n for metric in wanted))
        results = {metric.label: evaluator.measure(metric) for metric in wanted}
    groups = ({label: found[at] for label, found in results.items() if not np.isnan(found[at])} for at in range(3))
    overall, known, new = groups
    if missing := set(results) - set(overall):
        label = missing.pop()
        needs = (
            "a list of two items" if label.startswith("diversity") else "both a relevant and an irrelevant candidate"
        )
        raise DataError(f"{label} needs a user with {needs}, and none has.")
    ranks = any(metric.ranks for metric in wanted)
    each = evaluator.per_user(wanted)
    return Evaluation(overall, known, new, evaluator.counts(ranks), targets.described(ranks), targets.rows.users, each)
